// Which axis to filter first. The order changes the rounding, so it follows from the sizes and the
// layout alone, and a change to a constant here changes results.

#include <limits>

#include "resize/resampler.h"

namespace voxlane::resizing {
namespace {

// Costs count vector loads and stores, per element that the vectors hold. They need not be exact:
// with the first two at 0 or at four times their values, 13 resizes took as long on average.

/// A transposed element is loaded, shuffled and stored once more, on the way in and on the way out.
constexpr double transpose_cost = 3;
/// `blend_rows` picks the taps of each vector of outputs: a load and a shuffle for each of two, and
/// the mask.
constexpr double gather_cost = 5;
/// Fused passes neither store nor load what lies between them. Without this, doubling a small
/// volume takes 1.4 times as long.
constexpr double fusion_saving = 2;
/// With more elements, two float32 buffers of a whole plane overflow half of an L2 of 512 KiB.
constexpr double max_whole_plane = (512 << 10) / 2.0 / (2 * sizeof(float));
/// Tiles of such a plane are some eight cells across, and share one with each neighbour.
constexpr double tile_overlap = 1.0 / 8;

/// What it takes to filter the axes in one order.
class Estimate {
 public:
  Estimate(const Problem& p, std::span<const int> axes)
      : tables_(p.tables),
        width_axis_(p.order.width_axis()),
        run_(width_axis_ == row_axis ? 1 : p.input.extents[row_axis]),
        width_(std::min(p.input.extents[width_axis_], p.output.extents[width_axis_])) {
    double elements = 1;
    bool fused = false;
    for (size_t index = 0; index < axes.size(); ++index) {
      const int axis = axes[index];
      const TapTable& table = tables_[axis];
      const double lines = elements / static_cast<double>(table.inputs());
      const double results = lines * static_cast<double>(table.outputs());
      cost += (lines * static_cast<double>(table.taps()) + results) * repeats(axes, index);
      // This tends to put the width where the data is smallest.
      if (axis == width_axis_ && run_ < Sweep::short_run)
        cost += gathers(axis) ? gather_cost * results : transpose_cost * (elements + results);
      if (!fused && index > 0 && can_fuse(axes[index - 1], axis)) {
        fused = true;
        passes.back() = {.axis = axis, .outer = axes[index - 1]};
        cost -= fusion_saving * elements;
      } else {
        passes.push_back({axis});
      }
      elements = results;
    }
  }

  /// Per element of the input.
  double cost = 0;
  std::vector<PassAxes> passes;

 private:
  /// Tiles of a large plane with long runs overlap on the outer axes that come after a pass, and so
  /// repeat some of it.
  double repeats(std::span<const int> axes, size_t pass) const {
    auto plane = static_cast<double>(run_);
    for (const int axis : axes) plane *= static_cast<double>(tables_[axis].inputs());
    if (run_ < min_cell_run || plane <= max_whole_plane) return 1;
    const auto overlapping = std::ranges::count_if(axes.subspan(pass), [&](int axis) {
      // More than half of the inputs are read twice.
      return axis < axes[pass] && 2 * tables_[axis].taps() > 3 * tables_[axis].inputs();
    });
    return 1 + static_cast<double>(overlapping) * tile_overlap;
  }

  bool gathers(int axis) const {
    return run_ == 1 && axis == width_axis_ && LaneTable::suits(tables_[axis]);
  }

  bool can_fuse(int outer, int inner) const {
    const auto has_cells = [&](int axis) {
      return run_ * (axis == width_axis_ ? 1 : width_) >= min_cell_run;
    };
    // Rows are gathered once for each output that reads them, so only if few are shared.
    const auto halves = [&](int axis) {
      return tables_[axis].inputs() >= 2 * tables_[axis].outputs();
    };
    const bool by_rows = gathers(inner) && halves(outer) && halves(inner) &&
                         tables_[inner].outputs() >= min_row_outputs;
    return 0 < outer && outer < inner && is_mostly_pairs(tables_[outer]) &&
           is_mostly_pairs(tables_[inner]) && (by_rows || (has_cells(outer) && has_cells(inner)));
  }

  const Tables& tables_;
  int width_axis_;
  /// The elements inside the width.
  int64_t run_;
  /// The least that it is at any time.
  int64_t width_;
};

}  // namespace

std::vector<PassAxes> order_passes(const Problem& problem) {
  std::vector<int> axes;
  for (int axis = 0; axis < box_rank; ++axis) {
    if (!problem.tables[axis].is_identity()) axes.push_back(axis);
  }
  std::vector<PassAxes> cheapest;
  double least = std::numeric_limits<double>::infinity();
  do {
    Estimate estimate(problem, axes);
    if (estimate.cost < least) {
      least = estimate.cost;
      cheapest = std::move(estimate.passes);
    }
  } while (std::ranges::next_permutation(axes).found);
  return cheapest;
}

}  // namespace voxlane::resizing
