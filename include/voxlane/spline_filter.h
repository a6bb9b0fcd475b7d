#pragma once

#include "voxlane/boundary.h"
#include "voxlane/plan.h"

namespace voxlane {

struct SplineFilterOptions {
  /// The spline's degree, 0 to 5. Below 2, the coefficients are the data.
  int order = 3;
  /// The boundary under which the spline will be sampled. As in SciPy, the recursion wraps under
  /// `wrap`, mirrors about the edge under `mirror_edge`, `clamp` and `fill_past_edge`, and mirrors
  /// about the centre under the others.
  Boundary boundary = Boundary::mirror_centre;
  /// The spatial axes to filter, counted from 0. Empty is all.
  Dims axes{};
  /// Each of these axes is first extended by so many elements at both ends, as `boundary` says.
  /// SciPy takes 12 for `fill` and `clamp`, which the recursion lacks.
  int margin = 0;
  /// How many elements of each margin, counted from its outer end, the output leaves out.
  int crop = 0;
  double fill = 0;
  /// For an output of integers, which saturates.
  Rounding rounding = Rounding::half_even;

  friend bool operator==(const SplineFilterOptions&, const SplineFilterOptions&) = default;
};

/// The coefficients of the B-spline that passes through the elements of (N, C, spatial...). Each
/// filtered axis grows by 2 * (margin - crop). The input and the output may have any two real
/// types, and may be the same tensor. By default the output is dense with the input's order of
/// axes, and has the input's type if that is a float type, and else the type that it is computed
/// in. For the CPU.
class SplineFilter : public Plan {
 public:
  SplineFilter(const TensorDesc& input, const SplineFilterOptions& options,
               const OutputDesc& output = {}, const Tuning& tuning = {});

  const TensorDesc& output_desc() const;
  void run(const void* input, void* output, const RunContext& context = {}) const;
};

/// The gradient of SplineFilter, which overwrites its buffer. `options` are those of the forward
/// pass.
class SplineFilterBackward : public Plan {
 public:
  SplineFilterBackward(const TensorDesc& grad_output, const SplineFilterOptions& options,
                       const OutputDesc& grad_input = {}, const Tuning& tuning = {});

  const TensorDesc& grad_input_desc() const;
  void run(const void* grad_output, void* grad_input, const RunContext& context = {}) const;
};

}  // namespace voxlane
