#pragma once

// Where the windows of one axis lie.

#include <algorithm>

#include "core/arithmetic.h"

namespace voxlane::pooling {

struct Axis {
  int64_t size = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;
  /// What one step along the axis adds to an element's index in its plane.
  int64_t index_step = 0;

  /// From a window's first tap to past its last.
  constexpr int64_t extent() const { return (kernel - 1) * dilation + 1; }
  constexpr bool is_identity() const { return kernel == 1 && stride == 1; }
  constexpr int64_t start(int64_t output) const { return output * stride - padding; }

  /// Rounding up may add a window, but never one that starts beyond the input.
  constexpr int64_t outputs(int64_t padding_end, bool ceil_mode) const {
    const int64_t room = size + padding + padding_end - extent();
    const int64_t count = floor_div(room + (ceil_mode ? stride - 1 : 0), stride) + 1;
    return ceil_mode && start(count - 1) >= size ? count - 1 : count;
  }

  /// The taps of a window that are inside the input: `dilation` apart within the range.
  constexpr Range taps(int64_t output) const {
    int64_t first = start(output);
    const int64_t end = std::min(first + extent(), size);
    if (first < 0) first = dilation == 1 ? 0 : first + round_up(-first, dilation);
    return {first, end};
  }

  /// The inputs that some outputs may read.
  constexpr Range window(Range outputs) const {
    return {std::max<int64_t>(start(outputs.begin), 0),
            std::min(start(outputs.end - 1) + extent(), size)};
  }

  /// Those of some outputs whose windows lie wholly inside the input.
  constexpr Range whole(Range outputs) const {
    return {std::max(outputs.begin, ceil_div(padding, stride)),
            std::min(outputs.end, floor_div(size + padding - extent(), stride) + 1)};
  }

  /// The outputs, of `count`, that may read some inputs.
  constexpr Range readers(Range inputs, int64_t count) const {
    const int64_t end = std::min(floor_div(inputs.end - 1 + padding, stride) + 1, count);
    return {std::clamp<int64_t>(floor_div(inputs.begin + padding - extent(), stride) + 1, 0, end),
            end};
  }
};

}  // namespace voxlane::pooling
