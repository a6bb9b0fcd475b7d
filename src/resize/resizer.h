#pragma once

#include "resize/geometry.h"
#include "resize/resampler.h"
#include "voxlane/resize.h"

namespace voxlane::resizing {

/// Turns Resize's options into tables, for the forward and the backward pass alike.
class Resizer : public Operation {
 public:
  enum Operand : std::uint8_t { source, target };

  Resizer(const TensorDesc& input, const ResizeOptions& options, const OutputDesc& output,
          const Tuning& tuning);
  Resizer(const TensorDesc& grad_output, const Dims& input_shape, const ResizeOptions& options,
          const OutputDesc& grad_input, const Tuning& tuning);

  size_t table_bytes() const override;

 protected:
  /// Validates the options alone.
  Resizer(const ResizeOptions& options, const Tuning& tuning);

  /// Validates the forward pass's input, and returns its output.
  TensorDesc read_input(const TensorDesc& input);
  Method method_for(const TensorDesc& input) const;
  void set_exact_step(int axis, Step step) { axes_[axis].exact_step = step; }

  Tables make_tables(const BoxOrder& order, const Method& method, bool transposed) const;
  void plan(const TensorDesc& from, const TensorDesc& to, const Method& method, bool transposed);
  void use(Resampler resampler);

 private:
  std::string options() const override;
  std::string choices() const override { return resampler_.describe(); }
  void execute(const Pointers& data, const Team& team) const override;

  void check_options() const;
  /// Fills `axes_`, and returns the output's shape.
  Dims read_sizes(const Dims& input_shape);
  Layout layout_like(const TensorDesc& desc) const;
  void plan_for_cuda(const TensorDesc& from, const TensorDesc& to, const Method& method,
                     bool transposed);

  ResizeOptions options_;
  std::vector<Axis> axes_;
  Resampler resampler_;
};

}  // namespace voxlane::resizing
