#pragma once

// An array library, seen through two Python functions, so that none has to be linked.

#include <nanobind/nanobind.h>

#include <memory>

#include "voxlane/plan.h"

namespace voxlane::python {

namespace nb = nanobind;

/// A Python array and its memory.
struct Array {
  nb::object object = nb::none();
  void* data = nullptr;
  /// Missing for an output that is yet to be allocated.
  OutputDesc given;

  const TensorDesc& desc() const { return given.value(); }
};

class Host {
 public:
  /// `describe(array, subject, name, writable)` returns (owner, address, type code, shape,
  /// strides), and `allocate(type code, shape, strides)` returns (array, address). The addresses
  /// are those of PyTorch's `torch_parallel_for` and `torch_get_num_threads`, or 0 for our own
  /// threads.
  Host(nb::callable describe, nb::callable allocate, std::uintptr_t parallel_for,
       std::uintptr_t thread_count);

  Array input(const char* subject, const char* name, nb::handle array) const;
  /// `array` may be None, for `provide` to replace.
  Array output(const char* subject, const char* name, nb::handle array) const;
  void provide(Array& output, const TensorDesc& desc) const;

  RunContext context() const { return {.executor = executor_.get()}; }

 private:
  Array view(const char* subject, const char* name, nb::handle array, bool writable) const;

  nb::callable describe_;
  nb::callable allocate_;
  std::shared_ptr<Executor> executor_;
};

}  // namespace voxlane::python
