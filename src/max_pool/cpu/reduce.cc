#include "core/assert.h"
#include "max_pool/cpu/kernels.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "max_pool/cpu/reduce.cc"
#include <hwy/foreach_target.h>

#include "max_pool/cpu/best-inl.h"
#include "simd/tile_driver-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::pooling::HWY_NAMESPACE {
namespace {

/// Beyond the window in hand and those that overlap it.
constexpr int64_t windows_ahead = 4;

/// One window of `Vectors` at `tap`. Indices lie `gap` elements after their values.
template <Indices Mode, int Vectors, class D, class T>
HWY_INLINE void reduce_window(D d, const T* tap, int64_t step, Range taps, const Axis& axis,
                              hn::TFromD<D>* to, int64_t gap) {
  const auto index_at = [&](int64_t position, int i) HWY_ATTR VOXLANE_INLINED {
    const auto inner = Mode == Indices::carry ? load(d, tap + gap + i * lanes<D>) : hn::Zero(d);
    return add_index(d, inner, position * axis.index_step);
  };
  Best<D> best[Vectors];
  VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i)
      best[i] = {load(d, tap + i * lanes<D>), index_at(taps.begin, i)};
  for (int64_t position = taps.begin + axis.dilation; position < taps.end;
       position += axis.dilation) {
    tap += axis.dilation * step;
    VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) best[i].offer(load(d, tap + i * lanes<D>),
                                                                   index_at(position, i));
  }
  VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) best[i].template save<Mode>(to + i * lanes<D>,
                                                                               gap);
}

/// Reduces windows of runs of `run` elements. `from` and `to` are the first input and output of
/// `outputs`.
template <Indices Mode, class Real>
HWY_NOINLINE void reduce(const Real* from, Real* to, int64_t gap, Offsets step, int64_t run,
                         Axis axis, Range outputs, bool reads_memory) {
  constexpr int64_t size = sizeof(Real);
  const int64_t origin = axis.footprint(outputs).begin;
  // The taps that a window adds are prefetched: along a long run, and else of a later window.
  const int64_t fresh = reads_memory ? std::min(axis.stride, axis.kernel) : 0;
  const int64_t pitch = axis.dilation * step.from * size;
  const int64_t ahead =
      (axis.kernel - fresh) * pitch +
      (run * size > 2 * bytes_ahead ? bytes_ahead : windows_ahead * axis.stride * step.from * size);
  for (int64_t output = outputs.begin; output < outputs.end; ++output, to += step.to) {
    const Range taps = axis.taps(output);
    const Real* first = from + (taps.begin - origin) * step.from;
    for_each_vector<4>(
        Wide<Real>(), run, [=]<int Vectors, class D>(D d, int64_t at) HWY_ATTR VOXLANE_INLINED {
          for (int64_t k = 0; Mode != Indices::carry && k < fresh; ++k) {
            VOXLANE_UNROLL for (int i = 0; i < Vectors * lanes<D> * size; i += cache_line)
                simd::prefetch(first + at, ahead + k * pitch + i);
          }
          reduce_window<Mode, Vectors>(d, first + at, step.from, taps, axis, to + at, gap);
        });
  }
}

/// A pass over contiguous rows, with lanes along the row, which spares three transposes.
/// `whole` are the outputs whose windows are not cut off: at least one vector.
template <Indices Mode, int Stride, class T, class Real>
HWY_NOINLINE void reduce_rows(const T* from, Real* to, int64_t gap, Loop rows, Axis axis,
                              Range outputs, Range whole) {
  const Narrow<Real> d;
  constexpr int width = lanes<Narrow<Real>>;
  const int64_t origin = axis.footprint(outputs).begin;
  VOXLANE_ASSERT(axis.stride == Stride && whole.size() >= width);
  const int64_t ahead = std::max(rows.from * int64_t{sizeof(T)}, bytes_ahead);
  for (int64_t row = 0; row < rows.extent; ++row, from += rows.from, to += rows.to) {
    const auto cut_off = [=](int64_t output) HWY_ATTR VOXLANE_INLINED {
      const Range taps = axis.taps(output);
      reduce_window<Mode, 1>(Single<Real>(), from + (taps.begin - origin), 1, taps, axis,
                             to + (output - outputs.begin), gap);
    };
    for (int64_t output = outputs.begin; output < whole.begin; ++output) cut_off(output);
    for (int64_t next = whole.begin; next < whole.end; next += width) {
      const int64_t output = std::min(next, whole.end - width);
      const int64_t position = output * Stride - axis.padding;
      const T* start = from + (position - origin);
      simd::prefetch(start, ahead);
      auto index = hn::Zero(d);
      Best<Narrow<Real>> best{load_taps<Stride, 0>(d, start), index};
      for (int64_t k = axis.dilation; k < axis.extent(); k += axis.dilation) {
        index = add_index(d, index, axis.dilation);
        best.offer(load_taps<Stride, 1>(d, start + k - 1), index);
      }
      // So far, an index counts columns from its window's start.
      best = best.template in_order<Stride>();
      const auto starts =
          hn::ShiftLeft<Stride - 1>(hn::Iota(hn::RebindToSigned<Narrow<Real>>(), 0));
      best.index = add_index(d, add_index(d, best.index, starts), position);
      best.template save<Mode>(to + (output - outputs.begin), gap);
    }
    for (int64_t output = whole.end; output < outputs.end; ++output) cut_off(output);
  }
}

