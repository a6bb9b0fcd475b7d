// What the CUDA library exports.

#include <string_view>

#include "cuda/backend.h"
#include "cuda/stream.cuh"
#include "grid_sample/cuda/problem.h"
#include "max_pool/cuda/problem.h"
#include "resize/cuda/problem.h"
#include "strided_copy/cuda/problem.h"

namespace voxlane::cuda {
namespace {

class Kernels final : public Backend {
  using Planned = std::unique_ptr<Program>;

  std::string device() const override { return describe_device(); }
  Planned plan(const Sampling& problem) const override { return program_for(problem); }
  Planned plan(const Resizing& problem) const override { return program_for(problem); }
  Planned plan(const Pooling& problem) const override { return program_for(problem); }
  Planned plan(const Copying& problem) const override { return program_for(problem); }
};

}  // namespace

extern "C" [[gnu::visibility("default")]] const Backend* voxlane_cuda_backend(const char* release) {
  static const Kernels kernels;
  return std::string_view(release) == VOXLANE_CUDA_RELEASE ? &kernels : nullptr;
}

}  // namespace voxlane::cuda
