#pragma once

// What the operators' programs share: the width of their indices, and their workspace.

#include <stdexcept>

#include "core/cuda_backend.h"
#include "core/layout.h"
#include "cuda/stream.cuh"

namespace voxlane::cuda {

/// An array in the workspace.
struct Buffer {
  int64_t offset = 0;

  template <class T = void>
  T* in(const Run& run) const {
    return reinterpret_cast<T*>(run.workspace + offset);
  }
};

/// What a program's kernels need, gathered while it is planned.
class Needs {
 public:
  Buffer buffer(int64_t count, int64_t element_bytes) {
    if (count > (max_elements - bytes_) / element_bytes) {
      throw std::runtime_error("the workspace overflows, expected at most 2^56 bytes");
    }
    index(count);
    const Buffer added{bytes_};
    bytes_ += round_up(count * element_bytes, cache_line);
    return added;
  }

  /// Says that a kernel counts this far.
  void index(int64_t count) { wide_ |= count > limits().narrow_index; }
  /// Says that a kernel counts a tensor's elements and adds up their offsets.
  void index(const TensorDesc& desc) {
    index(std::max(desc.elements(), span_of(desc.shape, desc.strides).value_or(Range{}).size()));
  }

  int64_t bytes() const { return bytes_; }
  bool wide() const { return wide_; }

  /// Calls `visit.template operator()<Index>()` with the narrowest type that will do.
  template <class Visitor>
  void visit_index(const Visitor& visit) const {
    if (wide_) return visit.template operator()<int64_t>();
    visit.template operator()<int32_t>();
  }

  /// Calls `visit.template operator()<T, Index>()`.
  template <class Visitor>
  void visit_types(DType dtype, const Visitor& visit) const {
    visit_float(dtype, [&]<class T>() {
      if (wide_) return visit.template operator()<T, int64_t>();
      visit.template operator()<T, int32_t>();
    });
  }

  /// Likewise with the type that `dtype` is computed in.
  template <class Visitor>
  void visit_reals(DType dtype, const Visitor& visit) const {
    visit_real(dtype, [&]<class Real>() {
      if (wide_) return visit.template operator()<Real, int64_t>();
      visit.template operator()<Real, int32_t>();
    });
  }

 private:
  int64_t bytes_ = 0;
  bool wide_ = false;
};

template <class Index>
inline constexpr bool is_narrow = sizeof(Index) == 4;

class BasicProgram : public Program {
 public:
  int64_t workspace_bytes() const final { return needs_.bytes(); }
  std::string choices() const final {
    return "kernel=" + kernel() + (needs_.wide() ? " index=64" : " index=32");
  }

 protected:
  Needs& needs() { return needs_; }
  const Needs& needs() const { return needs_; }

 private:
  virtual std::string kernel() const = 0;

  Needs needs_;
};

}  // namespace voxlane::cuda
