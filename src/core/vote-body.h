// The vote among the labels of a linear stencil, for a vector of stencils or for one. It has no
// guard: each namespace that supplies the operations of `core/vote.h` includes it.
//
// V holds float64 weights. L holds labels as int64: the bits of an element, below zeros.

/// Compares labels as their values compare.
template <class L>
class LabelOrder {
 public:
  explicit LabelOrder(DType dtype)
      : shift_(64 - 8 * size_of(dtype)),
        flipped_(is_float(dtype) || is_signed_integer(dtype) ? 0 : INT64_MIN),
        magnitude_(is_float(dtype) ? INT64_MAX : 0),
        float_sign_(is_float(dtype) ? int64_t{1} << (63 - shift_) : 0) {}

  /// An integer that rises with the label.
  VOXLANE_LANEWISE L rank_of(L label) const {
    const L top = ShiftLeftSame(label, shift_);
    return top ^ splat<L>(flipped_) ^ IfThenElseZero(top < splat<L>(0), splat<L>(magnitude_));
  }

  /// The bit in which an equal label may differ: the sign of a float's zero.
  VOXLANE_LANEWISE L free_bit(L label) const {
    const L sign = splat<L>(float_sign_);
    return IfThenElseZero((label | sign) == sign, sign);
  }

 private:
  int shift_;
  int64_t flipped_;
  int64_t magnitude_;
  int64_t float_sign_;
};

/// Takes a label's weights off the corners, and returns their sum.
template <int Corners, class V, class L, class Labels>
VOXLANE_LANEWISE V take_share(L label, const Labels& labels, const LabelOrder<L>& order,
                              V (&weights)[Corners]) {
  const L free = order.free_bit(label);
  V share = splat<V>(0);
  VOXLANE_EACH_CORNER for (int k = 0; k < Corners; ++k) {
    const auto same = mask_for<V>((labels[k] | free) == (label | free));
    const V own = IfThenElseZero(same, weights[k]);
    share = k == 0 ? own : share + own;
    weights[k] = IfThenZeroElse(same, weights[k]);
  }
  return share;
}

/// The label with the largest share of the weights. Of tied labels it takes `nearest`, or else the
/// lowest. `firsts` has each axis's weight of its first tap, and `labels[k]` is that of a corner,
/// in row-major order.
///
/// A round sums the share of one label, so the cost follows the labels in a stencil, mostly two.
/// The products and sums have the order of SciPy's, whose roundings decide nnU-Net's near ties.
template <int Axes, class V, class L, class Labels>
VOXLANE_LANEWISE L elect(const V (&firsts)[Axes], const Labels& labels, L nearest,
                         const LabelOrder<L>& order) {
  constexpr int corners = 1 << Axes;
  constexpr double safe_lead = 0x1p-40;  // Far above the rounding of a sum of weights.
  const V one = splat<V>(1);
  V weights[corners];
  VOXLANE_EACH_CORNER for (int axis = 0; axis < Axes; ++axis) {
    VOXLANE_EACH_CORNER for (int k = corners - 1; k >= 0; --k) {
      if (k >= 2 << axis) continue;
      const V own = k % 2 == 0 ? firsts[axis] : one - firsts[axis];
      weights[k] = axis == 0 ? own : weights[k / 2] * own;
    }
  }

  L winner = nearest;
  L winner_rank = splat<L>(INT64_MIN);
  V lead = take_share(winner, labels, order, weights);
  V rest = one - lead;
  for (int round = 1; round < corners; ++round) {
    L label = labels[0];
    VOXLANE_EACH_CORNER for (int k = 1; k < corners; ++k) {
      label = blend_lanes(mask_for<L>(weights[k] > splat<V>(0)), labels[k], label);
    }
    const V share = take_share(label, labels, order, weights);
    const L rank = order.rank_of(label);
    const auto wins =
        mask_for<L>(Or(share > lead, And(share == lead, mask_for<V>(rank < winner_rank))));
    winner = blend_lanes(wins, label, winner);
    winner_rank = blend_lanes(wins, rank, winner_rank);
    lead = Max(lead, share);
    rest = rest - share;
    if (all_true<V>(lead > rest + splat<V>(safe_lead))) break;
  }
  return winner;
}
