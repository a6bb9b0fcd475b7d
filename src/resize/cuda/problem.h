#pragma once

#include "core/cuda_backend.h"
#include "resize/tap_table.h"

namespace voxlane::cuda {

struct Resizing {
  bool backward = false;
  TensorDesc source;
  TensorDesc target;
  /// For depth, height and width, from the source to the target. An identity's may be empty.
  std::array<resizing::TapTable, 3> tables;
};

std::unique_ptr<Program> program_for(const Resizing& problem);

}  // namespace voxlane::cuda
