#pragma once

// What a tensor's strides say about its memory.

#include <optional>

#include "core/arithmetic.h"
#include "voxlane/tensor.h"

namespace voxlane {

/// No count of elements or offset passes this, so that sums of byte offsets cannot overflow.
inline constexpr int64_t max_elements = int64_t{1} << 56;

/// The offsets from the lowest element to past the highest, or nothing beyond `max_elements`.
/// Sizes must not be negative.
std::optional<Range> span_of(const Dims& shape, const Dims& strides);

/// Channels-last if PyTorch would call it so, as it does for some strides that are not dense.
Layout suggested_layout(const TensorDesc& desc);

bool is_dense(const TensorDesc& desc, Layout layout = Layout::channels_first);

/// A dense tensor whose axes lie in memory in the order of `like`'s, which has the same rank. An
/// axis whose stride there does not matter stays just outside the next one.
TensorDesc dense_like(DType dtype, const Dims& shape, const TensorDesc& like);

/// The axes from `first` on.
Dims tail(const Dims& dims, int first);

// Both are exact for all that slicing and permuting can make, so the interleaved parts of one
// buffer count as apart. They answer true for strides too tangled to decide quickly.
bool overlaps_itself(const Dims& shape, const Dims& strides);
bool overlap(const void* a_data, const TensorDesc& a, const void* b_data, const TensorDesc& b);

}  // namespace voxlane
