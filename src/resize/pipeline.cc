#include "resize/pipeline.h"

namespace voxlane::resizing {
namespace {

/// For a task that runs the tasks of another plan itself.
class ThisThread final : public Executor {
 public:
  int concurrency() const override { return 1; }
  void run(int count, Job job, void* context) override {
    for (int index = 0; index < count; ++index) job(context, index);
  }
};

}  // namespace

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
  // A problem is large enough for its moves to show in the time of a small call.
  Step& step =
      steps_.emplace_back(from, to, std::in_place_type<Resampler>, std::move(problem), machine());
  const Resampler& resampler = std::get<Resampler>(step.work);
  reserve(resampler.tasks(), resampler.scratch_bytes());
}

void Pipeline::add_step(const SplineFilter& prefilter) {
  reserve_nested(prefilter);
  steps_.emplace_back(Place{Place::source}, Place{Place::shared}, prefilter);
}

void Pipeline::add_step(const SplineFilterBackward& prefilter) {
  reserve_nested(prefilter);
  steps_.emplace_back(Place{Place::shared}, Place{Place::target}, prefilter);
}

void Pipeline::add_spline(const TensorDesc& from, const SplineFilterOptions& prefilter,
                          Problem problem, Place to) {
  const BoxOrder order = problem.order;
  problem.input = Box::of(from, order);
  SplineProblem whole{std::move(problem), prefilter};
  if (can_slice(whole)) return add_slices(std::move(whole), {Place::source}, to);
  if (std::optional<Halves> halves = halves_of(whole)) {
    const Place between = halves->in_output ? to : Place{Place::shared};
    if (!halves->in_output) share(desc_of(halves->second.problem.input, order));
    add_slices(std::move(halves->first), {Place::source}, between);
    return add_slices(std::move(halves->second), between, to);
  }
  Box& coefficients = whole.problem.input;
  coefficients = dense_box(whole.problem.real, coefficients.extents);
  add_step(SplineFilter(from, prefilter, share(desc_of(coefficients, order)), tuning()));
  add_step(std::move(whole.problem), {Place::shared}, to);
}

void Pipeline::add_slices(SplineProblem spline, Place from, Place to) {
  if (spline.prefilter.axes.empty()) return add_step(std::move(spline.problem), from, to);
  SlicedSpline sliced = slice(std::move(spline), tuning(), machine());
  reserve(sliced.slices.steps(), sliced.scratch_bytes());
  steps_.emplace_back(from, to, std::move(sliced));
}

// Peels a slab off each end of each axis, and converts a broadcast of the fill into it.
void Pipeline::add_fill(const Problem& problem, const Region& inside) {
  fill_ = problem.fill;
  const auto fill_box = [&](const Box& to, int64_t offset) {
    Problem filling(problem.order, {nullptr, DType::float64, to.extents, {}}, to);
    filling.rounding = problem.rounding;
    add_step(std::move(filling), {Place::fill}, {Place::target, offset});
  };
  Box rest = problem.output;
  if (extents_of(inside) == rest.extents) return;
  // Planning a step takes as long as filling so many elements, which later steps may overwrite.
  constexpr int64_t few_elements = 2048;
  if (volume(rest.extents) <= few_elements) return fill_box(rest, 0);
  int64_t offset = 0;
  for (int axis = 0; axis < box_rank; ++axis) {
    const Range kept = inside[axis];
    for (const Range slab : {Range{0, kept.begin}, Range{kept.end, rest.extents[axis]}}) {
      Box to = rest;
      to.extents[axis] = slab.size();
      if (volume(to.extents) > 0) fill_box(to, offset + slab.begin * rest.strides[axis]);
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
    if (const auto* sliced = std::get_if<SlicedSpline>(&step.work)) {
      line += text("slices=", sliced->slices.steps(), " kernel=prefilter and ",
                   sliced->resampler.describe());
      continue;
    }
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
    } else if (const auto* sliced = std::get_if<SlicedSpline>(&work)) {
      run_slices(*sliced, advance(bases[from.base], sliced->data_type, from.offset),
                 advance(bases[to.base], sliced->output_type, to.offset), team);
    } else {
      run_nested(std::get<Plan>(work), {bases[from.base], bases[to.base]}, team);
    }
  }
}

void Pipeline::run_slices(const SlicedSpline& spline, void* from, void* to,
                          const Team& team) const {
  team.for_each(spline.slices.steps(), [&](int64_t task, std::byte* coefficients) {
    const Offsets at = *spline.slices.slice({task, task + 1});
    ThisThread thread;
    const Team alone(thread, 1, team.shared(), coefficients + spline.coefficient_bytes, 0);
    run_nested(spline.prefilter, {advance(from, spline.data_type, at.from), coefficients}, alone);
    spline.resampler.run(coefficients, to, {0, at.to}, alone);
  });
}

}  // namespace voxlane::resizing
