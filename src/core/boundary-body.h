// The arithmetic of boundaries, for a vector or a number V. It has no guard: each namespace that
// supplies the operations of `core/scalar.h` includes it.

template <class V>
using MaskOf = decltype(std::declval<V>() < std::declval<V>());

/// An AxisBoundary in the type that is computed in.
template <class V>
class Folder {
 public:
  struct Point {
    V x;
    /// How x moves with the point that was given: 1, -1 or 0.
    V direction;
  };

  /// The index is inside the axis even where the tap is not live.
  struct Tap {
    V index;
    MaskOf<V> live;
  };

  Folder() = default;
  explicit Folder(const AxisBoundary& boundary)
      : last_(splat<V>(boundary.last)),
        mirror_(splat<V>(boundary.mirror)),
        period_(splat<V>(boundary.period)),
        frequency_(splat<V>(1 / boundary.period)),
        point_(boundary.point),
        taps_(boundary.taps),
        clamps_(boundary.clamps()) {}

  VOXLANE_LANEWISE V last() const { return last_; }
  VOXLANE_LANEWISE V clamp(V x) const { return Min(Max(x, splat<V>(0)), last_); }

  /// A point that has no place reads nothing.
  VOXLANE_LANEWISE MaskOf<V> has_place(V x) const { return clamps_ ? Not(IsNaN(x)) : IsFinite(x); }

  /// What `fold_point` comes to inside the axis, where it only rounds.
  VOXLANE_LANEWISE V fold_inside(V x) const {
    return point_ == Fold::mirror ? (x - mirror_) + mirror_ : x;
  }

  /// What `fold_point` comes to under a mirror, wherever this lands inside the axis.
  VOXLANE_LANEWISE Point reflect_near(V x) const {
    return turn_back(x - mirror_, Abs(x - mirror_));
  }

  VOXLANE_LANEWISE Point fold_point(V x) const {
    // A huge value may have overflowed, and on an axis without extent it has become NaN.
    constexpr double far = sizeof(LaneOf<V>) == 4 ? 0x1p30 : 0x1p52;
    Point point{Min(Max(IfThenZeroElse(IsNaN(x), x), splat<V>(-far)), splat<V>(far)), splat<V>(1)};
    if (point_ == Fold::none) return point;
    if (point_ == Fold::mirror) point = reflect(point.x);
    return {clamp(point.x),
            IfThenElseZero(And(point.x > splat<V>(0), point.x < last_), point.direction)};
  }

  /// In place of `fold_point` where the taps are folded: a point near the axis that reads the same
  /// elements, or NaN for the fill alone. Ties between cells then fall as SciPy's do.
  VOXLANE_LANEWISE V bring_near(V x, Interval domain) const {
    const V nan = splat<V>(std::numeric_limits<double>::quiet_NaN());
    if (std::isfinite(domain.least))
      return IfThenElse(And(x >= splat<V>(domain.least), x <= splat<V>(domain.most)), x, nan);
    const V zero = splat<V>(0);
    const V reach = splat<V>(spline_margin + max_taps);
    V near = Min(Max(x, zero - reach), last_ + reach);
    if (taps_ == Fold::mirror || taps_ == Fold::wrap) near = modulo(x);
    if (point_ == Fold::wrap) {
      near = near - IfThenElseZero(near >= last_, last_);
      near = IfThenElse(And(near == zero, Or(x < zero, x == last_)), last_, near);
    } else if (taps_ == Fold::mirror) {
      near = IfThenElse(And(x >= zero, near < last_ + splat<V>(1)), near, reflect(x).x);
    }
    return IfThenElse(has_place(x), near, nan);
  }

  /// A cell with the same taps. Far away, neighbouring ones would round to one number.
  VOXLANE_LANEWISE V nearer(V cell) const {
    return taps_ == Fold::mirror || taps_ == Fold::wrap ? modulo(cell) : cell;
  }

  VOXLANE_LANEWISE Tap fold_tap(V index) const {
    if (taps_ == Fold::mirror) index = reflect(index).x;
    if (taps_ == Fold::wrap) index = modulo(index);
    const V inside = clamp(index);
    return {inside, inside == (taps_ == Fold::none ? index : inside)};
  }

 private:
  /// In [0, period), and exact wherever x has a fraction left to be exact about.
  VOXLANE_LANEWISE V modulo(V x) const {
    const V zero = splat<V>(0);
    V rest = NegMulAdd(Floor(x * frequency_), period_, x);
    rest = rest + IfThenElseZero(rest < zero, period_);
    rest = rest - IfThenElseZero(rest >= period_, period_);
    return IfThenElseZero(And(rest >= zero, rest < period_), rest);
  }

  /// `out` is how far the point lies from the mirror, modulo the period.
  VOXLANE_LANEWISE Point turn_back(V from_mirror, V out) const {
    const V back = period_ - out;
    return {Min(out, back) + mirror_, CopySign(splat<V>(1), from_mirror * (back - out))};
  }

  VOXLANE_LANEWISE Point reflect(V x) const {
    return turn_back(x - mirror_, modulo(Abs(x - mirror_)));
  }

  V last_;
  V mirror_;
  V period_;
  V frequency_;
  Fold point_;
  Fold taps_;
  bool clamps_;
};