Indices indices_in(const Reduction& problem, const Pass& pass) {
  if (!problem.carries_indices) return Indices::none;
  return pass.is_first ? Indices::start : Indices::carry;
}

template <class Real>
auto reduce_for(Indices mode) {
  return mode == Indices::none    ? reduce<Indices::none, Real>
         : mode == Indices::start ? reduce<Indices::start, Real>
                                  : reduce<Indices::carry, Real>;
}

template <class Real>
bool fills_row_vectors(const Reduction& problem, const Pass& pass) {
  const Axis& axis = problem.axes[pass.axis];
  const bool counts_columns = !problem.carries_indices || (pass.is_first && axis.index_step == 1);
  return pass.axis == box_rank - 1 && counts_columns && axis.stride <= 2 && axis.kernel > 1 &&
         axis.whole(pass.outputs()).size() >= lanes<Narrow<Real>> &&
         real_for(pass.from.dtype) == problem.real;
}

template <class Real>
void pass_along_rows(const Reduction& problem, const Pass& pass) {
  VOXLANE_ASSERT(pass.sweep.step.from == 1 && pass.sweep.step.to == 1);
  const Axis& axis = problem.axes[pass.axis];
  visit_blendable(pass.from.dtype, [&]<class T>() HWY_ATTR {
    if constexpr (std::is_same_v<RealFor<T>, Real>) {
      const auto kernel = problem.carries_indices
                              ? (axis.stride == 1 ? reduce_rows<Indices::start, 1, T, Real>
                                                  : reduce_rows<Indices::start, 2, T, Real>)
                              : (axis.stride == 1 ? reduce_rows<Indices::none, 1, T, Real>
                                                  : reduce_rows<Indices::none, 2, T, Real>);
      for (const Offsets at : pass.sweep.outer) {
        kernel(static_cast<const T*>(pass.from.data) + at.from,
               static_cast<Real*>(pass.to.data) + at.to, pass.index_gap, pass.sweep.lines, axis,
               pass.outputs(), axis.whole(pass.outputs()));
      }
    }
  });
}

bool has_real_runs(const Reduction& problem, const Pass& pass) {
  return !pass.sweep.transposes() && pass.from.dtype == problem.real;
}

template <class Real>
void pass_along_runs(const Reduction& problem, const Pass& pass) {
  const auto kernel = reduce_for<Real>(indices_in(problem, pass));
  for (const Offsets at : pass.sweep.outer) {
    kernel(static_cast<const Real*>(pass.from.data) + at.from,
           static_cast<Real*>(pass.to.data) + at.to, pass.index_gap, pass.sweep.step,
           pass.sweep.run, problem.axes[pass.axis], pass.outputs(), pass.traffic.reads_memory);
  }
}

template <class Real>
void pass_by_strips(const Reduction& problem, const Pass& pass) {
  VOXLANE_ASSERT(pass.sweep.run < Sweep::short_run);
  const Axis& axis = problem.axes[pass.axis];
  const Indices mode = indices_in(problem, pass);
  const int64_t gap = pass.index_gap;
  auto* inputs = static_cast<Real*>(pass.strips.inputs);
  auto* results = static_cast<Real*>(pass.strips.results);
  const int64_t per_strip = std::max<int64_t>(strip_elements / pass.sweep.run / axis.stride, 1);
  for_each_strip(
      pass.sweep, pass.outputs(),
      [&](int64_t first) { return std::min(first + per_strip, pass.outputs().end); },
      [&](Range own) { return axis.footprint(own); },
      [&](const Strip& strip) HWY_ATTR {
        for (int part = 0; part < (mode == Indices::carry ? 2 : 1); ++part) {
          read_matrix(advance(pass.from.data, pass.from.dtype, strip.at.from + part * gap),
                      pass.from.dtype, inputs + part * gap, strip.read_lines, strip.read_along);
        }
        reduce_for<Real>(mode)(inputs, results, gap, {strip.run, strip.run}, strip.run, axis,
                               strip.outputs, false);
        for (int part = 0; part < (mode == Indices::none ? 1 : 2); ++part) {
          write_matrix(results + part * gap,
                       static_cast<Real*>(pass.to.data) + strip.at.to + part * gap, dtype_of<Real>,
                       strip.written_lines, strip.written_along);
        }
      });
}

template <class Real>
constexpr PassKernel<Reduction> pass_kernels[] = {{fills_row_vectors<Real>, pass_along_rows<Real>},
                                                  {has_real_runs, pass_along_runs<Real>},
                                                  {always, pass_by_strips<Real>}};

void reduce_any_tile(const Reduction& problem, const TileTask& task) {
  visit_real(problem.real, [&]<class Real>() HWY_ATTR {
    Box found = run_passes<Real, Reduction>(problem, task, pass_kernels<Real>);
    if (!problem.carries_indices) return;
    found.data = static_cast<std::byte*>(found.data) + task.index_gap;
    found.dtype = problem.lane_index_type();
    move_box(found, problem.indices.at(task.indices, task.tile));
  });
}

}  // namespace
}  // namespace voxlane::pooling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::pooling {

void reduce_tile(Isa isa, const Reduction& problem, const TileTask& task) {
  VOXLANE_CHOOSE(isa, reduce_any_tile)(problem, task);
}

}  // namespace voxlane::pooling
#endif
