#pragma once

#include <optional>

#include "core/cuda_backend.h"
#include "max_pool/geometry.h"
#include "voxlane/tensor.h"

namespace voxlane::cuda {

/// The tensors have a batch axis. In backward, `input` and `output` are their gradients.
struct Pooling {
  bool backward = false;
  /// Depth, height and width.
  std::array<pooling::Axis, 3> axes;
  TensorDesc input;
  TensorDesc output;
  std::optional<TensorDesc> indices;
};

std::unique_ptr<Program> program_for(const Pooling& problem);

}  // namespace voxlane::cuda
