#include <bit>

#include "core/team.h"
#include "max_pool/cpu/kernels.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "max_pool/cpu/reduce.cc"
#include <hwy/foreach_target.h>

#include "max_pool/cpu/best-inl.h"
#include "simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::pooling::HWY_NAMESPACE {
namespace {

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
                         Axis axis, Range outputs) {
  const int64_t origin = axis.window(outputs).begin;
  const auto window = [=]<int Vectors>(auto d, int64_t at,
                                       int64_t output) HWY_ATTR VOXLANE_INLINED {
    const Range taps = axis.taps(output);
    reduce_window<Mode, Vectors>(d, from + at + (taps.begin - origin) * step.from, step.from, taps,
                                 axis, to + at + (output - outputs.begin) * step.to, gap);
  };
  for (int64_t output = outputs.begin; output < outputs.end; ++output) {
    cover<4>(Wide<Real>(), run, [=]<int Vectors>(auto d, int64_t at) HWY_ATTR VOXLANE_INLINED {
      if constexpr (Mode != Indices::carry) {
        // The first pass reads the caller's memory.
        VOXLANE_UNROLL for (int line = 0; line < Vectors; line += 2) {
          simd::prefetch(
              from + at,
              (axis.start(output + 4) - origin) * step.from * int64_t{sizeof(Real)} + line * 32);
        }
      }
      window.template operator()<Vectors>(d, at, output);
    });
  }
}

/// The first pass over contiguous rows, with lanes along the row, which spares three transposes.
/// `whole` are the outputs whose windows are not cut off: at least one vector.
template <Indices Mode, int Stride, class T, class Real>
HWY_NOINLINE void reduce_rows(const T* from, Real* to, int64_t gap, Loop rows, Axis axis,
                              Range outputs, Range whole) {
  const Narrow<Real> d;
  constexpr int width = lanes<Narrow<Real>>;
  const int64_t origin = axis.window(outputs).begin;
  const int64_t ahead = std::max<int64_t>(rows.from * int64_t{sizeof(T)}, 2048);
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
      best.template finish_row<Stride>(position).template save<Mode>(to + (output - outputs.begin),
                                                                     gap);
    }
    for (int64_t output = whole.end; output < outputs.end; ++output) cut_off(output);
  }
}

template <class Real>
class TileReducer {
 public:
  TileReducer(const Reduction& problem, std::byte* scratch)
      : problem_(problem), scratch_(scratch), gap_(problem.indices_after / int64_t{sizeof(Real)}) {}

  void run(const ReductionData& data, const Region& tile) {
    Region window;
    for (int axis = 0; axis < box_rank; ++axis)
      window[axis] = problem_.axes[axis].window(tile[axis]);
    Box from = problem_.input.at(data.input, window);
    if (problem_.staged) {
      const Box staged = next_buffer(from.extents);
      read_box<Real>(from, staged);
      from = staged;
    }
    const Box target = problem_.output.at(data.output, tile);
    const bool direct =
        !problem_.wants_indices && target.dtype == dtype_of<Real> && problem_.output.has_rows();
    Indices mode = problem_.wants_indices ? Indices::start : Indices::none;
    for (const int64_t axis : problem_.passes) {
      Extents extents = from.extents;
      extents[axis] = tile[axis].size();
      const bool last = axis == problem_.passes[problem_.passes.size() - 1];
      const Box to = last && direct ? target : next_buffer(extents);
      pass(from, to, static_cast<int>(axis), tile[axis], mode);
      from = to;
      if (mode == Indices::start) mode = Indices::carry;
    }
    if (!direct) write_box<Real>(from, target);
    if (!problem_.wants_indices) return;
    from.data = static_cast<Real*>(from.data) + gap_;
    const Box indices = problem_.indices.at(data.indices, tile);
    if (indices.dtype == DType::int32) return write_indices<int32_t>(from, indices);
    write_indices<int64_t>(from, indices);
  }

 private:
  Box next_buffer(const Extents& extents) {
    return problem_.memory.buffer(scratch_, turn_++, dtype_of<Real>, extents);
  }

