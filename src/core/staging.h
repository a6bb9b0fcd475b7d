#pragma once

// Scratch memory for a part of a tensor. If that tensor is transposed, copies walk across the rows
// of the part, which must not all fall into a few sets of the cache. That would double their time.

#include "core/box.h"

namespace voxlane {

/// A stride that is a multiple of this is padded by a cache line.
inline constexpr int64_t crowded_stride = 4 * cache_line;

/// Dense, but for that padding.
inline Box staging_for(const Box& tensor, void* data, DType dtype, const Extents& extents) {
  const int across = tensor.is_transposed() ? tensor.innermost() : -1;
  Box box{data, dtype, extents, {}};
  int64_t stride = 1;
  for (int axis = box_rank - 1; axis >= 0; stride *= extents[axis--]) {
    if (axis == across && stride * size_of(dtype) % crowded_stride == 0)
      stride += cache_line / size_of(dtype);
    box.strides[axis] = stride;
  }
  return box;
}

/// For any part up to these extents.
inline int64_t staging_bytes(const Box& tensor, DType dtype, const Extents& extents) {
  const int64_t bytes = volume(extents) * size_of(dtype);
  if (!tensor.is_transposed()) return bytes;
  int64_t strides = 1;
  for (int axis = 0; axis <= tensor.innermost(); ++axis) strides *= extents[axis];
  return bytes + cache_line * std::min(strides, bytes / crowded_stride);
}

}  // namespace voxlane
