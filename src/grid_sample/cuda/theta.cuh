#pragma once

#include "grid_sample/cuda/points.cuh"

namespace voxlane::cuda {

/// Theta or its gradient, whose rows and columns stand for the axes in the order of `indexing`.
struct Theta {
  Theta(const Points& points, const TensorDesc& desc, void* data)
      : values{data, desc.dtype},
        strides(Volume(desc).strides),
        first_axis(points.first_axis()),
        units(points.problem().method.points),
        input(points.input().extents),
        output(points.output().extents) {}

  /// A row is an axis of the input. A column is an axis of the output, or 3 for the start.
  VOXLANE_BODY int64_t at(int64_t item, int row, int column) const {
    return item * strides[batch_axis] + component(row) * strides[channel_axis] +
           (column < 3 ? component(column) : 3 - first_axis) * strides[width_axis];
  }

  VOXLANE_BODY int component(int axis) const {
    return units.component(axis - first_axis, 3 - first_axis);
  }

  VOXLANE_BODY bool has(int row, int column) const {
    return row >= first_axis && column >= first_axis;
  }

  /// How an entry moves the points: per output element, or for the start, outright.
  VOXLANE_BODY double rate(int row, int column) const {
    if (column == 3) return units.affine_unit(input[2 + row]);
    return units.affine_rate(input[2 + row], output[2 + column]);
  }

  /// Entries are counted as if every theta had these 3 rows of 4.
  static constexpr int entries = 12;

  Floats<double> values;
  std::array<int64_t, 5> strides;
  int first_axis;
  sampling::Points units;
  std::array<int64_t, 5> input;
  std::array<int64_t, 5> output;
};

}  // namespace voxlane::cuda
