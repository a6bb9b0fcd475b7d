// What the kernels read in place of the input, which is put in shared memory first: a spline's
// coefficients, or a copy in another order.

#include "grid_sample/sampler.h"

namespace voxlane::sampling {

SplineFilterOptions Sampler::prefilter_options() const {
  return voxlane::prefilter_options(problem_.filter.degree, problem_.boundary, problem_.fill);
}

WholeCopy Sampler::plan_copy(const TensorDesc& from, const TensorDesc& to, ScratchLayout& shared) {
  const striding::Copy copy(from.shape, from.strides, to.strides, from.dtype, machine());
  reserve(copy.tasks(), 0);
  return {copy, shared.add(to.elements() * size_of(to.dtype))};
}

void Sampler::plan_source(ScratchLayout& shared) {
  if (copies_input_) input_copy_ = plan_copy(input_, read_, shared);
  if (!prefilters()) return;
  reserve_nested(prefilter_.emplace(input_, prefilter_options(), read_, tuning()));
  coefficients_at_ = shared.add(read_.elements() * size_of(read_.dtype));
}

const void* Sampler::make_source(const void* input, const Team& team) const {
  if (!prefilter_) return input_copy_.make(input, team);
  void* coefficients = team.shared() + coefficients_at_;
  run_nested(*prefilter_, {input, coefficients}, team);
  return coefficients;
}

}  // namespace voxlane::sampling
