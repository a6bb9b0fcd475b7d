#pragma once

#include "core/boundary.h"

namespace voxlane {

/// The boundary under which `filter` samples an axis. ITK, whose rule `fill_past_edge` is, clamps
/// the taps of every filter but a spline, whose coefficients it mirrors.
constexpr AxisBoundary point_boundary(Boundary boundary, int64_t size, const Filter& filter,
                                      bool folds_point = false) {
  AxisBoundary rule = boundary_of(boundary, size, folds_point);
  if (boundary == Boundary::fill_past_edge && filter.degree > 0) {
    const Interval domain = rule.domain;
    rule = boundary_of(Boundary::fill_past_centre, size);
    rule.domain = domain;
  }
  return rule;
}

}  // namespace voxlane
