#pragma once

// Where the windows of one axis lie.

#include <algorithm>

#include "core/arithmetic.h"

namespace voxlane::pooling {

/// An axis in a kernel's own arithmetic. A GPU has 32-bit indices, and multiplies to divide.
template <class Index, class Divider>
struct Windows {
  Index size;
  Index extent;
  Index padding;
  Divider stride;
  Divider dilation;

  constexpr Index start(Index output) const { return output * stride.divisor() - padding; }

  // The inputs that a window spans.
  constexpr Index corner(Index output) const { return std::max<Index>(start(output), 0); }
  constexpr Index end(Index output) const { return std::min<Index>(start(output) + extent, size); }

  /// The first that is not in the padding.
  constexpr Index first_tap(Index output) const {
    const Index first = start(output);
    const Index step = dilation.divisor();
    if (first >= 0) return first;
    return step == 1 ? 0 : first + dilation.divide(step - 1 - first) * step;
  }

  // The outputs, of `count`, that may read some inputs.
  constexpr Index first_reader(Index input) const {
    return input + padding < extent ? 0 : stride.divide(input + padding - extent) + 1;
  }
  constexpr Index end_of_readers(Index last_input, Index count) const {
    return std::min<Index>(stride.divide(last_input + padding) + 1, count);
  }
};

struct PlainDivider {
  int64_t by;

  constexpr int64_t divisor() const { return by; }
  constexpr int64_t divide(int64_t value) const { return floor_div(value, by); }
};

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

  template <class Index = int64_t, class Divider = PlainDivider>
  constexpr Windows<Index, Divider> windows() const {
    return {static_cast<Index>(size), static_cast<Index>(extent()), static_cast<Index>(padding),
            Divider{stride}, Divider{dilation}};
  }

  constexpr int64_t start(int64_t output) const { return windows().start(output); }

  /// Rounding up may add a window, but never one that starts beyond the input.
  constexpr int64_t outputs(int64_t padding_end, bool ceil_mode) const {
    const int64_t room = size + padding + padding_end - extent();
    const int64_t count = floor_div(room + (ceil_mode ? stride - 1 : 0), stride) + 1;
    return ceil_mode && start(count - 1) >= size ? count - 1 : count;
  }

  /// The taps of a window that are inside the input: `dilation` apart within the range.
  constexpr Range taps(int64_t output) const {
    return {windows().first_tap(output), windows().end(output)};
  }

  /// The inputs that some outputs may read.
  constexpr Range footprint(Range outputs) const {
    return {windows().corner(outputs.begin), windows().end(outputs.end - 1)};
  }

  /// Those of some outputs whose windows lie wholly inside the input.
  constexpr Range whole(Range outputs) const {
    return {std::max(outputs.begin, ceil_div(padding, stride)),
            std::min(outputs.end, floor_div(size + padding - extent(), stride) + 1)};
  }

  /// The outputs, of `count`, that may read some inputs.
  constexpr Range readers(Range inputs, int64_t count) const {
    const int64_t end = windows().end_of_readers(inputs.end - 1, count);
    return {std::min(windows().first_reader(inputs.begin), end), end};
  }
};

}  // namespace voxlane::pooling
