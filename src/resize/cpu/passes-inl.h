// The ways to filter a box. Each makes the same products and adds them in the same order, so the
// choice among them never changes a bit.

#if defined(VOXLANE_RESIZE_PASSES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_RESIZE_PASSES_INL_H
#undef VOXLANE_RESIZE_PASSES_INL_H
#else
#define VOXLANE_RESIZE_PASSES_INL_H
#endif

#include "core/assert.h"
#include "resize/cpu/kernels.h"
#include "simd/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::resizing::HWY_NAMESPACE {

using namespace simd::HWY_NAMESPACE;
using simd::prefetch;

/// Beyond this many taps, a running sum would lose more than its terms' own rounding.
inline constexpr int max_serial_taps = 64;

/// Any table, with lanes along what is contiguous inside the axis.
void blend_runs(const Problem& problem, const Pass& pass);

/// Any table, with lanes across lines, by way of a transposed copy.
void blend_strips(const Problem& problem, const Pass& pass);

/// Short runs, where many outputs share their weights: lanes go along those outputs.
void blend_uniform(const Problem& problem, const Pass& pass);

/// Short runs and a sparse table: zeros, and then the few outputs that have taps.
void blend_sparse(const Problem& problem, const Pass& pass);

/// At most two taps on the axis, and on a fused one.
void blend_cells(const Problem& problem, const Pass& pass);

/// The row axis by its LaneTable, with lanes along the outputs. A fused axis has one or two taps.
void blend_rows(const Problem& problem, const Pass& pass);

/// Takes a tile through its passes, and returns where the last left its result.
Box blend_passes(const Problem& problem, const TileTask& task);

/// Calls `visit<Real, From, To>()`.
template <class Visit>
HWY_INLINE void visit_types(const Problem& problem, const Pass& pass, const Visit& visit) {
  visit_blendable(pass.from.dtype == problem.real ? pass.to.dtype : pass.from.dtype,
                  [&]<class T>() HWY_ATTR {
                    using Real = RealFor<T>;
                    const bool writes_real = pass.to.dtype == dtype_of<Real>;
                    if (pass.from.dtype == dtype_of<Real>) {
                      if (writes_real) return visit.template operator()<Real, Real, Real>();
                      return visit.template operator()<Real, Real, T>();
                    }
                    if (writes_real) return visit.template operator()<Real, T, Real>();
                    visit.template operator()<Real, T, T>();
                  });
}

/// The one sum of every mode, over `count` taps that lie `step` apart.
template <int Vectors, bool Streams = false, class D, class From, class To>
HWY_INLINE void sum_taps(D d, const From* tap, int64_t step, const hn::TFromD<D>* weights,
                         int count, To* to) {
  hn::Vec<D> sums[Vectors];
  VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) {
    sums[i] = HWY_LIKELY(count > 0) ? hn::Mul(load(d, tap + i * lanes<D>), hn::Set(d, weights[0]))
                                    : hn::Zero(d);
  }
  for (int k = 1; k < count; ++k) {
    tap += step;
    const auto weight = hn::Set(d, weights[k]);
    VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) {
      sums[i] = hn::MulAdd(load(d, tap + i * lanes<D>), weight, sums[i]);
    }
  }
  settle_all<Vectors>(sums);
  store_all<Vectors, Streams>(sums, d, to);
}

template <int Bytes>
HWY_INLINE void prefetch_lines(const void* data, int64_t offset) {
  VOXLANE_UNROLL for (int at = 0; at < Bytes; at += cache_line) prefetch(data, offset + at);
}

}  // namespace voxlane::resizing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
