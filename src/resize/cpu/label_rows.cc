#include "resize/cpu/label_rows.h"

namespace voxlane::resizing {
namespace {

int innermost_spatial_axis(const Problem& problem) {
  Box plane = problem.input;
  plane.strides[problem.order.batch_axis()] = plane.strides[problem.order.channel_axis()] = 0;
  return plane.innermost();
}

bool votes_along(const Problem& problem, int axis) {
  return problem.tables[axis].widest() == 2 && problem.input.extents[axis] > 1;
}

}  // namespace

TileDriver::BufferBytes LabelRows::bytes(const Problem& problem, const Extents& footprint,
                                         const Extents& tile) {
  constexpr int64_t entry = sizeof(int32_t);
  const int axis = innermost_spatial_axis(problem);
  return {tile[axis] * int64_t{sizeof(double)} + (3 * tile[axis] + 4) * entry,
          (footprint[axis] + 1) * entry};
}

// The last element is the second of a pair, so that every stencil has the same shape.
LabelRows::Cell LabelRows::cell_of(const Problem& problem, int axis, int64_t output) {
  const TapTable& table = problem.tables[axis];
  if (!votes_along(problem, axis)) return {table.nearest(output), 1};
  const Span& span = table.spans()[output];
  if (span.first == table.inputs() - 1) return {span.first - 1, 0};
  return {span.first, table.weights<double>()[span.weights]};
}

LabelRows::LabelRows(const Problem& problem, const TileTask& task, int64_t vector_bytes)
    : along(innermost_spatial_axis(problem)),
      from_step(problem.input.strides[along] * size_of(problem.input.dtype)),
      to_step(problem.output.strides[along] * size_of(problem.input.dtype)),
      outputs(task.tile[along].size()),
      first_cell(cell_of(problem, along, task.tile[along].begin).first),
      weights(buffer_at<double>(task.buffers[0], 0)),
      cells(buffer_at<int32_t>(task.buffers[0], outputs * int64_t{sizeof(double)})),
      contested(cells + outputs),
      mixed(contested + outputs),
      starts(buffer_at<int32_t>(task.buffers[1], 0)) {
  const int64_t size = size_of(problem.input.dtype);
  for (const int axis : problem.order.restore({0, 1, 2, 3, 4})) {
    if (!votes_along(problem, axis)) continue;
    if (axis == along) place = rank;
    axes[rank] = axis;
    strides[rank++] = problem.input.strides[axis] * size;
  }
  for (int64_t i = 0; i < outputs; ++i) {
    const Cell cell = cell_of(problem, along, task.tile[along].begin + i);
    cells[i] = static_cast<int32_t>(cell.first - first_cell);
    weights[i] = cell.weight;
  }

  // A vector of cells costs as much as one output.
  const int64_t width = vector_bytes / size;
  const int64_t count = cells[outputs - 1] + int64_t{1};
  if (from_step != size || count < width || count > outputs * width) return;
  scanned_cells = count;
  for (int32_t cell = 0, i = 0; cell <= count; ++cell) {
    while (i < outputs && cells[i] < cell) ++i;
    starts[cell] = i;
  }
  // The next tile lies along the innermost axis that is cut.
  for (int axis = 0; axis < box_rank; ++axis) {
    if (task.tile[axis].size() < problem.output.extents[axis])
      ahead = problem.footprint(axis, task.tile[axis]).size() * problem.input.strides[axis] * size;
  }
}

}  // namespace voxlane::resizing
