#include "resize/pipeline.h"

namespace voxlane::resizing {

TensorDesc Pipeline::share(const TensorDesc& desc) {
  check_shape("the workspace", desc.shape);
  reserve_shared(desc.elements() * size_of(desc.dtype));
  TensorDesc shared = desc;
  for (int axis = 0; axis < desc.rank(); ++axis) {
    if (desc.shape[axis] == 1) shared.strides[axis] = 0;
  }
  return shared;
}

void Pipeline::add_step(Problem problem, Place from, Place to) {
  Resampler resampler(std::move(problem), machine());
  reserve(resampler.tasks(), resampler.scratch_bytes());
  steps_.push_back({std::move(resampler), from, to});
}

void Pipeline::add_step(const SplineFilter& prefilter) {
  reserve_nested(prefilter);
  steps_.push_back({prefilter, {Place::source}, {Place::shared}});
}

void Pipeline::add_step(const SplineFilterBackward& prefilter) {
  reserve_nested(prefilter);
  steps_.push_back({prefilter, {Place::shared}, {Place::target}});
}

// Peels a slab off each end of each axis, and converts a broadcast of the fill into it.
void Pipeline::add_fill(const Problem& problem, const Region& inside) {
  fill_ = problem.fill;
  Box rest = problem.output;
  int64_t offset = 0;
  for (int axis = 0; axis < box_rank; ++axis) {
    const Range kept = inside[axis];
    for (const Range slab : {Range{0, kept.begin}, Range{kept.end, rest.extents[axis]}}) {
      Box to = rest;
      to.extents[axis] = slab.size();
      if (volume(to.extents) == 0) continue;
      Problem filling(problem.order, {nullptr, DType::float64, to.extents, {}}, to);
      filling.rounding = problem.rounding;
      add_step(std::move(filling), {Place::fill},
               {Place::target, offset + slab.begin * rest.strides[axis]});
    }
    offset += kept.begin * rest.strides[axis];
    rest.extents[axis] = kept.size();
  }
}

size_t Pipeline::table_bytes() const {
  size_t bytes = Operation::table_bytes();
  for (const Step& step : steps_)
    bytes += std::visit([](const auto& work) { return work.table_bytes(); }, step.work);
  return bytes;
}

std::string Pipeline::choices() const {
  std::string line;
  for (const Step& step : steps_) {
    const auto* resampler = std::get_if<Resampler>(&step.work);
    if (!line.empty()) line += " then ";
    line += resampler == nullptr            ? "kernel=prefilter"
            : step.from.base == Place::fill ? "kernel=fill"
                                            : resampler->describe();
  }
  return line;
}

void Pipeline::execute(const Pointers& data, const Team& team) const {
  double fill = fill_;
  const std::array<void*, 4> bases{data[source], data[target], team.shared(), &fill};
  for (const auto& [work, from, to] : steps_) {
    if (const auto* resampler = std::get_if<Resampler>(&work)) {
      resampler->run(bases[from.base], bases[to.base], {from.offset, to.offset}, team);
    } else {
      run_nested(std::get<Plan>(work), {bases[from.base], bases[to.base]}, team);
    }
  }
}

}  // namespace voxlane::resizing
