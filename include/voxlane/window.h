#pragma once

// For tensors that do not fit in memory: one part of a result, from only the input that it needs.

#include "voxlane/affine_sample.h"
#include "voxlane/resize.h"

namespace voxlane {

/// A box of a tensor's spatial axes, with all of its batch and channels.
struct Window {
  Dims start{};
  Dims size{};

  friend bool operator==(const Window&, const Window&) = default;
};

/// Computes a window of an operator's output from the `source()` window of its input. Both are
/// dense and channels-first, and the bits are those of the operator on the whole of such an input.
/// A spline's prefilter sees only the source, so its results are the same to within rounding.
class WindowPlan : public Plan {
 public:
  const Window& source() const;
  const TensorDesc& input_desc() const;
  const TensorDesc& output_desc() const;
  void run(const void* input, void* output, const RunContext& context = {}) const;

 protected:
  using Plan::Plan;
};

/// `input_shape` and `options` are those of the whole. The output has the input's `dtype`, unless
/// another is given.
class ResizeWindow : public WindowPlan {
 public:
  ResizeWindow(DType dtype, const Dims& input_shape, const ResizeOptions& options,
               const Window& window, const Tuning& tuning = {},
               std::optional<DType> output_dtype = {});
};

/// Likewise for ResizeArgmax. The output keeps an axis of one channel, and is int64 by default.
class ResizeArgmaxWindow : public WindowPlan {
 public:
  ResizeArgmaxWindow(DType dtype, const Dims& input_shape, const ResizeOptions& options,
                     const Window& window, const Tuning& tuning = {},
                     std::optional<DType> output_dtype = {});
};

/// `input_shape` and `size` are those of the whole. `theta` is dense float64, and is copied. The
/// source is one box for the whole batch; it spans an axis where the points wrap around its ends or
/// are not finite.
class AffineSampleWindow : public WindowPlan {
 public:
  AffineSampleWindow(DType dtype, const Dims& input_shape, const ConstTensorView& theta,
                     const Dims& size, const AffineSampleOptions& options, const Window& window,
                     const Tuning& tuning = {}, std::optional<DType> output_dtype = {});
};

}  // namespace voxlane
