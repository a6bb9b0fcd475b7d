#include "core/tiling.h"

#include <optional>

namespace voxlane {
namespace {

// Measured over 23 resizes and pools, on one core of an AMD Zen 5 with AVX2.

/// A last round of few tasks would leave most threads idle.
constexpr double min_busy_share = 0.8;
/// The other half of the cache is for the input and output that stream through it. With all of
/// it, halving a volume takes 1.3 times as long; with a quarter, a gradient takes 1.2 times.
constexpr int64_t cache_shares = 2;
/// What it costs to start a stream through memory, in elements read. 512 and 8192 are as good on
/// average, and 0 takes 1.8 times as long.
constexpr double stream_start_cost = 2048;
/// What it costs to start a transposed strip, in lines. It only keeps tiles from becoming a few
/// long lines: 0 to 96 time alike on those problems.
constexpr double strip_start_cost = 24;
/// A transposed tensor is met in several short streams at once. On a zoom from Fortran to C order,
/// 4 to 64 time alike, and 1 or 1000 take 1.3 times as long.
constexpr double across_gain = 16;

}  // namespace

Tiling::Tiling(const Extents& output, const Extents& tile) : output_(output), tile_(tile) {
  std::ranges::transform(output, tile, counts_.begin(), ceil_div);
}

Tiling::Tiling(const Extents& output, const BoxOrder& order, const Constraints& constraints,
               const Machine& machine)
    : output_(output) {
  // The batch and the channels are never filtered, and may have too many pieces to look at each.
  const auto cut_in = [&](Tiling& tiling, int axis, int64_t extent) {
    if (axis != order.batch_axis() && axis != order.channel_axis())
      return tiling.cut(axis, extent, constraints);
    tiling.counts_[axis] = ceil_div(output[axis], extent);
    tiling.tile_[axis] = tiling.footprint_[axis] = ceil_div(output[axis], tiling.counts_[axis]);
  };
  for (int axis = 0; axis < box_rank; ++axis) cut_in(*this, axis, output[axis]);
  const int64_t wanted =
      machine.tasks_for(static_cast<double>(volume(footprint_) + volume(tile_)) / 2);
  const auto too_few = [&] {
    const int64_t count = tasks();
    const double busy =
        static_cast<double>(count) / static_cast<double>(round_up(count, machine.threads));
    return count < wanted || (count > machine.threads && busy < min_busy_share);
  };
  while (too_few() || constraints.bytes(footprint_, tile_) > machine.cache_bytes / cache_shares) {
    std::optional<Tiling> best;
    for (int axis = 0; axis < box_rank; ++axis) {
      if (tile_[axis] == 1 || tile_[axis] < 2 * constraints.least[axis]) continue;
      Tiling halved = *this;
      cut_in(halved, axis, ceil_div(tile_[axis], 2));
      const bool helps = too_few() || constraints.bytes(halved.footprint_, halved.tile_) <
                                          constraints.bytes(footprint_, tile_);
      if (helps && (!best || halved.cost(order, constraints) < best->cost(order, constraints)))
        best = halved;
    }
    if (!best) return;
    *this = *best;
  }
}

void Tiling::cut(int axis, int64_t extent, const Constraints& constraints) {
  counts_[axis] = ceil_div(output_[axis], extent);
  tile_[axis] = ceil_div(output_[axis], counts_[axis]);
  footprint_[axis] = 0;
  for (int64_t i = 0; i < counts_[axis]; ++i) {
    const Range footprint = constraints.footprint(axis, piece(output_[axis], tile_[axis], i));
    footprint_[axis] = std::max(footprint_[axis], footprint.size());
  }
}

// The input that all tiles read together, made dearer by short streams through memory and by too
// few lines to fill a transposed vector.
double Tiling::cost(const BoxOrder& order, const Constraints& constraints) const {
  double reads = 1;
  double stream = 1;
  double lines = 1;
  bool streaming = true;
  for (int axis = box_rank - 1; axis >= 0; --axis) {
    const auto longer = static_cast<double>(std::max(footprint_[axis], tile_[axis]));
    reads *= static_cast<double>(footprint_[axis]) * static_cast<double>(output_[axis]) /
             static_cast<double>(tile_[axis]);
    if (streaming) stream *= longer;
    streaming &= counts_[axis] == 1;
    if (axis < order.width_axis())
      lines *= static_cast<double>(std::min(footprint_[axis], tile_[axis]));
  }
  if (const auto axis = constraints.across)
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
