#include "core/box.h"

#include <cstdlib>
#include <tuple>
#include <utility>

#include "core/layout.h"

namespace voxlane {

int64_t volume(const Extents& extents) {
  int64_t product = 1;
  for (const int64_t extent : extents) product *= extent;
  return product;
}

Region region_of(const Extents& extents) {
  Region whole;
  std::ranges::transform(extents, whole.begin(), [](int64_t extent) { return Range{0, extent}; });
  return whole;
}

Extents extents_of(const Region& region) {
  Extents extents{};
  std::ranges::transform(region, extents.begin(), &Range::size);
  return extents;
}

BoxOrder::BoxOrder(int spatial_rank, Layout layout) : rank_(2 + spatial_rank), layout_(layout) {
  places_[1] = layout == Layout::channels_last ? 4 : 1;
  for (int axis = 2; axis < rank_; ++axis) places_[axis] = width_axis() + 1 - rank_ + axis;
}

// Axes of one element go outermost, where they cost nothing.
BoxOrder::BoxOrder(const TensorDesc& desc, const Dims& filtered) : rank_(desc.rank()) {
  const Dims strides = dense_like(desc.dtype, desc.shape, desc).strides;
  const auto key = [&](int axis) {
    return std::tuple(desc.shape[axis] == 1, strides[axis], -axis);
  };
  for (int axis = 0; axis < rank_; ++axis) {
    places_[axis] = box_rank - 1;
    for (int other = 0; other < rank_; ++other) places_[axis] -= key(other) < key(axis) ? 1 : 0;
    if (places_[axis] == box_rank - 1 && std::ranges::count(filtered, axis - 2) == 0)
      layout_ = Layout::channels_last;
  }
}

BoxOrder BoxOrder::of(const TensorDesc& desc) {
  bool last = desc.shape[1] > 1 && desc.strides[1] != 0;
  for (int axis = 2; axis < desc.rank(); ++axis) {
    last &= desc.shape[axis] == 1 || std::abs(desc.strides[axis]) > std::abs(desc.strides[1]);
  }
  return {desc.rank() - 2, last ? Layout::channels_last : Layout::channels_first};
}

BoxOrder BoxOrder::for_filtering(const TensorDesc& desc, const Dims& filtered) {
  const BoxOrder usual = of(desc);
  const BoxOrder own(desc, filtered);
  const int width = desc.rank() - 1;
  bool suits = desc.shape[width] >= Sweep::short_run || filtered.empty() ||
               std::ranges::count(filtered, width - 2) > 0;
  for (int axis = 2, before = -1; axis <= width; ++axis) {
    if (desc.shape[axis] > 1) suits &= std::exchange(before, own.places_[axis]) < own.places_[axis];
  }
  return suits && !Box::of(desc, usual).is_transposed() ? usual : own;
}

Extents BoxOrder::place(const Dims& values, int64_t missing) const {
  Extents placed{missing, missing, missing, missing, missing};
  for (int axis = 0; axis < rank_; ++axis) placed[places_[axis]] = values[axis];
  return placed;
}

Dims BoxOrder::restore(const Extents& values) const {
  Dims restored;
  for (int axis = 0; axis < rank_; ++axis) restored.push_back(values[places_[axis]]);
  return restored;
}

TensorDesc BoxOrder::dense(DType dtype, const Dims& shape) const {
  return dense_like(dtype, shape, {dtype, shape, restore({5, 4, 3, 2, 1})});
}

Box Box::dense(void* data, DType dtype, const Extents& extents) {
  Box box{data, dtype, extents, {}};
  int64_t stride = 1;
  for (int axis = box_rank - 1; axis >= 0; --axis) {
    box.strides[axis] = stride;
    stride *= extents[axis];
  }
  return box;
}

Box Box::of(const TensorDesc& desc, const BoxOrder& order) {
  return {nullptr, desc.dtype, order.place(desc.shape, 1), order.place(desc.strides, 0)};
}

int64_t Box::offset_of(const Region& region) const {
  int64_t offset = 0;
  for (int axis = 0; axis < box_rank; ++axis) offset += region[axis].begin * strides[axis];
  return offset;
}

Box Box::at(void* tensor_data, const Region& region) const {
  return {advance(tensor_data, dtype, offset_of(region)), dtype, extents_of(region), strides};
}

Box Box::slice(int axis, Range range) const {
  Box part{advance(data, dtype, range.begin * strides[axis]), dtype, extents, strides};
  part.extents[axis] = range.size();
  return part;
}

int Box::innermost() const {
  int best = box_rank - 1;
  for (int axis = best; axis >= 0; --axis) {
    if (strides[axis] == 0) continue;
    if (strides[best] == 0 || std::abs(strides[axis]) < std::abs(strides[best])) best = axis;
  }
  return best;
}

bool Box::has_rows() const {
  for (int axis = box_rank - 1; axis >= 0; --axis) {
    if (extents[axis] > 1) return strides[axis] == 1;
  }
  return true;
}

LoopNest loops_over(const Box& from, const Box& to) {
  LoopNest nest;
  for (int axis = 0; axis < box_rank; ++axis) {
    nest.push({from.extents[axis], from.strides[axis], to.strides[axis]});
  }
  return nest;
}

Sweep::Sweep(const Box& from, const Box& to, int axis)
    : step{from.strides[axis], to.strides[axis]} {
  int run_start = box_rank;
  for (; run_start > axis + 1; --run_start) {
    const int inner = run_start - 1;
    if (to.extents[inner] > 1 && (from.strides[inner] != run || to.strides[inner] != run)) break;
    run *= to.extents[inner];
  }
  for (int other = 0; other < run_start; ++other) {
    if (other != axis) outer.push({to.extents[other], from.strides[other], to.strides[other]});
  }
  const bool whole_lines =
      (from.extents[axis] == 1 || step.from == run) && (to.extents[axis] == 1 || step.to == run);
  if (run < short_run && whole_lines) {
    lines = outer.pop_least([](const Loop& loop) { return -std::min(loop.extent, max_lines); });
  }
}

}  // namespace voxlane
