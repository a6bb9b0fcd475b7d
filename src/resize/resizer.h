#pragma once

#include "resize/geometry.h"
#include "resize/pipeline.h"
#include "resize/prefilter.h"
#include "voxlane/resize.h"

namespace voxlane::resizing {

/// Turns Resize's options into tables, for the forward and the backward pass alike.
class Resizer : public Pipeline {
 public:
  Resizer(const TensorDesc& input, const ResizeOptions& options, const OutputDesc& output,
          const Tuning& tuning);
  Resizer(const TensorDesc& grad_output, const Dims& input_shape, const ResizeOptions& options,
          const OutputDesc& grad_input, const Tuning& tuning);

 protected:
  /// Validates the options alone.
  Resizer(const ResizeOptions& options, const Tuning& tuning);

  /// Validates the forward pass's input, and returns its output.
  TensorDesc read_input(const TensorDesc& input, DType output_dtype);
  Method method_for(const TensorDesc& input, DType other) const;
  void set_exact_step(int axis, Ratio step) { axes_[axis].exact_step = step; }

  /// Without a spline, it is not needed.
  Prefilter prefilter_for(const Dims& input_shape) const;
  /// From `from` to `to`, one of which holds the coefficients if there is a prefilter.
  Problem problem_for(const BoxOrder& order, const TensorDesc& from, const TensorDesc& to,
                      const Method& method, const Prefilter& prefilter, bool transposed) const;
  void plan(const TensorDesc& from, const TensorDesc& to, const Method& method, bool transposed);

 private:
  std::string options() const override;

  void check_options() const;
  /// Fills `axes_`, and returns the output's shape.
  Dims read_sizes(const Dims& input_shape);
  /// Where a spline is sampled.
  AxisPoints points_of(const Axis& axis) const;
  Tables make_tables(const BoxOrder& order, const Method& method, const Prefilter& prefilter,
                     bool transposed) const;
  Layout layout_like(const TensorDesc& desc) const;
  void plan_for_cuda(const TensorDesc& from, const TensorDesc& to, const Method& method,
                     bool transposed);

  ResizeOptions options_;
  std::vector<Axis> axes_;
};

}  // namespace voxlane::resizing
