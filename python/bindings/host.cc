#include "host.h"

#include <dlfcn.h>

#include <atomic>
#include <bit>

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

/// An ndarray through NumPy's array interface for C. The buffer protocol would rewrite the strides
/// of axes of one element, by which plans choose a layout.
class NumPyView {
 public:
  explicit NumPyView(nb::handle array) : array_(array) {}

  void* data() const { return view_.data; }

  /// Without a description if the array needs converting or refusing.
  Array if_usual(bool writable) const {
    const int needed = aligned | not_swapped | (writable ? writeable : 0);
    if ((view_.flags & needed) != needed || view_.rank > max_rank) return {};
    constexpr std::string_view kinds = "buiuiuiuif ffcc";  // Of each DType. NumPy has no bfloat16.
    for (int code = 0; code < std::ssize(kinds); ++code) {
      const auto dtype = static_cast<DType>(code);
      if (view_.kind != kinds[code] || view_.item_bytes != size_of(dtype)) continue;
      TensorDesc desc{dtype, {}, {}};
      for (int axis = 0; axis < view_.rank; ++axis) {
        if (view_.strides[axis] % view_.item_bytes != 0) return {};
        desc.shape.push_back(view_.shape[axis]);
        desc.strides.push_back(view_.strides[axis] / view_.item_bytes);
      }
      return {nb::borrow(array_), view_.data, desc};
    }
    return {};
  }

 private:
  /// The start of NumPy's PyArrayInterface.
  struct Interface {
    int two;
    int rank;
    char kind;
    int item_bytes;
    int flags;
    const Py_intptr_t* shape;
    const Py_intptr_t* strides;
    void* data;
  };
  static constexpr int aligned = 0x100, not_swapped = 0x200, writeable = 0x400;

  static nb::handle attribute() {
    static PyObject* const name = PyUnicode_InternFromString("__array_struct__");
    return name;
  }

  nb::handle array_;
  nb::capsule capsule_ = nb::borrow<nb::capsule>(nb::getattr(array_, attribute()));
  const Interface& view_ = *static_cast<const Interface*>(capsule_.data());
};

}  // namespace

Host::Host(nb::callable describe, nb::callable allocate, std::uintptr_t parallel_for,
           std::uintptr_t thread_count, nb::object enter, nb::object code_of, nb::object ndarray,
           std::optional<Tensors> tensors)
    : describe_(std::move(describe)),
      allocate_(std::move(allocate)),
      enter_(std::move(enter)),
      code_of_(std::move(code_of)),
      ndarray_(std::move(ndarray)),
      tensors_(std::move(tensors)),
      executor_(executor_of(parallel_for, thread_count)) {}

Array Host::describe(const char* subject, const char* name, nb::handle array, bool writable) const {
  if (array.type().is(ndarray_)) {
    if (Array usual = NumPyView(array).if_usual(writable); usual.desc) return usual;
  } else if (tensors_ && tensors_->is_tensor(array)) {
    if (const std::optional<TensorFields> fields = tensors_->fields(array)) {
      Array usual{nb::borrow(array), fields->address(), fields->desc()};
      if (usual.desc && !tensors_->may_be_lazy(array, *fields)) return usual;
    }
  }
  const auto parts = call(describe_, array, subject, name, writable);
  const auto part = [&](int index) { return Argument{subject, name, parts[index]}; };
  return {parts[0], address_of(parts[1]),
          TensorDesc{static_cast<DType>(part(2).integer()), part(3).integers(), part(4).integers()},
          parts.size() > 5 ? nb::cast<int>(parts[5]) : cpu_device};
}

DType Host::dtype(const Argument& type) const {
  if (const auto known = tensors_ ? tensors_->dtype(type.value) : std::nullopt) return *known;
  const nb::object code =
      parking_at_exit([&] { return code_of_(type.value, type.subject, type.name); });
  return static_cast<DType>(nb::cast<int>(code));
}

void Host::allocate(Array& result, const TensorDesc& desc, int device) const {
  if (tensors_ && device == cpu_device) {
    if (const nb::object allocation = tensors_->allocation(desc); allocation.is_valid()) {
      std::tie(result.object, result.data) = tensors_->allocate(allocation);
      return;
    }
  }
  const std::int64_t bytes = desc.elements() * size_of(desc.dtype);
  const auto on = [&](auto... place) {
    return call(allocate_, static_cast<int>(desc.dtype), tuple_of(desc.shape),
                tuple_of(desc.strides), bytes, place...);
  };
  const nb::tuple parts = device == cpu_device ? on() : on(device);
  result.object = parts[0];
  if (parts[1].is_none()) {
    result.data = NumPyView(result.object).data();
    advise_huge_pages(result.data, bytes);
  } else {
    result.data = address_of(parts[1]);
  }
}

void Host::run(const Plan& plan, std::span<const void* const> data, int device) const {
  const auto run_in = [&](const RunContext& place) {
    const Unlocked unlocked;
    plan.run_operands(data, place);
  };
  if (device == cpu_device) return run_in(context());

  const std::size_t bytes = plan.workspace_bytes();
  const nb::object scope = enter_(device, bytes);
  const auto parts = nb::cast<nb::tuple>(scope.attr("__enter__")());
  const auto leave = [&] { scope.attr("__exit__")(nb::none(), nb::none(), nb::none()); };
  try {
    run_in({.workspace = {static_cast<std::byte*>(address_of(parts[1])), bytes},
            .stream = address_of(parts[0])});
  } catch (...) {
    leave();
    throw;
  }
  leave();
}

}  // namespace voxlane::python
