// Counts ballots, one to a lane. A round sums the share of one label of each, so the cost follows
// the labels in a stencil, mostly two, and not those in the volume.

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
using DI = Wide<int64_t>;

/// Far above the rounding of a sum of weights.
constexpr double safe_lead = 0x1p-40;

/// Compares labels as their values compare.
class Comparison {
 public:
  explicit Comparison(DType dtype)
      : shift_(64 - 8 * size_of(dtype)),
        flipped_(is_float(dtype) || is_signed_integer(dtype) ? 0 : hwy::LimitsMin<int64_t>()),
        magnitude_(is_float(dtype) ? hwy::LimitsMax<int64_t>() : 0),
        float_sign_(is_float(dtype) ? uint64_t{1} << (63 - shift_) : 0) {}

  /// An integer that rises with the label.
  HWY_INLINE hn::Vec<DI> order_of(hn::Vec<DU> label) const {
    const auto top = hn::BitCast(DI(), hn::ShiftLeftSame(label, shift_));
    return top ^ hn::Set(DI(), flipped_) ^ (hn::BroadcastSignBit(top) & hn::Set(DI(), magnitude_));
  }

  /// The bit in which an equal label may differ: the sign of a float's zero.
  HWY_INLINE hn::Vec<DU> free_bit(hn::Vec<DU> label) const {
    const auto sign = hn::Set(DU(), float_sign_);
    return hn::IfThenElseZero((label | sign) == sign, sign);
  }

 private:
  int shift_;
  int64_t flipped_;
  int64_t magnitude_;
  uint64_t float_sign_;
};

// The products and sums have the order of SciPy's, whose roundings decide nnU-Net's near ties.
template <int Axes>
HWY_INLINE void count_vector(Ballots& ballots, int at, const Comparison& comparison) {
  constexpr int corners = 1 << Axes;
  const D d;
  const auto one = hn::Set(d, 1);
  hn::Vec<D> weights[corners];
  VOXLANE_UNROLL for (int axis = 0; axis < Axes; ++axis) {
    const auto first = hn::Load(d, ballots.weights[axis] + at);
    VOXLANE_UNROLL for (int k = (2 << axis) - 1; k >= 0; --k) {
      const auto own = k % 2 == 0 ? first : one - first;
      weights[k] = axis == 0 ? own : weights[k / 2] * own;
    }
  }
  const auto label_at = [&](int k) HWY_ATTR { return hn::Load(DU(), ballots.labels[k] + at); };

  // Takes a label's weights off the corners, and returns their sum.
  const auto take_share = [&](hn::Vec<DU> label) HWY_ATTR VOXLANE_INLINED {
    const auto free = comparison.free_bit(label);
    auto share = hn::Zero(d);
    VOXLANE_UNROLL for (int k = 0; k < corners; ++k) {
      const auto same = (label_at(k) | free) == (label | free);
      const auto own = hn::IfThenElseZero(hn::RebindMask(d, same), weights[k]);
      share = k == 0 ? own : share + own;
      weights[k] = weights[k] ^ own;
    }
    return share;
  };

  auto winner = hn::Load(DU(), ballots.winners + at);
  auto lead = take_share(winner);
  auto rest = one - lead;
  auto winner_order = hn::Set(DI(), hwy::LimitsMin<int64_t>());
  for (int round = 1; round < corners; ++round) {
    auto label = label_at(0);
    VOXLANE_UNROLL for (int k = 1; k < corners; ++k) label =
        blend_lanes(hn::RebindMask(DU(), weights[k] > hn::Zero(d)), label_at(k), label);
    const auto share = take_share(label);
    const auto order = comparison.order_of(label);
    const auto wins =
        hn::Or(share > lead, hn::And(share == lead, hn::RebindMask(d, order < winner_order)));
    winner = blend_lanes(hn::RebindMask(DU(), wins), label, winner);
    winner_order = blend_lanes(hn::RebindMask(DI(), wins), order, winner_order);
    lead = hn::Max(lead, share);
    rest -= share;
    if (hn::AllTrue(d, lead > rest + hn::Set(d, safe_lead))) break;
  }
  hn::Store(winner, DU(), ballots.winners + at);
}

template <int Axes>
void count_vectors(Ballots& ballots, int count, Comparison comparison) {
  for (int at = 0; at < count; at += lanes<D>) count_vector<Axes>(ballots, at, comparison);
}

}  // namespace

void count_votes(Ballots& ballots, int count, int axes, DType dtype) {
  VOXLANE_ASSERT(count <= Ballots::capacity && 1 <= axes && axes <= Ballots::max_axes);
  constexpr std::array by_axes{count_vectors<1>, count_vectors<2>, count_vectors<3>};
  by_axes[axes - 1](ballots, count, Comparison(dtype));
}

}  // namespace voxlane::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
