#pragma once

#include "resize/cuda/problem.h"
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
  Resizer(const ResizeOptions& options, const Tuning& tuning, const char* name = "resize");

  /// One for all axes, or one for each.
  std::span<const Mode> modes() const {
    return options_.modes.empty() ? std::span(&options_.mode, 1) : options_.modes;
  }

  /// Validates the forward pass's input, and returns its output.
  TensorDesc read_input(const TensorDesc& input, DType output_dtype);
  Method method_for(const TensorDesc& input, DType other) const;
  void check_argmax(const TensorDesc& input, DType index_type) const;
  void set_exact_step(int axis, Ratio step) { axes_[axis].exact_step = step; }

  /// The order in which to see two tensors.
  BoxOrder order_for(const TensorDesc& from, const TensorDesc& to) const;
  /// Without a spline, it is not needed.
  Prefilter prefilter_for(const Dims& input_shape) const;
  /// From `from` to `to`, one of which holds the coefficients if there is a prefilter.
  Problem problem_for(const BoxOrder& order, const TensorDesc& from, const TensorDesc& to,
                      const Method& method, const Prefilter& prefilter, bool transposed) const;
  void plan(const TensorDesc& from, const TensorDesc& to, const Method& method, bool transposed);
  /// Adds the tables.
  void plan_for_cuda(cuda::Resizing resizing, const Method& method);

 private:
  std::string options() const override;

  Mode mode_of(size_t axis) const { return modes()[axis % modes().size()]; }
  bool votes() const { return std::ranges::count(modes(), Mode::label) > 0; }
  /// The filter of the splines, and without any, one whose degree is 0.
  Filter spline() const;
  void check_modes() const;
  void check_options() const;
  /// Fills `axes_`, and returns the output's shape.
  Dims read_sizes(const Dims& input_shape);
  /// Where a spline is sampled.
  AxisPoints points_of(const Axis& axis) const;
  Tables make_tables(const BoxOrder& order, const Method& method, const Prefilter& prefilter,
                     bool transposed) const;
  Layout layout_like(const TensorDesc& desc) const;

  ResizeOptions options_;
  std::vector<Axis> axes_;
};

/// The argmax over a resize's channels, into a tensor with one. It keeps the resize's tables and
/// order of passes, which decide its bits.
Problem argmax_of(Problem whole, const TensorDesc& from, const TensorDesc& to);

}  // namespace voxlane::resizing
