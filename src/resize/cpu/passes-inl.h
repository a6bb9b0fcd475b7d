// The ways to filter a box. Each makes the same products and adds them in the same order, so the
// choice among them never changes a bit.

#if defined(VOXLANE_RESIZE_PASSES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_RESIZE_PASSES_INL_H
#undef VOXLANE_RESIZE_PASSES_INL_H
#else
#define VOXLANE_RESIZE_PASSES_INL_H
#endif

#include "resize/cpu/kernels.h"
#include "simd/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::resizing::HWY_NAMESPACE {

using namespace simd::HWY_NAMESPACE;
using simd::prefetch;

/// Which sides of a pass are the caller's tensors, and so worth prefetching.
struct Cold {
  bool from = false;
  bool to = false;
  bool streams = false;
};

/// The boxes hold the data's type or the compute type, and differ only on the axes filtered.
struct Pass {
  const Problem& problem;
  const Region& tile;
  Box from;
  Box to;
  Cold cold;
  /// Only the first pass has to `settle_nans`.
  bool is_first;
  std::byte* scratch;
};

/// Any axis and any table: lanes run along what is contiguous inside the axis, or across lines.
void blend_axis(const Pass& pass, int axis);

/// `outer` as in `blend_cells` but with no empty span, and then the innermost axis by its
/// LaneTable, with lanes along the outputs. Returns whether it could.
bool blend_rows(const Pass& pass, int outer);

/// `outer` and then `inner`, of at most two taps each, with nothing stored in between. `outer` may
/// be `unfiltered`.
void blend_cells(const Pass& pass, int outer, int inner);

/// Calls `visit<Real, From, To>()`.
template <class Visit>
HWY_INLINE void visit_types(const Pass& pass, const Visit& visit) {
  visit_blendable(pass.problem.input.dtype, [&]<class T>() HWY_ATTR {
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
