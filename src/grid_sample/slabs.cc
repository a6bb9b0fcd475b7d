#include "grid_sample/slabs.h"

#include <limits>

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

constexpr double outer_axis_cost = 0.15;

double ratio(int64_t a, int64_t b) {
  return static_cast<double>(a) / static_cast<double>(std::max<int64_t>(b, 1));
}

}  // namespace

Keying Keying::along(const Problem& problem, int axis) {
  int shift = 0;
  while ((problem.axes[axis].size - 1) >> shift >= std::numeric_limits<Key>::max()) ++shift;
  return {axis, shift};
}

bool Slabs::matches_tile(const Problem& problem) const {
  bool is_dense = problem.channels == width && (width == 1 || channel_stride == 1);
  int64_t step = width;
  for (int axis = problem.rank - 1; axis >= problem.flat_axes(); step *= problem.axes[axis--].size)
    is_dense &= strides[axis] == step;
  return is_dense && problem.dtype == problem.real &&
         step < std::numeric_limits<int32_t>::max() / 2;
}

void Slabs::keep_whole(const Problem& problem) {
  keying = Keying::along(problem, problem.flat_axes());
  thickness = problem.axes[keying.axis].size;
  count = 1;
}

void Slabs::cut(const Problem& problem, int64_t cache_bytes, Counts counts) {
  const int overlap = problem.filter.taps - 1;
  const int64_t cached_voxels = cached_tile_factor * cache_bytes / size_of(problem.real) / width;
  const int64_t most_voxels = shared_cache_factor / cached_tile_factor * cached_voxels;
  const int64_t thin = std::max<int64_t>(1, least_overlaps * overlap);
  double least_cost = std::numeric_limits<double>::infinity();
  for (int axis = problem.flat_axes(); axis < problem.rank; ++axis) {
    const int64_t size = problem.axes[axis].size;
    const int64_t slice = problem.voxels() / size;
    const int64_t thick =
        std::clamp(most_voxels / slice, thin, most_overlaps / least_overlaps * thin);
    const bool has_spare = size >= counts.wanted * 2 * problem.filter.taps;  // Two stencils each.
    int64_t slabs = std::max(has_spare ? counts.wanted : counts.needed,
                             ceil_div(size, std::max(thick, cached_voxels / slice)));
    if (slabs > 1) slabs = round_up(slabs, counts.needed);
    const int64_t own = ceil_div(size, slabs);
    slabs = ceil_div(size, own);

    // The share of the points that the busiest thread locates. Outer axes leave longer runs of
    // them, and the innermost very short ones.
    const int64_t located = ceil_div(slabs, counts.needed) * (own + (slabs > 1 ? overlap : 0));
    const double runs = 1 + axis * (axis == problem.rank - 1 ? 1 : outer_axis_cost);
    const double spilled = std::max(1.0, ratio(slice * thin, most_voxels));
    const double cost = ratio(located, size) * runs * spilled;
    if (cost >= least_cost) continue;
    least_cost = cost;
    keying = Keying::along(problem, axis);
    thickness = own;
    count = slabs;
  }
}

Slabs Slabs::for_scattered(const Problem& problem, int64_t cache_bytes, int64_t needed) const {
  Slabs thick = *this;
  const int64_t size = problem.axes[keying.axis].size;
  const int64_t bytes = problem.voxels() * width * size_of(problem.real);
  const int64_t fewest = std::max(needed, ceil_div(bytes, shared_cache_factor * cache_bytes));
  // A few channels are quickly gathered, and worth more memory only to spare that altogether.
  if (width < min_channel_lanes && fewest > 1) return thick;
  thick.thickness = std::max(thickness, ceil_div(size, fewest));
  thick.count = ceil_div(size, thick.thickness);
  return thick;
}

}  // namespace voxlane::sampling
