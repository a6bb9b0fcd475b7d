#pragma once

#include "cuda/indexing.cuh"
#include "max_pool/geometry.h"

namespace voxlane::cuda {

/// A `pooling::Axis` in the kernel's index type, with multipliers for its divisions.
template <class Index>
class Windows {
 public:
  Windows(const pooling::Axis& axis, int64_t count)
      : size_(axis.size),
        stride_(axis.stride),
        dilation_(axis.dilation),
        padding_(static_cast<Index>(axis.padding)),
        extent_(static_cast<Index>(axis.extent())),
        count_(static_cast<Index>(count)) {}

  /// The taps of a window that are inside the input.
  struct Taps {
    Index begin;
    Index end;
    Index step;

    /// Past the end the last tap repeats, which changes neither the maximum nor its place.
    template <int Count>
    VOXLANE_BODY std::array<Index, Count> from(Index tap) const {
      std::array<Index, Count> taps;
      VOXLANE_UNROLLED for (int k = 0; k < Count; ++k) {
        taps[k] = tap;
        if (tap + step < end) tap += step;
      }
      return taps;
    }
  };

  VOXLANE_BODY Index size() const { return size_.divisor(); }

  VOXLANE_BODY Taps taps(Index window) const {
    const Index step = dilation_.divisor();
    const Index skipped = dilation_.divide(corner(window) - start(window) + step - 1);
    return {start(window) + skipped * step, std::min<Index>(start(window) + extent_, size()), step};
  }

  // The windows that may read some inputs.
  VOXLANE_BODY Index first_reader(Index input) const {
    return input + padding_ < extent_ ? 0 : stride_.divide(input + padding_ - extent_) + 1;
  }
  VOXLANE_BODY Index end_of_readers(Index last_input) const {
    return std::min<Index>(stride_.divide(last_input + padding_) + 1, count_);
  }

  /// The first input that a window spans.
  VOXLANE_BODY Index corner(Index window) const { return std::max<Index>(start(window), 0); }

  /// Takes this axis's digit off a flat index, and says whether the window spans it.
  VOXLANE_BODY bool spans(Index window, Index& cell) const {
    const Index within = size_.take_digit(cell) - start(window);
    return within >= 0 && within < extent_;
  }

 private:
  VOXLANE_BODY Index start(Index window) const { return window * stride_.divisor() - padding_; }

  Divider<Index> size_;
  Divider<Index> stride_;
  Divider<Index> dilation_;
  Index padding_;
  Index extent_;
  Index count_;
};

/// For depth, height and width.
template <class Index>
using Axes = std::array<Windows<Index>, 3>;

/// An element's index in its plane.
template <class Index>
VOXLANE_BODY Index cell_at(const Axes<Index>& axes, Index z, Index y, Index x) {
  return (z * axes[1].size() + y) * axes[2].size() + x;
}

}  // namespace voxlane::cuda
