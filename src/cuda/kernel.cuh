#pragma once

// What a kernel is: a struct that holds its arguments, names its `Index` type, and has the body of
// one thread as `operator()(Index thread)`.
//
// If its threads share memory, it names that `Shared` and has two bodies instead, `fill` and
// `drain`, which take (Index block, int thread, Shared&). A barrier stands between them.
//
// If its `Lean` is a true type, it is held to 64 registers, with which 1024 threads fit a
// multiprocessor.

#include <string>

#include "core/text.h"
#include "cuda/primitives.cuh"

namespace voxlane::cuda {

inline constexpr int block_threads = 256;

template <class Kernel>
concept Sharing = requires {
  typename Kernel::Shared;
};

/// One launch: some of the blocks that `threads` take.
struct Grid {
  Range blocks;
  int64_t threads;
};

/// What decides how a problem is split. The tests lower these to send small problems down the paths
/// of large ones.
struct Limits {
  /// The most that 32 bits may index, with room for a block and a loop's last step beyond it.
  int64_t narrow_index = (int64_t{1} << 31) - (1 << 16);
  int64_t blocks_per_launch = (int64_t{1} << 31) - 1;
  /// What may be expected to stay in the L2 cache: 40 MB on an A100, 50 MB on an H100.
  int64_t cached_bytes = 24 << 20;
  /// About twice the blocks that an H100 runs at a time.
  int64_t busy_blocks = 2048;
  /// The most points that sampling's gradient sorts into boxes together.
  int64_t brick_points = block_threads;
};

/// `oldest` is the first architecture that the library has code for.
inline std::string describe_gpu(const char* name, int architecture, int oldest) {
  if (architecture >= oldest) return text(name, " (sm_", architecture, ')');
  return text("unsupported (", name, " is sm_", architecture, ", expected sm_", oldest,
              " or later)");
}

// The runtime: runtime.cu, or the tests' emulator. Each also has a template `launch_grid`.
const Limits& limits();
std::string describe_device();
void clear_bytes(void* data, int64_t bytes, void* stream);

}  // namespace voxlane::cuda
