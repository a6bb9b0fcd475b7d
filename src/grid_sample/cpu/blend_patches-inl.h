// Blends stencils that are patches, with one load for each row.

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
inline constexpr int columns = std::min(group<Real>, 4);

/// The weight of each lane's point, where the first of them is `Point`.
template <int Point, class Real>
HWY_INLINE auto spread_over_columns(const Real* weights) {
  const Narrow<Real> d;
  if constexpr (group<Real> == columns<Real>) {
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

/// Sums some columns of a patch over `Axes` axes. `second` is the patch of point `Point + 4`.
template <int Axes, int Taps, int Point, bool Masked, class T, class Real>
HWY_INLINE auto blend_columns(const T* first, const T* second, const int64_t* strides,
                              const Real* weights) {
  const Narrow<Real> d;
  if constexpr (Axes > 0) {
    auto sum = hn::Zero(d);
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
      const auto weight = spread_over_columns<Point>(weights + k * pitch);
      const auto inner = blend_columns<Axes - 1, Taps, Point, Masked>(first, second, strides + 1,
                                                                      weights + max_taps * pitch);
      first += *strides;
      second += *strides;
      // Otherwise GCC 12 keeps the offsets of all 16 rows, on the stack.
      if constexpr (Axes == 2) first = opaque(first);
      if constexpr (Axes == 2 && group < Real >> columns<Real>) second = opaque(second);
      sum = add_tap<Masked>(sum, inner, weight, weight);
    }
    return sum;
  } else if constexpr (group<Real> == columns<Real>) {
    return load(d, first);
  } else {
    return from_blocks(
        d, [&](auto tag, int at) HWY_ATTR { return load(tag, at == 0 ? first : second); });
  }
}

/// Some `columns` of a vector's patches, summed over the outer axes. That is done with lanes along
/// the rows, so that one transpose serves all of those.
template <int Rank, int Taps, bool Masked, class T, class Real>
HWY_INLINE void blend_outer_axes(const T* first, const int64_t* strides, const Real* weights,
                                 const int32_t* origins, hn::Vec<Narrow<Real>>* sums) {
  constexpr int width = columns<Real>;
  const auto blend_point = [&]<int Point>() HWY_ATTR VOXLANE_INLINED {
    // Without `opaque`, GCC 12 runs 8% more instructions for a tricubic point.
    sums[Point] = blend_columns<Rank - 1, Taps, Point, Masked>(
        opaque(first + origins[Point]), opaque(first + origins[Point + group<Real> - width]),
        strides, weights);
  };
  blend_point.template operator()<0>();
  blend_point.template operator()<1>();
  if constexpr (width == 4) {
    blend_point.template operator()<2>();
    blend_point.template operator()<3>();
  }
  transpose_columns(Narrow<Real>(), sums);
}

/// For rows that fill the columns. The last columns may overlap the ones before.
template <int Rank, int Taps, bool Masked, class T, class Real>
HWY_INLINE auto blend_wide_patch(const T* plane, const int64_t* strides, const Real* weights,
                                 const int32_t* origins) {
  hn::Vec<Narrow<Real>> taps[Taps];
  for (int next = 0; next < Taps; next += columns<Real>) {
    const int column = std::min(next, Taps - columns<Real>);
    blend_outer_axes<Rank, Taps, Masked>(plane + column, strides, weights, origins, taps + column);
  }
  const Real* along = weights + (Rank - 1) * max_taps * pitch;
  return weigh<Taps, Masked>(along, along, [&](int k) HWY_ATTR { return taps[k]; });
}

/// `One` plane needs no loop over planes, whose registers a linear stencil would miss.
template <int Rank, int Taps, bool One, bool Masked, class T, class Real>
HWY_INLINE void blend_vector(const Planes<T>& planes, const Block<Real>& block, int64_t at,
                             Real* out, int64_t out_stride) {
  planes.template prefetch_patches<Rank, Taps, One>(at);
  const auto origins = origins_at(block, at);
  const Real* weights = block.weight[0][0] + at;
  // Those of a linear patch fit the registers, and serve all planes from there.
  hn::Vec<Narrow<Real>> held[Rank * Taps];
  if constexpr (Taps < 4) {
    VOXLANE_UNROLL for (int i = 0; i < Rank * Taps; ++i) held[i] =
        weight_of(block.weight[i / Taps][0] + at, i % Taps);
  }
  const T* plane = planes.first;
  out += at;
  for (int left = One ? 1 : planes.count; left > 0;
       --left, plane += planes.stride, out += out_stride) {
    if constexpr (Taps >= 4) {
      hn::StoreU(blend_wide_patch<Rank, Taps, Masked>(plane, planes.strides.data(), weights,
                                                      block.origin + at),
                 Narrow<Real>(), out);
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
  for (;; at += group<Real>) {
    blend_vector<Rank, Taps, false, true>(planes, block, at, out, out_stride);
    const auto next = static_cast<uint64_t>(at) / group<Real> + 1;
    if (at + group<Real> >= block.count || block.masking[next] != Masking::some) return at;
  }
}

template <int Rank, int Taps, bool One, class T, class Real>
HWY_NOINLINE void blend_patches(const Planes<T>& given, const Block<Real>& block, Real* out,
                                int64_t out_stride) {
  const Narrow<Real> d;
  const Planes<T> planes = given;
  for (int64_t at = 0, count = block.count; at < count; at += group<Real>) {
    const Masking masking = block.masking[static_cast<uint64_t>(at) / group<Real>];
    if (HWY_LIKELY(masking == Masking::none)) {
      blend_vector<Rank, Taps, One, false>(planes, block, at, out, out_stride);
    } else if (masking == Masking::some) {
      at = blend_masked<Rank, Taps>(given, block, at, out, out_stride);
    } else {
      for (int c = 0; c < (One ? 1 : planes.count); ++c) {
        prefetch(planes.next_output, (c * planes.output_stride + at) * int64_t{sizeof(T)});
        hn::StoreU(hn::Zero(d), d, out + c * out_stride + at);
      }
    }
  }
}

/// The taps and channels of a row are its columns.
template <int Rank, int Taps, class T, class Real>
HWY_NOINLINE void blend_interleaved(const Planes<T>& given, const Block<Real>& block, Real* out,
                                    int64_t out_stride) {
  const Narrow<Real> d;
  const Planes<T> planes = given;
  const int length = Taps * planes.count;
  VOXLANE_ASSERT(planes.count > 1 && planes.count < min_channel_lanes);
  for (int64_t at = 0, count = block.count; at < count; at += group<Real>) {
    planes.template prefetch_interleaved<Rank, Taps, group<Real>>(at);
    const Real* weights = block.weight[0][0] + at;
    const auto blend = [&]<bool Masked>() HWY_ATTR VOXLANE_INLINED {
      hn::Vec<Narrow<Real>> row[Taps * min_channel_lanes];
      for (int next = 0; next < length; next += columns<Real>) {
        const int column = std::min(next, length - columns<Real>);
        hn::Vec<Narrow<Real>> sums[columns<Real>];
        blend_outer_axes<Rank, Taps, Masked>(planes.first + column, planes.strides.data(), weights,
                                             block.origin + at, sums);
        VOXLANE_UNROLL for (int i = 0; i < columns<Real>; ++i) row[column + i] = sums[i];
      }
      const Real* along = weights + (Rank - 1) * max_taps * pitch;
      for (int c = 0; c < planes.count; ++c) {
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
