#pragma once

// Turns the fuzzer's bytes into arguments: mostly plausible, so that runs reach the kernels, and
// now and then wild.

#include <span>
#include <vector>

#include "voxlane/c_api.h"

namespace voxlane::fuzzing {

using Sizes = std::vector<int64_t>;

/// A descriptor that owns its lists, and need not make sense.
struct Described {
  VoxlaneTensor tensor() const;

  VoxlaneDataType dtype;
  Sizes shape;
  Sizes strides{};  ///< Empty is a null pointer.
  int32_t device_type = VOXLANE_CPU;
};

/// Once the bytes run out, each choice is the first and plainest.
class Choices {
 public:
  explicit Choices(std::span<const uint8_t> bytes) : bytes_(bytes), data_(bytes) {}

  int below(int count) { return next() % count; }
  bool rarely() { return next() == 0xAB; }
  template <class T>
  T among(std::initializer_list<T> values) {
    return values.begin()[below(static_cast<int>(values.size()))];
  }

  /// In [low, high], but for a wild one.
  int64_t number(int64_t low, int64_t high);
  /// An enumerator or a flag, or a number beside them.
  int32_t option(int count) { return rarely() ? among({-1, count, 256}) : below(count); }
  double real();

  VoxlaneDataType dtype();
  /// Appends the sizes of `rank` spatial axes.
  Sizes spatial(Sizes front, int rank);
  /// In any layout, or spoilt.
  Described tensor(VoxlaneDataType dtype, Sizes shape);

  /// The next element of a tensor. These go round all the bytes, and use none up.
  double element(double scale);

  /// A resize plan would rightly spend gigabytes on the tables of the longest axis that it allows.
  void avoid_long_axes() { long_axes_ = false; }

 private:
  int next();
  Sizes strides(const Sizes& shape);

  std::span<const uint8_t> bytes_;
  std::span<const uint8_t> data_;
  size_t elements_ = 0;
  bool long_axes_ = true;
};

}  // namespace voxlane::fuzzing
