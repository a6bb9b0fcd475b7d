#include "grid_sample/slabs.h"

#include <limits>

#include "core/layout.h"

namespace voxlane::sampling {
namespace {

// A point within `taps - 1` slices of a slab's edge is located by both neighbours. In units of that
// overlap, a slab is this thick:

/// At least, whatever the cache, so that at most a quarter of the points are located twice.
constexpr int64_t least_overlaps = 4;
/// At most, once it has left L2: a sixteenth is not worth more misses.
constexpr int64_t most_overlaps = 16;

/// Points sweep through a tile, so one of this many L2 caches still has its busy part in L2.
constexpr int64_t cached_tile_factor = 2;

}  // namespace

// Slabs cut the outermost axis that allows it, since that leaves the longest runs of points.
void Slabs::cut(const Problem& problem, int64_t voxels, int64_t voxel_bytes, int64_t cache_bytes,
                Counts counts) {
  const int taps = problem.filter.taps;
  const int64_t cached_voxels = cached_tile_factor * cache_bytes / voxel_bytes;
  const int64_t most_voxels = shared_cache_factor / cached_tile_factor * cached_voxels;
  const int64_t thin = std::max<int64_t>(1, least_overlaps * (taps - 1));
  int64_t least_cost = std::numeric_limits<int64_t>::max();
  for (int axis = problem.flat_axes(); axis < problem.rank; ++axis) {
    const int64_t size = problem.axes[axis].size;
    const bool too_short = size < counts.needed * taps;
    const int64_t cost =
        too_short ? max_elements - size : std::max(voxels / size * thin, most_voxels) * (1 + axis);
    if (cost < least_cost) keying.axis = axis;
    least_cost = std::min(cost, least_cost);
  }

  const int64_t size = problem.axes[keying.axis].size;
  const int64_t slice = voxels / size;
  const int64_t thick =
      std::clamp(most_voxels / slice, thin, most_overlaps / least_overlaps * thin);
  const bool has_spare = size >= counts.wanted * 2 * taps;  // Two stencils to a slab.
  count = std::max(has_spare ? counts.wanted : counts.needed,
                   ceil_div(size, std::max(thick, cached_voxels / slice)));
  if (count > 1) count = round_up(count, counts.needed);
  thickness = ceil_div(size, count);
  count = ceil_div(size, thickness);
  while ((size - 1) >> keying.shift >= std::numeric_limits<Key>::max()) ++keying.shift;
}

Slabs Slabs::for_scattered(int64_t size, int64_t plane_bytes, int64_t cache_bytes,
                           int64_t needed) const {
  Slabs thick = *this;
  const int64_t fewest = std::max(needed, ceil_div(plane_bytes, shared_cache_factor * cache_bytes));
  thick.thickness = std::max(thickness, ceil_div(size, fewest));
  thick.count = ceil_div(size, thick.thickness);
  return thick;
}

}  // namespace voxlane::sampling
