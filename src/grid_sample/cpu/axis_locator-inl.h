// Turns one axis's coordinates into taps and weights. A point's result never depends on which path
// its vector takes.

#if defined(VOXLANE_GRID_SAMPLE_AXIS_LOCATOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_GRID_SAMPLE_AXIS_LOCATOR_INL_H
#undef VOXLANE_GRID_SAMPLE_AXIS_LOCATOR_INL_H
#else
#define VOXLANE_GRID_SAMPLE_AXIS_LOCATOR_INL_H
#endif

#include "grid_sample/cpu/stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {

/// Problems whose inner loop leaves out what they do not need.
enum class Kind {
  any,
  plain,      ///< With no derivative, and no mirror between elements.
  in_pixels,  ///< Plain, with nothing to scale.
};

template <int Taps, class Real>
class AxisLocator {
  using D = Narrow<Real>;
  using V = hn::Vec<D>;
  using M = hn::Mask<D>;
  using DI = hn::Rebind<int32_t, D>;

 public:
  AxisLocator(const Problem& problem, int axis, const Wanted& wanted)
      : shift_(set(problem.axes[axis].shift)),
        before_(set(problem.axes[axis].before)),
        after_(set(problem.axes[axis].after)),
        offset_(set(problem.axes[axis].offset)),
        low_(set(lead - overhang(problem.padding))),
        high_(
            set(static_cast<Real>(problem.axes[axis].size - 1 - lead) + overhang(problem.padding))),
        end_(set(static_cast<Real>(problem.axes[axis].size - 1))),
        stride_(
            hn::Set(DI(), static_cast<int32_t>(wanted.strides != nullptr ? wanted.strides[axis]
                                                                         : problem.strides[axis]))),
        axis_(problem.axes[axis]),
        index_(axis),
        padding_(problem.padding),
        sums_inside_(wanted.inside),
        // A constant is like zeros, unless its share of each point has to be found.
        empty_outside_(padding_ == Padding::zeros ||
                       (padding_ == Padding::constant && !wanted.inside)),
        last_(static_cast<Real>(axis_.size - 1)),
        mirror_(static_cast<Real>(axis_.mirror)),
        period_(static_cast<Real>(axis_.period)),
        frequency_(static_cast<Real>(1 / axis_.period)) {
    for (int tap = 0; tap < Taps; ++tap) {
      for (int power = 0; power < Taps; ++power) {
        weights_[tap][power] = set(axis_.weights[tap][power]);
        slopes_[tap][power] = set(axis_.slopes[tap][power]);
      }
    }
  }

  /// Where a vector's points lie, and whether padding leaves them and all their taps alone.
  struct Spot {
    V unpadded;
    V x;
    M inside;
  };

  template <Kind K>
  HWY_INLINE Spot find(V given) const {
    V unpadded = given;
    if (K != Kind::in_pixels)
      unpadded = hn::MulAdd(hn::Mul(hn::Add(given, shift_), before_), after_, offset_);
    V x = unpadded;
    // Rounds as `reflect` does.
    if (K == Kind::any && Taps < 4) x = hn::Add(hn::Sub(x, set(mirror_)), set(mirror_));
    return {unpadded, x, hn::And(hn::Gt(x, low_), hn::Lt(x, high_))};
  }

  bool is_plain() const { return (Taps == 4 || mirror_ == 0) && axis_.order == 0; }
  int index() const { return index_; }
  const Real* coordinate(const Block<Real>& block) const {
    return block.coordinate[axis_.component];
  }

  bool is_empty_outside() const { return empty_outside_; }
  /// Whether any tap may be inside, before padding.
  HWY_INLINE M is_near(const Block<Real>& block, int at) const {
    const V x = find<Kind::plain>(hn::Load(d, coordinate(block) + at)).x;
    return hn::And(hn::Ge(x, set(-1 - lead)), hn::Le(x, hn::Add(end_, set(1 + lead))));
  }

