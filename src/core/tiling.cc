#include "core/tiling.h"

#include <optional>
#include <utility>

namespace voxlane {
namespace {

// Measured over 23 resizes and pools, on one core of an AMD Zen 5 with AVX2.

/// A last round of few tasks would leave most threads idle.
constexpr double min_busy_share = 0.9;
/// Tasks beyond two for each thread only even out their speeds, and must be this many times the
/// least. With 1, doubling a volume in 0.1 ms takes 1.05 times as long.
constexpr double spare_task_size = 4;
/// What the tiles should read at most, over the size of the input.
constexpr double max_reads = 4.0 / 3;
/// No row is cut shorter to get there.
constexpr int64_t min_cut_row = 96;
/// The other half of the cache is for the input and output that stream through it. With all of
/// it, halving a volume takes 1.3 times as long; with a quarter, a gradient takes 1.2 times.
constexpr int64_t cache_shares = 2;
/// A tile that is transposed needs long runs both ways more than it needs the cache. With half of
/// it, resizes and pools of 256^3 from Fortran to C order take 1.1 to 1.4 times as long.
constexpr int64_t crossing_caches = 2;
/// What it costs to start a stream through memory, in elements read. 512 and 8192 are as good on
/// average, and 0 takes 1.8 times as long.
constexpr double stream_start_cost = 2048;
/// What it costs to start a transposed strip, in lines. It only keeps tiles from becoming a few
/// long lines: 0 to 96 time alike on those problems.
constexpr double strip_start_cost = 24;
/// A transposed tensor is met in several short streams at once, so their starts overlap.
constexpr double across_gain = 16;
/// A longer run gains little. In a new result, it also makes more threads fault in each huge page.
constexpr double max_across_run = 128;

}  // namespace

bool leaves_idle(int64_t tasks, int64_t wanted, int threads) {
  if (tasks <= threads) return tasks < std::min<int64_t>(wanted, threads);
  return static_cast<double>(tasks) <
         min_busy_share * static_cast<double>(round_up(tasks, threads));
}

Tiling::Tiling(const Extents& output, const Extents& tile) : output_(output), tile_(tile) {
  std::ranges::transform(output, tile, counts_.begin(), ceil_div);
}

class Tiling::Planner {
 public:
  Planner(const Extents& output, const BoxOrder& order, const Constraints& constraints,
          const Machine& machine)
      : order_(order), constraints_(constraints), machine_(machine) {
    const bool crosses = constraints.across && output[*constraints.across] >= min_cut_row;
    room_ = crosses ? machine.cache_bytes * crossing_caches : machine.cache_bytes / cache_shares;
    whole_.tiling.output_ = output;
    for (int axis = 0; axis < box_rank; ++axis) halve(whole_, axis, 0);
    const Tiling& all = whole_.tiling;
    const double work = static_cast<double>(volume(all.footprint_) + volume(all.tile_)) / 2;
    wanted_ = std::max(std::min(machine.tasks_for(work), int64_t{2} * machine.threads),
                       machine.tasks_for(work / spare_task_size));
  }

  Tiling best() const {
    Cut cut = whole_;
    bool for_threads = false;
    while (const std::optional<Cut> next = smaller(cut))
      for_threads = fits(std::exchange(cut, *next));
    std::optional<Cut> other = cut;
    while (other && reads(*other) > max_reads) other = rounder(*other);
    // The more threads there are, the more they would read twice, and they all share one bus.
    return (other && (for_threads || cost(other->tiling) < cost(cut.tiling)) ? *other : cut).tiling;
  }

 private:
  struct Cut {
    Tiling tiling;
    // By axis: how often it was halved, and the inputs that its pieces read in all.
    std::array<int, box_rank> halvings{};
    Extents reads{};
  };

  /// `times` may be negative.
  void halve(Cut& cut, int axis, int times) const {
    Tiling& t = cut.tiling;
    const int64_t size = t.output_[axis];
    const int64_t pieces =
        ceil_div(size, ceil_div(size, int64_t{1} << (cut.halvings[axis] += times)));
    t.tile_[axis] = std::min(round_up(ceil_div(size, pieces), constraints_.grain[axis]), size);
    t.footprint_[axis] = t.tile_[axis];
    t.counts_[axis] = ceil_div(size, t.tile_[axis]);
    cut.reads[axis] = size;
    // The batch and the channels are never filtered, and may have too many pieces to look at each.
    if (axis == order_.batch_axis() || axis == order_.channel_axis()) return;
    t.footprint_[axis] = cut.reads[axis] = 0;
    for (int64_t i = 0; i < t.counts_[axis]; ++i) {
      const int64_t inputs = constraints_.footprint(axis, piece(size, t.tile_[axis], i)).size();
      t.footprint_[axis] = std::max(t.footprint_[axis], inputs);
      cut.reads[axis] += inputs;
    }
  }

