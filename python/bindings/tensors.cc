#include "tensors.h"

#include <bit>

#include "gil.h"

namespace voxlane::python {
namespace {

/// DLPack's table of C functions, by which an array library shows its tensors without Python.
struct Exchange {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  std::array<const void*, 4> unused;
  int (*view)(void* object, nb::dlpack::dltensor* tensor);
};

using enum nb::dlpack::dtype_code;
/// Of each DType.
constexpr std::array dlpack_kinds{Bool, UInt,  Int,    UInt,  Int,   UInt,    Int,    UInt,
                                  Int,  Float, Bfloat, Float, Float, Complex, Complex};

}  // namespace

std::optional<TensorDesc> TensorFields::desc() const {
  if (ndim > max_rank || dtype.lanes != 1) return {};
  const auto axes = static_cast<std::size_t>(ndim);
  for (int code = 0; code < std::ssize(dlpack_kinds); ++code) {
    const auto type = static_cast<DType>(code);
    if (dtype.code == static_cast<int>(dlpack_kinds[code]) && dtype.bits == 8 * size_of(type))
      return TensorDesc{type, Dims(std::span(shape, axes)), Dims(std::span(strides, axes))};
  }
  return {};
}

Tensors::Tensors(nb::object type, nb::tuple dtypes, nb::callable empty, std::int64_t large_bytes)
    : type_(std::move(type)),
      dtypes_(std::move(dtypes)),
      empty_(std::move(empty)),
      large_bytes_(large_bytes),
      is_negated_(type_.attr("is_neg")),
      offset_(type_.attr("storage_offset")) {
  const nb::object capsule = nb::getattr(type_, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return;
  const auto* table = static_cast<const Exchange*>(nb::borrow<nb::capsule>(capsule).data());
  if (table->major_version == 1) view_ = table->view;
}

std::optional<TensorFields> Tensors::fields(nb::handle tensor) const {
  if (view_ == nullptr) return {};
  TensorFields found;
  if (view_(tensor.ptr(), &found) != 0) {
    PyErr_Clear();
    return {};
  }
  if (found.device.device_type != nb::device::cpu::value || found.data == nullptr) return {};
  // Integers of 1 to 7 bits are shown as bytes.
  if (found.dtype.bits == 8 &&
      !dtype(parking_at_exit([&] { return nb::getattr(tensor, "dtype"); })))
    return {};
  return found;
}

bool Tensors::may_be_lazy(nb::handle tensor, const TensorFields& fields) const {
  if (fields.dtype.code == static_cast<int>(Complex)) return true;
  return parking_at_exit([&] {
    const auto start = nb::cast<std::intptr_t>(offset_(tensor)) * (fields.dtype.bits / 8);
    return std::bit_cast<std::intptr_t>(fields.address()) == start ||
           !is_negated_(tensor).is(Py_False);
  });
}

std::optional<DType> Tensors::dtype(nb::handle object) const {
  int code = 0;
  for (const nb::handle known : dtypes_) {
    if (known.is(object)) return static_cast<DType>(code);
    ++code;
  }
  return {};
}

nb::object Tensors::allocation(const TensorDesc& desc) const {
  if (view_ == nullptr || desc.elements() * size_of(desc.dtype) >= large_bytes_) return {};
  return nb::make_tuple(tuple_of(desc.shape), tuple_of(desc.strides),
                        dtypes_[static_cast<int>(desc.dtype)]);
}

std::pair<nb::object, void*> Tensors::allocate(nb::handle allocation) const {
  nb::object tensor = apply(empty_, allocation);
  TensorFields found;
  if (view_(tensor.ptr(), &found) != 0) throw nb::python_error();
  return {std::move(tensor), found.address()};
}

}  // namespace voxlane::python
