// Blends stencils that are patches, with one load for each row. Those loads bound the loops, so
// they gain nothing from vectors of more than 256 bits.

#if defined(VOXLANE_GRID_SAMPLE_BLEND_PATCHES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_GRID_SAMPLE_BLEND_PATCHES_INL_H
#undef VOXLANE_GRID_SAMPLE_BLEND_PATCHES_INL_H
#else
#define VOXLANE_GRID_SAMPLE_BLEND_PATCHES_INL_H
#endif

#include "grid_sample/cpu/reading-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {

/// Blends the last `Axes` axes of a vector's patches, from their row `first` on.
template <int Axes, int Taps, bool Masked, class V, class Rows>
HWY_INLINE V blend_patch(const Rows& rows, int first, const V* weights, const int64_t* origins) {
  if constexpr (Axes == 1) {
    V taps[Taps];
    gather_runs<Taps>(hn::DFromV<V>(), rows(first), origins, taps);
    return weigh<Taps, Masked>(weights, weights, [&](int k) HWY_ATTR { return taps[k]; });
  } else {
    return weigh<Taps, Masked>(weights, weights, [&](int k) HWY_ATTR VOXLANE_INLINED {
      return blend_patch<Axes - 1, Taps, Masked>(rows, first + k * stencil_size(Axes - 2, Taps),
                                                 weights + Taps, origins);
    });
  }
}

/// The taps of a row that are loaded at once. A vector of eight lanes holds those of two points.
template <class Real>
inline constexpr int columns = std::min(gathered<Real>, 4);

/// The weight of each lane's point, where the first of them is `Point`.
template <int Point, class Real>
HWY_INLINE auto spread_over_columns(const Real* weights) {
  const Narrow<Real> d;
  if constexpr (gathered<Real> == columns<Real>) {
    return hn::Set(d, weights[Point]);
  } else {
    return hn::Broadcast<Point>(hn::Load(d, weights));
  }
}

/// From a vector for each point, or pair of them, to one for each column.
template <class D>
HWY_INLINE void transpose_columns(D d, hn::Vec<D>* rows) {
  transpose_blocks(d, rows);
  if constexpr (block_lanes<D> < columns<hn::TFromD<D>>) {
    transpose_blocks(d, rows + 2);
    VOXLANE_UNROLL for (int i = 0; i < 2; ++i) {
      const auto low = hn::ConcatLowerLower(d, rows[i + 2], rows[i]);
      rows[i + 2] = hn::ConcatUpperUpper(d, rows[i + 2], rows[i]);
      rows[i] = low;
    }
  }
}

/// Where some sets of `columns` start, from a patch's origin. They share their weights, which take
/// a third of the loads of one set.
template <int Sets>
using Starts = std::array<int64_t, Sets>;

/// Sums those columns of a patch over `Axes` axes. `second` is the patch of point `Point + 4`.
template <int Axes, int Taps, int Point, bool Masked, int Sets, class T, class Real>
HWY_INLINE void blend_columns(const T* first, const T* second, const Starts<Sets>& starts,
                              const int64_t* strides, const Real* weights,
                              hn::Vec<Narrow<Real>>* sums) {
  const Narrow<Real> d;
  if constexpr (Axes > 0) {
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
      const auto weight = spread_over_columns<Point>(weights + k * pitch);
      hn::Vec<Narrow<Real>> inner[Sets];
      blend_columns<Axes - 1, Taps, Point, Masked, Sets>(first, second, starts, strides + 1,
                                                         weights + max_taps * pitch, inner);
      first += *strides;
      second += *strides;
      // Otherwise GCC 12 keeps the offsets of all rows and sets, on the stack.
      if constexpr (Axes == 2 || Sets > 1) {
        first = opaque(first);
        if constexpr (gathered<Real> != columns<Real>) second = opaque(second);
      }
      VOXLANE_UNROLL for (int set = 0; set < Sets; ++set) sums[set] =
          add_tap<Masked>(k == 0 ? hn::Zero(d) : sums[set], inner[set], weight, weight);
    }
  } else {
    VOXLANE_UNROLL for (int set = 0; set < Sets; ++set) {
      if constexpr (gathered<Real> == columns<Real>) {
        sums[set] = load(d, first + starts[set]);
      } else {
        sums[set] = from_blocks(d, [&](auto tag, int at) HWY_ATTR {
          return load(tag, (at == 0 ? first : second) + starts[set]);
        });
      }
    }
  }
}

