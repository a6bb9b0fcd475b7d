#pragma once

// Runs a kernel's body on the device.

#include <cuda_runtime.h>

#include "cuda/kernel.cuh"

namespace voxlane::cuda {

/// Throws unless a call succeeded.
void check(cudaError_t status, const char* call);

/// The blocks that must fit a multiprocessor's 65536 registers. Without any such bound, ptxas would
/// spill a few registers to fit one more.
template <class Kernel>
inline constexpr int least_blocks = 1;
template <class Kernel>
requires(Kernel::Lean::value) inline constexpr int least_blocks<Kernel> = 65536 /
                                                                          64 / block_threads;

template <class Kernel, class Index>
__global__ void __launch_bounds__(block_threads, least_blocks<Kernel>)
    run_kernel(const __grid_constant__ Kernel kernel, Index first_block, Index threads) {
  const Index block = first_block + static_cast<Index>(blockIdx.x);
  const auto thread = static_cast<int>(threadIdx.x);
  if constexpr (Sharing<Kernel>) {
    __shared__ typename Kernel::Shared shared;
    kernel.fill(block, thread, shared);
    __syncthreads();
    kernel.drain(block, thread, shared);
  } else if (block * block_threads + thread < threads) {
    kernel(block * block_threads + thread);
  }
}

template <class Kernel>
void launch_grid(const Kernel& kernel, const Grid& grid, void* stream) {
  using Index = typename Kernel::Index;
  auto first_block = static_cast<Index>(grid.blocks.begin);
  auto threads = static_cast<Index>(grid.threads);
  void* arguments[]{const_cast<Kernel*>(&kernel), &first_block, &threads};
  check(cudaLaunchKernel(run_kernel<Kernel, Index>, static_cast<unsigned>(grid.blocks.size()),
                         block_threads, arguments, 0, static_cast<cudaStream_t>(stream)),
        "cudaLaunchKernel");
}

}  // namespace voxlane::cuda
