#include "core/team.h"
#include "resize/cpu/kernels.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "resize/cpu/blend.cc"
#include <hwy/foreach_target.h>

#include "simd/convert-inl.h"
#include "simd/stream-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::resizing::HWY_NAMESPACE {
namespace {

using namespace simd::HWY_NAMESPACE;

using simd::prefetch;

/// The one sum of every mode, over `count` taps that lie `step` apart.
template <int Vectors, bool Streams = false, class D, class From, class To>
HWY_INLINE void sum_taps(D d, const From* tap, int64_t step, const hn::TFromD<D>* weights,
                         int count, To* to) {
  hn::Vec<D> sums[Vectors];
  VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) {
    sums[i] = HWY_LIKELY(count > 0) ? hn::Mul(load(d, tap + i * lanes<D>), hn::Set(d, weights[0]))
                                    : hn::Zero(d);
  }
  for (int k = 1; k < count; ++k) {
    tap += step;
    const auto weight = hn::Set(d, weights[k]);
    VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) {
      sums[i] = hn::MulAdd(load(d, tap + i * lanes<D>), weight, sums[i]);
    }
  }
  VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) {
    if constexpr (Streams) {
      hn::Stream(sums[i], d, to + i * lanes<D>);
    } else {
      store(sums[i], d, to + i * lanes<D>);
    }
  }
}

/// Beyond this many taps, a running sum would lose more than its terms' own rounding.
constexpr int max_serial_taps = 64;

template <class D, class From>
hn::Vec<D> sum_pairwise(D d, const From* tap, int64_t step, const hn::TFromD<D>* weights,
                        int count) {
  if (count > max_serial_taps) {
    const int half = count / 2;
    return hn::Add(sum_pairwise(d, tap, step, weights, half),
                   sum_pairwise(d, tap + half * step, step, weights + half, count - half));
  }
  hn::TFromD<D> sum[lanes<D>];
  sum_taps<1>(d, tap, step, weights, count, sum);
  return hn::LoadU(d, sum);
}

template <class Real, class From, class To>
HWY_NOINLINE void blend_wide(const From* from, To* to, Offsets step, int64_t run,
                             const TapTable& table, Range outputs) {
  const int64_t origin = table.window(outputs).begin;
  for (int64_t output = outputs.begin; output < outputs.end; ++output, to += step.to) {
    const Span span = table.spans()[output];
    cover<1>(Wide<Real>(), run, [&]<int>(auto d, int64_t at) HWY_ATTR {
      const From* first = from + at + (span.first - origin) * step.from;
      store(sum_pairwise(d, first, step.from, table.weights<Real>() + span.weights, span.count), d,
            to + at);
    });
  }
}

/// Which sides of a pass are the caller's tensors, and so worth prefetching.
struct Cold {
  bool from = false;
  bool to = false;
  bool streams = false;
};

template <int Bytes>
HWY_INLINE void prefetch_lines(const void* data, int64_t offset) {
  VOXLANE_UNROLL for (int at = 0; at < Bytes; at += cache_line) prefetch(data, offset + at);
}

/// For runs of a few vectors: each vector goes down all the outputs.
template <class Real, class From, class To>
HWY_NOINLINE void blend_short(const From* from, To* to, Offsets step, int64_t run,
                              const TapTable& table, Range outputs) {
  const std::span<const Span> spans(table.spans() + outputs.begin, outputs.size());
  const Real* weights = table.weights<Real>();
  const int64_t origin = spans[0].first;
  cover<4>(Wide<Real>(), run, [=]<int Vectors, class D>(D d, int64_t at) HWY_ATTR VOXLANE_INLINED {
    To* target = to + at;
    for (const Span span : spans) {
      const From* first = from + at + (span.first - origin) * step.from;
      if (span.count == 2) {
        sum_taps<Vectors>(d, first, step.from, weights + span.weights, 2, target);
      } else {
        sum_taps<Vectors>(d, first, step.from, weights + span.weights, span.count, target);
      }
      target += step.to;
    }
  });
}

