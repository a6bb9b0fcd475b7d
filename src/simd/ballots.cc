// Counts ballots, one to a lane.

#include "core/vote.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/ballots.cc"
#include <hwy/foreach_target.h>

#include "simd/ballots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::simd::HWY_NAMESPACE {
namespace {

using D = Wide<double>;
using DU = Wide<uint64_t>;
using Label = hn::Vec<Wide<int64_t>>;

template <class V, class Number>
HWY_INLINE V splat(Number value) {
  return hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(value));
}

template <class V, class Mask>
HWY_INLINE auto mask_for(Mask mask) {
  return hn::RebindMask(hn::DFromV<V>(), mask);
}

template <class V, class Mask>
HWY_INLINE bool all_true(Mask mask) {
  return hn::AllTrue(hn::DFromV<V>(), mask);
}

#include "core/vote-body.h"

HWY_INLINE Label load_labels(const uint64_t* from) {
  return hn::BitCast(Wide<int64_t>(), hn::Load(DU(), from));
}

/// The labels of a vector of ballots, which would not all stay in registers.
struct Corners {
  const Ballots& ballots;
  int at;

  HWY_INLINE Label operator[](int corner) const { return load_labels(ballots.labels[corner] + at); }
};

template <int Axes>
void count_vectors(Ballots& ballots, int count, LabelOrder<Label> order) {
  for (int at = 0; at < count; at += lanes<D>) {
    hn::Vec<D> firsts[Axes];
    VOXLANE_UNROLL for (int axis = 0; axis < Axes; ++axis) {
      firsts[axis] = hn::Load(D(), ballots.weights[axis] + at);
    }
    const Label winner =
        elect(firsts, Corners{ballots, at}, load_labels(ballots.winners + at), order);
    hn::Store(hn::BitCast(DU(), winner), DU(), ballots.winners + at);
  }
}

}  // namespace

void count_votes(Ballots& ballots, int count, int axes, DType dtype) {
  VOXLANE_ASSERT(count <= Ballots::capacity && 1 <= axes && axes <= Ballots::max_axes);
  constexpr std::array by_axes{count_vectors<1>, count_vectors<2>, count_vectors<3>};
  by_axes[axes - 1](ballots, count, LabelOrder<Label>(dtype));
}

}  // namespace voxlane::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
