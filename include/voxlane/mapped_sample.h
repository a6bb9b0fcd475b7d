#pragma once

#include <array>

#include "voxlane/boundary.h"
#include "voxlane/mode.h"
#include "voxlane/plan.h"

namespace voxlane {

/// Puts the output's element `index` at `A·field[index] + B·index + c` in the input. All of it
/// counts elements, in the order of the tensors' axes. Entries that no axis uses are ignored.
struct PointMap {
  struct Row {
    std::array<double, 3> per_component{};  ///< Of A.
    std::array<double, 3> per_index{};      ///< Of B.
    double start = 0;                       ///< Of c.
    /// How far the map's own rounding may have moved a point. One that near an element, or the
    /// middle between two, counts as on it.
    double tolerance = 0;
  };

  /// One for each spatial axis of the input.
  std::array<Row, 3> rows{};
};

struct MappedSampleOptions {
  Mode mode = Mode::linear;  ///< As in GridSampleOptions, but nearest sends ties up.
  Boundary boundary = Boundary::fill;
  /// The value outside where the boundary has one, and of a point that is not finite, though
  /// `clamp` clamps an infinity.
  double fill = 0;
  /// Of a spline: false says that the input is SplineFilter's result already.
  bool prefilter = true;
  /// For an output of integers.
  Rounding rounding = Rounding::half_even;
  /// Whether a point on an element reads it alone, whatever NaNs and infinities lie beside it.
  bool skip_zero_weights = true;
  /// As in AxisSampleOptions.
  bool cropped_margin = false;
};

/// Samples `input` (N, C, spatial...) at the points of a PointMap, which gives (N, C, points...).
/// `field` is (N, points..., components), with 1 to 3 axes of points and 0 to 3 components; with
/// none it only gives the shape, and its pointer is ignored. Either batch may be 1. Each tensor may
/// have any real type, and the points are found in float64. It runs on the CPU alone.
class MappedSample : public Plan {
 public:
  MappedSample(const TensorDesc& input, const TensorDesc& field, const PointMap& map,
               const MappedSampleOptions& options = {}, const OutputDesc& output = {},
               const Tuning& tuning = {});

  const TensorDesc& output_desc() const;
  void run(const void* input, const void* field, void* output,
           const RunContext& context = {}) const;
};

}  // namespace voxlane