/// Those columns of a vector's patches, summed over the outer axes. That is done with lanes along
/// the rows, so that one transpose serves all of those.
template <int Rank, int Taps, bool Masked, int Sets, class T, class Real>
HWY_INLINE void blend_outer_axes(const T* first, const Starts<Sets>& starts, const int64_t* strides,
                                 const Real* weights, const int32_t* origins,
                                 hn::Vec<Narrow<Real>> (*sums)[columns<Real>]) {
  constexpr int width = columns<Real>;
  const auto blend_point = [&]<int Point>() HWY_ATTR VOXLANE_INLINED {
    hn::Vec<Narrow<Real>> own[Sets];
    // Without `opaque`, GCC 12 runs 8% more instructions for a tricubic point.
    blend_columns<Rank - 1, Taps, Point, Masked, Sets>(
        opaque(first + origins[Point]), opaque(first + origins[Point + gathered<Real> - width]),
        starts, strides, weights, own);
    VOXLANE_UNROLL for (int set = 0; set < Sets; ++set) sums[set][Point] = own[set];
  };
  blend_point.template operator()<0>();
  blend_point.template operator()<1>();
  if constexpr (width == 4) {
    blend_point.template operator()<2>();
    blend_point.template operator()<3>();
  }
  VOXLANE_UNROLL for (int set = 0; set < Sets; ++set) transpose_columns(Narrow<Real>(), sums[set]);
}

/// For rows that fill the columns, in `Count` planes. The last set may overlap the one before.
template <int Rank, int Taps, int Count, bool Masked, class T, class Real>
HWY_INLINE void blend_wide_patches(const T* first, const Planes<T>& planes, const Real* weights,
                                   const int32_t* origins, Real* out, int64_t out_stride) {
  constexpr int width = columns<Real>;
  constexpr int sets = ceil_div(Taps, width);
  const auto start = [](int set) { return std::min(set * width, Taps - width); };
  Starts<Count * sets> starts;
  VOXLANE_UNROLL for (int i = 0; i < Count * sets; ++i) starts[i] =
      i / sets * planes.stride + start(i % sets);
  hn::Vec<Narrow<Real>> sums[Count * sets][width];
  blend_outer_axes<Rank, Taps, Masked, Count * sets>(first, starts, planes.strides.data(), weights,
                                                     origins, sums);
  const Real* along = weights + (Rank - 1) * max_taps * pitch;
  VOXLANE_UNROLL for (int c = 0; c < Count; ++c) {
    const auto tap = [&](int k)
                         HWY_ATTR { return sums[c * sets + k / width][k - start(k / width)]; };
    hn::StoreU(weigh<Taps, Masked>(along, along, tap), Narrow<Real>(), out + c * out_stride);
  }
}

/// `Count` is that of the planes, or 0 for a loop over any number.
template <int Rank, int Taps, int Count, bool Masked, class T, class Real>
HWY_INLINE void blend_vector(const Planes<T>& planes, const Block<Real>& block, int64_t at,
                             Real* out, int64_t out_stride) {
  planes.template prefetch_patches<Rank, Taps, Count>(at);
  const auto origins = origins_at(Narrow<Real>(), block, at);
  const Real* weights = block.weight[0][0] + at;
  // Those of a linear patch fit the registers, and serve all planes from there.
  hn::Vec<Narrow<Real>> held[Rank * Taps];
  if constexpr (Taps < 4) {
    VOXLANE_UNROLL for (int i = 0; i < Rank * Taps; ++i) held[i] =
        weight_of(Narrow<Real>(), block.weight[i / Taps][0] + at, i % Taps);
  }
  const T* plane = planes.first;
  out += at;
  for (int left = Count > 0 ? 1 : planes.count; left > 0;
       --left, plane += planes.stride, out += out_stride) {
    if constexpr (Taps >= 4) {
      blend_wide_patches<Rank, Taps, std::max(Count, 1), Masked>(
          plane, planes, weights, block.origin + at, out, out_stride);
    } else {
      const auto rows = [&](int row) HWY_ATTR VOXLANE_INLINED {
        return row_of<Rank, Taps>(plane, planes.strides, row);
      };
      hn::StoreU(blend_patch<Rank, Taps, Masked>(rows, 0, held, origins.data()), Narrow<Real>(),
                 out);
    }
  }
}

