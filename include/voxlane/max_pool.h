#pragma once

#include "voxlane/plan.h"

namespace voxlane {

/// Each list has one value per spatial axis, or one for all. Values are below 2^31.
struct MaxPoolOptions {
  Dims kernel{};
  Dims stride{};    ///< Empty is `kernel`.
  Dims padding{};   ///< Empty is 0. At most half the window, unless `padding_end` is given.
  Dims dilation{};  ///< Empty is 1.
  bool ceil_mode = false;
  Dims padding_end{};  ///< After each axis's last element. Empty is `padding`.
  /// Spatial axes: 1, 2 or 3. If 0, the length of the lists, or the input's rank less two where
  /// each has one value.
  int rank = 0;
  /// int32 or int64 to get the argmax too. The backward pass ignores it.
  std::optional<DType> index_dtype{};
};

/// The maximum of each window of (N, C, spatial...) or (C, spatial...), and its flat index in the
/// (n, c) plane. The first maximum wins; a NaN beats every number, and the last NaN wins.
class MaxPool : public Plan {
 public:
  MaxPool(const TensorDesc& input, const MaxPoolOptions& options, const OutputDesc& output = {},
          const OutputDesc& indices = {}, const Tuning& tuning = {});

  const TensorDesc& output_desc() const;
  const TensorDesc& indices_desc() const;
  /// `indices` is ignored without `index_dtype`.
  void run(const void* input, void* output, void* indices, const RunContext& context = {}) const;
};

/// The gradient of MaxPool, which overwrites its buffer. An index outside its plane makes `run`
/// throw, and leaves the gradient unspecified.
class MaxPoolBackward : public Plan {
 public:
  MaxPoolBackward(const TensorDesc& grad_output, const TensorDesc& indices, const Dims& input_shape,
                  const MaxPoolOptions& options, const OutputDesc& grad_input = {},
                  const Tuning& tuning = {});

  const TensorDesc& grad_input_desc() const;
  void run(const void* grad_output, const void* indices, void* grad_input,
           const RunContext& context = {}) const;
};

/// Plans and runs in one call. `indices` sets the index type.
void max_pool(const ConstTensorView& input, const TensorView& output,
              const std::optional<TensorView>& indices, const MaxPoolOptions& options,
              const RunContext& context = {});

void max_pool_backward(const ConstTensorView& grad_output, const ConstTensorView& indices,
                       const TensorView& grad_input, const MaxPoolOptions& options,
                       const RunContext& context = {});

}  // namespace voxlane
