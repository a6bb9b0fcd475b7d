#pragma once

// A boundary as data: what it does to a point that lies outside an axis, and then to each tap.
// `boundary-body.h` does it.

#include <algorithm>
#include <limits>
#include <utility>

#include "core/arithmetic.h"
#include "core/filter.h"
#include "core/scalar.h"
#include "voxlane/boundary.h"

namespace voxlane {

enum class Fold : std::uint8_t { none, clamp, mirror, wrap };

struct Interval {
  double least = -std::numeric_limits<double>::infinity();
  double most = std::numeric_limits<double>::infinity();
};

struct AxisBoundary {
  Fold point = Fold::none;
  /// A tap that stays outside is masked, and reads the fill.
  Fold taps = Fold::none;
  double last = 0;
  /// Where the first mirror stands.
  double mirror = 0;
  /// After which mirrors and wraps repeat.
  double period = 1;
  /// A point outside this gets the fill alone.
  Interval domain{};

  constexpr bool clamps() const { return point == Fold::clamp || taps == Fold::clamp; }
  constexpr bool masks() const { return point == Fold::none && taps == Fold::none; }
  /// Whether `fold_inside` can change a point.
  constexpr bool rounds_inside() const { return point == Fold::mirror && mirror != 0; }
};

/// The elements by which an axis is extended at each end before a spline's recursion, which can
/// only mirror or wrap. The number is SciPy's.
inline constexpr int spline_margin = 12;

/// `folds_point` is the filter's.
constexpr AxisBoundary boundary_of(Boundary boundary, int64_t size, bool folds_point = false) {
  const auto n = static_cast<double>(size);
  const double centres = std::max(1.0, 2 * (n - 1));
  constexpr double just_below = 1 - 0x1p-53;
  const auto folded = [&](Fold fold, double mirror, double period) {
    if (folds_point) return AxisBoundary{fold, Fold::none, n - 1, mirror, period};
    return AxisBoundary{Fold::none, fold, n - 1, mirror, period};
  };
  switch (boundary) {
    case Boundary::fill: return {.last = n - 1};
    case Boundary::mirror_centre: return folded(Fold::mirror, 0, centres);
    case Boundary::mirror_edge: return folded(Fold::mirror, -0.5, 2 * n);
    case Boundary::wrap: return {.taps = Fold::wrap, .last = n - 1, .period = n};
    case Boundary::fill_past_edge:
      return {Fold::none, Fold::clamp, n - 1, 0, 1, {-0.5, (n - 0.5) * just_below}};
    case Boundary::fill_past_centre:
      return {Fold::none, Fold::mirror, n - 1, 0, centres, {0, n - 1}};
    case Boundary::wrap_centre: return {Fold::wrap, Fold::mirror, n - 1, 0, centres};
    default: return folded(Fold::clamp, 0, 1);
  }
}

namespace scalar {
#include "core/boundary-body.h"
}

/// For a filter that does not fold points itself. Nothing if the point gets the fill alone.
inline std::optional<double> fold_point(const AxisBoundary& boundary, double x) {
  x = scalar::Folder<double>(boundary).bring_near(x, boundary.domain);
  return std::isnan(x) ? std::nullopt : std::optional(x);
}

/// The element that a tap reads, or nothing if it is masked.
inline std::optional<int64_t> fold_tap(const AxisBoundary& boundary, int64_t tap) {
  const auto [index, live] = scalar::Folder<double>(boundary).fold_tap(static_cast<double>(tap));
  return live ? std::optional(static_cast<int64_t>(index)) : std::nullopt;
}

}  // namespace voxlane
