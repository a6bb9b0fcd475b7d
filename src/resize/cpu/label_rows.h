#pragma once

#include "resize/cpu/kernels.h"

namespace voxlane::resizing {

/// The stencils of a tile of labels, row by row. Rows run along the input's innermost spatial axis,
/// whatever the output's layout, and all of them have the same cells. Strides are in bytes.
struct LabelRows {
  static constexpr int max_axes = 3;

  /// The first of the inputs that an output reads on an axis, and its weight.
  struct Cell {
    int64_t first;
    double weight;
  };

  /// Of the buffers that hold the lists.
  static TileDriver::BufferBytes bytes(const Problem& problem, const Extents& footprint,
                                       const Extents& tile);
  static Cell cell_of(const Problem& problem, int axis, int64_t output);

  /// A row is tested `vector_bytes` at a time if it can be.
  LabelRows(const Problem& problem, const TileTask& task, int64_t vector_bytes);

  /// The box axes with two taps, in the tensor's order. That sets the order of the sums, so no
  /// layout changes a near tie.
  int rank = 0;
  std::array<int, max_axes> axes{};
  std::array<int64_t, max_axes> strides{};

  /// The box axis of the rows, and its place among those. If it is not one of them, there are fewer
  /// than three, and it takes the last place, which no vote reads.
  int along;
  int place = max_axes - 1;
  int64_t from_step;
  int64_t to_step;

  int64_t outputs;
  int64_t first_cell;
  /// By output. The cells are counted from the first.
  double* weights;
  int32_t* cells;
  /// Room for two lists of outputs. `mixed` may be written four entries beyond its end.
  int32_t* contested;
  int32_t* mixed;

  /// The cells from the first to the last, or 0 if each output has to be tested on its own.
  int64_t scanned_cells = 0;
  /// By cell, the first output in it or after it.
  int32_t* starts;
  /// To the same place in the next tile, which is worth prefetching.
  int64_t ahead = 0;
};

}  // namespace voxlane::resizing
