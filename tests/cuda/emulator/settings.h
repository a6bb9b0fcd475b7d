#pragma once

#include <cstdint>
#include <set>
#include <string_view>

#include "cuda/kernel.cuh"

namespace voxlane::cuda {

/// What the tests and the emulator tell each other.
struct Emulation {
  Limits limits;
  /// Chooses the order of blocks and threads.
  std::uint64_t seed = 0;
  /// Of the last launch.
  void* stream = nullptr;
  /// The kernels that were compiled and have not been launched yet.
  std::set<std::string_view> idle;
};

/// The emulator's second symbol.
extern "C" [[gnu::visibility("default")]] Emulation* voxlane_emulation();

}  // namespace voxlane::cuda
