#pragma once

// From a thread's number to its place in a tensor, with no division instruction.

#include <algorithm>

#include "core/assert.h"
#include "core/loop_nest.h"
#include "cuda/primitives.cuh"

namespace voxlane::cuda {

/// Divides by multiplying, after Granlund and Montgomery. Neither operand is negative.
template <class Index>
class Divider {
  using Unsigned = std::make_unsigned_t<Index>;

 public:
  Divider() = default;
  explicit Divider(int64_t divisor)
      : divisor_(static_cast<Index>(divisor)),
        shift_(static_cast<int>(std::bit_width(static_cast<uint64_t>(divisor - 1)))) {
    VOXLANE_ASSERT(divisor > 0 && divisor == divisor_);
    const __uint128_t excess = (__uint128_t{1} << shift_) - divisor;
    multiplier_ = static_cast<Unsigned>((excess << 8 * sizeof(Index)) / divisor + 1);
  }

  VOXLANE_BODY Index divisor() const { return divisor_; }

  VOXLANE_BODY Index divide(Index value) const {
    const auto bits = static_cast<Unsigned>(value);
    return static_cast<Index>((high_product(bits, multiplier_) + bits) >> shift_);
  }

  /// Returns the remainder, and leaves the quotient in `value`.
  VOXLANE_BODY Index take_digit(Index& value) const {
    const Index whole = value;
    value = divide(whole);
    return whole - value * divisor_;
  }

 private:
  Index divisor_ = 1;
  int shift_ = 0;
  Unsigned multiplier_ = 1;
};

/// The indices of a box of a fixed rank, in row-major order.
template <class Index, int Rank>
class Counter {
 public:
  explicit Counter(const std::array<int64_t, Rank>& extents) : count_(extents[0]) {
    for (int axis = 1; axis < Rank; ++axis) {
      extents_[axis] = Divider<Index>(extents[axis]);
      count_ *= extents[axis];
    }
  }

  int64_t count() const { return count_; }

  VOXLANE_BODY std::array<Index, Rank> operator[](Index step) const {
    std::array<Index, Rank> digits;
    VOXLANE_UNROLLED for (int axis = Rank - 1; axis > 0; --axis) {
      digits[axis] = extents_[axis].take_digit(step);
    }
    digits[0] = step;
    return digits;
  }

 private:
  int64_t count_;
  Divider<Index> extents_[Rank];
};

/// The offsets of any one step of a LoopNest.
template <class Index>
class Walk {
 public:
  struct At {
    Index from;
    Index to;
  };

  explicit Walk(const LoopNest& loops) : depth_(loops.depth()) {
    for (int level = 0; level < depth_; ++level) {
      extents_[level] = Divider<Index>(loops[level].extent);
      strides_[level] = {static_cast<Index>(loops[level].from),
                         static_cast<Index>(loops[level].to)};
    }
  }

  VOXLANE_BODY At operator[](Index step) const {
    At at{0, 0};
    VOXLANE_UNROLLED_BY(1) for (int level = depth_ - 1; level > 0; --level) {
      const Index digit = extents_[level].take_digit(step);
      at = {at.from + digit * strides_[level].from, at.to + digit * strides_[level].to};
    }
    return {at.from + step * strides_[0].from, at.to + step * strides_[0].to};
  }

 private:
  int depth_;
  Divider<Index> extents_[LoopNest::capacity];
  At strides_[LoopNest::capacity]{};
};

}  // namespace voxlane::cuda
