#pragma once

// A boundary as data: what it does to a point that lies outside an axis, and then to each tap.
// `boundary-body.h` does it.

#include <algorithm>
#include <utility>

#include "core/arithmetic.h"
#include "core/filter.h"
#include "core/scalar.h"
#include "voxlane/boundary.h"

namespace voxlane {

enum class Fold : std::uint8_t { none, clamp, mirror, wrap };

struct AxisBoundary {
  Fold point = Fold::none;
  /// A tap that stays outside is masked, and reads the fill.
  Fold taps = Fold::none;
  double last = 0;
  /// Where the first mirror stands.
  double mirror = 0;
  /// After which mirrors and wraps repeat.
  double period = 1;

  constexpr bool clamps() const { return point == Fold::clamp || taps == Fold::clamp; }
  constexpr bool masks() const { return point == Fold::none && taps == Fold::none; }
  /// Whether `fold_inside` can change a point.
  constexpr bool rounds_inside() const { return point == Fold::mirror && mirror != 0; }
};

/// `folds_point` is the filter's.
constexpr AxisBoundary boundary_of(Boundary boundary, int64_t size, bool folds_point = false) {
  const auto n = static_cast<double>(size);
  const auto folded = [&](Fold fold, double mirror, double period) {
    if (folds_point) return AxisBoundary{fold, Fold::none, n - 1, mirror, period};
    return AxisBoundary{Fold::none, fold, n - 1, mirror, period};
  };
  switch (boundary) {
    case Boundary::fill: return {.last = n - 1};
    case Boundary::mirror_centre: return folded(Fold::mirror, 0, std::max(1.0, 2 * (n - 1)));
    case Boundary::mirror_edge: return folded(Fold::mirror, -0.5, 2 * n);
    case Boundary::wrap: return {.taps = Fold::wrap, .last = n - 1, .period = n};
    default: return folded(Fold::clamp, 0, 1);
  }
}

namespace scalar {
#include "core/boundary-body.h"
}

/// The element that a tap reads, or nothing if it is masked.
inline std::optional<int64_t> fold_tap(const AxisBoundary& boundary, int64_t tap) {
  const auto [index, live] = scalar::Folder<double>(boundary).fold_tap(static_cast<double>(tap));
  return live ? std::optional(static_cast<int64_t>(index)) : std::nullopt;
}

}  // namespace voxlane
