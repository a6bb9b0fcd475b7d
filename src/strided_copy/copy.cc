#include "strided_copy/copy.h"

#include <cstdlib>

#include "core/kernel_list.h"

namespace voxlane::striding {
namespace {

/// A square of the narrowest type. With 4, a matrix of 7 by 9 takes 1.25 times as long as a gather.
constexpr int64_t min_joined_side = 16;

/// The loops with the least stride in the target and, of the others, in the source.
struct Shape {
  Loop row;
  Loop across;
  /// Of the rest, the one with the least stride in the target.
  Loop upper;
  int64_t element_bytes;

  bool is_long(const Loop& loop) const { return loop.extent * element_bytes >= min_row_bytes; }
  /// Whether one side is a few planes, and the other has their elements side by side.
  bool interleaves() const {
    return row.to == 1 && across.from == 1 &&
           ((row.extent <= 4 && across.to == row.extent) ||
            (across.extent <= 4 && row.from == across.extent));
  }
  bool writes_rows() const { return row.to == 1 && is_long(row); }
  /// Whether short rows follow each other there, and make a matrix that is worth a second copy.
  bool joins_rows() const {
    return row.to == 1 && upper.to == row.extent && across.from == 1 && !is_long(row) &&
           std::min(upper.extent * row.extent, across.extent) >= min_joined_side;
  }
};

struct Choice {
  Kernel kernel;
  bool (*applies)(const Shape&);
};

constexpr Choice kernels[] = {
    {Kernel::fill, [](const Shape& s) { return s.writes_rows() && s.row.from == 0; }},
    {Kernel::rows, [](const Shape& s) { return s.writes_rows() && s.row.from == 1; }},
    {Kernel::interleave, [](const Shape& s) { return s.interleaves(); }},
    {Kernel::transpose,
     [](const Shape& s) { return s.writes_rows() && s.across.from == 1 && s.is_long(s.across); }},
    {Kernel::transpose_joined, [](const Shape& s) { return s.joins_rows(); }},
    {Kernel::gather, always}};

/// Rows move this many bytes in the time that the other kernels take for an element.
constexpr double row_bytes_per_step = 8;
/// A tile that goes across rows must keep the lines of both sides in L1, a sixteenth of the L2.
constexpr int64_t crossing_tiles_per_cache = 2 * 16;
// Its sides are whole squares of the narrowest type, and its rows at least a cache line of that.
constexpr int64_t square_side = min_row_bytes;
constexpr int64_t min_crossing_row = cache_line;
/// A smaller copy than this part of the last-level cache is likely to find its data there. With no
/// prefetching below the whole cache, permuting 16 MiB takes 1.1 times as long.
constexpr int64_t prefetched_copies_per_cache = 8;

}  // namespace

Copy::Copy(const Dims& shape, const Dims& from, const Dims& to, DType dtype, const Machine& machine)
    : isa_(machine.isa), dtype_(dtype) {
  // Walk the target in memory order.
  LoopNest unordered;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return;
    unordered.push({shape[axis], from[axis], to[axis]});
  }
  outer_ = sorted_by(&Loop::to, unordered);
  choose_kernel();
  cut_tile(machine);
  const TensorDesc target{dtype, shape, to};
  if (moves_rows()) streaming_ = Streaming(machine, target);
  if (target.elements() * size_of(dtype) >=
      machine.shared_cache_bytes / prefetched_copies_per_cache)
    ahead_ = to_next_tile();
}

void Copy::choose_kernel() {
  auto& [upper, middle, row] = inner_;
  row = outer_.pop();
  // Beside the loop that uses up the target's cache lines, take the one that uses the source's.
  // Failing that, a broadcast reads the same ones again.
  const int64_t size = size_of(dtype_);
  LoopNest rest = outer_;
  const Loop across = rest.pop_least(
      [=](const Loop& loop) { return loop.from == 0 ? cache_line / size : std::abs(loop.from); });
  kernel_ = first_that_applies(kernels, Shape{row, across, LoopNest(rest).pop(), size}).kernel;
  if (moves_rows()) {
    middle = outer_.pop();
  } else {
    middle = across;
    outer_ = rest;
  }
  upper = outer_.pop();
}

void Copy::cut_tile(const Machine& machine) {
  const auto& [upper, middle, row] = inner_;
  const int64_t elements = outer_.steps() * upper.extent * middle.extent * row.extent;
  const int64_t size = size_of(dtype_);
  const int64_t wanted =
      machine.tasks_for(static_cast<double>(elements) *
                        (moves_rows() ? static_cast<double>(size) / row_bytes_per_step : 1));
  int64_t room = ceil_div(elements, wanted);
  const bool crosses = !moves_rows() && middle.extent > 1;
  if (crosses) room = std::min(room, machine.cache_bytes / crossing_tiles_per_cache / size + 1);

  tiles_ = outer_.steps();
  for (int level = 2; level >= 0; --level) {
    const int64_t extent = inner_[level].extent;
    int64_t most = room;
    if (crosses && level == 2) most = std::max(room / middle.extent, min_crossing_row);
    // Where a short row goes on in the upper loop, leave that room to finish some cache lines.
    if (crosses && level == 1 && upper.to == row.to * row.extent)
      most = ceil_div(room, std::min(upper.extent, ceil_div(min_crossing_row, row.extent)));
    tile_[level] = std::min(extent, level > 0 && crosses ? round_up(most, square_side) : most);
    counts_[level] = ceil_div(extent, tile_[level]);
    tiles_ *= counts_[level];
    room = std::max<int64_t>(room / tile_[level], 1);
  }
  tasks_ = std::min(tiles_, wanted);
  if (tasks_ > machine.threads) tasks_ -= tasks_ % machine.threads;
}

Offsets Copy::to_next_tile() const {
  for (int level = 2; level >= 0; --level) {
    if (counts_[level] > 1)
      return {tile_[level] * inner_[level].from, tile_[level] * inner_[level].to};
  }
  return {};
}

std::string Copy::describe() const {
  return text(
      "kernel=", streaming_.is_used() ? "stream-" : "",
      name_in(std::array{"fill", "rows", "interleave", "transpose", "transpose-joined", "gather"},
              kernel_),
      " tile=", Dims(tile_), " tasks=", tasks_, " index=64");
}

void Copy::run(const void* from, void* to, const Team& team) const {
  team.for_each(tasks_, [&](int64_t task, std::byte* /*scratch*/) {
    const Range tiles = share(tiles_, tasks_, task);
    for (int64_t index = tiles.begin; index < tiles.end; ++index) {
      Tile tile = inner_;
      Offsets at;
      int64_t rest = index;
      for (int level = 2; level >= 0; rest /= counts_[level--]) {
        const Range part = piece(tile[level].extent, tile_[level], rest % counts_[level]);
        tile[level].extent = part.size();
        at.from += part.begin * tile[level].from;
        at.to += part.begin * tile[level].to;
      }
      const Offsets outer = *outer_.slice({rest, rest + 1});
      copy_tile(isa_, kernel_, {streaming_.includes(task), ahead_}, dtype_,
                advance(from, dtype_, outer.from + at.from), advance(to, dtype_, outer.to + at.to),
                tile);
    }
  });
}

}  // namespace voxlane::striding
