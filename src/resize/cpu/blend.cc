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

/// Up to two chunks of four vectors, finding an output's span costs as much as its sums.
constexpr int max_short_vectors = 8;
/// Or in a line of a few pages, where there is little to prefetch.
constexpr int64_t max_short_line = 8192;
/// Up to a chunk at each end of a run goes through the cache, which is then a quarter at most.
constexpr int min_streamed_chunks = 8;

/// `sum_taps` for consecutive outputs that have the same weights, so that each load serves them
/// all: row r is tap r - j of output j. Leaves the sums by output, then by vector.
template <int Outputs, int Vectors, class D, class From>
HWY_INLINE void sum_sliding(D d, const From* row, int64_t step, const hn::TFromD<D>* weights,
                            int count, hn::Vec<D>* sums) {
  VOXLANE_ASSERT(count >= Outputs);
  hn::Vec<D> held[Outputs];
  std::fill_n(held, Outputs, hn::Zero(d));
  // Adds a row to the outputs from `first` to `last`, and starts the last one if it `starts`.
  const auto add_row = [&](int first, int last, bool starts) HWY_ATTR VOXLANE_INLINED {
    VOXLANE_UNROLL for (int j = Outputs - 1; j > 0; --j) held[j] = held[j - 1];
    if (first == 0) held[0] = hn::Set(d, *weights++);
    VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) {
      const auto tap = load(d, row + i * lanes<D>);
      VOXLANE_UNROLL for (int j = first; j <= last; ++j) {
        auto& sum = sums[j * Vectors + i];
        sum = starts && j == last ? hn::Mul(tap, held[j]) : hn::MulAdd(tap, held[j], sum);
      }
    }
    row += step;
  };
  VOXLANE_UNROLL for (int j = 0; j < Outputs; ++j) add_row(0, j, true);
  for (int k = Outputs; k < count; ++k) add_row(0, Outputs - 1, false);
  VOXLANE_UNROLL for (int j = 1; j < Outputs; ++j) add_row(j, Outputs - 1, false);
}

template <int Outputs, int Vectors, class D, class From>
void sum_pairwise(D d, const From* row, int64_t step, const hn::TFromD<D>* weights, int count,
                  hn::Vec<D>* sums) {
  hn::Vec<D> part[Outputs * Vectors];
  if (count <= max_serial_taps) {
    sum_sliding<Outputs, Vectors>(d, row, step, weights, count, part);
    VOXLANE_UNROLL for (int i = 0; i < Outputs * Vectors; ++i) sums[i] = part[i];
    return;
  }
  const int half = count / 2;
  sum_pairwise<Outputs, Vectors>(d, row, step, weights, half, sums);
  sum_pairwise<Outputs, Vectors>(d, row + half * step, step, weights + half, count - half, part);
  VOXLANE_UNROLL for (int i = 0; i < Outputs * Vectors; ++i) sums[i] = hn::Add(sums[i], part[i]);
}

template <class Real, class From, class To>
HWY_NOINLINE void blend_wide(const From* from, To* to, Offsets step, int64_t run,
                             const TapTable& table, Range outputs) {
  const int64_t origin = table.footprint(outputs).begin;
  for (int64_t output = outputs.begin; output < outputs.end; ++output, to += step.to) {
    const Span span = table.spans()[output];
    // Several vectors hide the latency of the sums. Other types are too rare here to earn that
    // code.
    constexpr int unroll = std::is_same_v<From, To> && std::is_same_v<To, Real> ? 4 : 1;
    for_each_vector<unroll>(Wide<Real>(), run, [&]<int Vectors, class D>(D d, int64_t at) HWY_ATTR {
      hn::Vec<D> sums[Vectors];
      std::fill_n(sums, Vectors, hn::Zero(d));
      if (span.count > 0) {
        sum_pairwise<1, Vectors>(d, from + at + (span.first - origin) * step.from, step.from,
                                 table.weights<Real>() + span.weights, span.count, sums);
      }
      settle_all<Vectors>(sums);
      store_all<Vectors>(sums, d, to + at);
    });
  }
}

// Two pipes with a latency of four need eight sums in flight, which also leaves AVX2 enough
// registers.
constexpr int block_outputs = 4;
constexpr int block_vectors = 2;

