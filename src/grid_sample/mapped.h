#pragma once

#include "voxlane/affine_sample.h"

namespace voxlane::sampling {

struct MappedSampleOptions {
  AffineSampleOptions sampling{};
  /// With constant padding: a point within half an element of the input reads it as under border
  /// padding, and any other gets the fill alone.
  bool clamps_inside = false;
};

/// Samples at `A·field + B·index + c`, found in float64, as scans need: their grids and fields have
/// other units and axes than the input. Nearest sends ties to the higher index, and every real type
/// is blended. It serves the command line, and is not public.
class MappedSample : public Plan {
 public:
  /// `field` is (N, points..., components), with 0 to 3 components. `matrix` is float64, with a row
  /// for each of the input's axes: A, B, c, and then the tolerance that PointMap describes.
  MappedSample(const TensorDesc& input, const TensorDesc& field, const ConstTensorView& matrix,
               const MappedSampleOptions& options, const OutputDesc& output, const Tuning& tuning);

  const TensorDesc& output_desc() const;
  void run(const void* input, const void* field, void* output, const RunContext& context) const;
};

}  // namespace voxlane::sampling
