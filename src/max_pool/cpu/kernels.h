#pragma once

#include "core/tile_driver.h"
#include "max_pool/geometry.h"

namespace voxlane::pooling {

/// The maximum is separable. A tile is reduced along the width, then the height, then the depth:
/// in that order the first maximum of each pass is the first in row-major order too.
/// That holds wherever those axes lie in memory. There is at least one pass. `real` is float64 also
/// where a plane's indices need 64 bits, since values and indices share their lanes.
struct Reduction final : Separable {
  Range footprint(int axis, Range outputs) const override { return axes[axis].footprint(outputs); }

  /// By box axis.
  std::array<Axis, box_rank> axes;
  Box indices;
  /// Whether the box has the spatial axes in their own order.
  bool is_row_major = true;
};

/// How far the kernels prefetch what they read: 100 ns, the latency of memory, at 20 GB/s.
inline constexpr int64_t bytes_ahead = 32 * cache_line;

/// Of each line that is transposed. 32 lines of float32 are then 16 KiB, so the inputs and the
/// results both fit an L1 of 32 KiB.
inline constexpr int64_t strip_elements = 128;

void reduce_tile(Isa isa, const Reduction& problem, const TileTask& task);

/// Room for a window of 3x3x3 or 5x5. Passes are cheaper long before that.
inline constexpr int max_scanned_taps = 32;
/// The padding has an index that this many columns can be added to.
inline constexpr int max_scanned_extent = 64;
/// As many values and as many indices take a quarter of an L1 of 32 KiB.
inline constexpr int64_t scanned_elements = 1024;

/// In channels-first, `scan_tile` needs this many lines of values and of indices, this far apart.
constexpr int64_t scanned_pitch(const Axis& width, int64_t outputs) {
  return (outputs - 1) * width.stride + std::max(width.extent(), width.stride);
}
constexpr int64_t scanned_lines(int64_t pitch) {
  return std::max<int64_t>(scanned_elements / pitch, 1);
}

/// Without passes, for small windows of a float type, and contiguous rows.
void scan_tile(Isa isa, const Reduction& problem, const TileTask& task);

/// A task owns a tile of the gradient, zeroes it, and adds the outputs whose argmax lies in it in
/// ascending order. A tile's part of each plane is one range of indices.
struct Scatter {
  BoxOrder order;
  /// By box axis.
  std::array<Axis, box_rank> axes;
  Box grad_output;
  Box indices;
  Box grad_input;
  /// Whether sums can be made in the gradient itself.
  bool in_place = false;
};

struct ScatterData {
  void* grad_output;
  void* indices;
  void* grad_input;
  /// Whether the sums are made in scratch memory all the same, to be written around the cache.
  bool streams;
};

/// Looks at the outputs whose windows reach the tile, or at `all`. Returns how many it added.
int64_t scatter_tile(Isa isa, const Scatter& problem, const ScatterData& data, const Region& tile,
                     bool all, std::byte* scratch);

}  // namespace voxlane::pooling