/// For the outputs of a convolution, a block at a time. Each prefetches the rows that the next
/// adds.
template <class Real>
HWY_NOINLINE void blend_blocks(const Real* from, Real* to, Offsets step, int64_t run,
                               const Real* weights, int count, int64_t outputs, Traffic traffic) {
  const Wide<Real> d;
  constexpr int chunk = block_vectors * lanes<Wide<Real>>;
  constexpr int64_t size = sizeof(Real);
  VOXLANE_ASSERT(run >= chunk && outputs >= block_outputs);
  for (int64_t next = 0; next < outputs; next += block_outputs) {
    const int64_t output = std::min(next, outputs - block_outputs);
    for (int64_t done = 0; done < run; done += chunk) {
      const int64_t at = std::min(done, run - chunk);
      const Real* first = from + output * step.from + at;
      Real* target = to + output * step.to + at;
      VOXLANE_UNROLL for (int j = block_outputs; j < 2 * block_outputs; ++j) {
        if (traffic.reads_memory)
          prefetch_lines<chunk * size>(first, (count - 1 + j) * step.from * size);
        if (traffic.writes_memory) prefetch_lines<chunk * size>(target, j * step.to * size);
      }
      const auto finish = [&](hn::Vec<Wide<Real>>* sums) HWY_ATTR VOXLANE_INLINED {
        settle_all<block_outputs * block_vectors>(sums);
        VOXLANE_UNROLL for (int j = 0; j < block_outputs; ++j)
            store_all<block_vectors>(sums + j * block_vectors, d, target + j * step.to);
      };
      if (count <= max_serial_taps) {
        hn::Vec<Wide<Real>> sums[block_outputs * block_vectors];
        sum_sliding<block_outputs, block_vectors>(d, first, step.from, weights, count, sums);
        finish(sums);
      } else {
        hn::Vec<Wide<Real>> sums[block_outputs * block_vectors];
        sum_pairwise<block_outputs, block_vectors>(d, first, step.from, weights, count, sums);
        finish(sums);
      }
    }
  }
}

/// For runs of a few vectors: each vector goes down all the outputs.
template <class Real, class From, class To>
HWY_NOINLINE void blend_short(const From* from, To* to, Offsets step, int64_t run,
                              const TapTable& table, Range outputs) {
  const std::span<const Span> spans(table.spans() + outputs.begin, outputs.size());
  const Real* weights = table.weights<Real>();
  const int64_t origin = spans[0].first;
  for_each_vector<4>(
      Wide<Real>(), run, [=]<int Vectors, class D>(D d, int64_t at) HWY_ATTR VOXLANE_INLINED {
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
      for_each_vector<4>(Wide<Real>(), part.size(),
                         [=]<int Vectors, class D>(D d, int64_t at) HWY_ATTR VOXLANE_INLINED {
                           at += part.begin;
                           prefetch_fresh.template operator()<Vectors * lanes<D>>(at);
                           if (traffic.writes_memory)
                             prefetch_lines<Vectors * lanes<D> * sizeof(To)>(
                                 to + at, step.to * int64_t{sizeof(To)});
                           sum_taps<Vectors>(d, first + at, step.from, weights, span.count,
                                             to + at);
                         });
    }
  }
}

template <class Real, class From, class To>
HWY_INLINE void blend_each(const From* from, To* to, Offsets step, int64_t run,
                           const TapTable& table, Range outputs, Traffic traffic) {
  if (table.widest() > max_serial_taps)
    return blend_wide<Real>(from, to, step, run, table, outputs);
  const bool is_small = outputs.size() * run * int64_t{sizeof(To)} <= max_short_line;
  if (is_small || (run <= max_short_vectors * lanes<Wide<Real>> && !traffic.writes_memory))
    return blend_short<Real>(from, to, step, run, table, outputs);
  blend_long<Real>(from, to, step, run, table, outputs, traffic);
}

/// Each output is a weighted sum of consecutive runs of `run` elements. `from` and `to` are the
/// first input and output of `outputs`.
template <class Real, class From, class To>
HWY_INLINE void blend(const From* from, To* to, Offsets step, int64_t run, const TapTable& table,
                      Range outputs, Traffic traffic) {
  if constexpr (std::is_same_v<From, Real> && std::is_same_v<To, Real>) {
    const Range uniform = table.uniform_among(outputs);
    if (uniform.size() >= block_outputs && table.widest() >= block_outputs &&
        run >= block_vectors * lanes<Wide<Real>>) {
      const auto from_at = [&](int64_t output) {
        return from +
               (table.spans()[output].first - table.spans()[outputs.begin].first) * step.from;
      };
      const auto to_at = [&](int64_t output) { return to + (output - outputs.begin) * step.to; };
      const Span span = table.spans()[uniform.begin];
      blend_blocks(from_at(uniform.begin), to_at(uniform.begin), step, run,
                   table.weights<Real>() + span.weights, span.count, uniform.size(), traffic);
      for (const Range end :
           {Range{outputs.begin, uniform.begin}, Range{uniform.end, outputs.end}}) {
        if (!end.empty())
          blend_each<Real>(from_at(end.begin), to_at(end.begin), step, run, table, end, traffic);
      }
      return;
    }
  }
  blend_each<Real>(from, to, step, run, table, outputs, traffic);
}

