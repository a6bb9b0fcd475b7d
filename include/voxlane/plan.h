#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "voxlane/error.h"
#include "voxlane/executor.h"
#include "voxlane/isa.h"
#include "voxlane/tensor.h"

namespace voxlane {

/// Where the tensors and the workspace lie, and the kernels run.
enum class Device : std::uint8_t { cpu, cuda };

/// The current CUDA device, or why there is none, as in "not built" or "no driver". Starts the
/// driver if there is one.
std::string describe_cuda();

/// The machine that a plan is made for. Only `max_isa` and `device` can change a result's bits.
struct Tuning {
  int threads = 0;              ///< The most that a run will use; 0 is `get_num_threads()`.
  Isa max_isa = Isa::avx512;    ///< A cap on the instruction set.
  std::size_t cache_bytes = 0;  ///< Cache per thread, which sizes the tiles; 0 is the L2 cache.
  Device device = Device::cpu;
};

struct RunContext {
  /// At least `workspace_bytes()`, of any alignment and content. If empty, a run on the CPU
  /// finds its own; a CUDA plan allocates nothing, and refuses.
  std::span<std::byte> workspace{};
  /// If null, `default_executor()`.
  Executor* executor = nullptr;
  /// The `cudaStream_t` on which a CUDA plan queues its kernels; null is the default stream.
  void* stream = nullptr;
};

/// The tuning of a plan that is made for one run.
Tuning tuning_for(const RunContext& context);

/// Asks for huge pages under a large fresh buffer, whose page faults would cost more than a kernel.
void advise_huge_pages(void* data, std::size_t bytes);

/// The strides of a result, where the caller has them fixed. Without it the plan chooses a dense
/// layout, the one that PyTorch would.
using OutputDesc = std::optional<TensorDesc>;

/// Asks for a result of this type, and leaves its shape and layout to the plan.
inline TensorDesc output_of_type(DType dtype) { return {dtype, {-1}, {}}; }

class Operation;

/// What all operators share. A plan is immutable and cheap to copy, and any number of threads may
/// run it at once, each with its own workspace. Constructors and `run` throw `Error`.
class Plan {
 public:
  std::size_t workspace_bytes() const;
  /// The memory of the tables that the plan itself holds.
  std::size_t table_bytes() const;

  /// One line: the problem, then the kernel, tile, tasks, index width and instruction set.
  std::string describe() const;

  // For bindings, which treat all plans alike. The operands are the inputs, named as in `describe`,
  // and then the results, in the order of `run`. Results at the end that are not computed may be
  // left out. A WindowPlan has only its own `run`.
  int operand_index(std::string_view name) const;
  /// Null for a result that is not computed.
  const TensorDesc* operand_desc(int index) const;
  void run_operands(std::span<const void* const> data, const RunContext& context = {}) const;

 protected:
  explicit Plan(std::shared_ptr<const Operation> operation) : operation_(std::move(operation)) {}
  const Operation& operation() const { return *operation_; }

 private:
  friend class Operation;

  std::shared_ptr<const Operation> operation_;
};

}  // namespace voxlane
