// Turns coordinates into taps and weights, which each axis finds on its own. A point's result never
// depends on which path its vector takes.

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/locate.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

/// Problems whose inner loop leaves out what they do not need.
enum class Kind {
  any,
  plain,      ///< With no derivative, no exact weights and no mirror between elements.
  in_pixels,  ///< Plain and affine, so that there is no grid to scale or prefetch.
};

template <int Taps, class Real>
class AxisLocator {
  using D = Narrow<Real>;
  using V = hn::Vec<D>;
  using M = hn::Mask<D>;
  using DI = hn::Rebind<int32_t, D>;

 public:
  AxisLocator(const Problem& problem, int axis, const Wanted& wanted, Block<Real>& block)
      : shift_(set(problem.axes[axis].shift)),
        before_(set(problem.axes[axis].before)),
        after_(set(problem.axes[axis].after)),
        offset_(set(problem.axes[axis].offset)),
        high_(set(static_cast<Real>(problem.axes[axis].size - 1 - lead))),
        stride_(
            hn::Set(DI(), static_cast<int32_t>(wanted.strides != nullptr ? wanted.strides[axis]
                                                                         : problem.strides[axis]))),
        axis_(problem.axes[axis]),
        index_(axis),
        padding_(problem.padding),
        wanted_(wanted),
        block_(block),
        coordinate_(block.coordinate[axis_.component]),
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
    M inside = hn::And(hn::Gt(x, set(lead)), hn::Lt(x, high_));
    if (K == Kind::any && wanted_.exact) inside = hn::AndNot(hn::Eq(x, cell_of(x)), inside);
    return {unpadded, x, inside};
  }

  bool is_plain() const {
    return !wanted_.exact && (Taps == 4 || mirror_ == 0) && axis_.order == 0;
  }
  const Real* coordinate() const { return coordinate_; }

  /// For a spot that is inside. Returns the axis's share of the windows' origins.
  template <Kind K, bool Windows, bool Slopes>
  HWY_INLINE auto place_inside(const Spot& spot, Block<Real>& block, int axis, int at) const {
    const auto cell = truncate(d, Taps == 1 ? hn::Round(spot.x) : spot.x);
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

  /// For any spot.
  template <bool Windows, bool Slopes>
  HWY_NOINLINE void place(int at) const {
    const Spot spot = find<Kind::any>(hn::Load(d, coordinate_ + at));
    if (hn::AllTrue(d, spot.inside)) {
      const auto share = place_inside<Kind::any, Windows, Slopes>(spot, block_, index_, at);
      if constexpr (Windows) add_to_origin(share, at);
    } else {
      locate_near_edge<Windows, Slopes>(hn::Load(d, coordinate_ + at), spot.unpadded, at);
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
  static HWY_INLINE V evaluate(const V* coefficients, V t) {
    V sum = coefficients[std::max(Degree, 0)];
    VOXLANE_UNROLL for (int power = Degree - 1; power >= 0; --power) {
      sum = hn::MulAdd(sum, t, coefficients[power]);
    }
    return sum;
  }

  HWY_INLINE void add_to_origin(hn::Vec<DI> share, int at) const {
    hn::Store(hn::Add(hn::Load(DI(), block_.origin + at), share), DI(), block_.origin + at);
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

  HWY_INLINE bool is_far_outside(V x, int at) const {
    return block_.cover[at / group<Real>] == Cover::none ||
           hn::AllFalse(d, hn::And(hn::Ge(x, set(-1 - lead)), hn::Le(x, set(last_ + 1 + lead))));
  }

  HWY_INLINE void mask_all(int at) const {
    block_.cover[at / group<Real>] = Cover::none;
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
      hn::Store(hn::NaN(d), d, block_.weight[index_][k] + at);
      hn::Store(hn::Zero(DI()), DI(), block_.index[index_][k] + at);
    }
  }

  template <bool Windows, bool Slopes>
  HWY_INLINE void locate_near_edge(V given, V x, int at) const {
    // A constant is like zeros, unless its share of each point has to be found.
    const bool empty_outside =
        padding_ == Padding::zeros || (padding_ == Padding::constant && !wanted_.inside);
    if (empty_outside && is_far_outside(x, at)) return mask_all(at);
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
      hn::Store(hn::IfThenElse(s.live[k], s.weight[k], hn::NaN(d)), d,
                block_.weight[index_][k] + at);
      if constexpr (Slopes) hn::Store(s.slope[k], d, block_.slope[index_][k] + at);
      if constexpr (!Windows)
        hn::Store(to_index(d, s.index[k]), DI(), block_.index[index_][k] + at);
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
    add_to_origin(hn::Mul(to_index(d, first), stride_), at);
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
  V high_;
  V weights_[Taps][Taps];
  V slopes_[Taps][Taps];
  hn::Vec<DI> stride_;

  const Axis& axis_;
  int index_;
  Padding padding_;
  Wanted wanted_;
  Block<Real>& block_;
  const Real* coordinate_;
  Real last_;
  Real mirror_;
  Real period_;
  Real frequency_;
};

/// Most vectors lie wholly inside, where padding changes nothing.
template <int Axes, Kind K, bool Windows, bool Slopes, int Taps, class Real>
HWY_NOINLINE void locate_vectors(const AxisLocator<Taps, Real>* locators, int first_axis,
                                 Block<Real>& block) {
  const Narrow<Real> d;
  const hn::Rebind<int32_t, Narrow<Real>> di;
  if constexpr (Axes > 1) first_axis = 0;
  const Real* coordinates[Axes];
  for (int axis = 0; axis < Axes; ++axis) coordinates[axis] = locators[axis].coordinate();
  const auto next_grid = std::to_array(block.next_grid);
  const int64_t step = block.next_grid_step;
  for (int at = 0, count = block.count; at < count; at += group<Real>) {
    typename AxisLocator<Taps, Real>::Spot spots[Axes];
    auto inside = hn::Not(hn::FirstN(d, 0));
    VOXLANE_UNROLL for (int axis = 0; axis < Axes; ++axis) {
      if (K != Kind::in_pixels) prefetch(next_grid[axis], opaque(at * step));
      spots[axis] = locators[axis].template find<K>(hn::Load(d, coordinates[axis] + at));
      inside = axis == 0 ? spots[0].inside : hn::And(inside, spots[axis].inside);
    }
    auto origin = hn::Zero(di);
    if (HWY_UNLIKELY(!hn::AllTrue(d, inside))) {
      hn::Store(origin, di, block.origin + at);
      for (int axis = 0; axis < Axes; ++axis) locators[axis].template place<Windows, Slopes>(at);
      continue;
    }
    VOXLANE_UNROLL for (int axis = 0; axis < Axes; ++axis) {
      origin = hn::Add(origin, locators[axis].template place_inside<K, Windows, Slopes>(
                                   spots[axis], block, first_axis + axis, at));
    }
    if constexpr (Windows) hn::Store(origin, di, block.origin + at);
  }
}

template <int Taps, class Real, int... Axis>
void locate_axes(const Problem& problem, const Wanted& wanted, Block<Real>& block) {
  constexpr int axes = sizeof...(Axis);
  const int first = std::max(wanted.only_axis, 0);
  const AxisLocator<Taps, Real> locators[]{{problem, first + Axis, wanted, block}...};
  const auto run = [&]<bool Windows, bool Slopes>() HWY_ATTR {
    if (!std::ranges::all_of(locators, &AxisLocator<Taps, Real>::is_plain))
      return locate_vectors<axes, Kind::any, Windows, Slopes>(locators, first, block);
    constexpr Kind of_affine = Windows ? Kind::in_pixels : Kind::plain;
    if (problem.affine)
      return locate_vectors<axes, of_affine, Windows, Slopes>(locators, first, block);
    locate_vectors<axes, Kind::plain, Windows, Slopes>(locators, first, block);
  };
  if constexpr (Taps > 1) {
    if (wanted.slopes && wanted.windows) return run.template operator()<true, true>();
    if (wanted.slopes) return run.template operator()<false, true>();
  }
  if (wanted.windows) return run.template operator()<true, false>();
  run.template operator()<false, false>();
}

template <int Taps, class Real>
void locate_taps(const Problem& problem, const Wanted& wanted, Block<Real>& block) {
  if (problem.rank == 1 || wanted.only_axis >= 0)
    return locate_axes<Taps, Real, 0>(problem, wanted, block);
  if (problem.rank == 2) return locate_axes<Taps, Real, 0, 1>(problem, wanted, block);
  locate_axes<Taps, Real, 0, 1, 2>(problem, wanted, block);
}

}  // namespace

template <class Real>
void locate(const Problem& problem, const Wanted& wanted, Block<Real>& block) {
  const int64_t groups = ceil_div(block.count, group<Real>);
  std::fill_n(block.cover, groups, Cover::whole);
  for (int axis = 0; wanted.inside && axis < problem.rank; ++axis) {
    std::fill_n(block.inside_weight[axis], groups * group<Real>,
                problem.axes[axis].order == 0 ? 1 : 0);
    std::fill_n(block.inside_slope[axis], groups * group<Real>, 0);
  }
  if (problem.taps == 1) return locate_taps<1>(problem, wanted, block);
  if (problem.taps == 2) return locate_taps<2>(problem, wanted, block);
  locate_taps<4>(problem, wanted, block);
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