  bool can_halve(const Cut& cut, int axis) const {
    return cut.tiling.tile_[axis] >=
           2 * std::max(constraints_.least[axis], constraints_.grain[axis]);
  }

  void keep_cheaper(std::optional<Cut>& best, const Cut& other) const {
    if (!best || cost(other.tiling) < cost(best->tiling)) best = other;
  }

  std::optional<Cut> smaller(const Cut& cut) const {
    const bool too_few = cut.tiling.tasks() < wanted_ || idles(cut);
    if (!too_few && fits(cut)) return std::nullopt;
    std::optional<Cut> best;
    for (int axis = 0; axis < box_rank; ++axis) {
      if (!can_halve(cut, axis)) continue;
      Cut halved = cut;
      halve(halved, axis, 1);
      if (too_few || bytes(halved) < bytes(cut)) keep_cheaper(best, halved);
    }
    return best;
  }

  /// Doubles one axis, and perhaps halves another, so that less is read twice.
  std::optional<Cut> rounder(const Cut& cut) const {
    std::optional<Cut> best;
    for (int longer = 0; longer < box_rank; ++longer) {
      if (cut.reads[longer] <= whole_.reads[longer]) continue;
      Cut doubled = cut;
      halve(doubled, longer, -1);
      for (int shorter = 0; shorter < box_rank; ++shorter) {
        Cut other = doubled;
        if (shorter != longer) {
          const bool is_run = shorter == box_rank - 1 || shorter == constraints_.across;
          if (!can_halve(other, shorter) ||
              (is_run && other.tiling.tile_[shorter] < 2 * min_cut_row))
            continue;
          halve(other, shorter, 1);
        }
        if (reads(other) < reads(cut) && fits(other) && !idles(other)) keep_cheaper(best, other);
      }
    }
    return best;
  }

  int64_t bytes(const Cut& cut) const {
    return constraints_.bytes(cut.tiling.footprint_, cut.tiling.tile_);
  }
  bool fits(const Cut& cut) const { return bytes(cut) <= room_; }

  bool idles(const Cut& cut) const {
    return leaves_idle(cut.tiling.tasks(), wanted_, machine_.threads);
  }

  double reads(const Cut& cut) const {
    double share = 1;
    for (int axis = 0; axis < box_rank; ++axis) {
      if (cut.reads[axis] > whole_.reads[axis])
        share *= static_cast<double>(cut.reads[axis]) / static_cast<double>(whole_.reads[axis]);
    }
    return share;
  }

  // The input that all tiles read together, made dearer by short streams through memory and by too
  // few lines to fill a transposed vector.
  double cost(const Tiling& t) const {
    double read = 1;
    double stream = 1;
    double lines = 1;
    bool streaming = true;
    const auto longer = [&](int axis) {
      return static_cast<double>(std::max(t.footprint_[axis], t.tile_[axis]));
    };
    const auto shorter = [&](int axis) {
      return static_cast<double>(std::max<int64_t>(std::min(t.footprint_[axis], t.tile_[axis]), 1));
    };
    for (int axis = box_rank - 1; axis >= 0; --axis) {
      read *= static_cast<double>(t.footprint_[axis]) * static_cast<double>(t.output_[axis]) /
              static_cast<double>(t.tile_[axis]);
      if (streaming) stream *= longer(axis);
      streaming &= t.counts_[axis] == 1;
      if (axis < order_.width_axis())
        lines *= static_cast<double>(std::min(t.footprint_[axis], t.tile_[axis]));
    }
    // A tensor that is transposed, mostly the smaller of the two, starts streams of its own.
    double starts = 1 / stream;
    if (const auto axis = constraints_.across)
      starts += 1 / (across_gain * std::min(shorter(*axis), max_across_run));
    const bool transposes = order_.width_axis() == 4 || t.tile_[4] < Sweep::short_run;
    return read * (1 + stream_start_cost * starts +
                   (transposes ? strip_start_cost / std::max(lines, 1.0) : 0));
  }

  const BoxOrder& order_;
  const Constraints& constraints_;
  const Machine& machine_;
  Cut whole_;
  int64_t wanted_ = 1;
  int64_t room_ = 0;
};

Tiling::Tiling(const Extents& output, const BoxOrder& order, const Constraints& constraints,
               const Machine& machine)
    : Tiling(Planner(output, order, constraints, machine).best()) {}

Region Tiling::region(int64_t task) const {
  Region region;
  for (int axis = box_rank - 1; axis >= 0; --axis) {
    region[axis] = piece(output_[axis], tile_[axis], task % counts_[axis]);
    task /= counts_[axis];
  }
  return region;
}

}  // namespace voxlane
