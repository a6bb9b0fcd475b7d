#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace voxlane::python {

/// For a call into Python that may wait for the GIL. While the interpreter exits, Python
/// before 3.14 ends a daemon thread there by unwinding it, which aborts the process in C++ frames.
/// This parks the thread instead, as 3.14 does.
template <class Call>
decltype(auto) parking_at_exit(const Call& call) {
#ifdef __GLIBCXX__
  try {
    return call();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
#else
  return call();
#endif
}

/// Python's `function(*arguments, **options)`. The options may be null.
inline nanobind::object apply(nanobind::handle function, nanobind::handle arguments,
                              nanobind::handle options = {}) {
  PyObject* result = parking_at_exit(
      [&] { return PyObject_Call(function.ptr(), arguments.ptr(), options.ptr()); });
  if (result == nullptr) throw nanobind::python_error();
  return nanobind::steal(result);
}

/// Releases the GIL while it lives.
class Unlocked {
 public:
  Unlocked() = default;
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    parking_at_exit([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace voxlane::python
