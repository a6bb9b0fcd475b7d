// Filters one axis by any table.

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
/// Up to two chunks of four vectors, finding an output's span costs as much as its sums.
constexpr int max_short_vectors = 8;
/// Up to a chunk at each end of a run goes through the cache, which is then a quarter at most.
constexpr int min_streamed_chunks = 8;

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
  const int64_t origin = table.footprint(outputs).begin;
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
                             const TapTable& table, Range outputs, Traffic traffic) {
  const Span* spans = table.spans();
  const int64_t origin = spans[outputs.begin].first;
  const int64_t from_bytes = step.from * int64_t{sizeof(From)};
  for (int64_t output = outputs.begin; output < outputs.end; ++output, to += step.to) {
    const Span span = spans[output];
    const Span next = spans[std::min(output + 1, outputs.end - 1)];
    const From* first = from + (span.first - origin) * step.from;
    const Real* weights = table.weights<Real>() + span.weights;
    const Range fresh{std::max(span.count, next.first - span.first),
                      traffic.reads_memory ? next.first + next.count - span.first : 0};
    const auto prefetch_fresh = [=]<int Elements>(int64_t at) HWY_ATTR VOXLANE_INLINED {
      for (int64_t k = fresh.begin; k < fresh.end; ++k) {
        prefetch_lines<Elements * sizeof(From)>(first + at, k * from_bytes);
      }
    };
    Range streamed;
    if constexpr (std::is_same_v<To, Real>) {
      constexpr int chunk = 4 * lanes<Wide<Real>>;
      if (traffic.streams && run >= min_streamed_chunks * chunk) streamed = whole_lines(to, run);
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
                 if (traffic.writes_memory)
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
                      Range outputs, Traffic traffic) {
  if (table.widest() > max_serial_taps)
    return blend_wide<Real>(from, to, step, run, table, outputs);
  if (run <= max_short_vectors * lanes<Wide<Real>> && !traffic.writes_memory)
    return blend_short<Real>(from, to, step, run, table, outputs);
  blend_long<Real>(from, to, step, run, table, outputs, traffic);
}

/// The outputs from `first` on whose lines fit a strip. One output always does.
Range next_strip(const TapTable& table, int64_t first, int64_t end, int64_t run) {
  constexpr int64_t square = 8;  // The side of what is transposed in registers.
  const int64_t most = std::max(strip_elements / run / square * square, square);
  Range strip{first, std::min(first + most, end)};
  const int64_t room = most + table.widest();
  while (table.footprint(strip).size() > room) strip.end -= strip.size() > 2 * square ? square : 1;
  return strip;
}

template <class Real>
void blend_strips_of(const TapTable& table, const Pass& pass) {
  auto* inputs = static_cast<Real*>(pass.strips.inputs);
  auto* results = static_cast<Real*>(pass.strips.results);
  for_each_strip(
      pass.sweep, pass.outputs(),
      [&](int64_t first) {
        return next_strip(table, first, pass.outputs().end, pass.sweep.run).end;
      },
      [&](Range own) { return table.footprint(own); },
      [&](const Strip& strip) HWY_ATTR {
        if (strip.read_along.extent > 0) {
          read_matrix(advance(pass.from.data, pass.from.dtype, strip.at.from), pass.from.dtype,
                      inputs, strip.read_lines, strip.read_along);
        }
        blend<Real>(inputs, results, {strip.run, strip.run}, strip.run, table, strip.outputs, {});
        write_matrix(results, advance(pass.to.data, pass.to.dtype, strip.at.to), pass.to.dtype,
                     strip.written_lines, strip.written_along);
      });
}

}  // namespace

void blend_strips(const Problem& problem, const Pass& pass) {
  VOXLANE_ASSERT(!pass.is_fused() && pass.sweep.run < Sweep::short_run);
  visit_real(problem.real, [&]<class Real>() HWY_ATTR {
    blend_strips_of<Real>(problem.tables[pass.axis], pass);
  });
}

// Where runs follow each other, the same tap of consecutive outputs is one long run.
void blend_uniform(const Problem& problem, const Pass& pass) {
  const Sweep& sweep = pass.sweep;
  VOXLANE_ASSERT(!pass.is_fused() && sweep.step.from == sweep.run && sweep.step.to == sweep.run);
  const TapTable& table = problem.tables[pass.axis];
  const Range all = pass.outputs();
  const Range uniform = uniform_outputs(problem, pass);
  const std::pair<Range, int64_t> parts[] = {
      {{all.begin, uniform.begin}, sweep.run},
      {{uniform.begin, uniform.begin + 1}, sweep.run * uniform.size()},
      {{uniform.end, all.end}, sweep.run}};
  LoopNest lines = sweep.outer;
  lines.push(sweep.lines);
  visit_types(problem, pass, [&]<class Real, class From, class To>() HWY_ATTR {
    for (const Offsets at : lines) {
      for (const auto& [outputs, run] : parts) {
        if (outputs.empty()) continue;
        const int64_t skipped = table.footprint(outputs).begin - table.footprint(all).begin;
        blend<Real>(
            static_cast<const From*>(pass.from.data) + at.from + skipped * sweep.run,
            static_cast<To*>(pass.to.data) + at.to + (outputs.begin - all.begin) * sweep.run,
            sweep.step, run, table, outputs, {});
      }
    }
  });
}

void blend_runs(const Problem& problem, const Pass& pass) {
  VOXLANE_ASSERT(!pass.is_fused() && !pass.sweep.transposes());
  visit_types(problem, pass, [&]<class Real, class From, class To>() HWY_ATTR {
    for (const Offsets at : pass.sweep.outer) {
      blend<Real>(static_cast<const From*>(pass.from.data) + at.from,
                  static_cast<To*>(pass.to.data) + at.to, pass.sweep.step, pass.sweep.run,
                  problem.tables[pass.axis], pass.outputs(), pass.traffic);
    }
  });
}

}  // namespace voxlane::resizing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
