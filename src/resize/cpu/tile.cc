// Takes one tile through its passes.

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "resize/cpu/tile.cc"
#include <hwy/foreach_target.h>

#include "resize/cpu/passes-inl.h"
#include "simd/convert-inl.h"
#include "simd/stream-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::resizing::HWY_NAMESPACE {
namespace {

template <class Real>
void blend_tile_of(const Problem& problem, const Task& task) {
  const Region& tile = task.tile;
  std::byte* scratch = task.scratch;
  Region window;
  for (int axis = 0; axis < box_rank; ++axis) window[axis] = problem.window(axis, tile[axis]);
  const Box target = problem.output.at(task.output, tile);

  int turn = 0;
  const auto next_buffer = [&](const Extents& extents) {
    return problem.memory.buffer(scratch, turn++, dtype_of<Real>, extents);
  };
  Box from = problem.input.at(task.input, window);
  if (!problem.input.has_rows()) {
    const Box staged = next_buffer(from.extents);
    if (volume(from.extents) > 0) read_box<Real>(from, staged);
    from = staged;
  }
  const bool direct = problem.output.has_rows();
  for (int index = 0; index < problem.passes.size(); ++index) {
    const bool paired = index == problem.paired;
    const auto first = static_cast<int>(problem.passes[index]);
    const auto axis = static_cast<int>(problem.passes[paired ? ++index : index]);
    Extents extents = from.extents;
    for (const int filtered : {first, axis}) extents[filtered] = tile[filtered].size();
    const bool last = direct && index + 1 == problem.passes.size();
    const Cold cold{turn == 0, last, last && task.streams};
    const Pass pass{
        problem, tile, from, last ? target : next_buffer(extents), cold, first == problem.passes[0],
        scratch};
    if (volume(from.extents) == 0) {
      // A gradient that no output sends anything to. Later passes still set the zeros' signs.
      Real zero = 0;
      if (volume(extents) > 0) write_box<Real>({&zero, dtype_of<Real>, extents, {}}, pass.to);
    } else if (axis != box_rank - 1 || !blend_rows(pass, paired ? first : unfiltered)) {
      paired ? blend_cells(pass, first, axis) : blend_axis(pass, axis);
    }
    from = pass.to;
  }
  if (!direct) write_box<Real>(from, target);
  if (problem.streaming.is_used()) hwy::FlushStream();
}

void blend_any_tile(const Problem& problem, const Task& task) {
  visit_real(problem.input.dtype,
             [&]<class Real>() HWY_ATTR { blend_tile_of<Real>(problem, task); });
}

}  // namespace
}  // namespace voxlane::resizing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::resizing {

void blend_tile(Isa isa, const Problem& problem, const Task& task) {
  VOXLANE_CHOOSE(isa, blend_any_tile)(problem, task);
}

}  // namespace voxlane::resizing
#endif
