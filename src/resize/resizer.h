#pragma once

#include "core/operation.h"
#include "core/tiling.h"
#include "resize/cpu/kernels.h"
#include "voxlane/resize.h"

namespace voxlane::resizing {

constexpr bool is_nearest(Mode mode) {
  return mode == Mode::nearest || mode == Mode::nearest_exact;
}

/// Forward and backward alike: each maps one tensor to another through a table per axis.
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
  Filter filter_for(const TensorDesc& input) const;
  void set_exact_step(int axis, Step step) { axes_[axis].exact_step = step; }

  /// Plans the passes, and then the tiles.
  void plan(const TensorDesc& from, const TensorDesc& to, const Filter& filter, bool transposed);
  void plan_passes(const BoxOrder& order, int64_t channels, const Filter& filter, bool transposed);
  /// Keeps some outputs of a spatial axis, and returns the inputs that they read.
  Range crop(int axis, Range outputs);
  void plan_tiles(const TensorDesc& from, const TensorDesc& to);

 private:
  std::string options() const override;
  std::string choices() const override;
  void execute(const Pointers& data, const Team& team) const override;

  // resizer.cc: what the options mean.
  void check_options() const;
  /// Fills `axes_`, and returns the output's shape.
  Dims read_sizes(const Dims& input_shape);
  Layout layout_like(const TensorDesc& desc) const;
  void plan_for_cuda(const TensorDesc& from, const TensorDesc& to, const Filter& filter,
                     bool transposed);

  // plan.cc: how the work is ordered and split.
  /// `run` counts the elements inside the width.
  void order_passes(int64_t run);
  BufferSizes buffer_sizes(Extents from, const Extents& to) const;
  void plan_scratch();

  ResizeOptions options_;
  std::vector<Axis> axes_;
  bool picks_ = false;
  Problem problem_;
  Tiling tiling_;
};

}  // namespace voxlane::resizing
