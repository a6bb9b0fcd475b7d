#pragma once

#include "voxlane/resize.h"

namespace voxlane::resizing {

/// `nearest_exact` in integer arithmetic, so that every tie goes to the higher index, where
/// PyTorch's rounding sends it either way. It serves the command line, and is not public.
class ExactNearest : public Plan {
 public:
  /// On each spatial axis, `outputs` elements of the output cover `inputs` of the input.
  ExactNearest(const TensorDesc& input, const TensorDesc& output, const Dims& inputs,
               const Dims& outputs, const Tuning& tuning);

  void run(const void* input, void* output, const RunContext& context) const;
};

}  // namespace voxlane::resizing
