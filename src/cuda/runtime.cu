#include "cuda/runtime.cuh"

#include <algorithm>
#include <stdexcept>

#include "core/text.h"

namespace voxlane::cuda {

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(
      text(call, " failed with ", cudaGetErrorName(status), ": ", cudaGetErrorString(status)));
}

const Limits& limits() {
  static constexpr Limits defaults;
  return defaults;
}

std::string describe_device() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) return "no driver";
  int device = 0;
  cudaDeviceProp properties{};
  cudaError_t status = cudaGetDevice(&device);
  if (status == cudaSuccess) status = cudaGetDeviceProperties(&properties, device);
  if (status != cudaSuccess) return text("no device (", cudaGetErrorString(status), ')');
  return describe_gpu(properties.name, 10 * properties.major + properties.minor,
                      std::min({__CUDA_ARCH_LIST__}) / 10);
}

void clear_bytes(void* data, int64_t bytes, void* stream) {
  check(cudaMemsetAsync(data, 0, bytes, static_cast<cudaStream_t>(stream)), "cudaMemsetAsync");
}

}  // namespace voxlane::cuda
