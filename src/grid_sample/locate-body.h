// From a coordinate to its taps on one axis, for a vector of points or for one. It has no guard,
// and follows `core/boundary-body.h`.

/// A tap that is not live counts for nothing, whatever it holds. Its index is still on the axis.
template <class V, int Taps>
struct AxisTaps {
  V index[Taps];
  V weight[Taps];
  V slope[Taps];
  MaskOf<V> live[Taps];
};

/// An Axis in the type that is computed in, with room for `Room` taps.
template <class V, int Room>
class AxisLocator {
 public:
  struct Point {
    V cell;
    V t;
    V direction;
    MaskOf<V> placed;
  };

  struct Sums {
    V weight;
    V slope;
  };

  AxisLocator() = default;
  explicit AxisLocator(const sampling::Axis& axis)
      : shift_(splat<V>(axis.units.shift)),
        before_(splat<V>(axis.units.before)),
        after_(splat<V>(axis.units.after)),
        offset_(splat<V>(axis.units.offset)),
        low_(splat<V>(axis.interior.least)),
        high_(splat<V>(axis.interior.most)),
        folder_(axis.boundary),
        order_(axis.order) {
    for (int tap = 0; tap < Room; ++tap) {
      for (int power = 0; power < Room; ++power) {
        weights_[tap][power] = splat<V>(axis.weights[tap][power]);
        slopes_[tap][power] = splat<V>(axis.slopes[tap][power]);
      }
    }
  }

  VOXLANE_LANEWISE const Folder<V>& folder() const { return folder_; }
  VOXLANE_LANEWISE V in_elements(V given) const {
    return MulAdd((given + shift_) * before_, after_, offset_);
  }
  VOXLANE_LANEWISE MaskOf<V> is_interior(V x) const { return And(x > low_, x < high_); }

  template <int Taps>
  static VOXLANE_LANEWISE V cell_of(V x) {
    return Taps % 2 == 1 ? Round(x) : Floor(x);
  }
  template <int Taps>
  VOXLANE_LANEWISE V weight(int tap, V t) const {
    return evaluate<Taps - 1>(weights_[tap], t);
  }
  template <int Taps>
  VOXLANE_LANEWISE V slope(int tap, V t) const {
    return evaluate<Taps - 2>(slopes_[tap], t);
  }

  /// For any point. Callers have shorter ways for those in the interior, with the same bits.
  template <int Taps>
  VOXLANE_LANEWISE Point place(V given) const {
    const auto point = folder_.fold_point(in_elements(given));
    const V cell = cell_of<Taps>(point.x);
    return {cell, point.x - cell, point.direction, folder_.has_place(given)};
  }

  /// For a point that has been brought near and split already. NaN has no place.
  static VOXLANE_LANEWISE Point place_cell(V cell, V t) {
    return {IfThenZeroElse(IsNaN(cell), cell), t, splat<V>(1), Not(IsNaN(cell))};
  }

  template <int Taps>
  VOXLANE_LANEWISE AxisTaps<V, Taps> taps_at(const Point& point) const {
    V sign = order_ == 0 ? splat<V>(1) : point.direction;
    if (order_ % 2 == 0) sign = sign * sign;
    const V cell = folder_.nearer(point.cell);
    AxisTaps<V, Taps> taps;
    VOXLANE_EACH_TAP for (int k = 0; k < Taps; ++k) {
      const auto tap = folder_.fold_tap(cell + splat<V>(k - lead_of(Taps)));
      taps.index[k] = tap.index;
      taps.live[k] = And(point.placed, tap.live);
      taps.weight[k] = weight<Taps>(k, point.t) * sign;
      taps.slope[k] = slope<Taps>(k, point.t) * (sign * point.direction);
    }
    return taps;
  }

  /// Of all a point's taps, exactly, whatever the rounding of their weights.
  VOXLANE_LANEWISE Sums totals() const { return {splat<V>(order_ == 0 ? 1 : 0), splat<V>(0)}; }

  /// The fill gets what these leave of the totals.
  template <int Taps>
  VOXLANE_LANEWISE Sums sum_live(const AxisTaps<V, Taps>& taps) const {
    Sums sums{splat<V>(0), splat<V>(0)};
    MaskOf<V> all = taps.live[0];
    VOXLANE_EACH_TAP for (int k = 0; k < Taps; ++k) {
      sums.weight = sums.weight + IfThenElseZero(taps.live[k], taps.weight[k]);
      sums.slope = sums.slope + IfThenElseZero(taps.live[k], taps.slope[k]);
      all = And(all, taps.live[k]);
    }
    return {IfThenElse(all, totals().weight, sums.weight), IfThenZeroElse(all, sums.slope)};
  }

 private:
  template <int Degree>
  static VOXLANE_LANEWISE V evaluate(const V* coefficients, V t) {
    V sum = coefficients[std::max(Degree, 0)];
    VOXLANE_EACH_TAP for (int power = Degree - 1; power >= 0; --power) {
      sum = MulAdd(sum, t, coefficients[power]);
    }
    return sum;
  }

  // Whole vectors, which an instruction can take straight from memory.
  V shift_;
  V before_;
  V after_;
  V offset_;
  V low_;
  V high_;
  V weights_[Room][Room];
  V slopes_[Room][Room];
  Folder<V> folder_;
  int order_;
};
