#pragma once

#include "core/cuda_backend.h"
#include "voxlane/strided_copy.h"

namespace voxlane::cuda {

/// Forward goes from the storage to `dense`. Backward goes the other way, to a contiguous storage.
struct Copying {
  bool backward = false;
  StridedView view;
  TensorDesc dense;
  int64_t storage_elements = 0;
};

std::unique_ptr<Program> program_for(const Copying& problem);

}  // namespace voxlane::cuda
