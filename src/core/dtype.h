#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/arithmetic.h"
#include "voxlane/tensor.h"

namespace voxlane {

// Storage only: `simd/elements-inl.h` converts them.
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

/// The type in which elements of T are computed.
template <class T>
using RealFor = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class Real>
inline constexpr DType dtype_of = std::is_same_v<Real, double> ? DType::float64 : DType::float32;

constexpr DType real_for(DType dtype) {
  return dtype == DType::float64 ? DType::float64 : DType::float32;
}

constexpr bool is_float(DType dtype) { return DType::float16 <= dtype && dtype <= DType::float64; }
constexpr bool is_complex(DType dtype) { return dtype > DType::float64; }

/// With bool.
constexpr bool is_integer(DType dtype) { return dtype < DType::float16; }

constexpr bool is_signed_integer(DType dtype) {
  return dtype == DType::int8 || dtype == DType::int16 || dtype == DType::int32 ||
         dtype == DType::int64;
}

/// Whether a number is a value of a type that `is_integer`.
inline bool holds_integer(DType dtype, double value) {
  const bool is_signed = is_signed_integer(dtype);
  const int bits = dtype == DType::boolean ? 1 : 8 * size_of(dtype) - (is_signed ? 1 : 0);
  const double limit = std::ldexp(1.0, bits);
  return value == std::floor(value) && value >= (is_signed ? -limit : 0) && value < limit;
}

/// The type in which to compute from one real type to another: float32 if it holds all their
/// values.
constexpr DType real_for(DType from, DType to) {
  const auto is_wide = [](DType dtype) { return size_of(dtype) >= (is_integer(dtype) ? 4 : 8); };
  return is_wide(from) || is_wide(to) ? DType::float64 : DType::float32;
}

/// A complex number is two of its parts, and aligned only as they are.
constexpr int parts_of(DType dtype) { return is_complex(dtype) ? 2 : 1; }
constexpr DType part_type(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::complex64 ? DType::float32 : DType::float64;
}

/// Types that can be weighted and summed: float32 holds every value of these integers.
constexpr bool is_blendable(DType dtype) {
  return is_float(dtype) || (DType::uint8 <= dtype && dtype <= DType::int16);
}

inline const void* advance(const void* data, DType dtype, int64_t elements) {
  return static_cast<const std::byte*>(data) + elements * size_of(dtype);
}
inline void* advance(void* data, DType dtype, int64_t elements) {
  return static_cast<std::byte*>(data) + elements * size_of(dtype);
}

/// Calls `visit.template operator()<T>()` with the element type of a dtype that `is_float`.
template <class Visitor>
[[gnu::always_inline]] inline decltype(auto) visit_float(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::float16: return visit.template operator()<Float16>();
    case DType::bfloat16: return visit.template operator()<BFloat16>();
    case DType::float64: return visit.template operator()<double>();
    default: return visit.template operator()<float>();
  }
}

/// Likewise with the type that a dtype is computed in.
template <class Visitor>
[[gnu::always_inline]] inline decltype(auto) visit_real(DType dtype, Visitor&& visit) {
  if (dtype == DType::float64) return visit.template operator()<double>();
  return visit.template operator()<float>();
}

/// Likewise with the element type of a dtype that `is_blendable`.
template <class Visitor>
[[gnu::always_inline]] inline decltype(auto) visit_blendable(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::uint8: return visit.template operator()<std::uint8_t>();
    case DType::int8: return visit.template operator()<std::int8_t>();
    case DType::uint16: return visit.template operator()<std::uint16_t>();
    case DType::int16: return visit.template operator()<std::int16_t>();
    default: return visit_float(dtype, visit);
  }
}

/// Likewise with that of any type but a complex one. A bool is a byte.
template <class Visitor>
[[gnu::always_inline]] inline decltype(auto) visit_element(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::uint32: return visit.template operator()<std::uint32_t>();
    case DType::int32: return visit.template operator()<std::int32_t>();
    case DType::uint64: return visit.template operator()<std::uint64_t>();
    case DType::int64: return visit.template operator()<std::int64_t>();
    default: return visit_blendable(dtype == DType::boolean ? DType::uint8 : dtype, visit);
  }
}

/// An element that is only ever moved. It may alias any type, and complex numbers are aligned to
/// half their size, so it asks for no alignment.
template <int Size>
struct [[gnu::may_alias]] Bytes {
  std::array<std::byte, Size> bytes;
};

/// Calls `visit.template operator()<Bytes<size>>()`.
template <class Visitor>
[[gnu::always_inline]] inline decltype(auto) visit_size(DType dtype, Visitor&& visit) {
  switch (size_of(dtype)) {
    case 1: return visit.template operator()<Bytes<1>>();
    case 2: return visit.template operator()<Bytes<2>>();
    case 4: return visit.template operator()<Bytes<4>>();
    case 8: return visit.template operator()<Bytes<8>>();
    default: return visit.template operator()<Bytes<16>>();
  }
}

}  // namespace voxlane
