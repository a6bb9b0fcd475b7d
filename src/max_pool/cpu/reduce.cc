#include <bit>

#include "core/team.h"
#include "max_pool/cpu/kernels.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "max_pool/cpu/reduce.cc"
#include <hwy/foreach_target.h>

#include "simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::pooling::HWY_NAMESPACE {
namespace {

using namespace simd::HWY_NAMESPACE;

/// What a pass does about the argmax.
enum class Indices { none, start, carry };

/// Indices travel as the bits of a Real, through the same shuffles as their values.
template <class D>
HWY_INLINE hn::Vec<D> add_index(D d, hn::Vec<D> bits, int64_t amount) {
  const hn::RebindToSigned<D> di;
  using Index = hn::TFromD<decltype(di)>;
  return hn::BitCast(d, hn::Add(hn::BitCast(di, bits), hn::Set(di, static_cast<Index>(amount))));
}

/// Reduces windows of runs of `run` elements. `from` and `to` are the first input and output of
/// `outputs`, and their indices lie `gap` elements after them.
template <Indices Mode, class Real>
HWY_NOINLINE void reduce(const Real* from, Real* to, int64_t gap, Offsets step, int64_t run,
                         Axis axis, Range outputs) {
  const int64_t origin = axis.window(outputs).begin;
  for (int64_t output = outputs.begin; output < outputs.end; ++output, to += step.to) {
    const Range taps = axis.taps(output);
    const Real* first = from + (taps.begin - origin) * step.from;
    cover<4>(Wide<Real>(), run, [=]<int Vectors, class D>(D d, int64_t at) HWY_ATTR VOXLANE_INLINED {
      const Real* tap = first + at;
      const auto index_at = [&](int64_t position, int i) HWY_ATTR VOXLANE_INLINED {
        const auto inner = Mode == Indices::carry ? hn::LoadU(d, tap + gap + i * lanes<D>) : hn::Zero(d);
        return add_index(d, inner, position * axis.index_step);
      };
      hn::Vec<D> best[Vectors];
      hn::Vec<D> argmax[Vectors];
      VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) {
        best[i] = hn::LoadU(d, tap + i * lanes<D>);
        argmax[i] = index_at(taps.begin, i);
      }
      for (int64_t position = taps.begin + axis.dilation; position < taps.end; position += axis.dilation) {
        tap += axis.dilation * step.from;
        VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) {
          const auto value = hn::LoadU(d, tap + i * lanes<D>);
          const auto wins = hn::Or(hn::Gt(value, best[i]), hn::IsNaN(value));
          best[i] = hn::IfThenElse(wins, value, best[i]);
          argmax[i] = hn::IfThenElse(wins, index_at(position, i), argmax[i]);
        }
      }
      VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) {
        hn::StoreU(best[i], d, to + at + i * lanes<D>);
        if constexpr (Mode != Indices::none) hn::StoreU(argmax[i], d, to + at + gap + i * lanes<D>);
      }
    });
  }
}

template <class Real>
class TileReducer {
 public:
  TileReducer(const Reduction& problem, std::byte* scratch)
      : problem_(problem), scratch_(scratch), gap_(problem.indices_after / int64_t{sizeof(Real)}) {}

  void run(const ReductionData& data, const Region& tile) {
    Region window;
    for (int axis = 0; axis < box_rank; ++axis) window[axis] = problem_.axes[axis].window(tile[axis]);
    Box from = problem_.input.at(data.input, window);
    if (problem_.staged) {
      const Box staged = next_buffer(from.extents);
      read_box<Real>(from, staged);
      from = staged;
    }
    Indices mode = problem_.wants_indices ? Indices::start : Indices::none;
    for (const int64_t axis : problem_.passes) {
      Extents extents = from.extents;
      extents[axis] = tile[axis].size();
      const Box to = next_buffer(extents);
      pass(from, to, static_cast<int>(axis), tile[axis], mode);
      from = to;
      if (mode == Indices::start) mode = Indices::carry;
    }
    write_box<Real>(from, problem_.output.at(data.output, tile));
    if (!problem_.wants_indices) return;
    from.data = static_cast<Real*>(from.data) + gap_;
    const Box indices = problem_.indices.at(data.indices, tile);
    if (indices.dtype == DType::int32) return write_indices<int32_t>(from, indices);
    write_indices<int64_t>(from, indices);
  }

 private:
  Box next_buffer(const Extents& extents) {
    return Box::dense(scratch_ + problem_.buffers[turn_++ % 2], dtype_of<Real>, extents);
  }

  void pass(const Box& from, const Box& to, int index, Range outputs, Indices mode) const {
    const Axis& axis = problem_.axes[index];
    const Sweep sweep(from, to, index);
    const auto kernel = mode == Indices::none    ? reduce<Indices::none, Real>
                        : mode == Indices::start ? reduce<Indices::start, Real>
                                                 : reduce<Indices::carry, Real>;
    Real* const inputs = buffer_at<Real>(scratch_, problem_.transposed_input);
    Real* const results = buffer_at<Real>(scratch_, problem_.transposed_output);
    const int64_t origin = axis.window(outputs).begin;
    const int64_t per_strip = std::max<int64_t>(strip_elements / sweep.run / axis.stride, 1);

    for (const Offsets at : sweep.outer) {
      Real* target = static_cast<Real*>(to.data) + at.to;
      if (!sweep.transposes() && from.dtype == dtype_of<Real>) {
        kernel(static_cast<const Real*>(from.data) + at.from, target, gap_, sweep.step, sweep.run, axis, outputs);
        continue;
      }
      for (int64_t line = 0; line < sweep.lines.extent; line += Sweep::max_lines) {
        const Range lines = sweep.batch(line);
        const int64_t count = lines.size();
        const int64_t run = sweep.run * count;
        for (int64_t first = outputs.begin; first < outputs.end; first += per_strip) {
          const Range strip{first, std::min(first + per_strip, outputs.end)};
          const Range window = axis.window(strip);
          const void* source = advance(from.data, from.dtype,
                                       at.from + lines.begin * sweep.lines.from + (window.begin - origin) * sweep.run);
          Real* part = target + lines.begin * sweep.lines.to + (first - outputs.begin) * sweep.run;
          for (int plane = 0; plane < (mode == Indices::carry ? 2 : 1); ++plane) {
            read_matrix(advance(source, from.dtype, plane * gap_), from.dtype, inputs + plane * gap_,
                        {count, sweep.lines.from, 1}, {window.size() * sweep.run, 1, count});
          }
          kernel(inputs, results, gap_, {run, run}, run, axis, strip);
          for (int plane = 0; plane < (mode == Indices::none ? 1 : 2); ++plane) {
            write_matrix(results + plane * gap_, part + plane * gap_, dtype_of<Real>,
                         {count, 1, sweep.lines.to}, {strip.size() * sweep.run, count, 1});
          }
        }
      }
    }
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
          cover<1>(Wide<Index>(), row.extent, [=]<int, class D>(D d, int64_t i) HWY_ATTR {
            const auto bits = hn::BitCast(hn::Rebind<Lane, D>(), hn::LoadU(hn::Rebind<Real, D>(), source + i));
            if constexpr (sizeof(Index) == sizeof(Lane)) {
              hn::StoreU(bits, d, target + i);
            } else {
              hn::StoreU(hn::PromoteTo(d, bits), d, target + i);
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
  if (problem.real == DType::float64) return TileReducer<double>(problem, scratch).run(data, tile);
  TileReducer<float>(problem, scratch).run(data, tile);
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
