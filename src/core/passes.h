#pragma once

// What separable operators share: a tile is filtered one axis after another, between two buffers.

#include <functional>

#include "core/tiling.h"

namespace voxlane {

/// Sizes the two buffers, by taking the turns that a tile's passes take with them.
class BufferSizes {
 public:
  void use(int64_t bytes) {
    int64_t& size = sizes_[turn_++ % 2];
    size = std::max(size, bytes);
  }

  int64_t operator[](int buffer) const { return sizes_[buffer]; }
  int64_t total() const { return sizes_[0] + sizes_[1]; }

 private:
  std::array<int64_t, 2> sizes_{};
  int turn_ = 0;
};

/// Offsets into a worker's scratch memory.
struct PassMemory {
  std::array<int64_t, 2> buffers{};
  int64_t transposed_input = 0;
  int64_t transposed_output = 0;

  void add_buffers(ScratchLayout& scratch, const BufferSizes& sizes) {
    buffers = {scratch.add(sizes[0]), scratch.add(sizes[1])};
  }

  /// A strip of `elements` from every line, and on the input's side one output's `reach` beyond it.
  void add_strips(ScratchLayout& scratch, int64_t elements, DType real, const Tiling& tiling,
                  const Dims& passes, const std::function<int64_t(int64_t axis)>& reach);

  Box buffer(std::byte* scratch, int turn, DType real, const Extents& extents) const {
    return Box::dense(scratch + buffers[turn % 2], real, extents);
  }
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

/// `end_of(first)` is where the strip that starts with an output ends, and `window(outputs)` the
/// inputs that some read.
template <class End, class Window, class Visit>
[[gnu::always_inline]] inline void for_each_strip(const Sweep& sweep, Range outputs,
                                                  const End& end_of, const Window& window,
                                                  const Visit& visit) {
  const int64_t origin = window(outputs).begin;
  for (const Offsets at : sweep.outer) {
    for (int64_t line = 0; line < sweep.lines.extent; line += Sweep::max_lines) {
      const Range lines = sweep.batch(line);
      const int64_t count = lines.size();
      for (Range own{0, outputs.begin}; own.end < outputs.end;) {
        own = {own.end, end_of(own.end)};
        const Range inputs = window(own);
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
