#include "core/tiling.h"

#include <optional>

namespace voxlane {
namespace {

/// A last round of few tasks would leave most threads idle.
constexpr double min_busy_share = 0.8;
/// The other half of the cache is for the input and output that stream through it.
constexpr int64_t cache_shares = 2;
/// What it costs to start a stream through memory, in elements read.
constexpr double stream_start_cost = 2048;
/// What it costs to start a transposed strip, in lines.
constexpr double strip_start_cost = 24;
/// A transposed tensor is met in several short streams at once. On a zoom from Fortran to C order,
/// 4 to 64 time alike, and 1 or 1000 take 1.3 times as long.
constexpr double across_gain = 16;

}  // namespace

Tiling::Tiling(const Extents& output, const Extents& tile) : output_(output), tile_(tile) {
  std::ranges::transform(output, tile, counts_.begin(), ceil_div);
}

Tiling::Tiling(const Extents& output, const BoxOrder& order, const Needs& needs,
               const Machine& machine)
    : output_(output) {
  for (int axis = 0; axis < box_rank; ++axis) cut(axis, output[axis], needs);
  const int64_t wanted =
      machine.tasks_for(static_cast<double>(volume(footprint_) + volume(tile_)) / 2);
  const auto too_few = [&] {
    const int64_t count = tasks();
    const double busy =
        static_cast<double>(count) / static_cast<double>(round_up(count, machine.threads));
    return count < wanted || (count > machine.threads && busy < min_busy_share);
  };
  while (too_few() || needs.bytes(footprint_, tile_) > machine.cache_bytes / cache_shares) {
    std::optional<Tiling> best;
    for (int axis = 0; axis < box_rank; ++axis) {
      if (tile_[axis] == 1 || tile_[axis] < 2 * needs.least[axis]) continue;
      Tiling halved = *this;
      halved.cut(axis, ceil_div(tile_[axis], 2), needs);
      const bool helps = too_few() || needs.bytes(halved.footprint_, halved.tile_) <
                                          needs.bytes(footprint_, tile_);
      if (helps && (!best || halved.cost(order, needs) < best->cost(order, needs))) best = halved;
    }
    if (!best) return;
    *this = *best;
  }
}

void Tiling::cut(int axis, int64_t extent, const Needs& needs) {
  counts_[axis] = ceil_div(output_[axis], extent);
  tile_[axis] = ceil_div(output_[axis], counts_[axis]);
  footprint_[axis] = 0;
  for (int64_t i = 0; i < counts_[axis]; ++i) {
    const Range footprint = needs.footprint(axis, piece(output_[axis], tile_[axis], i));
    footprint_[axis] = std::max(footprint_[axis], footprint.size());
  }
}

// The input that all tiles read together, made dearer by short streams through memory and by too
// few lines to fill a transposed vector.
double Tiling::cost(const BoxOrder& order, const Needs& needs) const {
  double reads = 1;
  double stream = 1;
  double lines = 1;
  bool streaming = true;
  for (int axis = box_rank - 1; axis >= 0; --axis) {
    const auto longer = static_cast<double>(std::max(footprint_[axis], tile_[axis]));
    reads *=
        static_cast<double>(footprint_[axis] * output_[axis]) / static_cast<double>(tile_[axis]);
    if (streaming) stream *= longer;
    streaming &= counts_[axis] == 1;
    if (axis < order.width_axis())
      lines *= static_cast<double>(std::min(footprint_[axis], tile_[axis]));
  }
  if (const auto axis = needs.across)
    stream = std::min(stream,
                      across_gain * static_cast<double>(std::max(footprint_[*axis], tile_[*axis])));
  const bool transposes = order.width_axis() == 4 || tile_[4] < Sweep::short_run;
  return reads * (1 + stream_start_cost / stream +
                  (transposes ? strip_start_cost / std::max(lines, 1.0) : 0));
}

Region Tiling::region(int64_t task) const {
  Region region;
  for (int axis = box_rank - 1; axis >= 0; --axis) {
    region[axis] = piece(output_[axis], tile_[axis], task % counts_[axis]);
    task /= counts_[axis];
  }
  return region;
}

}  // namespace voxlane
