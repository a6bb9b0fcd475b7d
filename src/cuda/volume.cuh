#pragma once

// Spatial kernels see every tensor as (N, C, D, H, W), where missing axes have one element.

#include "cuda/elements.cuh"
#include "cuda/indexing.cuh"

namespace voxlane::cuda {

enum Axis : std::uint8_t { batch_axis, channel_axis, depth_axis, height_axis, width_axis };

/// A place on the three spatial axes.
template <class Index>
using Point = std::array<Index, 3>;

template <class Index>
Point<Index> point_as(const Point<int64_t>& point) {
  return {static_cast<Index>(point[0]), static_cast<Index>(point[1]), static_cast<Index>(point[2])};
}

template <class Index>
struct Strides {
  Index batch;
  Index channel;
  Point<Index> spatial;

  VOXLANE_BODY Index at(Index item, Index first_channel, const Point<Index>& point = {}) const {
    return item * batch + first_channel * channel + point[0] * spatial[0] + point[1] * spatial[1] +
           point[2] * spatial[2];
  }
};

/// One thread for each (item, outer part of the channels, z, y, x, inner part of the channels), so
/// that neighbouring threads can touch neighbouring elements in either layout.
template <class Index>
using Sites = Counter<Index, 6>;

struct Volume {
  Volume() = default;
  /// The stride of an axis of one element becomes 0, which broadcasts it.
  explicit Volume(const TensorDesc& desc) : dtype(desc.dtype) {
    for (int axis = 0; axis < desc.rank(); ++axis) {
      const int place = axis < 2 ? axis : axis + 5 - desc.rank();
      extents[place] = desc.shape[axis];
      strides[place] = desc.shape[axis] > 1 ? desc.strides[axis] : 0;
    }
  }

  Point<int64_t> space() const {
    return {extents[depth_axis], extents[height_axis], extents[width_axis]};
  }
  int64_t plane() const { return extents[depth_axis] * extents[height_axis] * extents[width_axis]; }

  bool is_channels_last() const {
    bool last = strides[channel_axis] != 0;
    for (const int axis : {depth_axis, height_axis, width_axis}) {
      last &= extents[axis] == 1 || std::abs(strides[axis]) > std::abs(strides[channel_axis]);
    }
    return last;
  }

  /// Whether an axis divides into contiguous, aligned packs.
  bool has_packs(Axis along, int width, const void* data) const {
    bool packs = strides[along] == 1 && extents[along] % width == 0 &&
                 reinterpret_cast<std::uintptr_t>(data) % std::min(16, width * size_of(dtype)) == 0;
    for (int axis = 0; axis < 5; ++axis) packs &= axis == along || strides[axis] % width == 0;
    return packs;
  }

  template <class Index>
  Lanes<Index> lanes(Axis along, int width, const void* data) const {
    return {static_cast<Index>(strides[along]), has_packs(along, width, data)};
  }

  template <class Index>
  Strides<Index> strides_as() const {
    const auto of = [this](Axis axis) { return static_cast<Index>(strides[axis]); };
    return {of(batch_axis), of(channel_axis), {of(depth_axis), of(height_axis), of(width_axis)}};
  }

  /// In memory order. A thread takes `channels` × `rows` × `columns` elements.
  template <class Index>
  Sites<Index> sites(int channels, int rows, int columns) const {
    const int64_t parts = ceil_div(extents[channel_axis], channels);
    const bool last = is_channels_last();
    return Sites<Index>({extents[batch_axis], last ? 1 : parts, extents[depth_axis],
                         ceil_div(extents[height_axis], rows),
                         ceil_div(extents[width_axis], columns), last ? parts : 1});
  }

  DType dtype = DType::float32;
  std::array<int64_t, 5> extents{1, 1, 1, 1, 1};
  std::array<int64_t, 5> strides{};
};

}  // namespace voxlane::cuda
