#pragma once

// An array library, seen through two Python functions, so that none has to be linked.

#include <nanobind/nanobind.h>

#include <functional>
#include <memory>

#include "voxlane/plan.h"

namespace voxlane::python {

namespace nb = nanobind;

/// Any other device is a CUDA device's index.
inline constexpr int cpu_device = -1;

/// A Python array and its memory.
struct Array {
  nb::object object = nb::none();
  void* data = nullptr;
  /// Missing for an output that is yet to be allocated.
  OutputDesc given;
  int device = cpu_device;

  const TensorDesc& desc() const { return given.value(); }
};

class Host {
 public:
  /// `describe(array, subject, name, writable)` returns (owner, address, type code, shape,
  /// strides), and `allocate(type code, shape, strides)` returns (array, address). The addresses
  /// are those of PyTorch's `torch_parallel_for` and `torch_get_num_threads`; or 0 and that of
  /// `at::get_num_threads`, for a PyTorch without those; or both 0, for our own threads.
  ///
  /// For an array on a CUDA device, `describe` adds the device's index, which `allocate` then gets
  /// too. `enter(index, bytes)` returns a context manager that makes the device current, and gives
  /// the addresses of its stream and of a workspace.
  Host(nb::callable describe, nb::callable allocate, std::uintptr_t parallel_for,
       std::uintptr_t thread_count, nb::object enter);

  Array input(const char* subject, const char* name, nb::handle array) const;
  /// `array` may be None, for `provide` to replace.
  Array output(const char* subject, const char* name, nb::handle array) const;
  void provide(Array& output, const TensorDesc& desc, int device) const;

  RunContext context() const { return {.executor = executor_.get()}; }
  /// Calls `run` with a CUDA device current.
  void run_on(int device, std::size_t workspace_bytes,
              const std::function<void(const RunContext&)>& run) const;

 private:
  Array view(const char* subject, const char* name, nb::handle array, bool writable) const;

  nb::callable describe_;
  nb::callable allocate_;
  nb::object enter_;
  std::shared_ptr<Executor> executor_;
};

}  // namespace voxlane::python
