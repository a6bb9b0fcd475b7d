#pragma once

// From an output's place to its taps: `cpu/axis_locator-inl.h` for one point. It rounds as that
// does, step for step, so that ties and the edges of cells fall alike on both.

#include "cuda/volume.cuh"
#include "grid_sample/geometry.h"

namespace voxlane::cuda {

/// A tap that is not `live` counts for nothing, whatever it holds. Its offset is still inside the
/// tensor.
template <class Real, class Index>
struct Tap {
  Index offset;
  Real weight;
  Real slope;
  bool live;
};

/// A point's taps on one axis.
template <class Real, class Index, int Count>
struct Taps {
  Tap<Real, Index> taps[Count];
  /// The sums over the taps that are inside the input. The fill gets what they leave over.
  Real inside_weight;
  Real inside_slope;

  /// Selects, so that the taps stay in registers even where a loop over them is not unrolled.
  VOXLANE_BODY Tap<Real, Index> operator[](int index) const {
    Tap<Real, Index> tap = taps[0];
    VOXLANE_UNROLLED for (int k = 1; k < Count; ++k) {
      tap = {k == index ? taps[k].offset : tap.offset, k == index ? taps[k].weight : tap.weight,
             k == index ? taps[k].slope : tap.slope, k == index ? taps[k].live : tap.live};
    }
    return tap;
  }

  VOXLANE_BODY bool any_live() const {
    bool any = false;
    VOXLANE_UNROLLED for (int k = 0; k < Count; ++k) any |= taps[k].live;
    return any;
  }

  /// Of an axis that the tensor does not have.
  static VOXLANE_BODY Taps absent() { return {{{0, 1, 0, true}}, 1, 0}; }
};

/// A `sampling::Axis` in the type that is computed in.
template <class Real>
class AxisLocator {
 public:
  AxisLocator() = default;
  /// With `exact`, a tap of weight 0 is not live.
  AxisLocator(const sampling::Axis& axis, Padding padding, bool exact)
      : shift_(static_cast<Real>(axis.shift)),
        before_(static_cast<Real>(axis.before)),
        after_(static_cast<Real>(axis.after)),
        offset_(static_cast<Real>(axis.offset)),
        last_(static_cast<Real>(axis.size - 1)),
        mirror_(static_cast<Real>(axis.mirror)),
        period_(static_cast<Real>(axis.period)),
        frequency_(static_cast<Real>(1 / axis.period)),
        order_(axis.order),
        padding_(padding),
        exact_(exact) {
    for (int tap = 0; tap < sampling::max_taps; ++tap) {
      std::copy(axis.weights[tap].begin(), axis.weights[tap].end(), weights_[tap]);
      std::copy(axis.slopes[tap].begin(), axis.slopes[tap].end(), slopes_[tap]);
    }
  }

  template <int Count, class Index>
  VOXLANE_BODY Taps<Real, Index, Count> locate(Real given, Index stride) const {
    constexpr int lead = Count == 4 ? 1 : 0;
    const Real unpadded = std::fma((given + shift_) * before_, after_, offset_);
    Real x = Count < 4 ? (unpadded - mirror_) + mirror_ : unpadded;  // Rounds as `reflect` does.
    const bool inside = x > lead && x < last_ - lead;
    Real direction = 1;
    if (!inside) x = pad_point<Count>(unpadded, direction);
    const Real cell = Count == 1 ? std::rint(x) : std::floor(x);

    Taps<Real, Index, Count> s;
    s.inside_weight = order_ == 0 ? 1 : 0;
    s.inside_slope = 0;
    VOXLANE_UNROLLED for (int k = 0; k < Count; ++k) {
      s.taps[k] = {0, evaluate<Count - 1>(weights_[k], x - cell),
                   evaluate<Count - 2>(slopes_[k], x - cell), true};
    }
    if (inside) {
      VOXLANE_UNROLLED for (int k = 0; k < Count; ++k) {
        s.taps[k].offset = (static_cast<int32_t>(cell) + k - lead) * stride;
      }
    } else {
      const bool valid = padding_ == Padding::border ? !std::isnan(given) : std::isfinite(given);
      pad_taps(cell, direction, valid, stride, s);
    }
    VOXLANE_UNROLLED for (int k = 0; k < Count; ++k) {
      s.taps[k].live &= !exact_ || s.taps[k].weight != 0;
    }
    return s;
  }

