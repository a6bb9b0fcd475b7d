#pragma once

// The scratch memory through which the stages pass one block of points.

#include "grid_sample/problem.h"

namespace voxlane::sampling {

/// Rows of per-point values lie this far apart: room for a vector past the end, and a different
/// cache set for each row.
inline constexpr int pitch = block_points + 16;

/// The most channels that are staged at a time.
inline constexpr int staged_channels = 32;

/// What is known of the points in one vector. Each kind has a faster path than the next would give.
enum class Cover : std::uint8_t {
  whole,   ///< No tap is masked.
  masked,  ///< Some may be.
  none,    ///< All are.
};

/// Consecutive points of one batch item.
struct Run {
  int64_t first;
  int count;
};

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
  /// Each point's own index in the output, for displacements and affine maps.
  PerAxis<Real> position;

  PerTap<Real> weight;
  PerTap<Real> slope;
  /// Without windows: each tap's index on its axis.
  PerTap<int32_t> index;
  /// With windows: the offset of each point's first tap.
  int32_t origin[pitch];
  /// With a fill: the sums of the weights and slopes of the taps that are inside.
  PerAxis<Real> inside_weight;
  PerAxis<Real> inside_slope;

  Real bias[pitch];
  Real values[staged_channels * pitch];
  Run runs[block_points];
  /// By vector.
  Cover cover[block_points];
  int count;
};

/// A value for each tap of each point of a block: by vector of points, then tap, then lane. Tables
/// follow the Block, since their size depends on the stencil.
template <class Real>
struct Tables {
  static int64_t bytes_each(const Problem& problem) {
    return int64_t{problem.stencil()} * block_points * sizeof(int64_t) + cache_line;
  }
  static int64_t bytes(const Problem& problem) {
    return int64_t{sizeof(Block<Real>)} + 3 * bytes_each(problem);
  }

  Tables(const Problem& problem, std::byte* scratch)
      : offsets(scratch + sizeof(Block<Real>)),
        weights(reinterpret_cast<Real*>(scratch + sizeof(Block<Real>) + bytes_each(problem))),
        dots(reinterpret_cast<Real*>(scratch + sizeof(Block<Real>) + 2 * bytes_each(problem))) {}

  /// Of int32 or int64.
  void* offsets;
  Real* weights;
  /// The sum over channels of the tap's value times the output's gradient.
  Real* dots;
};

}  // namespace voxlane::sampling