constexpr Range shifted(Range range, int64_t by) { return {range.begin + by, range.end + by}; }

/// The outputs from `first` on whose lines fit a strip. One output always does.
Range next_strip(const TapTable& table, int64_t first, int64_t end, const Sweep& sweep) {
  constexpr int64_t square = 8;  // The side of what is transposed in registers.
  // Few lines may be longer, up to half the strip.
  const int64_t elements =
      strip_elements * std::max<int64_t>(Sweep::max_lines / 2 / sweep.lines.extent, 1);
  const int64_t most = std::max(elements / sweep.run / square * square, square);
  Range strip{first, std::min(first + most, end)};
  const int64_t room = most + table.widest();
  for (int64_t inputs = 0; (inputs = table.footprint(strip).size()) > room;) {
    const int64_t fewer = std::max<int64_t>(strip.size() * room / inputs, 1);
    strip.end = first + (fewer > square ? fewer / square * square : fewer);
  }
  return strip;
}

template <class Real>
void blend_strips_of(const TapTable& table, const Pass& pass) {
  auto* inputs = static_cast<Real*>(pass.strips.inputs);
  auto* results = static_cast<Real*>(pass.strips.results);
  for_each_strip(
      pass.sweep, pass.outputs(),
      [&](int64_t first) { return next_strip(table, first, pass.outputs().end, pass.sweep).end; },
      [&](Range own) { return table.footprint(own); },
      [&](const Strip& strip) HWY_ATTR {
        if (strip.read_along.extent > 0) {
          read_matrix(advance(pass.from.data, pass.from.dtype, strip.at.from), pass.from.dtype,
                      inputs, strip.read_lines, strip.read_along);
        }
        // Part of a vector is padded. What that spills, the next output overwrites.
        const int64_t padded = std::max<int64_t>(strip.run, std::min(4, lanes<Wide<Real>>));
        blend<Real>(inputs, results, {strip.run, strip.run}, padded, table, strip.outputs, {});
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
  const Range uniform = table.uniform_among(all);
  const auto from_of = [&](Range outputs) {
    return pass.from.slice(pass.axis,
                           shifted(table.footprint(outputs), -table.footprint(all).begin));
  };
  const auto to_of = [&](Range outputs) {
    return pass.to.slice(pass.axis, shifted(outputs, -all.begin));
  };

  LoopNest lines = sweep.outer;
  lines.push(sweep.lines);
  visit_types(problem, pass, [&]<class Real, class From, class To>() HWY_ATTR {
    const auto* from = static_cast<const From*>(from_of(uniform).data);
    auto* to = static_cast<To*>(to_of(uniform).data);
    for (const Offsets at : lines) {
      blend_each<Real>(from + at.from, to + at.to, sweep.step, sweep.run * uniform.size(), table,
                       {uniform.begin, uniform.begin + 1}, {});
    }
  });
  for (const Range end : {Range{all.begin, uniform.begin}, Range{uniform.end, all.end}}) {
    if (end.empty()) continue;
    Region tile = pass.tile;
    tile[pass.axis] = end;
    const Box from = from_of(end);
    const Box to = to_of(end);
    (sweep.transposes() ? blend_strips : blend_runs)(
        problem, {{pass.axis}, tile, from, to, sweep, {}, pass.is_first, pass.strips, 0});
  }
}

void blend_sparse(const Problem& problem, const Pass& pass) {
  const TapTable& table = problem.tables[pass.axis];
  const Range outputs = pass.outputs();
  const auto tapped = table.tapped_among(outputs);
  const int64_t origin = table.footprint(outputs).begin;
  const int64_t run = pass.sweep.run;
  VOXLANE_ASSERT(!pass.is_fused() && pass.sweep.step.from == run && pass.sweep.step.to == run);
  LoopNest lines = pass.sweep.outer;
  lines.push(pass.sweep.lines);
  visit_types(problem, pass, [&]<class Real, class From, class To>() HWY_ATTR {
    for (const Offsets at : lines) {
      const From* from = static_cast<const From*>(pass.from.data) + at.from;
      To* to = static_cast<To*>(pass.to.data) + at.to;
      fill_zeros(reinterpret_cast<uint8_t*>(to), outputs.size() * run * int64_t{sizeof(To)});
      for (const int64_t output : tapped) {
        const Span span = table.spans()[output];
        for (int64_t i = 0; i < run; ++i) {
          sum_taps<1>(Single<Real>(), from + (span.first - origin) * run + i, run,
                      table.weights<Real>() + span.weights, span.count,
                      to + (output - outputs.begin) * run + i);
        }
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