/// Goes on while vectors are partly masked, and returns where the last one starts.
template <int Rank, int Taps, class T, class Real>
HWY_NOINLINE int64_t blend_masked(const Planes<T>& planes, const Block<Real>& block, int64_t at,
                                  Real* out, int64_t out_stride) {
  for (;; at += gathered<Real>) {
    blend_vector<Rank, Taps, 0, true>(planes, block, at, out, out_stride);
    const auto next = static_cast<uint64_t>(at + gathered<Real>) / group<Real>;
    if (at + gathered<Real> >= block.count || block.masking[next] != Masking::some) return at;
  }
}

template <int Rank, int Taps, int Count, class T, class Real>
HWY_NOINLINE void blend_patches(const Planes<T>& given, const Block<Real>& block, Real* out,
                                int64_t out_stride) {
  const Narrow<Real> d;
  const Planes<T> planes = given;
  for (int64_t at = 0, count = block.count; at < count; at += gathered<Real>) {
    const Masking masking = block.masking[static_cast<uint64_t>(at) / group<Real>];
    if (HWY_LIKELY(masking == Masking::none)) {
      blend_vector<Rank, Taps, Count, false>(planes, block, at, out, out_stride);
    } else if (masking == Masking::some) {
      at = blend_masked<Rank, Taps>(given, block, at, out, out_stride);
    } else {
      for (int c = 0; c < (Count > 0 ? Count : planes.count); ++c) {
        prefetch(planes.next_output, (c * planes.output_stride + at) * int64_t{sizeof(T)});
        hn::StoreU(hn::Zero(d), d, out + c * out_stride + at);
      }
    }
  }
}

/// The taps and channels of a row are its columns. If their `Count` is known, they stay in
/// registers.
template <int Rank, int Taps, int Count, class T, class Real>
HWY_NOINLINE void blend_interleaved(const Planes<T>& given, const Block<Real>& block, Real* out,
                                    int64_t out_stride) {
  const Narrow<Real> d;
  Planes<T> planes = given;
  if constexpr (Count > 0) planes.count = Count;
  const int length = Taps * planes.count;
  VOXLANE_ASSERT(planes.count > 1 && planes.count < min_channel_lanes);
  for (int64_t at = 0, count = block.count; at < count; at += gathered<Real>) {
    planes.template prefetch_interleaved<Rank, Taps, gathered<Real>>(at);
    const Real* weights = block.weight[0][0] + at;
    const auto blend = [&]<bool Masked>() HWY_ATTR VOXLANE_INLINED {
      hn::Vec<Narrow<Real>> row[Taps * min_channel_lanes];
      _Pragma("GCC unroll 2") for (int next = 0; next < length; next += columns<Real>) {
        const int column = std::min(next, length - columns<Real>);
        hn::Vec<Narrow<Real>> sums[columns<Real>];
        blend_outer_axes<Rank, Taps, Masked, 1>(planes.first + column, {0}, planes.strides.data(),
                                                weights, block.origin + at, &sums);
        VOXLANE_UNROLL for (int i = 0; i < columns<Real>; ++i) row[column + i] = sums[i];
      }
      const Real* along = weights + (Rank - 1) * max_taps * pitch;
      _Pragma("GCC unroll 3") for (int c = 0; c < planes.count; ++c) {
        const auto tap = [&](int k) HWY_ATTR { return row[k * planes.count + c]; };
        hn::StoreU(weigh<Taps, Masked>(along, along, tap), d, out + c * out_stride + at);
      }
    };
    const Masking masking = block.masking[static_cast<uint64_t>(at) / group<Real>];
    if (HWY_LIKELY(masking == Masking::none)) {
      blend.template operator()<false>();
    } else if (masking == Masking::some) {
      blend.template operator()<true>();
    } else {
      for (int c = 0; c < planes.count; ++c) hn::StoreU(hn::Zero(d), d, out + c * out_stride + at);
    }
  }
}

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