 private:
  template <int Degree>
  static VOXLANE_BODY Real evaluate(const Real* coefficients, Real t) {
    Real sum = coefficients[Degree > 0 ? Degree : 0];  // NOLINT(bugprone-branch-clone): may be 0
    VOXLANE_UNROLLED for (int power = Degree - 1; power >= 0; --power) {
      sum = std::fma(sum, t, coefficients[power]);
    }
    return sum;
  }

  VOXLANE_BODY Real clamp(Real x) const { return std::fmin(std::fmax(x, Real{0}), last_); }

  /// In [0, period).
  VOXLANE_BODY Real modulo(Real x) const {
    Real rest = std::fma(-std::floor(x * frequency_), period_, x);
    if (rest < 0) rest += period_;
    if (rest >= period_) rest -= period_;
    return rest >= 0 && rest < period_ ? rest : 0;
  }

  /// `direction` becomes -1 where the result moves against x.
  VOXLANE_BODY Real reflect(Real x, Real& direction) const {
    const Real from_mirror = x - mirror_;
    const Real out = modulo(std::abs(from_mirror));
    const Real back = period_ - out;
    direction = (from_mirror < 0) != (back < out) ? -1 : 1;
    return std::fmin(out, back) + mirror_;
  }

  /// Cubic pads each tap, where the other modes pad the point.
  template <int Count>
  VOXLANE_BODY Real pad_point(Real x, Real& direction) const {
    // A huge value may have overflowed, and on an axis without extent it has become NaN.
    constexpr Real far = sizeof(Real) == 4 ? 0x1p30 : 0x1p52;
    x = std::isnan(x) ? 0 : std::fmin(std::fmax(x, -far), far);
    if (Count == 4 || (padding_ != Padding::border && padding_ != Padding::reflection)) return x;
    if (padding_ == Padding::reflection) x = reflect(x, direction);
    if (x <= 0 || x >= last_) direction = 0;
    return clamp(x);
  }

  template <int Count, class Index>
  VOXLANE_BODY void pad_taps(Real cell, Real direction, bool valid, Index stride,
                             Taps<Real, Index, Count>& s) const {
    const bool reflects = Count == 4 && padding_ == Padding::reflection;
    const bool masks = !reflects && !(Count == 4 && padding_ == Padding::border);
    // Far away, neighbouring cells would round to one number.
    if (reflects || padding_ == Padding::wrap) cell = modulo(cell);
    const Real sign = order_ == 0 ? 1 : (order_ % 2 == 1 ? direction : direction * direction);
    Real weights = 0;
    Real slopes = 0;
    bool all_live = true;
    VOXLANE_UNROLLED for (int k = 0; k < Count; ++k) {
      Real index = cell + (Count == 4 ? k - 1 : k);
      Real unused = 0;
      if (reflects) index = reflect(index, unused);
      if (padding_ == Padding::wrap) index = modulo(index);
      Tap<Real, Index>& tap = s.taps[k];
      tap = {static_cast<int32_t>(clamp(index)) * stride, tap.weight * sign,
             tap.slope * (sign * direction), valid && (!masks || clamp(index) == index)};
      weights += tap.live ? tap.weight : 0;
      slopes += tap.live ? tap.slope : 0;
      all_live &= tap.live;
    }
    // Where no tap is outside, the sums stay exactly 1 or 0 whatever the rounding.
    if (padding_ == Padding::constant ? all_live : valid) return;
    s.inside_weight = weights;
    s.inside_slope = slopes;
  }

  Real shift_;
  Real before_;
  Real after_;
  Real offset_;
  Real last_;
  Real mirror_;
  Real period_;
  Real frequency_;
  int order_;
  Padding padding_;
  bool exact_;
  Real weights_[sampling::max_taps][sampling::max_taps];
  Real slopes_[sampling::max_taps][sampling::max_taps];
};

/// The stencils that kernels are compiled for. 1D data takes those of rank 2.
template <int Rank, int Count>
struct Shape {
  static constexpr int rank = Rank;
  static constexpr int taps = Count;
  static constexpr int slices = Rank == 3 ? Count : 1;  // NOLINT(bugprone-branch-clone): may be 1
  /// Tricubic's 64 taps would outgrow the registers.
  static constexpr int unrolled_slices = Count == 4 ? 1 : slices;
};

template <class Real, class Index, class S>
struct Stencil {
  Taps<Real, Index, S::slices> z;
  Taps<Real, Index, S::taps> y;
  Taps<Real, Index, S::taps> x;

