#pragma once

#include "grid_sample/cpu/kernels.h"

namespace voxlane::sampling {

/// A vector of float32. With fewer contiguous channels than this, lanes run over points instead.
inline constexpr int min_channel_lanes = 8;

/// A way to read the input. The choice sets the order of the sums, so only the problem makes it.
struct Kernel {
  const char* name;
  bool (*applies)(const Problem& problem);
  Reading reading;
  /// The sink of the forward pass.
  void (*forward)(Isa isa, const Call& call, Range blocks, std::byte* memory);
};

/// The first that applies.
const Kernel& choose_kernel(const Problem& problem);

}  // namespace voxlane::sampling
