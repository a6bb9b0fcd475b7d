// A spline reads coefficients, which a nested SplineFilter puts in shared memory first.

#include "grid_sample/sampler.h"

namespace voxlane::sampling {

SplineFilterOptions Sampler::prefilter_options() const {
  return voxlane::prefilter_options(problem_.filter.degree, problem_.boundary, problem_.fill);
}

// In the output's order of axes, whatever the input's, since most maps move little.
TensorDesc Sampler::desc_to_read(const TensorDesc& input) const {
  if (!prefilters()) return input;
  const Dims& shape = input.shape;
  const bool over_channels = input.strides[1] == 1 && shape[1] >= min_channel_lanes;
  return TensorDesc::dense(problem_.real, shape,
                           over_channels ? Layout::channels_last : Layout::channels_first);
}

void Sampler::plan_prefilter(const TensorDesc& input, ScratchLayout& shared) {
  if (!prefilters()) return;
  const TensorDesc coefficients = desc_to_read(input);
  reserve_nested(prefilter_.emplace(input, prefilter_options(), coefficients, tuning()));
  coefficients_at_ = shared.add(coefficients.elements() * size_of(coefficients.dtype));
}

const void* Sampler::prefilter(const void* input, const Team& team) const {
  if (!prefilter_) return input;
  void* coefficients = team.shared() + coefficients_at_;
  run_nested(*prefilter_, {input, coefficients}, team);
  return coefficients;
}

}  // namespace voxlane::sampling
