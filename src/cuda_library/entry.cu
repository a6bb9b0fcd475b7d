// What the CUDA library exports.

#include <stdexcept>
#include <string_view>
#include <typeinfo>

#include "core/cuda_backend.h"
#include "cuda/stream.cuh"
#include "grid_sample/cuda/problem.h"
#include "max_pool/cuda/problem.h"
#include "resize/cuda/problem.h"
#include "strided_copy/cuda/problem.h"

namespace voxlane::cuda {
namespace {

template <class... Problems>
class Kernels final : public Backend {
  std::string device() const override { return describe_device(); }

  std::unique_ptr<Program> plan(const char* type, const void* problem) const override {
    std::unique_ptr<Program> program;
    const auto plan_if = [&]<class Problem>(const Problem* typed) {
      if (std::string_view(type) == typeid(Problem).name()) program = program_for(*typed);
    };
    (plan_if(static_cast<const Problems*>(problem)), ...);
    if (!program) throw std::runtime_error("the CUDA library has no kernels for this operator");
    return program;
  }
};

}  // namespace

extern "C" [[gnu::visibility("default")]] const Backend* voxlane_cuda_backend(const char* release) {
  static const Kernels<Sampling, Resizing, Pooling, Copying> kernels;
  return std::string_view(release) == VOXLANE_CUDA_RELEASE ? &kernels : nullptr;
}

}  // namespace voxlane::cuda
