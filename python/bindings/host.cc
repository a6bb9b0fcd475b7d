#include "host.h"

#include <dlfcn.h>

#include <atomic>
#include <bit>

#include "arguments.h"
#include "core/machine.h"
#include "gil.h"

namespace voxlane::python {
namespace {

/// PyTorch's idle threads spin, and would starve a second pool. This borrows them through its C
/// ABI.
class TorchExecutor final : public Executor {
 public:
  using Body = void (*)(std::int64_t begin, std::int64_t end, void* context);
  using ParallelFor = std::int32_t (*)(std::int64_t, std::int64_t, std::int64_t, Body, void*);
  using ThreadCount = std::int32_t (*)(std::uint32_t*);

  TorchExecutor(ParallelFor parallel_for, ThreadCount thread_count)
      : parallel_for_(parallel_for), thread_count_(thread_count) {}

  int concurrency() const override {
    std::uint32_t threads = 1;
    return thread_count_(&threads) == 0 ? static_cast<int>(threads) : 1;
  }

  void run(int count, Job job, void* context) override {
    std::pair call{job, context};
    const Body body = [](std::int64_t begin, std::int64_t end, void* erased) {
      const auto [function, argument] = *static_cast<decltype(call)*>(erased);
      for (; begin < end; ++begin) function(argument, static_cast<int>(begin));
    };
    if (parallel_for_(0, count, 1, body, &call) != 0)
      throw Error("voxlane: PyTorch's threads failed");
  }

 private:
  ParallelFor parallel_for_;
  ThreadCount thread_count_;
};

/// Before 2.10 PyTorch has no such ABI, so this asks its OpenMP runtime for the same threads.
class OpenMpExecutor final : public Executor {
 public:
  using Parallel = void (*)(void (*body)(void*), void* context, unsigned threads, unsigned flags);
  using ThreadCount = int (*)();

  OpenMpExecutor(Parallel parallel, ThreadCount thread_count)
      : parallel_(parallel), thread_count_(thread_count) {}

  int concurrency() const override { return thread_count_(); }

  void run(int count, Job job, void* context) override {
    // Jobs are claimed, not dealt, since a team may be smaller than was asked for.
    std::atomic<int> next = 0;
    auto work = [&] {
      for (int index = next++; index < count; index = next++) job(context, index);
    };
    if (count < 2 || concurrency() < 2) return work();
    parallel_([](void* erased) { (*static_cast<decltype(work)*>(erased))(); }, &work, 0, 0);
  }

 private:
  Parallel parallel_;
  ThreadCount thread_count_;
};

/// A process may hold several OpenMP runtimes. This is the one that a function's library links.
void* openmp_parallel_of(const void* function) {
  Dl_info found{};
  if (dladdr(function, &found) == 0) return nullptr;
  void* library = dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  return library != nullptr ? dlsym(library, "GOMP_parallel") : nullptr;
}

std::shared_ptr<Executor> executor_of(std::uintptr_t parallel_for, std::uintptr_t thread_count) {
  if (thread_count == 0) return nullptr;
  if (parallel_for != 0) {
    return std::make_shared<TorchExecutor>(std::bit_cast<TorchExecutor::ParallelFor>(parallel_for),
                                           std::bit_cast<TorchExecutor::ThreadCount>(thread_count));
  }
  void* parallel = openmp_parallel_of(std::bit_cast<const void*>(thread_count));
  if (parallel == nullptr) return nullptr;
  return std::make_shared<OpenMpExecutor>(std::bit_cast<OpenMpExecutor::Parallel>(parallel),
                                          std::bit_cast<OpenMpExecutor::ThreadCount>(thread_count));
}

template <class... Values>
nb::tuple call(const nb::callable& function, const Values&... values) {
  return nb::cast<nb::tuple>(parking_at_exit([&] { return function(values...); }));
}

void* address_of(nb::handle value) { return PyLong_AsVoidPtr(value.ptr()); }

nb::tuple tuple_of(const Dims& dims) {
  auto values = nb::steal<nb::tuple>(PyTuple_New(dims.size()));
  if (!values.is_valid()) throw nb::python_error();
  for (int axis = 0; axis < dims.size(); ++axis)
    PyTuple_SET_ITEM(values.ptr(), axis, nb::int_(dims[axis]).release().ptr());
  return values;
}

}  // namespace

Host::Host(nb::callable describe, nb::callable allocate, std::uintptr_t parallel_for,
           std::uintptr_t thread_count, nb::object enter)
    : describe_(std::move(describe)),
      allocate_(std::move(allocate)),
      enter_(std::move(enter)),
      executor_(executor_of(parallel_for, thread_count)) {}

Array Host::view(const char* subject, const char* name, nb::handle array, bool writable) const {
  const auto parts = call(describe_, array, subject, name, writable);
  const Arguments read(subject);
  return {parts[0], address_of(parts[1]),
          TensorDesc{static_cast<DType>(nb::cast<int>(parts[2])), read.integers(name, parts[3]),
                     read.integers(name, parts[4])},
          parts.size() > 5 ? nb::cast<int>(parts[5]) : cpu_device};
}

Array Host::input(const char* subject, const char* name, nb::handle array) const {
  return view(subject, name, array, false);
}

Array Host::output(const char* subject, const char* name, nb::handle array) const {
  return array.is_none() ? Array{} : view(subject, name, array, true);
}

void Host::provide(Array& output, const TensorDesc& desc, int device) const {
  if (output.given) return;
  const auto allocate = [&](auto... place) {
    const auto parts = call(allocate_, static_cast<int>(desc.dtype), tuple_of(desc.shape),
                            tuple_of(desc.strides), place...);
    output = {parts[0], address_of(parts[1]), desc, device};
  };
  if (device != cpu_device) return allocate(device);
  allocate();
  advise_huge_pages(output.data, desc.elements() * size_of(desc.dtype));
}

void Host::run_on(int device, std::size_t workspace_bytes,
                  const std::function<void(const RunContext&)>& run) const {
  const nb::object scope = enter_(device, workspace_bytes);
  const auto parts = nb::cast<nb::tuple>(scope.attr("__enter__")());
  const auto leave = [&] { scope.attr("__exit__")(nb::none(), nb::none(), nb::none()); };
  try {
    run({.workspace = {static_cast<std::byte*>(address_of(parts[1])), workspace_bytes},
         .stream = address_of(parts[0])});
  } catch (...) {
    leave();
    throw;
  }
  leave();
}

}  // namespace voxlane::python
