#include "core/tiling.h"

#include <optional>

namespace voxlane {

Tiling::Tiling(const Extents& output, const Extents& tile) : output_(output), tile_(tile) {
  std::ranges::transform(output, tile, counts_.begin(), ceil_div);
}

Tiling::Tiling(const Extents& output, const BoxOrder& order, const Needs& needs,
               const Machine& machine)
    : output_(output) {
  for (int axis = 0; axis < box_rank; ++axis) cut(axis, output[axis], needs);
  const int64_t wanted =
      machine.tasks_for(static_cast<double>(volume(window_) + volume(tile_)) / 2);
  // A last round of few tasks would leave most threads idle.
  const auto too_few = [&] {
    const int64_t count = tasks();
    return count < wanted ||
           (count > machine.threads && 5 * count < 4 * round_up(count, machine.threads));
  };
  // The other half of the cache is for the input and output that stream through it.
  while (too_few() || needs.bytes(window_, tile_) > machine.cache_bytes / 2) {
    std::optional<Tiling> best;
    for (int axis = 0; axis < box_rank; ++axis) {
      if (tile_[axis] == 1) continue;
      Tiling halved = *this;
      halved.cut(axis, ceil_div(tile_[axis], 2), needs);
      const bool helps =
          too_few() || needs.bytes(halved.window_, halved.tile_) < needs.bytes(window_, tile_);
      if (helps && (!best || halved.cost(order) < best->cost(order))) best = halved;
    }
    if (!best) return;
    *this = *best;
  }
}

void Tiling::cut(int axis, int64_t extent, const Needs& needs) {
  counts_[axis] = ceil_div(output_[axis], extent);
  tile_[axis] = ceil_div(output_[axis], counts_[axis]);
  window_[axis] = 0;
  for (int64_t i = 0; i < counts_[axis]; ++i) {
    const Range window = needs.window(axis, piece(output_[axis], tile_[axis], i));
    window_[axis] = std::max(window_[axis], window.size());
  }
}

// The input that all tiles read together, made dearer by short streams through memory and by too
// few lines to fill a transposed vector.
double Tiling::cost(const BoxOrder& order) const {
  double reads = 1;
  double stream = 1;
  double lines = 1;
  bool streaming = true;
  for (int axis = box_rank - 1; axis >= 0; --axis) {
    const auto longer = static_cast<double>(std::max(window_[axis], tile_[axis]));
    reads *= static_cast<double>(window_[axis] * output_[axis]) / static_cast<double>(tile_[axis]);
    if (streaming) stream *= longer;
    streaming &= counts_[axis] == 1;
    if (axis < order.width_axis())
      lines *= static_cast<double>(std::min(window_[axis], tile_[axis]));
  }
  const bool transposes = order.width_axis() == 4 || tile_[4] < Sweep::short_run;
  return reads * (1 + 2048 / stream + (transposes ? 24 / std::max(lines, 1.0) : 0));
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
