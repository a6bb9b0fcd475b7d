#pragma once

// An array library, seen through two Python functions, so that none has to be linked.

#include <nanobind/nanobind.h>

#include <memory>

#include "arguments.h"
#include "tensors.h"

namespace voxlane::python {

/// Any other device is a CUDA device's index.
inline constexpr int cpu_device = -1;

/// A Python array and its memory.
struct Array {
  nb::object object = nb::none();
  void* data = nullptr;
  /// Missing for an output that is yet to be allocated.
  OutputDesc desc;
  int device = cpu_device;
};

class Host {
 public:
  /// `describe(array, subject, name, writable)` returns (owner, address, type code, shape,
  /// strides), and `allocate(type code, shape, strides, bytes)` returns (array, address). The
  /// addresses are those of PyTorch's `torch_parallel_for` and `torch_get_num_threads`; or 0 and
  /// that of `at::get_num_threads`, for a PyTorch without those; or both 0, for our own threads.
  ///
  /// For an array on a CUDA device, `describe` adds the device's index, which `allocate` then gets
  /// too. `enter(index, bytes)` returns a context manager that makes the device current, and gives
  /// the addresses of its stream and of a workspace.
  ///
  /// `code_of(dtype, subject, name)` returns the code of one of the library's types.
  ///
  /// `ndarray` is NumPy's type, or None. Its usual arrays are read without `describe`, and
  /// `allocate` may give None for the address of one. It need not advise huge pages for those.
  ///
  /// `tensors` spares most calls of the three functions for PyTorch.
  Host(nb::callable describe, nb::callable allocate, std::uintptr_t parallel_for,
       std::uintptr_t thread_count, nb::object enter, nb::object code_of, nb::object ndarray,
       std::optional<Tensors> tensors);

  Array describe(const char* subject, const char* name, nb::handle array, bool writable) const;
  void allocate(Array& result, const TensorDesc& desc, int device) const;
  DType dtype(const Argument& type) const;
  const std::optional<Tensors>& tensors() const { return tensors_; }
  /// Names the number of threads, so that a kept plan is not used once that has changed.
  Tuning tuning() const { return executor_ ? tuning_for(context()) : Tuning{get_num_threads()}; }
  RunContext context() const { return {.executor = executor_.get()}; }
  /// Runs without the GIL.
  void run(const Plan& plan, std::span<const void* const> data, int device) const;

 private:
  nb::callable describe_;
  nb::callable allocate_;
  nb::object enter_;
  nb::object code_of_;
  nb::object ndarray_;
  std::optional<Tensors> tensors_;
  std::shared_ptr<Executor> executor_;
};

}  // namespace voxlane::python