  /// For a spot that is inside. Returns the axis's share of the windows' origins.
  template <Kind K, bool Windows, bool Slopes>
  HWY_INLINE auto place_inside(const Spot& spot, Block<Real>& block, int axis, int at) const {
    const auto cell = truncate(d, Taps == 1 ? hn::Round(clamp(spot.x)) : spot.x);
    const V t = hn::Sub(spot.x, from_int32(d, cell));
    const auto first = lead > 0 ? hn::Sub(cell, hn::Set(DI(), lead)) : cell;
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
      // What the polynomials come to where they have not been differentiated.
      const V line = k == 0 ? hn::Sub(set(1), t) : t;
      hn::Store(K != Kind::any && Taps == 2 ? line : evaluate<Taps - 1>(weights_[k], t), d,
                block.weight[axis][k] + at);
      if constexpr (Slopes)
        hn::Store(evaluate<Taps - 2>(slopes_[k], t), d, block.slope[axis][k] + at);
      if constexpr (!Windows)
        hn::Store(hn::Add(first, hn::Set(DI(), k)), DI(), block.index[axis][k] + at);
    }
    return hn::Mul(first, stride_);
  }

  /// What `place` comes to for plain linear windows with nothing outside, which scattered points
  /// need for most of their vectors: each slot has a tent around it. Returns which points touch
  /// any.
  template <bool Slopes>
  HWY_INLINE M place_tents(const Spot& spot, Block<Real>& block, int axis, int at,
                           hn::Vec<DI>& origin) const {
    const V positive = hn::IfThenElseZero(hn::Gt(spot.x, hn::Zero(d)), spot.x);
    const auto first = truncate(d, hn::Min(positive, hn::Sub(end_, set(1))));
    origin = hn::Add(origin, hn::Mul(first, stride_));
    const V t = hn::Sub(spot.x, from_int32(d, first));
    const V weights[] = {hn::Sub(set(1), hn::Abs(t)), hn::Min(t, hn::Sub(set(2), t))};
    M live[2];
    VOXLANE_UNROLL for (int k = 0; k < 2; ++k) {
      live[k] = hn::And(hn::Ge(t, set(k - 1)), hn::Lt(t, set(k + 1)));
      hn::Store(blend_lanes(live[k], weights[k], hn::NaN(d)), d, block.weight[axis][k] + at);
      if constexpr (Slopes) {
        hn::Store(blend_lanes(hn::Lt(t, set(k)), slopes_[1][0], slopes_[0][0]), d,
                  block.slope[axis][k] + at);
      }
    }
    return hn::Or(live[0], live[1]);
  }

  /// For any spot.
  template <bool Windows, bool Slopes>
  HWY_NOINLINE void place(Block<Real>& block, int at) const {
    const V given = hn::Load(d, coordinate(block) + at);
    const Spot spot = find<Kind::any>(given);
    if (hn::AllTrue(d, spot.inside)) {
      const auto share = place_inside<Kind::any, Windows, Slopes>(spot, block, index_, at);
      if constexpr (Windows) add_to_origin(share, block, at);
    } else {
      locate_near_edge<Windows, Slopes>(given, spot.unpadded, block, at);
    }
  }

  /// For a vector that touches nothing.
  template <bool Windows>
  HWY_INLINE void mask_all(Block<Real>& block, int at) const {
    block.cover[at / group<Real>] = Cover::none;
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
      hn::Store(hn::NaN(d), d, block.weight[index_][k] + at);
      if constexpr (!Windows) hn::Store(hn::Zero(DI()), DI(), block.index[index_][k] + at);
    }
  }

 private:
  /// Taps before the point's own cell.
  static constexpr int lead = Taps == 4 ? 1 : 0;
  static constexpr D d{};

  /// How far beyond the outer elements a point still needs no more padding than `clamp`.
  static Real overhang(Padding padding) {
    if (Taps > 1) return 0;
    return padding == Padding::border ? std::numeric_limits<Real>::max() : Real{0.5};
  }

  struct Stencil {
    V index[Taps];
    V weight[Taps];
    V slope[Taps];
    M live[Taps];
  };

  static HWY_INLINE V set(double value) { return hn::Set(d, static_cast<Real>(value)); }
  static HWY_INLINE V set(float value) { return hn::Set(d, value); }
  static HWY_INLINE V set(int value) { return hn::Set(d, static_cast<Real>(value)); }
  static HWY_INLINE V cell_of(V x) { return Taps == 1 ? hn::Round(x) : hn::Floor(x); }

  template <int Degree>
  static HWY_INLINE V evaluate(const V* coefficients, V t) {
    V sum = coefficients[std::max(Degree, 0)];
    VOXLANE_UNROLL for (int power = Degree - 1; power >= 0; --power) {
      sum = hn::MulAdd(sum, t, coefficients[power]);
    }
    return sum;
  }

  HWY_INLINE void add_to_origin(hn::Vec<DI> share, Block<Real>& block, int at) const {
    hn::Store(hn::Add(hn::Load(DI(), block.origin + at), share), DI(), block.origin + at);
  }

  HWY_INLINE V clamp(V x) const { return hn::Min(hn::Max(x, hn::Zero(d)), end_); }

  /// In [0, period), and exact wherever x has a fraction left to be exact about.
  HWY_INLINE V modulo(V x) const {
    const V period = set(period_);
    V rest = hn::NegMulAdd(hn::Floor(hn::Mul(x, set(frequency_))), period, x);
    rest = hn::Add(rest, hn::IfThenElseZero(hn::Lt(rest, hn::Zero(d)), period));
    rest = hn::Sub(rest, hn::IfThenElseZero(hn::Ge(rest, period), period));
    return hn::IfThenElseZero(hn::And(hn::Ge(rest, hn::Zero(d)), hn::Lt(rest, period)), rest);
  }

  /// `direction` becomes -1 where the result moves against x.
  HWY_INLINE V reflect(V x, V& direction) const {
    const V from_mirror = hn::Sub(x, set(mirror_));
    const V out = modulo(hn::Abs(from_mirror));
    const V back = hn::Sub(set(period_), out);
    direction = hn::CopySign(set(1), hn::Xor(from_mirror, hn::Sub(back, out)));
    return hn::Add(hn::Min(out, back), set(mirror_));
  }

  /// Cubic pads each tap, where the other modes pad the point. Wrap is the same either way.
  HWY_INLINE void place_taps(V cell, Stencil& s) const {
    const bool reflects = Taps == 4 && padding_ == Padding::reflection;
    // Far away, neighbouring cells would round to one number.
    if (reflects || padding_ == Padding::wrap) cell = modulo(cell);
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
      V index = hn::Add(cell, set(k - lead));
      V unused;
      if (reflects) index = reflect(index, unused);
      if (padding_ == Padding::wrap) index = modulo(index);
      s.index[k] = clamp(index);
      if (!reflects && !(Taps == 4 && padding_ == Padding::border)) {
        s.live[k] = hn::And(s.live[k], hn::Eq(s.index[k], index));
      }
    }
  }

  template <bool Windows, bool Slopes>
  HWY_INLINE void locate_near_edge(V given, V x, Block<Real>& block, int at) const {
    const M valid = padding_ == Padding::border ? hn::Not(hn::IsNaN(given)) : hn::IsFinite(given);
    // A huge value may have overflowed, and on an axis without extent it has become NaN.
    const V far = set(sizeof(Real) == 4 ? 0x1p30 : 0x1p52);
    x = hn::Min(hn::Max(hn::IfThenZeroElse(hn::IsNaN(x), x), hn::Neg(far)), far);

    V direction = set(1);
    if (Taps < 4 && (padding_ == Padding::border || padding_ == Padding::reflection)) {
      if (padding_ == Padding::reflection) x = reflect(x, direction);
      direction =
          hn::IfThenElseZero(hn::And(hn::Gt(x, hn::Zero(d)), hn::Lt(x, set(last_))), direction);
      x = clamp(x);
    }
    const V cell = cell_of(x);
    const V t = hn::Sub(x, cell);
    V sign = set(1);
    for (int i = 0; i < axis_.order; ++i) sign = hn::Mul(sign, direction);

    Stencil s;
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
      s.live[k] = valid;
      s.weight[k] = hn::Mul(evaluate<Taps - 1>(weights_[k], t), sign);
      s.slope[k] = hn::Mul(evaluate<Taps - 2>(slopes_[k], t), hn::Mul(sign, direction));
    }
    place_taps(cell, s);
    if (sums_inside_) sum_inside(s, valid, block, at);
    if constexpr (Windows) move_into_window(s, block, at);

    M any = s.live[0];
    M all = s.live[0];
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
      any = hn::Or(any, s.live[k]);
      all = hn::And(all, s.live[k]);
      hn::Store(hn::IfThenElse(s.live[k], s.weight[k], hn::NaN(d)), d,
                block.weight[index_][k] + at);
      if constexpr (Slopes) hn::Store(s.slope[k], d, block.slope[index_][k] + at);
      if constexpr (!Windows) hn::Store(to_index(d, s.index[k]), DI(), block.index[index_][k] + at);
    }
    Cover& cover = block.cover[at / group<Real>];
    const Cover some = hn::AllTrue(d, all) ? Cover::whole : Cover::masked;
    cover = std::max(cover, hn::AllFalse(d, any) ? Cover::none : some);
  }

  /// Where no tap is outside, the sums are exactly 1 or 0 whatever the rounding.
  HWY_INLINE void sum_inside(const Stencil& s, M valid, Block<Real>& block, int at) const {
    V weight = hn::Zero(d);
    V slope = hn::Zero(d);
    M all = valid;
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
      weight = hn::Add(weight, hn::IfThenElseZero(s.live[k], s.weight[k]));
      slope = hn::Add(slope, hn::IfThenElseZero(s.live[k], s.slope[k]));
      all = hn::And(all, s.live[k]);
    }
    if (padding_ != Padding::constant) all = valid;
    hn::Store(hn::IfThenElse(all, set(axis_.order == 0 ? 1 : 0), weight), d,
              block.inside_weight[index_] + at);
    hn::Store(hn::IfThenZeroElse(all, slope), d, block.inside_slope[index_] + at);
  }

  /// Padded taps are still within `Taps` of each other, so some window inside the input holds them
  /// all. Each slot of it takes the weights of the taps that fell there, and is masked if none did.
  HWY_INLINE void move_into_window(Stencil& s, Block<Real>& block, int at) const {
    V first = set(last_ - (Taps - 1));
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) first = hn::Min(first, s.index[k]);
    add_to_origin(hn::Mul(to_index(d, first), stride_), block, at);
    if constexpr (Taps > 1) {
      const Stencil taps = s;
      VOXLANE_UNROLL for (int slot = 0; slot < Taps; ++slot) {
        s.weight[slot] = s.slope[slot] = hn::Zero(d);
        s.live[slot] = hn::FirstN(d, 0);
        VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
          const M here = hn::And(taps.live[k], hn::Eq(taps.index[k], hn::Add(first, set(slot))));
          s.weight[slot] = hn::Add(s.weight[slot], hn::IfThenElseZero(here, taps.weight[k]));
          s.slope[slot] = hn::Add(s.slope[slot], hn::IfThenElseZero(here, taps.slope[k]));
          s.live[slot] = hn::Or(s.live[slot], here);
        }
      }
    }
  }

  // Whole vectors, which an instruction can take straight from memory.
  V shift_;
  V before_;
  V after_;
  V offset_;
  V low_;
  V high_;
  V end_;
  V weights_[Taps][Taps];
  V slopes_[Taps][Taps];
  hn::Vec<DI> stride_;

  const Axis& axis_;
  int index_;
  Padding padding_;
  bool sums_inside_;
  bool empty_outside_;
  Real last_;
  Real mirror_;
  Real period_;
  Real frequency_;
};

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
