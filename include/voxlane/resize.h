#pragma once

#include <vector>

#include "voxlane/mode.h"
#include "voxlane/plan.h"

namespace voxlane {

/// Exactly one of `size` and `scale` is given, with one value per spatial axis or one for all.
struct ResizeOptions {
  Dims size{};
  /// The output has floor(size × scale) elements, which lie 1 / scale apart in the input.
  std::vector<double> scale{};
  Mode mode = Mode::linear;
  /// For linear, cubic and the splines, where unset is false. Lanczos takes false or unset, and the
  /// other modes only unset.
  std::optional<bool> align_corners{};
  /// Takes the step from the two sizes instead of from `scale`.
  bool recompute_scale = false;
  /// Widens the filter when shrinking. Linear, cubic and lanczos alone.
  bool antialias = false;
  /// For a spline, false says that the input holds its coefficients already.
  bool prefilter = true;
  /// If it is not empty, it takes the place of `mode` with one for each spatial axis. The other
  /// options then hold for the axes whose modes take them. `label` mixes with the nearest modes
  /// alone, and the splines with anything but each other.
  std::vector<Mode> modes{};

  friend bool operator==(const ResizeOptions&, const ResizeOptions&) = default;
};

/// Resizes the 1, 2 or 3 spatial axes of (N, C, spatial...), each of fewer than 2^31 elements.
/// `output` may have another real type than the input.
class Resize : public Plan {
 public:
  Resize(const TensorDesc& input, const ResizeOptions& options, const OutputDesc& output = {},
         const Tuning& tuning = {});

  const TensorDesc& output_desc() const;
  void run(const void* input, void* output, const RunContext& context = {}) const;
};

/// The gradient of Resize, which overwrites its buffer. `options` are those of the forward pass.
class ResizeBackward : public Plan {
 public:
  ResizeBackward(const TensorDesc& grad_output, const Dims& input_shape,
                 const ResizeOptions& options, const OutputDesc& grad_input = {},
                 const Tuning& tuning = {});

  const TensorDesc& grad_input_desc() const;
  void run(const void* grad_output, void* grad_input, const RunContext& context = {}) const;
};

/// The channel that is largest at each place of Resize's result, which is never stored. A NaN beats
/// any number, and a tie goes to the lower channel. The output is (N, spatial...), of int64 or any
/// integer that holds the channels. Each axis is linear or nearest. It runs on the CPU alone.
class ResizeArgmax : public Plan {
 public:
  ResizeArgmax(const TensorDesc& input, const ResizeOptions& options, const OutputDesc& output = {},
               const Tuning& tuning = {});

  const TensorDesc& output_desc() const;
  void run(const void* input, void* output, const RunContext& context = {}) const;
};

/// `nearest_exact` in integer arithmetic, so that every tie goes to the higher index, where Resize
/// follows PyTorch's rounding and sends it either way. It moves elements of any type.
class ExactNearest : public Plan {
 public:
  /// On each spatial axis, `outputs` elements of the output cover `inputs` of the input.
  ExactNearest(const TensorDesc& input, const TensorDesc& output, const Dims& inputs,
               const Dims& outputs, const Tuning& tuning = {});

  void run(const void* input, void* output, const RunContext& context = {}) const;
};

/// Plans and runs in one call.
void resize(const ConstTensorView& input, const TensorView& output, const ResizeOptions& options,
            const RunContext& context = {});

void resize_backward(const ConstTensorView& grad_output, const TensorView& grad_input,
                     const ResizeOptions& options, const RunContext& context = {});

}  // namespace voxlane
