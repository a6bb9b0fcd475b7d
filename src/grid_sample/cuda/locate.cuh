#pragma once

// From an output's place to its taps, with the arithmetic that the CPU uses.

#include "cuda/volume.cuh"
#include "grid_sample/geometry.h"

namespace voxlane::scalar {
#include "grid_sample/locate-body.h"
}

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

/// The most taps that kernels are compiled for.
inline constexpr int max_device_taps = 4;

template <class Real>
using AxisLocator = scalar::AxisLocator<Real, max_device_taps>;

template <int Count, class Real, class Index>
VOXLANE_BODY Taps<Real, Index, Count> locate_axis(const AxisLocator<Real>& axis, Real given,
                                                  Index stride, bool exact) {
  const Real x = axis.folder().fold_inside(axis.in_elements(given));
  auto inside = axis.totals();
  Taps<Real, Index, Count> s;
  if (axis.is_interior(x)) {
    const Real cell = axis.template cell_of<Count>(Count % 2 == 1 ? axis.folder().clamp(x) : x);
    VOXLANE_UNROLLED for (int k = 0; k < Count; ++k) {
      s.taps[k] = {(static_cast<int32_t>(cell) + k - lead_of(Count)) * stride,
                   axis.template weight<Count>(k, x - cell),
                   axis.template slope<Count>(k, x - cell), true};
    }
  } else {
    const auto taps = axis.template taps_at<Count>(axis.template place<Count>(given));
    inside = axis.sum_live(taps);
    VOXLANE_UNROLLED for (int k = 0; k < Count; ++k) {
      s.taps[k] = {static_cast<int32_t>(taps.index[k]) * stride, taps.weight[k], taps.slope[k],
                   taps.live[k]};
    }
  }
  VOXLANE_UNROLLED for (auto& tap : s.taps) tap.live &= !exact || tap.weight != 0;
  s.inside_weight = inside.weight;
  s.inside_slope = inside.slope;
  return s;
}

/// The stencils that kernels are compiled for. 1D data takes those of rank 2.
template <int Rank, int Count>
struct StencilShape {
  static constexpr int rank = Rank;
  static constexpr int taps = Count;
  static constexpr int slices = Rank == 3 ? Count : 1;  // NOLINT(bugprone-branch-clone): may be 1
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
struct GridView {
  Floats<Real> values;
  Strides<Index> strides;
  /// Where each axis's component lies.
  Point<Index> components;
};

template <class Real, class Index>
struct Locator {
  std::array<AxisLocator<Real>, 3> axes;
  /// Whether a tap of weight 0 is not live.
  bool exact;
  /// The axes before this one are absent.
  int first_axis;
  GridView<Real, Index> grid;
  bool displaces;
  /// Three for each batch item, or null where there is a grid.
  const AffineMap<Real>* maps;
  Index maps_stride;
  Point<Real> centre;

  /// `strides` are those of the tensor that the taps index.
  template <class S>
  VOXLANE_BODY Stencil<Real, Index, S> locate(Index item, const Point<Index>& point,
                                              const Point<Index>& strides) const {
    const Point<Real> given = coordinates<S::rank>(item, point);
    const auto on = [&](int axis) {
      using Found = Taps<Real, Index, S::taps>;
      if (axis < 2 && axis < first_axis) return Found::absent();
      return locate_axis<S::taps>(axes[axis], given[axis], strides[axis], exact);
    };
    if constexpr (S::rank == 3) {
      return {on(0), on(1), on(2)};
    } else {
      return {Taps<Real, Index, 1>::absent(), on(1), on(2)};
    }
  }

  template <int Rank>
  VOXLANE_BODY Point<Real> coordinates(Index item, const Point<Index>& point) const {
    return maps != nullptr ? mapped<Rank>(item, point) : from_grid<Rank>(item, point);
  }

  template <int Rank>
  VOXLANE_BODY Point<Real> from_grid(Index item, const Point<Index>& point) const {
    const Index first = grid.strides.at(item, 0, point);
    Point<Real> given{};
    grid.values.visit([&](const auto* values) {
      VOXLANE_UNROLLED for (int axis = 3 - Rank; axis < 3; ++axis) {
        given[axis] = static_cast<Real>(widen(read(values + (first + grid.components[axis]))));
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
