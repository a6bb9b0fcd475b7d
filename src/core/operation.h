#pragma once

#include <array>
#include <string>
#include <typeinfo>

#include "core/cuda_backend.h"
#include "core/dtype.h"
#include "core/layout.h"
#include "core/team.h"
#include "core/text.h"
#include "voxlane/plan.h"

namespace voxlane {

/// A Tuning with its defaults filled in.
struct Machine {
  Isa isa;
  int threads;
  int64_t cache_bytes;
  int64_t shared_cache_bytes;

  /// How many tasks to make of `work`, counted in elements touched: a few per thread to even out
  /// their speeds, but none so small that waking a thread for it would cost more.
  int64_t tasks_for(double work) const;
};

/// What stands behind a Plan. It checks the operands, finds the workspace and keeps the log; each
/// operator derives from it to validate its own arguments, split the work and execute it.
class Operation {
 public:
  static constexpr int max_operands = 5;
  /// In the order in which the operands were declared. Inputs are only read.
  using Pointers = std::array<void*, max_operands>;

  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  void run(std::span<const void* const> data, const RunContext& context) const;
  void run(std::initializer_list<const void*> data, const RunContext& context) const {
    run(std::span(data), context);
  }
  int index_of(std::string_view operand) const;
  /// Null for a result that is not wanted.
  const TensorDesc* desc_if_wanted(int operand) const;
  const TensorDesc& desc(int operand) const { return operands_[operand].desc; }
  size_t workspace_bytes() const;
  virtual size_t table_bytes() const { return program_ ? program_->table_bytes() : 0; }
  std::string describe() const;

 protected:
  Operation(const char* name, const Tuning& tuning);

  const char* name() const { return name_; }
  const Machine& machine() const { return machine_; }
  /// Makes a nested plan for the same machine.
  const Tuning& tuning() const { return tuning_; }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(name_, parts...);
  }

  // These declare the next operand, and return it with the stride of each axis of size 1 made 0,
  // since such a stride may hold anything.
  TensorDesc add_input(const char* name, const TensorDesc& desc);
  /// `chosen` is the plan's own layout; `given` replaces it if it has the same type and shape.
  TensorDesc add_output(const char* name, const TensorDesc& chosen, const OutputDesc& given,
                        bool wanted = true);

  /// Says that the run touches, of an operand's memory, a view that starts `offset` elements in.
  void touches(int index, const TensorDesc& view, int64_t offset);

  /// Lets an output be the very same tensor as an input.
  void allow_in_place() { may_run_in_place_ = true; }

  /// Checks a shape that comes without a tensor.
  void check_shape(const char* name, const Dims& shape) const;
  void expect_shape(const char* name, const Dims& shape, const Dims& expected) const;
  void expect_dtype(const char* name, DType dtype, DType expected) const;
  void expect_gradient_type(const char* name, DType dtype) const;
  /// Any type but a complex one.
  void expect_real_type(const char* name, DType dtype) const;
  void expect_rounding(Rounding rounding) const;
  /// Checks (N, C, spatial...), whose 1 to 3 spatial sizes lie in [1, 2^size_bits).
  void expect_spatial(const char* name, const Dims& shape, int size_bits) const;

  bool on_cuda() const { return backend_ != nullptr; }
  /// For what the CUDA kernels lack.
  void expect_cpu(const char* what) const;
  void expect_cuda_type(const char* name, DType dtype) const;
  /// Hands a valid problem to the CUDA library, in place of all planning for the CPU.
  template <class Problem>
  void offload(const Problem& problem) {
    if (!writes_anything_) return;
    name_failures([&] { program_ = backend_->plan(typeid(Problem).name(), &problem); });
  }

  /// Makes room for one set of tasks. A worker uses the same scratch memory for every set.
  void reserve(int64_t tasks, int64_t scratch_bytes);
  void reserve_shared(int64_t bytes) { shared_bytes_ = round_up(bytes, cache_line); }

  /// Makes room for `run_nested` to run another plan as one step of this one. It borrows the
  /// workers' scratch memory, and leaves `team.shared()` alone.
  void reserve_nested(const Plan& plan);
  /// `data` is in the order of that plan's `run`, and is not checked.
  void run_nested(const Plan& plan, std::initializer_list<const void*> data,
                  const Team& team) const;

 private:
  struct Operand {
    const char* name = nullptr;
    TensorDesc desc;
    bool is_output = false;
    bool wanted = true;
    /// What the run touches: a tensor that starts `offset` bytes after the pointer, and its span.
    TensorDesc touched{};
    int64_t offset = 0;
    Range bytes{};
  };

  /// The options, for the log.
  virtual std::string options() const = 0;
  /// The kernel, tile, tasks and index width, for the log.
  virtual std::string choices() const = 0;
  /// Not called if every output is empty.
  virtual void execute(const Pointers& data, const Team& team) const = 0;

  /// The CUDA library knows neither the operator nor our Error.
  template <class Call>
  void name_failures(const Call& call) const {
    try {
      call();
    } catch (const std::runtime_error& error) {
      refuse(error.what());
    }
  }

  TensorDesc add(Operand operand);
  void check_pointers(const Pointers& data, std::span<std::byte> workspace) const;
  void execute_in(std::span<std::byte> workspace, const Pointers& data, Executor* executor) const;
  void launch(const Pointers& data, const RunContext& context) const;

  const char* name_;
  Machine machine_;
  Tuning tuning_;
  bool logs_;
  const cuda::Backend* backend_;
  std::unique_ptr<const cuda::Program> program_;
  std::array<Operand, max_operands> operands_;
  int operand_count_ = 0;
  bool writes_anything_ = false;
  bool may_run_in_place_ = false;
  int workers_ = 1;
  int64_t scratch_bytes_ = 0;
  int64_t shared_bytes_ = 0;
  /// What nested plans share, which lies after that.
  int64_t nested_bytes_ = 0;
};

}  // namespace voxlane
