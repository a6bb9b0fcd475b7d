#pragma once

// The table of an axis that is sampled at evenly spaced points, by any filter and boundary.

#include "core/filter.h"
#include "resize/tap_table.h"
#include "voxlane/axis_sample.h"

namespace voxlane::resizing {

inline double position(const AxisPoints& points, int64_t index) {
  return (static_cast<double>(index) + points.before) * points.step + points.start;
}

/// Whether each point is the element of its own index.
bool keeps_elements(const AxisPoints& points, int64_t inputs);

struct Sampling {
  Filter filter;
  Boundary boundary = Boundary::clamp;
  /// Whether a spline's coefficients go on into a `Margin`.
  bool has_margin = false;
  /// Taps that read the fill can then be left out.
  bool fills_with_zero = true;
  DType real = DType::float32;
};

struct SampledAxis {
  /// The points that read an element. The others get the fill alone.
  Range inside;
  /// For those.
  TapTable table;
};

SampledAxis sample_axis(const AxisPoints& points, int64_t inputs, const Sampling& sampling);

}  // namespace voxlane::resizing
