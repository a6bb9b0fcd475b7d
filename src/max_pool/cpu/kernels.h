#pragma once

#include "core/tile_driver.h"
#include "max_pool/geometry.h"

namespace voxlane::pooling {

/// What the lanes of a scan are.
enum class Scan : std::uint8_t {
  channels,
  /// Windows that take one or two elements of a row, at a stride of 2, and are never cut off there.
  pairs,
  /// The columns of any windows, which are joined afterwards.
  columns,
};

/// The maximum is separable. A tile is reduced along the width, then the height, then the depth:
/// in that order the first maximum of each pass is the first in row-major order too.
/// That holds wherever those axes lie in memory. There is at least one pass. `real` is float64 also
/// where a plane's indices need 64 bits, since values and indices share their lanes.
struct Reduction final : Separable {
  Range footprint(int axis, Range outputs) const override { return axes[axis].footprint(outputs); }
  DType lane_index_type() const { return real == DType::float64 ? DType::int64 : DType::int32; }

  /// By box axis.
  std::array<Axis, box_rank> axes;
  Box indices;
  Scan scan = Scan::channels;
};

/// How far the kernels prefetch what they read: 100 ns, the latency of memory, at 20 GB/s.
inline constexpr int64_t bytes_ahead = 32 * cache_line;

/// Of each line that is transposed. 32 lines of float32 are then 16 KiB, so the inputs and the
/// results both fit an L1 of 32 KiB.
inline constexpr int64_t strip_elements = 128;

void reduce_tile(Isa isa, const Reduction& problem, const TileTask& task);

/// Room for a window of 3x3x3 or 5x5. Passes are cheaper long before that.
inline constexpr int max_scanned_taps = 32;
/// Beyond this, the lines of a short row would be mostly padding.
inline constexpr int max_scanned_extent = 64;
/// As many values and as many indices take a quarter of an L1 of 32 KiB.
inline constexpr int64_t scanned_elements = 1024;

/// For columns, `scan_tile` needs this many lines of values and of indices, this far apart.
constexpr int64_t scanned_pitch(const Axis& width, int64_t outputs) {
  return (outputs - 1) * width.stride + std::max(width.extent(), width.stride);
}
constexpr int64_t scanned_room(int64_t pitch) { return std::max(pitch, scanned_elements); }
constexpr int64_t scanned_lines(int64_t pitch) { return scanned_room(pitch) / pitch; }

/// Without passes, for small windows of a float type, and contiguous rows. Its second buffer
/// takes a staged output.
void scan_tile(Isa isa, const Reduction& problem, const TileTask& task);

/// The boxes have the order of `grad_input` in memory.
struct Scatter {
  Range readers(int axis, Range inputs) const {
    return axes[axis].readers(inputs, indices.extents[axis]);
  }
  /// The inputs that neighbouring windows share, unless there are fewer windows than that.
  int64_t overlap(int axis) const {
    return std::min(axes[axis].extent() - axes[axis].stride, indices.extents[axis] - 1);
  }
  /// The axis along which the indices are contiguous, if that is not the last.
  std::optional<int> across() const {
    return indices.is_transposed() ? std::optional(indices.innermost()) : std::nullopt;
  }
  /// The part of a tile that is summed at a time.
  Extents group_of(Extents tile, bool whole_planes) const;

  int rank = 0;
  BoxOrder order;
  /// By box axis.
  std::array<Axis, box_rank> axes;
  /// The box axes in the order of `indices` in memory, which is the order of each sum.
  std::array<int, box_rank> walk{0, 1, 2, 3, 4};
  Box grad_output;
  Box indices;
  Box grad_input;
  /// Whether sums can be made in the gradient itself.
  bool in_place = false;
  /// How many sums the L2 cache holds.
  int64_t cached_sums = 0;
  /// By tile. The sums of one that streams are made in scratch memory.
  Streaming streaming;
  Tiling tiling;
};

struct ScatterTask {
  void* grad_output;
  void* indices;
  void* grad_input;
  Range tiles;
  /// Of a plane's outputs, and not just at those whose windows reach a tile.
  bool looks_at_all;
  std::byte* scratch;
};

/// Returns how many outputs it added.
int64_t scatter_tiles(Isa isa, const Scatter& problem, const ScatterTask& task);

}  // namespace voxlane::pooling
