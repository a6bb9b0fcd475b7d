#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <string_view>

namespace voxlane {

enum class DType : std::uint8_t {
  boolean,
  uint8,
  int8,
  uint16,
  int16,
  uint32,
  int32,
  uint64,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};

/// Bytes per element, or 0 for a value that is not a DType.
constexpr int size_of(DType dtype) {
  constexpr std::array sizes{1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 8, 16};
  const auto index = static_cast<std::size_t>(dtype);
  return index < sizes.size() ? sizes[index] : 0;
}

/// NumPy's name for the type.
std::string_view name_of(DType dtype);

/// How a float becomes an integer. It always saturates, and a NaN becomes 0.
enum class Rounding : std::uint8_t { half_even, half_away, toward_zero };

std::string_view name_of(Rounding rounding);

inline constexpr int max_rank = 16;

/// One integer per axis, for up to `max_rank` axes.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values)
      : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const std::int64_t> values);

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }
  std::int64_t operator[](int axis) const { return values_[axis]; }
  std::int64_t& operator[](int axis) { return values_[axis]; }
  void push_back(std::int64_t value);

  friend bool operator==(const Dims& a, const Dims& b) { return std::ranges::equal(a, b); }

 private:
  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

/// Where axis 1 of an (N, C, spatial...) shape lies in memory.
enum class Layout : std::uint8_t { channels_first, channels_last };

/// A tensor without its data. Strides count elements, and may be zero or negative.
struct TensorDesc {
  DType dtype = DType::float32;
  Dims shape;
  Dims strides;

  static TensorDesc dense(DType dtype, const Dims& shape, Layout layout = Layout::channels_first);

  int rank() const { return shape.size(); }
  std::int64_t elements() const;

  friend bool operator==(const TensorDesc&, const TensorDesc&) = default;
};

/// `data` points at the element whose indices are all zero, and is aligned to one element.
struct ConstTensorView {
  const void* data = nullptr;
  TensorDesc desc;
};

struct TensorView {
  void* data = nullptr;
  TensorDesc desc;

  operator ConstTensorView() const { return {data, desc}; }
};

std::ostream& operator<<(std::ostream& out, DType dtype);
std::ostream& operator<<(std::ostream& out, const Dims& dims);
std::ostream& operator<<(std::ostream& out, const TensorDesc& desc);

}  // namespace voxlane
