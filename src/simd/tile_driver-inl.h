// Takes one tile of a separable operator through its passes.

#if defined(VOXLANE_SIMD_TILE_DRIVER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_SIMD_TILE_DRIVER_INL_H
#undef VOXLANE_SIMD_TILE_DRIVER_INL_H
#else
#define VOXLANE_SIMD_TILE_DRIVER_INL_H
#endif

#include "core/assert.h"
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

/// Calls `visit(entries, element, step)` for each part of a list whose elements are evenly spaced,
/// or are all `reads_fill`.
template <class Visit>
void for_each_progression(std::span<const int32_t> list, const Visit& visit) {
  for (int64_t begin = 0, end = 1; begin < std::ssize(list); begin = end++) {
    const bool fills = list[begin] == reads_fill;
    const int64_t step = end < std::ssize(list) && !fills ? int64_t{list[end]} - list[begin] : 0;
    while (end < std::ssize(list) && (list[end] == reads_fill) == fills &&
           list[end] == list[end - 1] + step)
      ++end;
    visit(Range{begin, end}, list[begin], step);
  }
}

/// Then `move_box` is the better copy, since it prefetches rows that lie far apart.
inline bool is_only_transposed(const Box& tensor, const Box& buffer) {
  return tensor.dtype == buffer.dtype && tensor.is_transposed();
}

/// Copies a footprint into a buffer, by the `unfolding` of each axis that has one.
template <class Real>
class Stager {
 public:
  Stager(const Separable& problem, const Region& footprint) : fill_(problem.fill) {
    for (int axis = 0; axis < box_rank; ++axis) {
      const auto list = problem.unfolding(axis);
      VOXLANE_ASSERT(list.empty() ||
                     (problem.stages_input && footprint[axis].end <= std::ssize(list)));
      if (!list.empty()) lists_[axis] = list.subspan(footprint[axis].begin, footprint[axis].size());
      region_[axis] = list.empty() ? footprint[axis] : Range{0, footprint[axis].size()};
    }
  }

  /// Where `stage` starts in the input.
  const Region& region() const { return region_; }

  /// `read_box` may write to the gaps between very short rows, so parts of those go `singly`.
  void stage(const Box& from, const Box& to, int axis = 0, bool singly = false) const {
    while (axis < box_rank && lists_[axis].empty()) ++axis;
    if (axis == box_rank) {
      if (is_only_transposed(from, to)) return move_box(from, to);
      if (!singly) return read_box<Real>(from, to);
      for (const Offsets at : loops_over(from, to)) {
        read_matrix(advance(from.data, from.dtype, at.from), from.dtype,
                    static_cast<Real*>(to.data) + at.to, {}, {});
      }
      return;
    }
    singly |= to.extents[axis] * to.strides[axis] <= max_spilled_pitch;
    for_each_progression(lists_[axis], [&](Range entries, int64_t element, int64_t step) HWY_ATTR {
      if (element == reads_fill) return fill(to.slice(axis, entries));
      Box part = from.slice(axis, {element, element + entries.size()});
      part.strides[axis] *= step;
      stage(part, to.slice(axis, entries), axis + 1, singly);
    });
  }

  /// Passes along other axes have filtered the fill too, which need not leave it as it was.
  void restore_fill(const Box& buffer, int axis) const {
    for_each_progression(lists_[axis], [&](Range entries, int64_t element, int64_t) HWY_ATTR {
      if (element == reads_fill) fill(buffer.slice(axis, entries));
    });
  }

 private:
  static constexpr int64_t max_spilled_pitch = 4;

  void fill(const Box& box) const {
    Real value = hn::GetLane(settle_nans(hn::Set(Single<Real>(), static_cast<Real>(fill_))));
    read_box<Real>({&value, dtype_of<Real>, box.extents, {}}, box);
  }

  double fill_;
  std::array<std::span<const int32_t>, box_rank> lists_;
  Region region_;
};

/// Runs each pass with the first of `kernels` that applies. Returns where the last left its result.
template <class Real, class Problem>
Box run_passes(const Problem& problem, const TileTask& task,
               std::span<const PassKernel<Problem>> kernels) {
  VOXLANE_ASSERT(problem.real == dtype_of<Real>);
  VOXLANE_ASSERT(!problem.passes.empty() || (problem.stages_input && problem.stages_output));
  VOXLANE_ASSERT(problem.stages_input || problem.input.has_rows());
  VOXLANE_ASSERT(problem.stages_output || problem.output.has_rows());
  Region footprint;
  for (int axis = 0; axis < box_rank; ++axis)
    footprint[axis] = problem.footprint(axis, task.tile[axis]);
  const Stager<Real> stager(problem, footprint);
  Box from = problem.input.at(task.input, stager.region());
  const Box target = problem.output.at(task.output, task.tile);

  int used = 0;
  // A result that is kept must be dense.
  const auto take_buffer = [&](const Extents& extents, bool stages, const Box& tensor) {
    void* data = task.buffers[used++ % 2];
    return stages && !problem.keeps_result ? staging_for(tensor, data, dtype_of<Real>, extents)
                                           : Box::dense(data, dtype_of<Real>, extents);
  };
  if (problem.stages_input) {
    const Box staged = take_buffer(from.extents, true, problem.input);
    if (volume(from.extents) > 0) stager.stage(from, staged);
    from = staged;
  }
  for (const PassAxes& axes : problem.passes) {
    const bool first = &axes == problem.passes.data();
    if (!first) stager.restore_fill(from, axes.axis);
    const bool last = problem.writes_output(axes);
    const Traffic traffic{
        .reads_memory = used == 0, .writes_memory = last, .streams = last && task.streams};
    const Box to = last ? target
                        : take_buffer(axes.result(from.extents, target.extents),
                                      &axes == &problem.passes.back(), problem.output);
    const Pass pass{axes,
                    task.tile,
                    from,
                    to,
                    axes.sweep_between(from, to),
                    traffic,
                    first,
                    task.strips,
                    task.index_gap / int64_t{sizeof(Real)}};
    first_that_applies(kernels, problem, pass).run(problem, pass);
    from = to;
  }
  if (problem.stages_output && !problem.keeps_result) {
    is_only_transposed(target, from) ? move_box(from, target)
                                     : write_box<Real>(from, target, problem.rounding);
  }
  if (problem.streaming.is_used()) hwy::FlushStream();
  return from;
}

}  // namespace voxlane::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
