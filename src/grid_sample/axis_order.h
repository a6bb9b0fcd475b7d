#pragma once

#include <cmath>

#include "grid_sample/points.h"

namespace voxlane::sampling {

/// Spatial axes, from the outermost to the innermost. Those that a problem lacks come last.
using AxisOrder = std::array<int, max_axes>;
inline constexpr AxisOrder row_major{0, 1, 2};

/// By descending size of their `steps`. An axis whose step is 0 keeps its place in `start`.
inline AxisOrder order_by(const std::array<double, max_axes>& steps, AxisOrder start = row_major) {
  for (int outer = 0; outer < max_axes; ++outer) {
    for (int inner = outer + 1; inner < max_axes; ++inner) {
      const double step = std::abs(steps[start[outer]]);
      if (step != 0 && step < std::abs(steps[start[inner]])) std::swap(start[outer], start[inner]);
    }
  }
  return start;
}

/// Moves an axis inwards to `place`.
inline void move_to(AxisOrder& order, int axis, int place) {
  int* const from = std::find(order.data(), order.data() + place, axis);
  if (*from == axis) std::rotate(from, from + 1, order.data() + place + 1);
}

// These take (N, C, spatial...).

/// Axes of one element come first, so that rows are long.
inline AxisOrder order_in_memory(const TensorDesc& desc, AxisOrder start = row_major) {
  std::array<double, max_axes> steps{};
  for (int axis = 2; axis < desc.rank(); ++axis)
    steps[axis - 2] = desc.shape[axis] == 1 ? HUGE_VAL : static_cast<double>(desc.strides[axis]);
  return order_by(steps, start);
}

/// The axis along which a tensor's rows run. That of `order`, if the tensor has no preference.
inline int row_axis(const TensorDesc& desc, const AxisOrder& order) {
  return order_in_memory(desc, order)[desc.rank() - 3];
}

/// Whether each step along the rows of `order` leaves the tensor's own.
inline bool lies_across(const TensorDesc& desc, const AxisOrder& order) {
  return desc.elements() > 0 && row_axis(desc, order) != order[desc.rank() - 3];
}

/// Whether each point's channels are a cache line or more, so that any order of points suits it.
inline bool fills_lines(const TensorDesc& desc) {
  return desc.strides[1] == 1 && desc.shape[1] * size_of(desc.dtype) >= cache_line;
}

inline TensorDesc dense_in(const AxisOrder& order, DType dtype, const Dims& shape, Layout layout) {
  TensorDesc desc{dtype, shape, shape};
  int64_t stride = 1;
  const auto lay = [&](int axis) {
    desc.strides[axis] = shape[axis] == 1 ? 0 : stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  };
  if (layout == Layout::channels_last) lay(1);
  for (int place = shape.size() - 3; place >= 0; --place) lay(2 + order[place]);
  if (layout == Layout::channels_first) lay(1);
  lay(0);
  return desc;
}

/// Shows a grid, (N, spatial..., components), as such a tensor.
inline TensorDesc components_first(TensorDesc grid) {
  for (Dims* dims : {&grid.shape, &grid.strides}) {
    for (int axis = dims->size() - 1; axis > 1; --axis) std::swap((*dims)[axis], (*dims)[axis - 1]);
  }
  return grid;
}

}  // namespace voxlane::sampling
