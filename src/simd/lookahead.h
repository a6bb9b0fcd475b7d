#pragma once

#include <bit>
#include <utility>

#include "core/dtype.h"
#include "core/loop_nest.h"

namespace voxlane::simd {

/// An address that may lie outside any buffer: a prefetch's, or a base whose offsets lead back in.
[[gnu::always_inline]] inline const void* beyond(const void* data, int64_t bytes) {
  return std::bit_cast<const void*>(std::bit_cast<std::uintptr_t>(data) + bytes);
}

/// Into L2, which can await far more lines than L1: one asked into L1 holds up the kernel's own
/// loads.
[[gnu::always_inline]] inline void prefetch(const void* data, int64_t bytes = 0) {
  __builtin_prefetch(beyond(data, bytes), 0, 2);
}

/// Memory that a later stage will need. Stages that compute would otherwise take turns with stages
/// that wait for memory, so a loop that computes takes this by value and steps it as it goes.
class Lookahead {
 public:
  /// Nothing.
  Lookahead() = default;

  /// The matrix that the `from` strides of two loops span, if one of them is contiguous.
  Lookahead(const void* data, DType dtype, int64_t offset, Loop rows, Loop columns) {
    if (columns.from != 1 || columns.extent == 1) std::swap(rows, columns);
    if (columns.from != 1) return;
    if (rows.from == columns.extent) columns.extent *= std::exchange(rows.extent, 1);
    const int64_t size = size_of(dtype);
    data_ = data;
    at_ = offset * size;
    row_bytes_ = round_up(columns.extent * size, cache_line);
    row_end_ = at_ + row_bytes_;
    pitch_ = rows.from * size;
    rows_left_ = rows.extent;
  }

  /// Asks for the next `Lines` cache lines, give or take the end of a row.
  template <int Lines = 1>
  [[gnu::always_inline]] void step() {
    if (rows_left_ <= 0) return;
    for (int line = 0; line < Lines; ++line) prefetch(data_, at_ + line * cache_line);
    at_ += Lines * cache_line;
    if (at_ < row_end_) return;
    row_end_ += pitch_;
    at_ = row_end_ - row_bytes_;
    --rows_left_;
  }

 private:
  const void* data_ = nullptr;
  int64_t at_ = 0;
  int64_t row_end_ = 0;
  int64_t row_bytes_ = 0;
  int64_t pitch_ = 0;
  int64_t rows_left_ = 0;
};

}  // namespace voxlane::simd
