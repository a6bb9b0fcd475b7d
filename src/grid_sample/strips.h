#pragma once

#include <algorithm>

#include "core/arithmetic.h"

namespace voxlane::sampling {

/// The order in which one batch item's blocks are visited. A slice of a turned volume crosses
/// several times its own size in cache lines, which the next slices read again. So that those are
/// still in L2, a *strip* of a few blocks is followed through all slices before the next one is.
class Strips {
 public:
  Strips() = default;
  /// Of at most `width` blocks. Slices need not be whole blocks: the strips then lean a little.
  Strips(int64_t blocks, int64_t blocks_per_slice, int64_t width)
      : blocks_(blocks), period_(std::max(blocks_per_slice, width)), slices_(blocks / period_) {
    width_ = ceil_div(period_, ceil_div(period_, width));
  }

  /// The blocks in their own order.
  static Strips none(int64_t blocks) { return {blocks, 0, blocks + 1}; }

  int64_t width() const { return width_; }

  /// The block that is visited at `step`, and those that follow it in its strip and slice.
  Range blocks_from(int64_t step) const {
    if (step >= slices_ * period_) return {step, std::min(step + width_, blocks_)};
    const Range strip = piece(period_, width_, step / (slices_ * width_));
    const int64_t within = step - strip.begin * slices_;
    const int64_t slice = within / strip.size() * period_;
    return {slice + strip.begin + within % strip.size(), slice + strip.end};
  }

 private:
  int64_t blocks_ = 0;
  int64_t period_ = 1;
  int64_t slices_ = 0;
  int64_t width_ = 1;
};

}  // namespace voxlane::sampling
