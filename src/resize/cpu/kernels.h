#pragma once

// A tile is filtered along one axis after another, between two buffers that stay in cache. The
// first pass reads the input and the last writes the output, so each is touched once.

#include "core/passes.h"
#include "core/streaming.h"
#include "resize/cpu/lane_table.h"
#include "voxlane/isa.h"

namespace voxlane::resizing {

/// A line is transposed this many elements at a time, so that both copies stay in L1.
inline constexpr int64_t strip_elements = 96;

/// Stands for no axis in a pair: the batch is never filtered.
inline constexpr int unfiltered = 0;

/// `blend_cells` is the fastest way for runs of at least this many elements, and such tables.
inline constexpr int64_t min_cell_run = 16;

/// `blend_rows` needs this many outputs to fill its widest vector.
inline constexpr int64_t min_row_outputs = 8;

inline bool is_mostly_pairs(const TapTable& table) {
  return table.widest() == 2 && 4 * table.taps() >= 7 * table.outputs();
}

struct Problem {
  BoxOrder order;
  Box input;
  Box output;
  /// By box axis. Empty for the batch, the channels and absent axes.
  std::array<TapTable, box_rank> tables;
  /// The axes to filter, in order.
  Dims passes;
  /// The pass that runs together with the one after it, if any.
  int paired = -1;
  /// Of the innermost axis.
  LaneTable lane_table;
  Streaming streaming;

  /// A LaneTable's empty slots may lie just outside a buffer.
  PassMemory memory;

  Range window(int axis, Range outputs) const {
    return tables[axis].is_identity() ? outputs : tables[axis].window(outputs);
  }
};

/// One task. `streams` is its turn in `Problem::streaming`, for kernels whose rows take none.
struct Task {
  void* input;
  void* output;
  Region tile;
  bool streams;
  std::byte* scratch;
};

void blend_tile(Isa isa, const Problem& problem, const Task& task);

/// For tables of one tap: moves elements of any type. For each element of a tile's row, it needs an
/// offset in the first buffer and two elements in the second.
void pick_tile(Isa isa, const Problem& problem, const Task& task);

}  // namespace voxlane::resizing
