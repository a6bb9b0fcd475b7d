#pragma once

// The points, the filter and the boundary on one axis, as the numbers that `locate-body.h` needs.

#include "core/filter.h"
#include "core/point_boundary.h"
#include "grid_sample/points.h"

namespace voxlane::sampling {

/// The elements that a point reads: `taps` on each of `rank` axes.
constexpr int stencil_size(int rank, int taps) {
  return rank == 0 ? 1 : taps * stencil_size(rank - 1, taps);
}

struct Axis {
  /// Among the input's spatial axes.
  int index = 0;
  int64_t size = 1;
  /// Which of a point's components moves along this axis.
  int component = 0;
  Units units{};
  AxisBoundary boundary{};
  /// Strictly inside this, the boundary changes none of a point's taps.
  Interval interior{};

  /// How often `weights` has been differentiated. `slopes` is differentiated once more.
  int order = 0;
  Polynomials weights{};
  Polynomials slopes{};
};

/// The choices that do not depend on the tensors. The fourth, the sink, is the plan's.
struct Method {
  Points points{};
  Filter filter{};
  Boundary boundary = Boundary::fill;
  double fill = 0;
  /// By component.
  std::array<int, max_axes> derivative{};

  constexpr bool is_differentiated() const { return derivative != std::array<int, max_axes>{}; }

  constexpr Axis axis(int index, int rank, int64_t size) const {
    Axis result{index, size, points.component(index, rank), points.units(rank, size),
                point_boundary(boundary, size, filter, filter.folds_point)};
    // A cell that is the nearest element may be clamped, and then a lone tap needs nothing more.
    double overhang = filter.taps % 2 == 0 ? 0 : 0.5;
    if (!filter.blends() && result.boundary.clamps())
      overhang = std::numeric_limits<double>::infinity();
    result.interior = {filter.lead() - overhang, result.boundary.last - filter.lead() + overhang};

    // A map's coordinates are whole cells.
    if (points.source == Source::map)
      result.interior.least = std::min(result.interior.least, filter.lead() - 0.5);

    const double rate = result.units.rate();
    result.order = std::min(derivative[result.component], filter.taps);
    result.weights = filter.weights;
    for (int i = 0; i < result.order; ++i) result.weights = differentiate(result.weights, rate);
    result.slopes = differentiate(result.weights, rate);
    return result;
  }
};

}  // namespace voxlane::sampling
