// Turns coordinates into taps and weights, one axis at a time. A point's result never depends on
// which path its vector takes.

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/locate.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

template <int Taps, class Real>
class AxisLocator {
  using D = Narrow<Real>;
  using V = hn::Vec<D>;
  using M = hn::Mask<D>;
  using DI = hn::Rebind<int32_t, D>;

 public:
  AxisLocator(const Problem& problem, int axis, const Wanted& wanted, Block<Real>& block)
      : axis_(problem.axes[axis]),
        index_(axis),
        padding_(problem.padding),
        wanted_(wanted),
        block_(block),
        stride_(static_cast<int32_t>(problem.strides[axis])),
        last_(static_cast<Real>(axis_.size - 1)),
        mirror_(static_cast<Real>(axis_.mirror)),
        period_(static_cast<Real>(axis_.period)),
        frequency_(static_cast<Real>(1 / axis_.period)) {
    for (int tap = 0; tap < Taps; ++tap) {
      for (int power = 0; power < Taps; ++power) {
        weights_[tap][power] = static_cast<Real>(axis_.weights[tap][power]);
        slopes_[tap][power] = static_cast<Real>(axis_.slopes[tap][power]);
      }
    }
  }

  /// Most vectors lie wholly inside, where padding changes nothing.
  template <bool Windows, bool Slopes>
  HWY_NOINLINE void locate() const {
    const V shift = set(axis_.shift);
    const V before = set(axis_.before);
    const V after = set(axis_.after);
    const V offset = set(axis_.offset);
    const V low = set(lead);
    const V high = set(last_ - lead);
    const auto stride = hn::Set(DI(), stride_);
    const bool exact = wanted_.exact;
    const bool mirrored = Taps < 4 && mirror_ != 0;
    const Real* coordinate = block_.coordinate[axis_.component];
    Real(*const weight)[pitch] = block_.weight[index_];
    Real(*const slope)[pitch] = block_.slope[index_];
    int32_t(*const index)[pitch] = block_.index[index_];
    int32_t* const origin = block_.origin;
    Lookahead next_grid = block_.next_grid[axis_.component];

    for (int at = 0, count = block_.count; at < count; at += group<Real>) {
      next_grid.step();
      const V given = hn::Load(d, coordinate + at);
      const V unpadded = hn::MulAdd(hn::Mul(hn::Add(given, shift), before), after, offset);
      V x = unpadded;
      if (mirrored) x = hn::Add(hn::Sub(x, set(mirror_)), set(mirror_));  // Rounds as `reflect`.
      const V cell = cell_of(x);
      M inside = hn::And(hn::Gt(x, low), hn::Lt(x, high));
      if (exact) inside = hn::AndNot(hn::Eq(x, cell), inside);
      if (HWY_UNLIKELY(!hn::AllTrue(d, inside))) {
        locate_near_edge<Windows, Slopes>(given, unpadded, at);
        continue;
      }
      const V t = hn::Sub(x, cell);
      const auto first = to_index(d, lead > 0 ? hn::Sub(cell, low) : cell);
      VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
        hn::Store(evaluate<Taps - 1>(weights_[k], t), d, weight[k] + at);
        if constexpr (Slopes) hn::Store(evaluate<Taps - 2>(slopes_[k], t), d, slope[k] + at);
        if constexpr (!Windows) hn::Store(hn::Add(first, hn::Set(DI(), k)), DI(), index[k] + at);
      }
      if constexpr (Windows) {
        hn::Store(hn::Add(hn::Load(DI(), origin + at), hn::Mul(first, stride)), DI(), origin + at);
      }
    }
  }

 private:
  /// Taps before the point's own cell.
  static constexpr int lead = Taps == 4 ? 1 : 0;
  static constexpr D d{};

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
  static HWY_INLINE V evaluate(const Real* coefficients, V t) {
    V sum = set(coefficients[std::max(Degree, 0)]);
    VOXLANE_UNROLL for (int power = Degree - 1; power >= 0; --power) {
      sum = hn::MulAdd(sum, t, set(coefficients[power]));
    }
    return sum;
  }

  HWY_INLINE V clamp(V x) const { return hn::Min(hn::Max(x, hn::Zero(d)), set(last_)); }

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
  HWY_INLINE void locate_near_edge(V given, V x, int at) const {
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
    if (wanted_.inside) sum_inside(s, valid, at);
    if (wanted_.exact) {
      VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
        s.live[k] = hn::AndNot(hn::Eq(s.weight[k], hn::Zero(d)), s.live[k]);
      }
    }
    if constexpr (Windows) move_into_window(s, at);

    M any = s.live[0];
    M all = s.live[0];
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
      any = hn::Or(any, s.live[k]);
      all = hn::And(all, s.live[k]);
      hn::Store(hn::IfThenElse(s.live[k], s.weight[k], hn::NaN(d)), d, block_.weight[index_][k] + at);
      if constexpr (Slopes) hn::Store(s.slope[k], d, block_.slope[index_][k] + at);
      if constexpr (!Windows) hn::Store(to_index(d, s.index[k]), DI(), block_.index[index_][k] + at);
    }
    Cover& cover = block_.cover[at / group<Real>];
    const Cover some = hn::AllTrue(d, all) ? Cover::whole : Cover::masked;
    cover = std::max(cover, hn::AllFalse(d, any) ? Cover::none : some);
  }

  /// Where no tap is outside, the sums are exactly 1 or 0 whatever the rounding.
  HWY_INLINE void sum_inside(const Stencil& s, M valid, int at) const {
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
              block_.inside_weight[index_] + at);
    hn::Store(hn::IfThenZeroElse(all, slope), d, block_.inside_slope[index_] + at);
  }

  /// Padded taps are still within `Taps` of each other, so some window inside the input holds them
  /// all. Each slot of it takes the weights of the taps that fell there, and is masked if none did.
  HWY_INLINE void move_into_window(Stencil& s, int at) const {
    V first = set(last_ - (Taps - 1));
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) first = hn::Min(first, s.index[k]);
    int32_t* origin = block_.origin + at;
    hn::Store(hn::Add(hn::Load(DI(), origin), hn::Mul(to_index(d, first), hn::Set(DI(), stride_))),
              DI(), origin);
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

  const Axis& axis_;
  int index_;
  Padding padding_;
  Wanted wanted_;
  Block<Real>& block_;
  int32_t stride_;
  Real last_;
  Real mirror_;
  Real period_;
  Real frequency_;
  Real weights_[Taps][Taps]{};
  Real slopes_[Taps][Taps]{};
};

