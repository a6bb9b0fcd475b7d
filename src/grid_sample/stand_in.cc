// What the kernels read in place of an operand, which is put in shared memory first: a spline's
// coefficients, or a copy in another order.

#include "grid_sample/sampler.h"

namespace voxlane::sampling {

SplineFilterOptions Sampler::prefilter_options() const {
  return voxlane::prefilter_options(problem_.filter.degree, problem_.boundary, problem_.fill);
}

StandIn Sampler::plan_copy(const TensorDesc& from, const TensorDesc& to, ScratchLayout& shared) {
  const StridedCopy copy(from, {from.shape, from.strides}, to, tuning());
  reserve_nested(copy);
  return {copy, shared.add(to.elements() * size_of(to.dtype))};
}

StandIn Sampler::plan_source(ScratchLayout& shared) {
  if (copies_input_) return plan_copy(input_, read_, shared);
  if (!prefilters()) return {};
  const SplineFilter prefilter(input_, prefilter_options(), read_, tuning());
  reserve_nested(prefilter);
  return {prefilter, shared.add(read_.elements() * size_of(read_.dtype))};
}

void Sampler::plan_sorting(ScratchLayout& shared, Sorting::Passes passes) {
  if (Sorting::may_pay(problem_, passes)) sorting_ = Sorting(problem_, passes, machine(), shared);
  reserve(sorting_.tasks(), block_bytes(problem_));
}

const void* Sampler::make(const StandIn& stand_in, const void* operand, const Team& team) const {
  if (!stand_in.plan) return operand;
  void* made = team.shared() + stand_in.at;
  run_nested(*stand_in.plan, {operand, made}, team);
  return made;
}

}  // namespace voxlane::sampling
