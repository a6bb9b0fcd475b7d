// Takes one tile of a separable operator through its passes.

#if defined(VOXLANE_SIMD_TILE_DRIVER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_SIMD_TILE_DRIVER_INL_H
#undef VOXLANE_SIMD_TILE_DRIVER_INL_H
#else
#define VOXLANE_SIMD_TILE_DRIVER_INL_H
#endif

#include "core/kernel_list.h"
#include "core/tile_driver.h"
#include "simd/convert-inl.h"
#include "simd/stream-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::simd::HWY_NAMESPACE {

template <class Problem>
struct PassKernel {
  bool (*applies)(const Problem&, const Pass&);
  void (*run)(const Problem&, const Pass&);
};

/// Runs each pass with the first of `kernels` that applies. Returns where the last left its result.
template <class Real, class Problem>
Box run_passes(const Problem& problem, const TileTask& task,
               std::span<const PassKernel<Problem>> kernels) {
  Region footprint;
  for (int axis = 0; axis < box_rank; ++axis)
    footprint[axis] = problem.footprint(axis, task.tile[axis]);
  Box from = problem.input.at(task.input, footprint);
  const Box target = problem.output.at(task.output, task.tile);

  int used = 0;
  const auto take_buffer = [&](const Extents& extents) {
    return Box::dense(task.buffers[used++ % 2], dtype_of<Real>, extents);
  };
  if (problem.stages_input) {
    const Box staged = take_buffer(from.extents);
    if (volume(from.extents) > 0) read_box<Real>(from, staged);
    from = staged;
  }
  for (const PassAxes& axes : problem.passes) {
    const bool last = problem.writes_output(axes);
    const Traffic traffic{
        .reads_memory = used == 0, .writes_memory = last, .streams = last && task.streams};
    const Box to = last ? target : take_buffer(axes.result(from.extents, target.extents));
    const Pass pass{axes,
                    task.tile,
                    from,
                    to,
                    axes.sweep_between(from, to),
                    traffic,
                    &axes == problem.passes.data(),
                    task.strips,
                    task.index_gap / int64_t{sizeof(Real)}};
    first_that_applies(kernels, problem, pass).run(problem, pass);
    from = to;
  }
  if (problem.stages_output) write_box<Real>(from, target);
  if (problem.streaming.is_used()) hwy::FlushStream();
  return from;
}

}  // namespace voxlane::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
