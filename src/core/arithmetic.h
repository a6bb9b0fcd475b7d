#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace voxlane {

using std::int32_t;
using std::int64_t;
using std::size_t;

/// For a >= 0 and b > 0.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/// For any a and b > 0.
constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

/// a * b + c, or nothing if that overflows.
inline std::optional<int64_t> checked_mul_add(int64_t a, int64_t b, int64_t c = 0) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result)) {
    return std::nullopt;
  }
  return result;
}

/// The integers of [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool contains(int64_t value) const { return begin <= value && value < end; }
};

/// Part `index` of [0, total) cut into `parts` whose sizes differ by one at most.
constexpr Range share(int64_t total, int64_t parts, int64_t index) {
  const int64_t size = total / parts;
  const int64_t larger = total % parts;
  const int64_t begin = index * size + (index < larger ? index : larger);
  return {begin, begin + size + (index < larger ? 1 : 0)};
}

/// Part `index` of [0, total) cut every `size`.
constexpr Range piece(int64_t total, int64_t size, int64_t index) {
  const int64_t begin = index * size;
  return {begin, total - begin < size ? total : begin + size};
}

inline constexpr int64_t cache_line = 64;

}  // namespace voxlane
