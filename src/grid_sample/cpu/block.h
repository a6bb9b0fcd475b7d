#pragma once

// The scratch memory through which the stages pass one block of points.

#include <span>

#include "grid_sample/problem.h"

namespace voxlane::sampling {

/// Rows of per-point values lie this far apart: room for a vector past the end, and a different
/// cache set for each row.
inline constexpr int pitch = block_points + 16;

/// The most channels that are staged at a time.
inline constexpr int staged_channels = 32;

/// What is known of the taps of one vector of points. Each kind has a faster path than the next
/// would give.
enum class Masking : std::uint8_t {
  none,  ///< No tap is masked.
  some,  ///< Some may be.
  all,
};

/// Consecutive points of one batch item.
struct PointRun {
  int64_t first;
  int count;
};

inline int count_points(std::span<const PointRun> runs) {
  int count = 0;
  for (const PointRun& run : runs) count += run.count;
  return count;
}

/// A tap that must not be read has the weight NaN, so masks take no memory and pass through
/// products unaided. Its index is still inside the input.
template <class Real>
struct alignas(cache_line) Block {
  template <class T>
  using PerAxis = T[max_axes][pitch];
  template <class T>
  using PerTap = T[max_axes][max_taps][pitch];

  /// By the grid's component.
  PerAxis<Real> coordinate;
  /// Each point's displacement, or for theta's gradient its own index in the output.
  PerAxis<Real> position;
  /// Of a PointMap, whose coordinates are whole cells: how far each point lies from its own.
  PerAxis<Real> fraction;

  /// Theta of one batch item, by component, as AffineRow has it.
  Real map[max_axes][max_axes + 1];
  int64_t mapped_item;
  /// Whether that theta puts every point on an element, as an identity or a flip does.
  bool on_elements;

  alignas(cache_line) PerTap<Real> weight;
  PerTap<Real> slope;
  /// Without patches: each tap's index on its axis.
  PerTap<int32_t> index;
  /// With patches: the offset of each point's first tap. Otherwise that of its joined item.
  int32_t origin[pitch];
  /// Of joined items: each point's.
  int32_t item[pitch];
  /// With a fill: the sums of the weights and slopes of the taps that are inside.
  PerAxis<Real> inside_weight;
  PerAxis<Real> inside_slope;

  Real bias[pitch];
  /// By vector.
  Masking masking[block_points];
  int count;
  /// The grid after this block's, for `locate` to prefetch: one stream per axis, each with
  /// `next_grid_step` bytes per point.
  const void* next_grid[max_axes];
  int64_t next_grid_step;
};

/// A worker's scratch memory.
template <class Real>
struct Scratch {
  struct Fixed {
    /// One is located while the other waits, so that its input can be prefetched.
    Block<Real> blocks[2];
    Real values[staged_channels * pitch];
    PointRun runs[2][block_points];
  };

  static int64_t table_bytes(const Problem& problem) {
    return int64_t{problem.stencil()} * pitch * sizeof(int64_t) + cache_line;
  }
  static int64_t bytes(const Problem& problem) {
    return int64_t{sizeof(Fixed)} + 3 * table_bytes(problem);
  }

  Scratch(const Problem& problem, std::byte* memory)
      : blocks(reinterpret_cast<Fixed*>(memory)->blocks),
        values(reinterpret_cast<Fixed*>(memory)->values),
        runs(reinterpret_cast<Fixed*>(memory)->runs),
        offsets(memory + sizeof(Fixed)),
        weights(reinterpret_cast<Real*>(memory + sizeof(Fixed) + table_bytes(problem))),
        dots(reinterpret_cast<Real*>(memory + sizeof(Fixed) + 2 * table_bytes(problem))) {
    blocks[0].mapped_item = blocks[1].mapped_item = -1;
  }

  Block<Real>* blocks;
  /// Some channels of the output, or of its gradient.
  Real* values;
  PointRun (*runs)[block_points];

  // Tables with an entry for each tap of each point: by vector of points, then tap, then lane.
  /// Of int32 or int64.
  void* offsets;
  Real* weights;
  /// The sum over channels of the tap's value times the output's gradient.
  Real* dots;
};

}  // namespace voxlane::sampling
