#pragma once

#include <optional>

#include "core/cuda_backend.h"
#include "grid_sample/geometry.h"

namespace voxlane::cuda {

/// With a gradient it is the backward pass, and `output` is the output's gradient.
struct Sampling {
  sampling::Method method;
  /// Whether the elements are labels, among which the weights are votes.
  bool votes = false;
  TensorDesc input;
  /// Or theta.
  TensorDesc grid;
  TensorDesc output;
  std::optional<TensorDesc> grad_input{};
  std::optional<TensorDesc> grad_grid{};

  bool is_affine() const { return method.points.source == sampling::Source::theta; }
};

std::unique_ptr<Program> program_for(const Sampling& problem);

}  // namespace voxlane::cuda
