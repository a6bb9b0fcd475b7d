#pragma once

#include "cuda/elements.cuh"
#include "cuda/indexing.cuh"
#include "cuda/kernel.cuh"

namespace voxlane::cuda {

/// Walks the target in memory order, and fills each pack of it from elements `stride` apart.
template <class Element, int Width, class I>
struct Gather {
  using Index = I;
  /// A thread asks for all its packs before it waits for any.
  static constexpr int packs_per_thread = Width <= 4 ? 4 : 2;

  Walk<Index> walk;
  Index packs;
  Index threads;
  Index stride;
  const Element* source;
  Element* target;

  VOXLANE_BODY void operator()(Index thread) const {
    VOXLANE_ASSERT(packs > 0 && thread < threads);
    Pack<Element, Width> values[packs_per_thread];
    Index places[packs_per_thread];
    VOXLANE_UNROLLED for (int k = 0; k < packs_per_thread; ++k) {
      const auto at = walk[std::min<Index>(thread + k * threads, packs - 1)];
      values[k] = read_lanes<Width>(source + at.from, Lanes<Index>{stride, false});
      places[k] = at.to;
    }
    VOXLANE_UNROLLED for (int k = 0; k < packs_per_thread; ++k) {
      if (thread + k * threads < packs) write_lanes(values[k], target + places[k], Lanes<Index>{});
    }
  }
};

/// A block reads a square along the source's rows, and writes it along the target's.
template <class Element, class I>
struct Transpose {
  using Index = I;
  static constexpr int side = sizeof(Element) <= 4 ? 64 : 32;
  static constexpr int lines_at_once = block_threads / side;

  struct Shared {
    /// The padding puts a column's elements in different banks.
    Element square[side][side + (sizeof(Element) < 4 ? 4 / sizeof(Element) : 1)];
  };

  /// A step of `outer`, and a square's place along the source's rows and along the target's.
  Counter<Index, 3> blocks;
  Walk<Index> outer;
  Index source_row;
  Index target_row;
  /// From one row to the next.
  Index source_pitch;
  Index target_pitch;
  const Element* source;
  Element* target;

  VOXLANE_BODY void fill(Index block, int thread, Shared& shared) const {
    const auto [step, along_source, along_target] = blocks[block];
    const Index column = along_source * side + thread % side;
    if (column >= source_row) return;
    const Element* first = source + outer[step].from + column;
    VOXLANE_UNROLLED for (int k = 0; k < side; k += lines_at_once) {
      const int line = k + thread / side;
      const Index row = std::min<Index>(along_target * side + line, target_row - 1);
      shared.square[line][thread % side] = read(first + row * source_pitch);
    }
  }

  VOXLANE_BODY void drain(Index block, int thread, Shared& shared) const {
    const auto [step, along_source, along_target] = blocks[block];
    const Index column = along_target * side + thread % side;
    if (column >= target_row) return;
    Element* first = target + outer[step].to + column;
    VOXLANE_UNROLLED for (int k = 0; k < side; k += lines_at_once) {
      const int line = k + thread / side;
      const Index row = along_source * side + line;
      if (row < source_row) first[row * target_pitch] = shared.square[thread % side][line];
    }
  }
};

/// The gradient of a view that overlaps itself. A thread owns one element of the storage, and
/// searches the view's loops, longest stride first, for the steps that land on it.
template <class I>
struct Collect {
  using Index = I;

  struct Level {
    Index extent;
    Index source_stride;
    Divider<Index> stride;
    /// The furthest that the levels inside this one can move.
    Index reach;
  };

  int depth;
  Level levels[LoopNest::capacity];
  /// The part of the storage that the view spans.
  Index begin;
  Index end;
  Floats<double> source;
  Floats<double> storage;

  VOXLANE_BODY void operator()(Index element) const {
    storage.store(begin <= element && element < end ? sum_at(element - begin) : 0, element);
  }

  VOXLANE_BODY double sum_at(Index rest) const {
    Index steps[LoopNest::capacity];
    Index from = 0;
    double sum = 0;
    bool entering = true;
    for (int at = 0; at >= 0; at += entering ? 1 : -1) {
      if (at == depth) {
        sum += source.load(from);
        entering = false;
        continue;
      }
      const Level& level = levels[at];
      // On entering, skip the steps that leave more than the inner levels can make up.
      Index move = 1;
      if (entering) {
        steps[at] = 0;
        move = rest > level.reach ? level.stride.divide(rest - level.reach - 1) + 1 : 0;
      }
      entering = steps[at] + move < level.extent && move * level.stride.divisor() <= rest;
      if (!entering) move = -steps[at];
      steps[at] += move;
      rest -= move * level.stride.divisor();
      from += move * level.source_stride;
    }
    return sum;
  }
};

}  // namespace voxlane::cuda