  VOXLANE_BODY bool any_live() const { return z.any_live() && y.any_live() && x.any_live(); }
};

/// Zeros where the tap is not live. The load itself is safe either way, so it needs no branch and
/// all of a stencil's loads can be in flight at once.
template <int Width, class T, class Real, class Index>
VOXLANE_BODY Pack<Real, Width> load_tap(const T* input, Index plane, const Tap<Real, Index>& z,
                                        const Tap<Real, Index>& y, const Tap<Real, Index>& x) {
  const auto stored =
      read_lanes<Width>(input + (plane + z.offset + y.offset + x.offset), Lanes<Index>{});
  Pack<Real, Width> values;
  VOXLANE_UNROLLED for (int lane = 0; lane < Width; ++lane) {
    values[lane] = z.live && y.live && x.live ? widen(stored[lane]) : 0;
  }
  return values;
}

/// One axis of an affine map: the factors of the centred z, y and x, then the start.
template <class Real>
using AffineMap = Pack<Real, 4>;

/// A tensor with a component for each axis at each point: a grid or its gradient.
template <class Real, class Index>
struct Field {
  Floats<Real> values;
  Strides<Index> strides;
  /// Where each axis's component lies.
  Point<Index> components;
};

template <class Real, class Index>
struct Locator {
  std::array<AxisLocator<Real>, 3> axes;
  /// The axes before this one are absent.
  int first_axis;
  Field<Real, Index> grid;
  bool displaces;
  /// Three for each batch item, or null where there is a grid.
  const AffineMap<Real>* maps;
  Index maps_stride;
  Point<Real> centre;

  /// `strides` are those of the tensor that the taps index.
  template <class S>
  VOXLANE_BODY Stencil<Real, Index, S> locate(Index item, const Point<Index>& point,
                                              const Point<Index>& strides) const {
    const Point<Real> given =
        maps != nullptr ? mapped<S::rank>(item, point) : from_grid<S::rank>(item, point);
    const auto on = [&](int axis) {
      using Found = Taps<Real, Index, S::taps>;
      if (axis < 2 && axis < first_axis) return Found::absent();
      return axes[axis].template locate<S::taps>(given[axis], strides[axis]);
    };
    if constexpr (S::rank == 3) {
      return {on(0), on(1), on(2)};
    } else {
      return {Taps<Real, Index, 1>::absent(), on(1), on(2)};
    }
  }

  template <int Rank>
  VOXLANE_BODY Point<Real> from_grid(Index item, const Point<Index>& point) const {
    const Index first = grid.strides.at(item, 0, point);
    Point<Real> given{};
    grid.values.visit([&](const auto* values) {
      VOXLANE_UNROLLED for (int axis = 3 - Rank; axis < 3; ++axis) {
        given[axis] = widen(read(values + (first + grid.components[axis])));
      }
    });
    VOXLANE_UNROLLED for (int axis = 3 - Rank; axis < 3; ++axis) {
      if (displaces) given[axis] += static_cast<Real>(point[axis]);
    }
    return given;
  }

  template <int Rank>
  VOXLANE_BODY Point<Real> mapped(Index item, const Point<Index>& point) const {
    Point<Real> given{};
    VOXLANE_UNROLLED for (int axis = 3 - Rank; axis < 3; ++axis) {
      const AffineMap<Real> map = read(maps + (item * maps_stride + axis));
      given[axis] = map[3];
      VOXLANE_UNROLLED for (int along = 3 - Rank; along < 3; ++along) {
        const Real place = static_cast<Real>(point[along]) - centre[along];
        given[axis] = std::fma(place, map[along], given[axis]);
      }
    }
    return given;
  }
};

}  // namespace voxlane::cuda