template <int Taps, class Real>
void locate_axis(const Problem& problem, int axis, const Wanted& wanted, Block<Real>& block) {
  const AxisLocator<Taps, Real> locator(problem, axis, wanted, block);
  if constexpr (Taps > 1) {
    if (wanted.slopes && wanted.windows) return locator.template locate<true, true>();
    if (wanted.slopes) return locator.template locate<false, true>();
  }
  if (wanted.windows) return locator.template locate<true, false>();
  locator.template locate<false, false>();
}

}  // namespace

template <class Real>
void locate(const Problem& problem, const Wanted& wanted, Block<Real>& block) {
  const int64_t groups = ceil_div(block.count, group<Real>);
  const int64_t points = groups * group<Real>;
  std::fill_n(block.cover, groups, Cover::whole);
  if (wanted.windows) std::fill_n(block.origin, points, 0);
  for (int axis = 0; axis < problem.rank; ++axis) {
    if (!wanted.axes.contains(axis)) continue;
    if (wanted.inside) {
      std::fill_n(block.inside_weight[axis], points, problem.axes[axis].order == 0 ? 1 : 0);
      std::fill_n(block.inside_slope[axis], points, 0);
    }
    if (problem.taps == 1) locate_axis<1>(problem, axis, wanted, block);
    if (problem.taps == 2) locate_axis<2>(problem, axis, wanted, block);
    if (problem.taps == 4) locate_axis<4>(problem, axis, wanted, block);
  }
}

// All weights sum to 1, and all slopes to 0, so the fill gets what the taps inside leave over.
template <class Real>
void find_bias(const Problem& problem, int slope_axis, Block<Real>& block) {
  const Narrow<Real> d;
  bool differentiated = slope_axis >= 0;
  for (int axis = 0; axis < problem.rank; ++axis) differentiated |= problem.axes[axis].order > 0;
  const auto total = hn::Set(d, differentiated ? 0 : 1);
  const auto fill = hn::Set(d, static_cast<Real>(problem.fill));
  for (int at = 0; at < block.count; at += group<Real>) {
    auto inside = hn::Set(d, 1);
    for (int axis = 0; axis < problem.rank; ++axis) {
      const Real* sums = axis == slope_axis ? block.inside_slope[axis] : block.inside_weight[axis];
      inside = hn::Mul(inside, hn::Load(d, sums + at));
    }
    hn::Store(hn::IfThenZeroElse(hn::Eq(inside, total), hn::Mul(hn::Sub(total, inside), fill)), d,
              block.bias + at);
  }
}

template void locate(const Problem&, const Wanted&, Block<float>&);
template void locate(const Problem&, const Wanted&, Block<double>&);
template void find_bias(const Problem&, int, Block<float>&);
template void find_bias(const Problem&, int, Block<double>&);

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
