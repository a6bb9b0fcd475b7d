#pragma once

#include "core/prefilter.h"
#include "resize/points.h"

namespace voxlane::resizing {

/// The prefilter that a spline needs before it is sampled at some points of each spatial axis.
class Prefilter {
 public:
  /// `wanted` is the option: otherwise the input holds coefficients.
  Prefilter(const Dims& input_shape, std::span<const AxisPoints> axes, const Filter& filter,
            Boundary boundary, double fill, bool wanted);

  bool is_needed() const { return filters_ && !options_.axes.empty(); }
  /// Whether an axis has anything to do, in the prefilter and in sampling.
  bool changes(int axis) const { return std::ranges::count(options_.axes, axis) > 0; }
  /// The type to compute in, where the tensors' types ask for `least`.
  DType real(DType least) const;
  /// The elements of an axis on which some of its coefficients depend, to the precision of `real`.
  Range data_under(int axis, Range coefficients, int64_t size, DType real) const;
  const SplineFilterOptions& options() const { return options_; }

 private:
  bool filters_;
  SplineFilterOptions options_;
};

}  // namespace voxlane::resizing