/// For long runs: each output goes along its run, and prefetches what the next one adds.
template <class Real, class From, class To>
HWY_NOINLINE void blend_long(const From* from, To* to, Offsets step, int64_t run,
                             const TapTable& table, Range outputs, Cold cold) {
  const Span* spans = table.spans();
  const int64_t origin = spans[outputs.begin].first;
  const int64_t from_bytes = step.from * int64_t{sizeof(From)};
  for (int64_t output = outputs.begin; output < outputs.end; ++output, to += step.to) {
    const Span span = spans[output];
    const Span next = spans[std::min(output + 1, outputs.end - 1)];
    const From* first = from + (span.first - origin) * step.from;
    const Real* weights = table.weights<Real>() + span.weights;
    const Range fresh{std::max(span.count, next.first - span.first),
                      cold.from ? next.first + next.count - span.first : 0};
    const auto prefetch_fresh = [=]<int Elements>(int64_t at) HWY_ATTR VOXLANE_INLINED {
      for (int64_t k = fresh.begin; k < fresh.end; ++k) {
        prefetch_lines<Elements * sizeof(From)>(first + at, k * from_bytes);
      }
    };
    const auto along = [=](auto count, const Real* own) HWY_ATTR VOXLANE_INLINED {
      Range streamed;
      if constexpr (std::is_same_v<To, Real>) {
        constexpr int chunk = 4 * lanes<Wide<Real>>;
        if (cold.streams && run >= 8 * chunk) streamed = whole_lines(to, run);
        streamed.end -= streamed.size() % chunk;
        for (int64_t at = streamed.begin; at < streamed.end; at += chunk) {
          prefetch_fresh.template operator()<chunk>(at);
          sum_taps<4, true>(Wide<Real>(), first + at, step.from, own, count, to + at);
        }
      }
      for (const Range part : {Range{0, streamed.begin}, Range{streamed.end, run}}) {
        if (part.empty()) continue;
        cover<4>(Wide<Real>(), part.size(),
                 [=]<int Vectors, class D>(D d, int64_t at) HWY_ATTR VOXLANE_INLINED {
                   at += part.begin;
                   prefetch_fresh.template operator()<Vectors * lanes<D>>(at);
                   if (cold.to)
                     prefetch_lines<Vectors * lanes<D> * sizeof(To)>(to + at,
                                                                     step.to * int64_t{sizeof(To)});
                   sum_taps<Vectors>(d, first + at, step.from, own, count, to + at);
                 });
      }
    };
    if (span.count == 2) {
      const Real pair[] = {weights[0], weights[1]};  // A copy can stay in registers.
      along(std::integral_constant<int, 2>(), pair);
    } else {
      along(span.count, weights);
    }
  }
}

/// Each output is a weighted sum of consecutive runs of `run` elements. `from` and `to` are the
/// first input and output of `outputs`.
template <class Real, class From, class To>
HWY_INLINE void blend(const From* from, To* to, Offsets step, int64_t run, const TapTable& table,
                      Range outputs, Cold cold) {
  if (table.widest() > max_serial_taps)
    return blend_wide<Real>(from, to, step, run, table, outputs);
  if (run <= 8 * lanes<Wide<Real>> && !cold.to)
    return blend_short<Real>(from, to, step, run, table, outputs);
  blend_long<Real>(from, to, step, run, table, outputs, cold);
}

/// The outputs from `first` on whose lines fit a strip. One output always does.
Range next_strip(const TapTable& table, int64_t first, int64_t end, int64_t run) {
  const int64_t most = std::max<int64_t>(strip_elements / run / 8 * 8, 8);
  Range strip{first, std::min(first + most, end)};
  const int64_t room = most + table.widest();
  while (table.window(strip).size() > room) strip.end -= strip.size() > 16 ? 8 : 1;
  return strip;
}

template <class Real>
void blend_across_lines(const Box& from, const Box& to, const Sweep& sweep, const TapTable& table,
                        Range outputs, Real* inputs, Real* results) {
  const int64_t origin = table.window(outputs).begin;
  for (const Offsets at : sweep.outer) {
    for (int64_t line = 0; line < sweep.lines.extent; line += Sweep::max_lines) {
      const Range lines = sweep.batch(line);
      const int64_t count = lines.size();
      const int64_t run = sweep.run * count;
      for (Range strip{0, outputs.begin}; strip.end < outputs.end;) {
        strip = next_strip(table, strip.end, outputs.end, sweep.run);
        const Range window = table.window(strip);
        const int64_t source =
            at.from + lines.begin * sweep.lines.from + (window.begin - origin) * sweep.run;
        const int64_t target =
            at.to + lines.begin * sweep.lines.to + (strip.begin - outputs.begin) * sweep.run;
        if (!window.empty()) {
          read_matrix(advance(from.data, from.dtype, source), from.dtype, inputs,
                      {count, sweep.lines.from, 1}, {window.size() * sweep.run, 1, count});
        }
        blend<Real>(inputs, results, {run, run}, run, table, strip, {});
        write_matrix(results, advance(to.data, to.dtype, target), to.dtype,
                     {count, 1, sweep.lines.to}, {strip.size() * sweep.run, count, 1});
      }
    }
  }
}

