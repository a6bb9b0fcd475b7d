#pragma once

// PyTorch's usual tensors, read and made without running any Python code.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "arguments.h"

namespace voxlane::python {

/// DLPack's description of a tensor, whose shape and strides still belong to the tensor.
struct TensorFields : nb::dlpack::dltensor {
  void* address() const { return static_cast<std::byte*>(data) + byte_offset; }
  /// Nothing for a type that voxlane lacks, or for too many axes.
  std::optional<TensorDesc> desc() const;
};

class Tensors {
 public:
  /// `dtypes` lists PyTorch's types by our codes. `empty(shape, strides, dtype)` allocates the
  /// results of fewer than `large_bytes`.
  Tensors(nb::object type, nb::tuple dtypes, nb::callable empty, std::int64_t large_bytes);

  bool is_tensor(nb::handle object) const {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type_.ptr())) != 0;
  }
  /// Nothing unless the tensor has strided memory on the CPU, and PyTorch is new enough to show it.
  std::optional<TensorFields> fields(nb::handle tensor) const;
  /// Whether its values may not be at its address: a negation or conjugation is put off, or it is a
  /// slice of a storage without memory, whose address is just its offset.
  bool may_be_lazy(nb::handle tensor, const TensorFields& fields) const;
  /// Nothing for any other object.
  std::optional<DType> dtype(nb::handle object) const;

  /// The arguments for `allocate`. Null if the result is left to the host's own allocator.
  nb::object allocation(const TensorDesc& desc) const;
  /// A new tensor and its address.
  std::pair<nb::object, void*> allocate(nb::handle allocation) const;

 private:
  using Viewer = int (*)(void* object, nb::dlpack::dltensor* tensor);

  nb::object type_;
  nb::tuple dtypes_;
  nb::callable empty_;
  std::int64_t large_bytes_;
  nb::object is_negated_;
  nb::object offset_;
  Viewer view_ = nullptr;
};

}  // namespace voxlane::python
