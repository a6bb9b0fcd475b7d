#pragma once

// Separable operators work on boxes: parts of a tensor whose five axes stand in memory order.

#include <algorithm>
#include <array>

#include "core/dtype.h"
#include "core/loop_nest.h"

namespace voxlane {

inline constexpr int box_rank = 5;
using Extents = std::array<int64_t, box_rank>;
using Region = std::array<Range, box_rank>;

int64_t volume(const Extents& extents);
Extents extents_of(const Region& region);
Region region_of(const Extents& extents);

/// Places the axes of (N, C, spatial...) on those of a box. Missing axes have one element.
class BoxOrder {
 public:
  BoxOrder() = default;
  /// N C D H W, or N D H W C.
  BoxOrder(int spatial_rank, Layout layout);
  /// The order of a tensor's axes in memory, whatever that is. It counts as channels-last unless
  /// the innermost is among the spatial axes that are `filtered`.
  BoxOrder(const TensorDesc& desc, const Dims& filtered);

  /// Of the two usual orders, the one that suits a tensor's strides.
  static BoxOrder of(const TensorDesc& desc);
  /// That one, unless the tensor's spatial axes lie in another order or its rows would be short for
  /// no reason. Then it is the order in memory.
  static BoxOrder for_filtering(const TensorDesc& desc, const Dims& filtered);

  friend bool operator==(const BoxOrder&, const BoxOrder&) = default;

  Layout layout() const { return layout_; }
  int batch_axis() const { return places_[0]; }
  int channel_axis() const { return places_[1]; }
  int width_axis() const { return layout_ == Layout::channels_last ? 3 : 4; }
  int spatial_axis(int axis) const { return places_[2 + axis]; }

  Extents place(const Dims& values, int64_t missing) const;
  /// The inverse of `place`.
  Dims restore(const Extents& values) const;
  TensorDesc dense(DType dtype, const Dims& shape) const;

 private:
  int rank_ = box_rank;
  std::array<int, box_rank> places_{0, 1, 2, 3, 4};
  Layout layout_ = Layout::channels_first;
};

struct Box {
  void* data = nullptr;
  DType dtype = DType::float32;
  Extents extents{};
  Extents strides{};

  static Box dense(void* data, DType dtype, const Extents& extents);
  /// Describes a whole tensor, whose data comes with `at`.
  static Box of(const TensorDesc& desc, const BoxOrder& order);

  int64_t offset_of(const Region& region) const;
  Box at(void* tensor_data, const Region& region) const;

  /// Some consecutive elements along one axis.
  Box slice(int axis, Range range) const;

  /// The axis of the shortest stride that moves.
  int innermost() const;
  /// Whether the last axis of more than one element is contiguous.
  bool has_rows() const;
  /// Whether another axis is.
  bool is_transposed() const { return !has_rows() && std::abs(strides[innermost()]) == 1; }
};

/// Over two boxes of equal extents.
LoopNest loops_over(const Box& from, const Box& to);

/// How to walk two boxes so as to filter along one axis, on which alone their extents differ.
struct Sweep {
  /// Vectors along the elements of a run that is shorter than this would be half empty.
  static constexpr int64_t short_run = 8;
  /// How many lines are transposed at a time.
  static constexpr int64_t max_lines = 32;

  Sweep(const Box& from, const Box& to, int axis);

  /// Each step is one call of the filter.
  LoopNest outer;
  /// The elements inside the axis that are contiguous in both boxes. Lanes run along them.
  int64_t run = 1;
  /// Along the axis.
  Offsets step;
  /// Where runs are short, lanes run across this loop's steps instead, by way of a transposed copy.
  Loop lines;

  bool transposes() const { return lines.extent > 1; }

  /// The lines to transpose together from `first` on. A short remainder steps back over some that
  /// are done, to fill a vector.
  Range batch(int64_t first) const {
    const int64_t end = std::min(first + max_lines, lines.extent);
    return {std::max<int64_t>(0, std::min(first, end - short_run)), end};
  }
};

}  // namespace voxlane