template <class Real, class From, class To>
void blend_along_runs(const Box& from, const Box& to, const Sweep& sweep, const TapTable& table,
                      Range outputs, Cold cold) {
  for (const Offsets at : sweep.outer) {
    blend<Real>(static_cast<const From*>(from.data) + at.from, static_cast<To*>(to.data) + at.to,
                sweep.step, sweep.run, table, outputs, cold);
  }
}

template <class T>
void filter(const Problem& problem, const Box& from, const Box& to, int axis, Range outputs,
            Cold cold, std::byte* scratch) {
  using Real = RealFor<T>;
  const Sweep sweep(from, to, axis);
  const TapTable& table = problem.tables[axis];
  if (sweep.transposes()) {
    return blend_across_lines(from, to, sweep, table, outputs,
                              buffer_at<Real>(scratch, problem.transposed_input),
                              buffer_at<Real>(scratch, problem.transposed_output));
  }
  const bool reads_real = from.dtype == dtype_of<Real>;
  if (to.dtype == dtype_of<Real>) {
    (reads_real ? blend_along_runs<Real, Real, Real>
                : blend_along_runs<Real, T, Real>)(from, to, sweep, table, outputs, cold);
  } else {
    (reads_real ? blend_along_runs<Real, Real, T>
                : blend_along_runs<Real, T, T>)(from, to, sweep, table, outputs, cold);
  }
}

template <class T>
void blend_tile_of(const Problem& problem, void* input, void* output, const Region& tile,
                   std::byte* scratch) {
  using Real = RealFor<T>;
  Region window;
  for (int axis = 0; axis < box_rank; ++axis) window[axis] = problem.window(axis, tile[axis]);
  const Box target = problem.output.at(output, tile);
  if (volume(extents_of(window)) == 0) {
    // A gradient that no output sends anything to.
    Real zero = 0;
    return write_box<Real>({&zero, dtype_of<Real>, target.extents, {}}, target);
  }

  int turn = 0;
  const auto next_buffer = [&](const Extents& extents) {
    return Box::dense(scratch + problem.buffers[turn++ % 2], dtype_of<Real>, extents);
  };
  Box from = problem.input.at(input, window);
  if (!problem.input.has_rows()) {
    const Box staged = next_buffer(from.extents);
    read_box<Real>(from, staged);
    from = staged;
  }
  const bool direct = problem.output.has_rows();
  for (int pass = 0; pass < problem.passes.size(); ++pass) {
    const auto axis = static_cast<int>(problem.passes[pass]);
    Extents extents = from.extents;
    extents[axis] = tile[axis].size();
    const bool last = direct && pass + 1 == problem.passes.size();
    const Cold cold{turn == 0, last, last && problem.streams};
    const Box to = cold.to ? target : next_buffer(extents);
    filter<T>(problem, from, to, axis, tile[axis], cold, scratch);
    from = to;
  }
  if (!direct) write_box<Real>(from, target);
  if (problem.streams) hwy::FlushStream();
}

void blend_any_tile(const Problem& problem, void* input, void* output, const Region& tile,
                    std::byte* scratch) {
  visit_blendable(problem.input.dtype, [&]<class T>() HWY_ATTR {
    blend_tile_of<T>(problem, input, output, tile, scratch);
  });
}

}  // namespace
}  // namespace voxlane::resizing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::resizing {

void blend_tile(Isa isa, const Problem& problem, void* input, void* output, const Region& tile,
                std::byte* scratch) {
  VOXLANE_CHOOSE(isa, blend_any_tile)(problem, input, output, tile, scratch);
}

}  // namespace voxlane::resizing
#endif
