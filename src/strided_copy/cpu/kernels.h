#pragma once

#include "core/dtype.h"
#include "core/loop_nest.h"
#include "voxlane/isa.h"

namespace voxlane::striding {

enum class Kernel : std::uint8_t { fill, rows, interleave, transpose, transpose_joined, gather };

/// A tile's loops, outermost first. Three, so that short rows cost no call each.
using Tile = std::array<Loop, 3>;

/// Vectors need a row of at least this many bytes, and transposes as many each way.
inline constexpr int64_t min_row_bytes = 16;

/// How a tile of a large copy meets memory.
struct Traffic {
  /// Rows are written around the cache.
  bool streams = false;
  /// A transpose prefetches the tile that is this many elements on, unless that is 0.
  Offsets ahead;
};

void copy_tile(Isa isa, Kernel kernel, Traffic traffic, DType dtype, const void* from, void* to,
               const Tile& tile);

/// The longest row that `sum_range` sums several at a time.
inline constexpr int64_t max_summed_row = 32;

/// The gradient of a view whose elements repeat. A task owns a range of the storage and adds what
/// lands there in the order of the loops, so the bits do not depend on the split.
struct Summation {
  /// Float types: complex numbers count as pairs.
  DType from_type = DType::float32;
  DType to_type = DType::float32;
  /// `from` strides the view's gradient and `to`, which is never negative, the storage.
  Offsets start;
  LoopNest outer;
  Loop row;
  /// A loop of storage stride 0, whose steps all go to the same sums.
  Loop summed;
  /// Whether `row` is short and contiguous, and each step of `summed` is the next such row.
  bool sums_rows = false;
  /// Otherwise, whether `row` is contiguous on both sides, and is added for each step of `summed`.
  bool adds_rows = false;
  /// How far the loops from each level of `outer` inwards move through the storage.
  std::array<int64_t, LoopNest::capacity + 1> reach{};
};

/// Needs one double per element of `owned` as scratch memory.
void sum_range(Isa isa, const Summation& problem, const void* from, void* storage, Range owned,
               std::byte* scratch);

}  // namespace voxlane::striding
