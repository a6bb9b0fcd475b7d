#pragma once

// What a program can put on a stream. Nothing here allocates, waits or leaves a pointer to host
// memory behind, so all of it can be captured in a graph.

#include <limits>
#include <span>

#include "core/assert.h"
#include "cuda/kernel.cuh"

// Any other compiler is given a `launch_grid` on its command line, as the tests' emulator does.
#ifdef __CUDACC__
#include "cuda/runtime.cuh"
#endif

namespace voxlane::cuda {

class Stream {
 public:
  explicit Stream(void* handle) : handle_(handle) {}

  /// Threads are numbered along one axis, in as many launches as that takes.
  template <class Kernel>
  void launch(const Kernel& kernel, int64_t threads) const {
    static_assert(std::is_trivially_copyable_v<Kernel>);
    VOXLANE_ASSERT(threads <= std::numeric_limits<typename Kernel::Index>::max() - block_threads);
    const int64_t blocks = ceil_div(threads, block_threads);
    const int64_t most = limits().blocks_per_launch;
    for (int64_t part = 0; part < ceil_div(blocks, most); ++part) {
      launch_grid(kernel, {piece(blocks, most, part), threads}, handle_);
    }
  }

  void clear(void* data, int64_t bytes) const { clear_bytes(data, bytes, handle_); }
  /// Zeroes a tensor of floats with any strides.
  void clear(void* data, const TensorDesc& desc) const;

  /// Copies from the host by way of kernels' arguments, which a launch takes a copy of.
  void upload(std::span<const Word<16>> words, void* to) const;

 private:
  void* handle_;
};

}  // namespace voxlane::cuda
