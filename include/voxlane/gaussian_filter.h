#pragma once

#include <vector>

#include "voxlane/boundary.h"
#include "voxlane/plan.h"

namespace voxlane {

/// Each list has one value per spatial axis, or one for all.
struct GaussianFilterOptions {
  /// The standard deviation, in elements. An axis with 1e-15 or less is left alone.
  std::vector<double> sigma{};
  /// Which derivative of the Gaussian to convolve with. Empty is 0.
  Dims order{};
  /// How many elements the filter reaches to each side. Empty is `truncate * sigma`, rounded.
  Dims radius{};
  double truncate = 4;
  /// `fill`, `clamp`, `mirror_centre`, `mirror_edge` or `wrap`. Empty is `mirror_edge`.
  std::vector<Boundary> boundary{};
  double fill = 0;
  /// For an output of integers, which saturates.
  Rounding rounding = Rounding::half_even;

  friend bool operator==(const GaussianFilterOptions&, const GaussianFilterOptions&) = default;
};

/// Smooths or differentiates the 1, 2 or 3 spatial axes of (N, C, spatial...). The input and the
/// output may have any two real types. For the CPU.
class GaussianFilter : public Plan {
 public:
  GaussianFilter(const TensorDesc& input, const GaussianFilterOptions& options,
                 const OutputDesc& output = {}, const Tuning& tuning = {});

  const TensorDesc& output_desc() const;
  void run(const void* input, void* output, const RunContext& context = {}) const;
};

/// The gradient of GaussianFilter, which overwrites its buffer. `options` are those of the forward
/// pass.
class GaussianFilterBackward : public Plan {
 public:
  GaussianFilterBackward(const TensorDesc& grad_output, const GaussianFilterOptions& options,
                         const OutputDesc& grad_input = {}, const Tuning& tuning = {});

  const TensorDesc& grad_input_desc() const;
  void run(const void* grad_output, void* grad_input, const RunContext& context = {}) const;
};

}  // namespace voxlane
