#pragma once

#include <optional>

#include "core/cuda_backend.h"
#include "voxlane/grid_sample.h"

namespace voxlane::cuda {

/// With a gradient it is the backward pass, and `output` is the output's gradient.
struct Sampling {
  GridSampleOptions options;
  /// Whether `grid` is theta.
  bool affine = false;
  TensorDesc input;
  TensorDesc grid;
  TensorDesc output;
  std::optional<TensorDesc> grad_input{};
  std::optional<TensorDesc> grad_grid{};
};

std::unique_ptr<Program> program_for(const Sampling& problem);

}  // namespace voxlane::cuda
