#pragma once

#include "voxlane/affine_sample.h"

namespace voxlane::sampling {

/// Samples by a field of displacements that is in other units and axes than the input's, as those
/// of scans are. It serves the command line, and is not public.
class FieldSample : public Plan {
 public:
  /// `field` is (N, points..., components), with 1 to 3 components. `matrix` is float64, with a row
  /// for each of the input's axes that multiplies those components, the point's indices, and 1.
  FieldSample(const TensorDesc& input, const TensorDesc& field, const ConstTensorView& matrix,
              const AffineSampleOptions& options, const OutputDesc& output, const Tuning& tuning);

  const TensorDesc& output_desc() const;
  void run(const void* input, const void* field, void* output, const RunContext& context) const;
};

}  // namespace voxlane::sampling
