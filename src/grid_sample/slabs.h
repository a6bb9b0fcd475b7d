#pragma once

// How the backward pass divides the input, and finds the points that belong to each part.

#include "grid_sample/problem.h"

namespace voxlane::sampling {

using Key = std::int16_t;

/// Both ends included.
struct KeyRange {
  Key least;
  Key most;
};

/// Where a problem's points are sorted into slabs of the input. Each point has a key: the index of
/// its first tap on `axis`, less `shift` low bits. One that touches nothing may have a negative
/// key.
struct Keying {
  int axis = 0;
  int shift = 0;

  /// With the least shift that leaves room for the axis.
  static Keying along(const Problem& problem, int axis);

  Key key_of(int64_t index) const { return static_cast<Key>(std::max<int64_t>(index, 0) >> shift); }
};

/// The input's gradient is summed in tiles, each a slab of one batch item and a few channels, which
/// lie last. One task owns a tile and adds to it in an order that the points' indices alone decide,
/// so the bits do not depend on the split.
struct Slabs {
  /// What a thread may keep in the last-level cache, in L2 caches. A Zen's is 32 to 64 of them.
  static constexpr int64_t shared_cache_factor = 16;

  /// How many slabs to cut each plane into, for the threads' sake.
  struct Counts {
    /// To give each thread one.
    int64_t needed;
    /// To even out their speeds.
    int64_t wanted;
  };

  /// The channels per voxel of a tile: 1, 4, 8 or 16.
  int width = 1;
  /// Whether stencils are added as patches, for which a tile has margins that are thrown away.
  /// Otherwise each tap is added on its own.
  bool patches = false;
  /// Whether each batch item of the gradient is its own tile.
  bool in_place = false;
  /// The order in which the blocks are added.
  Strips strips;
  Keying keying;
  int64_t thickness = 0;
  int64_t count = 0;
  int64_t channel_groups = 0;
  /// Per tile. Only joined items share one, and those are not cut.
  int64_t items = 1;
  /// The gradient's strides.
  int64_t batch_stride = 0;
  int64_t channel_stride = 0;
  std::array<int64_t, max_axes> strides{};

  /// Whether the gradient holds each batch item as a whole tile would.
  bool matches_tile(const Problem& problem) const;

  // These set `keying`, `thickness` and `count`.
  void keep_whole(const Problem& problem);
  void cut(const Problem& problem, int64_t cache_bytes, Counts counts);

  /// Each slab of scattered points reads all of the output's gradient, and visits its tile in no
  /// order. So these are the fewest that fit the last-level cache, but at least `needed`.
  Slabs for_scattered(const Problem& problem, int64_t cache_bytes, int64_t needed) const;

  /// How far beyond its slab, on either side, the patch of a point with one of its keys can reach.
  int64_t margin(int taps) const { return patches ? taps - 2 + (int64_t{1} << keying.shift) : 0; }
};

}  // namespace voxlane::sampling
