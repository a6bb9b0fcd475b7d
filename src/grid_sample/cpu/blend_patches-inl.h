// Blends stencils that are patches, with one load for each row.

#if defined(VOXLANE_GRID_SAMPLE_BLEND_PATCHES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_GRID_SAMPLE_BLEND_PATCHES_INL_H
#undef VOXLANE_GRID_SAMPLE_BLEND_PATCHES_INL_H
#else
#define VOXLANE_GRID_SAMPLE_BLEND_PATCHES_INL_H
#endif

#include <utility>

#include "grid_sample/cpu/reading-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {

/// Blends the last `Axes` axes of a vector's patches, from their row `first` on.
template <int Axes, int Taps, bool Masked, class Real, class Rows>
HWY_INLINE auto blend_patch(const Rows& rows, int first, const Real* weights,
                            const int64_t* origins) {
  if constexpr (Axes == 1) {
    hn::Vec<Narrow<Real>> taps[Taps];
    gather_runs<Taps>(Narrow<Real>(), rows(first), origins, taps);
    return weigh<Taps, Masked>(weights, weights, [&](int k) HWY_ATTR { return taps[k]; });
  } else {
    return weigh<Taps, Masked>(weights, weights, [&](int k) HWY_ATTR VOXLANE_INLINED {
      return blend_patch<Axes - 1, Taps, Masked>(rows, first + k * stencil_size(Axes - 2, Taps),
                                                 weights + max_taps * pitch, origins);
    });
  }
}

/// Element `Lane` of each four, in all four of their lanes.
template <int Lane, class D>
HWY_INLINE hn::Vec<D> broadcast_in_fours(D d, const hn::TFromD<D>* from) {
  if constexpr (lanes<D> == 4) {
    return hn::Set(d, from[Lane]);
  } else {
    return hn::Broadcast<Lane>(hn::Load(d, from));
  }
}

/// Transposes the square that four vectors form in each four lanes.
template <class D>
HWY_INLINE void transpose_fours(D d, hn::Vec<D>* rows) {
  transpose_blocks(d, rows);
  if constexpr (block_lanes<D> == 2) {
    transpose_blocks(d, rows + 2);
    VOXLANE_UNROLL for (int i = 0; i < 2; ++i) {
      const auto low = hn::ConcatLowerLower(d, rows[i + 2], rows[i]);
      rows[i + 2] = hn::ConcatUpperUpper(d, rows[i + 2], rows[i]);
      rows[i] = low;
    }
  }
}

/// Sums `Axes` axes of the patch of point `Lane`, and leaves its rows' four taps apart. A vector of
/// eight also holds those of point `Lane + 4`.
template <int Axes, int Lane, bool Masked, class T, class Real>
HWY_INLINE auto blend_rows(const T* first, const T* second, const int64_t* strides,
                           const Real* weights) {
  const Narrow<Real> d;
  if constexpr (Axes == 0) {
    if constexpr (group<Real> == 4) return load(d, first);
    return from_blocks(
        d, [&](auto tag, int at) HWY_ATTR { return load(tag, at == 0 ? first : second); });
  } else {
    auto sum = hn::Zero(d);
    VOXLANE_UNROLL for (int k = 0; k < 4; ++k) {
      const auto weight = broadcast_in_fours<Lane>(d, weights + k * pitch);
      const auto rows = blend_rows<Axes - 1, Lane, Masked>(
          first + k * *strides, second + k * *strides, strides + 1, weights + max_taps * pitch);
      sum = add_tap<Masked>(sum, rows, weight, weight);
    }
    return sum;
  }
}

/// For four taps, which fill a vector or half of one. The outer axes are summed with lanes along
/// the rows, so that one transpose serves all of them.
template <int Rank, bool Masked, class T, class Real>
HWY_INLINE auto blend_by_rows(const T* plane, const std::array<int64_t, max_axes>& strides,
                              const Real* weights, const int32_t* origins) {
  hn::Vec<Narrow<Real>> taps[4];
  // Without `opaque`, GCC 12 runs 8% more instructions for a tricubic point.
  [&]<int... Lane>(std::integer_sequence<int, Lane...>) HWY_ATTR VOXLANE_INLINED {
    ((taps[Lane] = blend_rows<Rank - 1, Lane, Masked>(
          opaque(plane + origins[Lane]), opaque(plane + origins[Lane + group<Real> - 4]),
          strides.data(), weights)),
     ...);
  }
  (std::make_integer_sequence<int, 4>());
  transpose_fours(Narrow<Real>(), taps);
  const Real* along = weights + (Rank - 1) * max_taps * pitch;
  return weigh<4, Masked>(along, along, [&](int k) HWY_ATTR { return taps[k]; });
}

/// `One` plane needs no loop over planes, whose registers a linear stencil would miss.
template <int Rank, int Taps, bool One, bool Masked, class T, class Real>
HWY_INLINE void blend_vector(const Planes<T>& planes, const Block<Real>& block, int64_t at,
                             Real* out, int64_t out_stride) {
  const auto origins = origins_at(block, at);
  const Real* weights = block.weight[0][0] + at;
  for (int c = 0; c < (One ? 1 : planes.count); ++c) {
    const auto rows = planes.template rows<Rank, Taps>(c, at);
    hn::Vec<Narrow<Real>> sums;
    if constexpr (Taps == 4 && group<Real> >= 4) {
      // For their prefetches.
      constexpr int count = stencil_size(Rank - 1, Taps);
      VOXLANE_UNROLL for (int row = 1; row < count; ++row) rows(row);
      sums = blend_by_rows<Rank, Masked>(rows(0), planes.strides, weights, block.origin + at);
    } else {
      sums = blend_patch<Rank, Taps, Masked>(rows, 0, weights, origins.data());
    }
    hn::StoreU(sums, Narrow<Real>(), out + c * out_stride + at);
  }
}

template <int Rank, int Taps, class T, class Real>
HWY_NOINLINE void blend_masked(const Planes<T>& planes, const Block<Real>& block, int64_t at,
                               Real* out, int64_t out_stride) {
  blend_vector<Rank, Taps, false, true>(planes, block, at, out, out_stride);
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
      blend_masked<Rank, Taps>(given, block, at, out, out_stride);
    } else {
      for (int c = 0; c < (One ? 1 : planes.count); ++c) {
        prefetch(planes.next_output, (c * planes.output_stride + at) * int64_t{sizeof(T)});
        hn::StoreU(hn::Zero(d), d, out + c * out_stride + at);
      }
    }
  }
}

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
