#pragma once

// One pass of a separable operator over one tile, as its kernels see it.

#include "core/box.h"

namespace voxlane {

/// In place of the index of an element.
inline constexpr int32_t reads_fill = -1;

/// The box axis that a pass filters, and an outer one that it filters first, in registers.
struct PassAxes {
  int axis;
  /// The outermost axis is never fused, and stands for none.
  int outer = 0;

  bool is_fused() const { return outer != 0; }

  Extents result(Extents extents, const Extents& tile) const {
    extents[axis] = tile[axis];
    if (is_fused()) extents[outer] = tile[outer];
    return extents;
  }

  /// It leaves a fused outer axis to the kernel.
  Sweep sweep_between(Box from, Box to) const {
    if (is_fused()) from.extents[outer] = to.extents[outer] = 1;
    return {from, to, axis};
  }
};

/// The sides of a pass that are the caller's tensors are worth prefetching.
struct Traffic {
  bool reads_memory = false;
  bool writes_memory = false;
  bool streams = false;
};

/// Scratch memory for the transposed copies of some lines.
struct Strips {
  void* inputs;
  void* results;
};

/// The boxes hold a tensor's type or the buffers', and differ only on the axes filtered.
struct Pass : PassAxes {
  const Region& tile;
  const Box& from;
  const Box& to;
  Sweep sweep;
  Traffic traffic;
  bool is_first;
  Strips strips;
  /// In elements, from a value in a buffer or strip to its index.
  int64_t index_gap;

  Range outputs() const { return tile[axis]; }
};

/// A few lines of a Sweep over a few outputs. Transposed, the lines are part of each run.
struct Strip {
  Range outputs;
  /// Of the first input that they read, and of the first of them.
  Offsets at;
  int64_t run;
  /// The matrices that take the inputs to the transposed copy, and the results from theirs.
  Loop read_lines;
  Loop read_along;
  Loop written_lines;
  Loop written_along;
};

/// `end_of(first)` is where the strip that starts with an output ends, and `footprint(outputs)` the
/// inputs that some read.
template <class End, class Footprint, class Visit>
[[gnu::always_inline]] inline void for_each_strip(const Sweep& sweep, Range outputs,
                                                  const End& end_of, const Footprint& footprint,
                                                  const Visit& visit) {
  const int64_t origin = footprint(outputs).begin;
  for (const Offsets at : sweep.outer) {
    for (int64_t line = 0; line < sweep.lines.extent; line += Sweep::max_lines) {
      const Range lines = sweep.batch(line);
      const int64_t count = lines.size();
      for (Range own{0, outputs.begin}; own.end < outputs.end;) {
        own = {own.end, end_of(own.end)};
        const Range inputs = footprint(own);
        visit(Strip{
            .outputs = own,
            .at = {at.from + lines.begin * sweep.lines.from + (inputs.begin - origin) * sweep.run,
                   at.to + lines.begin * sweep.lines.to + (own.begin - outputs.begin) * sweep.run},
            .run = sweep.run * count,
            .read_lines = {count, sweep.lines.from, 1},
            .read_along = {inputs.size() * sweep.run, 1, count},
            .written_lines = {count, 1, sweep.lines.to},
            .written_along = {own.size() * sweep.run, count, 1}});
      }
    }
  }
}

}  // namespace voxlane
