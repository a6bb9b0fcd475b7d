#pragma once

#include <vector>

#include "voxlane/boundary.h"
#include "voxlane/mode.h"
#include "voxlane/plan.h"

namespace voxlane {

/// Evenly spaced points on one axis. Point i lies at (i + before) * step + start, counted in
/// elements of the input, and each operation is rounded to float64.
struct AxisPoints {
  std::int64_t size = 1;
  double step = 1;
  double start = 0;
  double before = 0;

  friend bool operator==(const AxisPoints&, const AxisPoints&) = default;
};

struct AxisSampleOptions {
  /// One for each spatial axis. An axis whose points are its own elements is left alone, unless the
  /// input holds a spline's coefficients.
  std::vector<AxisPoints> axes{};
  /// Nearest, which sends ties up, linear, cubic or a spline.
  Mode mode = Mode::linear;
  Boundary boundary = Boundary::fill;
  double fill = 0;
  /// For a spline, false says that the input holds its coefficients already.
  bool prefilter = true;
  /// For an output of integers, which saturates.
  Rounding rounding = Rounding::half_even;
  /// Without `prefilter`, says that SplineFilter made the coefficients with a margin and a crop of
  /// 12. The answers under `fill` and `clamp` are then those of `prefilter`, near the ends too.
  bool cropped_margin = false;

  friend bool operator==(const AxisSampleOptions&, const AxisSampleOptions&) = default;
};

/// Samples (N, C, spatial...) at every combination of the points of its 1, 2 or 3 spatial axes: a
/// zoom, a shift or both. The input and the output may have any two real types. For the CPU.
class AxisSample : public Plan {
 public:
  AxisSample(const TensorDesc& input, const AxisSampleOptions& options,
             const OutputDesc& output = {}, const Tuning& tuning = {});

  const TensorDesc& output_desc() const;
  void run(const void* input, void* output, const RunContext& context = {}) const;
};

}  // namespace voxlane
