#pragma once

// What every operator that samples a spline must know of its prefilter.

#include <vector>

#include "core/boundary.h"
#include "voxlane/spline_filter.h"

namespace voxlane {

/// The recursion needs data that repeat, so it mirrors where the boundary does not.
Boundary periodic(Boundary boundary);

/// For coefficients of the data's shape. A boundary that does not repeat first extends each axis by
/// a margin, which is cropped again: see `Margin`.
SplineFilterOptions prefilter_options(int degree, Boundary boundary, double fill);

/// The type of the coefficients of so many axes, where the tensors' types ask for `least`. At
/// degrees 4 and 5 they reach 4.8 and 7.5 times the data for each axis, as do their errors.
constexpr DType coefficient_type(int degree, int axes, DType least) {
  return degree >= 4 && axes == 3 ? DType::float64 : least;
}

/// The coefficients in the margins of an axis, which need no memory. The data there are constant,
/// so each is a weighted sum of the few coefficients at that end of the axis, and of the fill.
class Margin {
 public:
  /// None.
  Margin() = default;
  /// None too, unless the boundary has one.
  Margin(const Filter& filter, Boundary boundary, int64_t size);

  bool exists() const { return size_ > 0; }

  /// Stencils whose first tap lies outside this read the fill alone.
  Interval reached() const {
    return clamps_ ? Interval{}
                   : Interval{1.0 - spline_margin - taps_,
                              static_cast<double>(size_ + spline_margin - 1)};
  }

  /// The others are moved as little as it takes for their first tap to lie in this.
  Interval starts() const {
    return {static_cast<double>(reach_ - taps_), static_cast<double>(size_ - reach_)};
  }

  /// Whether some of the taps from `first` on read a margin.
  bool is_read(int64_t first) const {
    const auto at = static_cast<double>(first);
    return exists() && (first < 0 || first + taps_ > size_) && reached().least <= at &&
           at <= reached().most;
  }

  /// Such a stencil, once it has been moved.
  struct Folded {
    int64_t first;
    /// By new tap and then by old: the share of the old one's weight that the new one takes. A tap
    /// that is still outside the axis takes none, and what the weights lose belongs to the fill.
    std::array<std::array<double, max_taps>, max_taps> shares;
  };
  const Folded& fold(int64_t first) const {
    if (first < 0) return before_[std::min<int64_t>(-1 - first, std::ssize(before_) - 1)];
    return after_[std::max<int64_t>(size_ + spline_margin - first, 0)];
  }

 private:
  int64_t size_ = 0;
  int taps_ = 0;
  /// The coefficients on which the element at an end depends.
  int reach_ = 0;
  bool clamps_ = false;
  /// By descending first tap, of the stencils that start before the axis, and of the others.
  std::vector<Folded> before_;
  std::vector<Folded> after_;
};

}  // namespace voxlane
