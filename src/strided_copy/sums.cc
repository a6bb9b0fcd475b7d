#include "strided_copy/sums.h"

#include <utility>

namespace voxlane::striding {
namespace {

// From these lengths on, a loop pays for its set-up.
constexpr int64_t min_summed_loop = 8;
constexpr int64_t min_row = 16;
/// So that no two tasks write to one cache line of float32.
constexpr int64_t sums_per_line = cache_line / sizeof(float);

// The pieces of a broadcast decide the bits, so these do not depend on the machine.

/// A bound on the workspace, of 2 MiB.
constexpr int64_t max_partial_sums = 1 << 18;
/// So that adding up the pieces takes a small part of the time.
constexpr int64_t min_terms_per_sum = 32;
/// Some 15 microseconds of work.
constexpr int64_t min_piece_terms = 1 << 16;
/// Pieces that alternate more often in the gradient would defeat the prefetcher.
constexpr int64_t min_piece_span = 4096;

Summation summation_of(const TensorDesc& from, const Dims& to, int64_t offset) {
  Summation s;
  const int64_t parts = parts_of(from.dtype);
  s.from_type = s.to_type = part_type(from.dtype);
  s.start.to = offset * parts;
  LoopNest loops;
  for (int axis = 0; axis < from.rank(); ++axis) {
    loops.push(
        ascending({from.shape[axis], from.strides[axis] * parts, to[axis] * parts}, s.start));
  }
  const auto can_sum = [&](int level) {
    return level >= 0 && loops[level].to == 0 && loops[level].extent >= min_summed_loop;
  };
  if (can_sum(loops.depth() - 1)) s.summed = loops.pop();
  loops.push({parts, 1, 1});
  if (const int last = loops.depth() - 1; s.summed.extent == 1 && can_sum(last - 1)) {
    const Loop& row = loops[last];
    s.sums_rows =
        row.extent <= max_summed_row && row.from == 1 && loops[last - 1].from == row.extent;
  }
  if (s.sums_rows) {
    s.row = loops.pop();
    s.summed = loops.pop();
  } else {
    // Innermost goes the loop that moves least among those long enough to pay for their set-up.
    s.row = loops.pop_least([](const Loop& loop) {
      return loop.extent >= min_row && loop.to != 0 ? loop.to : 4 * max_elements - loop.extent;
    });
  }
  s.outer = sorted_by(&Loop::to, loops);
  s.adds_rows = s.summed.extent == 1 && s.row.from == 1 && s.row.to == 1;
  if (s.adds_rows && s.outer.depth() > 0 && s.outer[s.outer.depth() - 1].to == 0)
    s.summed = s.outer.pop();
  s.reach[s.outer.depth()] = (s.row.extent - 1) * s.row.to;
  for (int level = s.outer.depth() - 1; level >= 0; --level) {
    s.reach[level] = s.reach[level + 1] + (s.outer[level].extent - 1) * s.outer[level].to;
  }
  return s;
}

/// The levels count on from `outer` through `row` to `summed`.
Loop& loop_at(Summation& s, int level) {
  return level < s.outer.depth() ? s.outer[level] : level == s.outer.depth() ? s.row : s.summed;
}

}  // namespace

Sums::Sums(const TensorDesc& from, const Dims& to, int64_t offset, int64_t elements,
           const Machine& machine)
    : isa_(machine.isa),
      whole_(summation_of(from, to, offset)),
      count_(elements * parts_of(from.dtype)) {
  cut_broadcast(from.elements());
  const int64_t wanted = machine.tasks_for(static_cast<double>(from.elements() + elements));
  range_ = std::min(machine.cache_bytes / 2 / sum_bytes,
                    round_up(ceil_div(count_, ceil_div(wanted, pieces_)), sums_per_line));
}

void Sums::cut_broadcast(int64_t terms) {
  const int64_t most =
      std::min(terms / min_piece_terms, std::min(terms / min_terms_per_sum, max_partial_sums) /
                                            std::max<int64_t>(count_, 1));
  for (int level = 0; level < whole_.outer.depth() + 2; ++level) {
    const Loop loop = loop_at(whole_, level);
    const int64_t steps = ceil_div(min_piece_span, std::max<int64_t>(std::abs(loop.from), 1));
    if (const int64_t pieces = std::min(loop.extent / steps, most);
        loop.to == 0 && pieces > pieces_) {
      cut_level_ = level;
      pieces_ = pieces;
    }
  }
  if (pieces_ == 1) return;
  of_pieces_ = summation_of(TensorDesc::dense(DType::float64, {pieces_, count_}), {0, 1}, 0);
  of_pieces_.to_type = std::exchange(whole_.to_type, DType::float64);
}

std::string Sums::describe() const {
  return text("kernel=", pieces_ > 1 ? "sum-pieces" : "sum", " tile=", range_, " tasks=", tasks(),
              " index=64");
}

void Sums::run(const void* from, void* to, const Team& team) const {
  team.for_each(tasks(), [&](int64_t task, std::byte* scratch) {
    const int64_t index = task / ranges();
    Summation own = whole_;
    Loop& cut = loop_at(own, cut_level_);
    const Range steps = share(cut.extent, pieces_, index);
    own.start.from += steps.begin * cut.from;
    cut.extent = steps.size();
    sum_range(isa_, own, from, pieces_ > 1 ? team.shared() + index * count_ * sum_bytes : to,
              piece(count_, range_, task % ranges()), scratch);
  });
  if (pieces_ == 1) return;
  team.for_each(ranges(), [&](int64_t task, std::byte* scratch) {
    sum_range(isa_, of_pieces_, team.shared(), to, piece(count_, range_, task), scratch);
  });
}

}  // namespace voxlane::striding
