#pragma once

#include "grid_sample/cpu/kernels.h"

namespace voxlane::sampling {

/// A way to read the input. The choice sets the order of the sums, so only the problem makes it.
struct Kernel {
  const char* name;
  bool (*applies)(const Problem& problem);
  Reading reading;
  /// The sink of the forward pass.
  void (*forward)(Isa isa, const Call& call, Range steps, std::byte* memory);
};

/// The first that applies.
const Kernel& choose_kernel(const Problem& problem);

}  // namespace voxlane::sampling
