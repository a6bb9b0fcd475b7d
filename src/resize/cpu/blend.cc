// Filters one axis by any table.

#include "core/team.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "resize/cpu/blend.cc"
#include <hwy/foreach_target.h>

#include "resize/cpu/passes-inl.h"
#include "simd/convert-inl.h"
#include "simd/stream-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::resizing::HWY_NAMESPACE {
namespace {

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
      store(settle_nans(sum_pairwise(d, first, step.from, table.weights<Real>() + span.weights,
                                     span.count)),
            d, to + at);
    });
  }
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
      } else if (span.count == 4) {
        sum_taps<Vectors>(d, first, step.from, weights + span.weights, 4, target);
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
    Range streamed;
    if constexpr (std::is_same_v<To, Real>) {
      constexpr int chunk = 4 * lanes<Wide<Real>>;
      if (cold.streams && run >= 8 * chunk) streamed = whole_lines(to, run);
      streamed.end -= streamed.size() % chunk;
      for (int64_t at = streamed.begin; at < streamed.end; at += chunk) {
        prefetch_fresh.template operator()<chunk>(at);
        sum_taps<4, true>(Wide<Real>(), first + at, step.from, weights, span.count, to + at);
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
                 sum_taps<Vectors>(d, first + at, step.from, weights, span.count, to + at);
               });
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
  for_each_strip(
      sweep, outputs,
      [&](int64_t first) { return next_strip(table, first, outputs.end, sweep.run).end; },
      [&](Range own) { return table.window(own); },
      [&](const Strip& strip) HWY_ATTR {
        if (strip.read_along.extent > 0) {
          read_matrix(advance(from.data, from.dtype, strip.at.from), from.dtype, inputs,
                      strip.read_lines, strip.read_along);
        }
        blend<Real>(inputs, results, {strip.run, strip.run}, strip.run, table, strip.outputs, {});
        write_matrix(results, advance(to.data, to.dtype, strip.at.to), to.dtype,
                     strip.written_lines, strip.written_along);
      });
}

}  // namespace

void blend_axis(const Pass& pass, int axis) {
  const Problem& problem = pass.problem;
  const Sweep sweep(pass.from, pass.to, axis);
  const TapTable& table = problem.tables[axis];
  const Range outputs = pass.tile[axis];
  if (sweep.run >= min_cell_run && is_mostly_pairs(table))
    return blend_cells(pass, unfiltered, axis);
  visit_types(pass, [&]<class Real, class From, class To>() HWY_ATTR {
    if (sweep.transposes()) {
      return blend_across_lines(pass.from, pass.to, sweep, table, outputs,
                                buffer_at<Real>(pass.scratch, problem.memory.transposed_input),
                                buffer_at<Real>(pass.scratch, problem.memory.transposed_output));
    }
    for (const Offsets at : sweep.outer) {
      blend<Real>(static_cast<const From*>(pass.from.data) + at.from,
                  static_cast<To*>(pass.to.data) + at.to, sweep.step, sweep.run, table, outputs,
                  pass.cold);
    }
  });
}

}  // namespace voxlane::resizing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
