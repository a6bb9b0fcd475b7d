#include "strided_copy/copy.h"

#include <cstdlib>

namespace voxlane::striding {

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
  if (kernel_ == Kernel::fill || kernel_ == Kernel::rows) streaming_ = Streaming(machine, target);
  if (target.elements() * size_of(dtype) >= machine.shared_cache_bytes / 8) ahead_ = to_next_tile();
}

void Copy::choose_kernel() {
  auto& [upper, middle, row] = inner_;
  const auto is_long = [this](const Loop& loop) {
    return loop.extent * size_of(dtype_) >= min_row_bytes;
  };
  row = outer_.pop();
  if (row.to == 1 && is_long(row) && (row.from == 0 || row.from == 1)) {
    kernel_ = row.from == 0 ? Kernel::fill : Kernel::rows;
    middle = outer_.pop();
  } else {
    // Beside the loop that uses up the target's cache lines, take the one that uses the source's.
    // Failing that, a broadcast reads the same ones again.
    const int64_t per_line = cache_line / size_of(dtype_);
    middle = outer_.pop_least(
        [=](const Loop& loop) { return loop.from == 0 ? per_line : std::abs(loop.from); });
    if (row.to == 1 && middle.from == 1 && is_long(row) && is_long(middle))
      kernel_ = Kernel::transpose;
  }
  upper = outer_.pop();
}

void Copy::cut_tile(const Machine& machine) {
  const auto& [upper, middle, row] = inner_;
  const int64_t elements = outer_.steps() * upper.extent * middle.extent * row.extent;
  const int64_t size = size_of(dtype_);
  const bool by_rows = kernel_ == Kernel::fill || kernel_ == Kernel::rows;
  // Rows move several words in the time that the other kernels take for an element.
  const int64_t wanted = machine.tasks_for(static_cast<double>(elements) *
                                           (by_rows ? static_cast<double>(size) / 8 : 1));
  int64_t room = ceil_div(elements, wanted);
  // A tile that goes across rows must keep the lines of both sides in L1.
  const bool crosses = !by_rows && middle.extent > 1;
  if (crosses) room = std::min(room, machine.cache_bytes / 32 / size + 1);

  tiles_ = outer_.steps();
  for (int level = 2; level >= 0; --level) {
    const int64_t extent = inner_[level].extent;
    const int64_t most = crosses && level == 2 ? std::max<int64_t>(room / middle.extent, 64) : room;
    tile_[level] = std::min(extent, level > 0 && crosses ? round_up(most, 16) : most);
    counts_[level] = ceil_div(extent, tile_[level]);
    tiles_ *= counts_[level];
    room = std::max<int64_t>(room / tile_[level], 1);
  }
  tasks_ = std::min(tiles_, wanted);
}

Offsets Copy::to_next_tile() const {
  for (int level = 2; level >= 0; --level) {
    if (counts_[level] > 1)
      return {tile_[level] * inner_[level].from, tile_[level] * inner_[level].to};
  }
  return {};
}

std::string Copy::describe() const {
  return text("kernel=", streaming_.is_used() ? "stream-" : "",
              name_in(std::array{"fill", "rows", "transpose", "gather"}, kernel_),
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
