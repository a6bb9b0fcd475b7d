#pragma once

#include "voxlane/grid_sample.h"

namespace voxlane {

/// The members mean what they do in GridSampleOptions.
struct AffineSampleOptions {
  Mode mode = Mode::linear;
  Padding padding = Padding::zeros;
  bool align_corners = false;
  double fill = 0;
  bool prefilter = true;
  /// Of the points on both sides of theta: `normalized` or `pixel`.
  Coords coords = Coords::normalized;
  /// The order of theta's rows, and of its columns but the last.
  Indexing indexing = Indexing::xy;
};

/// PyTorch's `affine_grid` and GridSample in one pass, with no grid in memory. `theta` is
/// (N, rank, rank + 1) and takes the place of the grid. `size` is the output's spatial shape, or
/// its whole shape.
class AffineSample : public Plan {
 public:
  AffineSample(const TensorDesc& input, const TensorDesc& theta, const Dims& size,
               const AffineSampleOptions& options = {}, const OutputDesc& output = {},
               const Tuning& tuning = {});

  const TensorDesc& output_desc() const;
  void run(const void* input, const void* theta, void* output,
           const RunContext& context = {}) const;
};

/// The gradients of AffineSample, which overwrite their buffers.
class AffineSampleBackward : public Plan {
 public:
  AffineSampleBackward(const TensorDesc& grad_output, const TensorDesc& input,
                       const TensorDesc& theta, const AffineSampleOptions& options = {},
                       const Gradient& grad_input = {}, const Gradient& grad_theta = {},
                       const Tuning& tuning = {});

  const TensorDesc& grad_input_desc() const;
  const TensorDesc& grad_theta_desc() const;
  void run(const void* grad_output, const void* input, const void* theta, void* grad_input,
           void* grad_theta, const RunContext& context = {}) const;
};

/// Plans and runs in one call.
void affine_sample(const ConstTensorView& input, const ConstTensorView& theta,
                   const TensorView& output, const AffineSampleOptions& options = {},
                   const RunContext& context = {});

void affine_sample_backward(const ConstTensorView& grad_output, const ConstTensorView& input,
                            const ConstTensorView& theta,
                            const std::optional<TensorView>& grad_input,
                            const std::optional<TensorView>& grad_theta,
                            const AffineSampleOptions& options = {},
                            const RunContext& context = {});

}  // namespace voxlane