  /// Returns whether it could.
  bool pass_along_rows(const Box& from, const Box& to, const Sweep& sweep, const Axis& axis,
                       Range outputs) const {
    const Range whole = axis.whole(outputs);
    if (axis.stride > 2 || axis.kernel == 1 || whole.size() < lanes<Narrow<Real>>) return false;
    return visit_blendable(from.dtype, [&]<class T>() HWY_ATTR {
      if constexpr (std::is_same_v<RealFor<T>, Real>) {
        const auto kernel = problem_.wants_indices
                                ? (axis.stride == 1 ? reduce_rows<Indices::start, 1, T, Real>
                                                    : reduce_rows<Indices::start, 2, T, Real>)
                                : (axis.stride == 1 ? reduce_rows<Indices::none, 1, T, Real>
                                                    : reduce_rows<Indices::none, 2, T, Real>);
        for (const Offsets at : sweep.outer) {
          kernel(static_cast<const T*>(from.data) + at.from, static_cast<Real*>(to.data) + at.to,
                 gap_, sweep.lines, axis, outputs, whole);
        }
      }
      return std::is_same_v<RealFor<T>, Real>;
    });
  }

  void pass(const Box& from, const Box& to, int index, Range outputs, Indices mode) const {
    const Axis& axis = problem_.axes[index];
    const Sweep sweep(from, to, index);
    if (index == box_rank - 1 && pass_along_rows(from, to, sweep, axis, outputs)) return;
    const auto kernel = mode == Indices::none    ? reduce<Indices::none, Real>
                        : mode == Indices::start ? reduce<Indices::start, Real>
                                                 : reduce<Indices::carry, Real>;
    Real* const target = static_cast<Real*>(to.data);
    if (!sweep.transposes() && from.dtype == dtype_of<Real>) {
      for (const Offsets at : sweep.outer) {
        kernel(static_cast<const Real*>(from.data) + at.from, target + at.to, gap_, sweep.step,
               sweep.run, axis, outputs);
      }
      return;
    }

    Real* const inputs = buffer_at<Real>(scratch_, problem_.memory.transposed_input);
    Real* const results = buffer_at<Real>(scratch_, problem_.memory.transposed_output);
    const int64_t per_strip = std::max<int64_t>(strip_elements / sweep.run / axis.stride, 1);
    for_each_strip(
        sweep, outputs, [&](int64_t first) { return std::min(first + per_strip, outputs.end); },
        [&](Range own) { return axis.window(own); },
        [&](const Strip& strip) HWY_ATTR {
          for (int plane = 0; plane < (mode == Indices::carry ? 2 : 1); ++plane) {
            read_matrix(advance(from.data, from.dtype, strip.at.from + plane * gap_), from.dtype,
                        inputs + plane * gap_, strip.read_lines, strip.read_along);
          }
          kernel(inputs, results, gap_, {strip.run, strip.run}, strip.run, axis, strip.outputs);
          for (int plane = 0; plane < (mode == Indices::none ? 1 : 2); ++plane) {
            write_matrix(results + plane * gap_, target + strip.at.to + plane * gap_,
                         dtype_of<Real>, strip.written_lines, strip.written_along);
          }
        });
  }

  template <class Index>
  static void write_indices(const Box& from, const Box& to) {
    using Lane = hwy::MakeSigned<Real>;
    LoopNest nest = loops_over(from, to);
    const Loop row = nest.pop();
    for (const Offsets at : nest) {
      const Real* source = static_cast<const Real*>(from.data) + at.from;
      Index* target = static_cast<Index*>(to.data) + at.to;
      if constexpr (sizeof(Index) >= sizeof(Lane)) {
        if (row.to == 1) {
          cover<1>(Wide<Real>(), row.extent, [=]<int, class D>(D d, int64_t i) HWY_ATTR {
            const hn::RebindToSigned<D> di;
            const auto bits = hn::BitCast(di, hn::LoadU(d, source + i));
            if constexpr (std::is_same_v<Index, int64_t>) {
              store_as_int64(bits, di, target + i);
            } else {
              hn::StoreU(bits, di, target + i);
            }
          });
          continue;
        }
      }
      for (int64_t i = 0; i < row.extent; ++i) {
        target[i * row.to] = static_cast<Index>(std::bit_cast<Lane>(source[i]));
      }
    }
  }

  const Reduction& problem_;
  std::byte* scratch_;
  int64_t gap_;
  int turn_ = 0;
};

void reduce_any_tile(const Reduction& problem, const ReductionData& data, const Region& tile,
                     std::byte* scratch) {
  visit_real(problem.real,
             [&]<class Real>() HWY_ATTR { TileReducer<Real>(problem, scratch).run(data, tile); });
}

}  // namespace
}  // namespace voxlane::pooling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::pooling {

void reduce_tile(Isa isa, const Reduction& problem, const ReductionData& data, const Region& tile,
                 std::byte* scratch) {
  VOXLANE_CHOOSE(isa, reduce_any_tile)(problem, data, tile, scratch);
}

}  // namespace voxlane::pooling
#endif
