#pragma once

#include "cuda/indexing.cuh"
#include "max_pool/geometry.h"

namespace voxlane::cuda {

/// The windows of one axis, with what only a thread asks of them.
template <class Index>
struct Windows : pooling::Windows<Index, Divider<Index>> {
  Windows(const pooling::Axis& axis, int64_t outputs)
      : pooling::Windows<Index, Divider<Index>>(axis.windows<Index, Divider<Index>>()),
        count(static_cast<Index>(outputs)),
        inputs(axis.size) {}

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

  VOXLANE_BODY Taps taps(Index window) const {
    return {this->first_tap(window), this->end(window), this->dilation.divisor()};
  }

  /// Takes this axis's digit off a flat index, and says whether the window spans it.
  VOXLANE_BODY bool spans(Index window, Index& cell) const {
    const Index within = inputs.take_digit(cell) - this->start(window);
    return within >= 0 && within < this->extent;
  }

  Index count;
  Divider<Index> inputs;
};

/// For depth, height and width.
template <class Index>
using Axes = std::array<Windows<Index>, 3>;

/// An element's index in its plane.
template <class Index>
VOXLANE_BODY Index cell_at(const Axes<Index>& axes, Index z, Index y, Index x) {
  return (z * axes[1].size + y) * axes[2].size + x;
}

}  // namespace voxlane::cuda
