#pragma once

#include <vector>

#include "voxlane/boundary.h"
#include "voxlane/plan.h"

namespace voxlane {

/// Each list has one value per spatial axis, or one for all.
struct BoxFilterOptions {
  /// The width of the box, from 1, which leaves the axis alone, to below 2^31.
  Dims size{};
  /// The box of output i starts at input `i - size / 2 - origin`, and must hold i. Empty is 0.
  Dims origin{};
  /// `fill`, `clamp`, `mirror_centre`, `mirror_edge` or `wrap`. Empty is `mirror_edge`.
  std::vector<Boundary> boundary{};
  double fill = 0;
  /// For an output of integers, which saturates.
  Rounding rounding = Rounding::half_even;

  friend bool operator==(const BoxFilterOptions&, const BoxFilterOptions&) = default;
};

/// The mean over a box around each element of (N, C, spatial...), at a cost that does not depend on
/// the box's size. The input and the output may have any two real types, and may be the same
/// tensor. By default the output is dense, with the input's type and order of axes. For the CPU.
class BoxFilter : public Plan {
 public:
  BoxFilter(const TensorDesc& input, const BoxFilterOptions& options, const OutputDesc& output = {},
            const Tuning& tuning = {});

  const TensorDesc& output_desc() const;
  void run(const void* input, void* output, const RunContext& context = {}) const;
};

/// The gradient of BoxFilter, which overwrites its buffer. `options` are those of the forward pass.
class BoxFilterBackward : public Plan {
 public:
  BoxFilterBackward(const TensorDesc& grad_output, const BoxFilterOptions& options,
                    const OutputDesc& grad_input = {}, const Tuning& tuning = {});

  const TensorDesc& grad_input_desc() const;
  void run(const void* grad_output, void* grad_input, const RunContext& context = {}) const;
};

}  // namespace voxlane
