// Linear interpolation on two axes at once. Only the result is stored, in the order of memory, and
// neighbours on the inner axis that lie in one cell share its loads and its first blend.

#include "core/team.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "resize/cpu/cells.cc"
#include <hwy/foreach_target.h>

#include "resize/cpu/passes-inl.h"
#include "simd/stream-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::resizing::HWY_NAMESPACE {
namespace {

/// The outputs along the inner axis for one output of the outer.
template <class Real, class From, class To>
struct Line {
  /// At the first tap and the first output.
  const From* from;
  To* to;
  int64_t run;

  int outer_taps;
  const Real* outer_weights;
  int64_t outer_step;

  std::span<const Span> spans;
  const Real* weights;
  Offsets step;
  /// In bytes, what to prefetch.
  Offsets ahead;

  const From* first_tap(const Span& span) const {
    return from + (span.first - spans[0].first) * step.from;
  }
};

template <class D, class Tap>
HWY_INLINE hn::Vec<D> weigh(D d, int count, const hn::TFromD<D>* weights, const Tap& tap) {
  if (count == 0) return hn::Zero(d);
  const auto first = hn::Mul(tap(0), hn::Set(d, weights[0]));
  return count == 1 ? first : hn::MulAdd(tap(1), hn::Set(d, weights[1]), first);
}

/// One output, with any count of taps and any run.
template <class Real, class From, class To>
HWY_NOINLINE void blend_edge(Line<Real, From, To> line, int64_t index) {
  const Span span = line.spans[index];
  const From* from = line.first_tap(span);
  To* to = line.to + index * line.step.to;
  cover<1>(Wide<Real>(), line.run, [=]<int>(auto d, int64_t at) HWY_ATTR VOXLANE_INLINED {
    const auto blend_outer = [&](int k) HWY_ATTR VOXLANE_INLINED {
      return weigh(d, line.outer_taps, line.outer_weights, [&](int j) HWY_ATTR VOXLANE_INLINED {
        return load(d, from + at + k * line.step.from + j * line.outer_step);
      });
    };
    store(settle_nans(weigh(d, span.count, line.weights + span.weights, blend_outer)), d, to + at);
  });
}

/// `Outputs` that share their two taps, along a run of at least one vector. Without a `Paired` axis
/// there is one slice to read, and otherwise two.
template <int Outputs, bool Paired, bool Streams, bool Settles, class Real, class From, class To>
HWY_INLINE void blend_cell(const Line<Real, From, To>& line, const hn::Vec<Wide<Real>>* outer,
                           const From* from, const Real* own_weights, To* to) {
  const Wide<Real> d;
  constexpr int width = lanes<Wide<Real>>;
  hn::Vec<Wide<Real>> weights[2 * Outputs];
  VOXLANE_UNROLL for (int i = 0; i < 2 * Outputs; ++i) weights[i] = hn::Set(d, own_weights[i]);
  const From* rows[] = {opaque(from), opaque(from + line.step.from), opaque(from + line.outer_step),
                        opaque(from + line.outer_step + line.step.from)};
  To* targets[] = {opaque(to), opaque(to + line.step.to)};

  const auto blend = [&]<int Vectors>(int64_t at) HWY_ATTR VOXLANE_INLINED {
    hn::Vec<Wide<Real>> sums[Outputs][Vectors];
    VOXLANE_UNROLL for (int v = 0; v < Vectors; ++v) {
      hn::Vec<Wide<Real>> taps[2];
      VOXLANE_UNROLL for (int k = 0; k < 2; ++k) {
        taps[k] = load(d, rows[k] + at + v * width);
        if constexpr (Paired)
          taps[k] = hn::MulAdd(load(d, rows[k + 2] + at + v * width), outer[1],
                               hn::Mul(taps[k], outer[0]));
      }
      VOXLANE_UNROLL for (int i = 0; i < Outputs; ++i) sums[i][v] =
          hn::MulAdd(taps[1], weights[2 * i + 1], hn::Mul(taps[0], weights[2 * i]));
    }
    if constexpr (Settles) {
      VOXLANE_UNROLL for (int i = 0; i < Outputs * Vectors; ++i) sums[i / Vectors][i % Vectors] =
          settle_nans(sums[i / Vectors][i % Vectors]);
    }
    VOXLANE_UNROLL for (int i = 0; i < Outputs; ++i)
        store_all<Vectors, Streams>(sums[i], d, targets[i] + at);
  };
  // A cache line at a time, which is what a streaming store has to fill.
  constexpr int vectors = std::clamp<int>(cache_line / sizeof(To) / width, 1, 4);
  int64_t at = 0;
  for (; at + vectors * width <= line.run; at = opaque(at + vectors * width)) {
    // A lone output is of an axis that shrinks, where both taps are new.
    VOXLANE_UNROLL for (int k = Outputs - 1; k < (Paired ? 4 : 2); k += Outputs)
        prefetch(rows[k] + at, line.ahead.from);
    VOXLANE_UNROLL for (int i = 0; i < (Streams ? 0 : Outputs); ++i)
        prefetch(targets[i] + at, line.ahead.to);
    blend.template operator()<vectors>(at);
  }
  for (; !Streams && at < line.run; at += width)
    blend.template operator()<1>(std::min(at, line.run - width));
}

template <bool Paired, bool Streams, bool Settles, class Real, class From, class To>
HWY_NOINLINE void blend_line(const Line<Real, From, To> line) {
  const Wide<Real> d;
  const bool full = line.outer_taps == (Paired ? 2 : 1) && line.run >= lanes<Wide<Real>>;
  const hn::Vec<Wide<Real>> outer[] = {hn::Set(d, full ? line.outer_weights[0] : 0),
                                       hn::Set(d, full && Paired ? line.outer_weights[1] : 0)};
  for (int64_t index = 0, count = std::ssize(line.spans); index < count; ++index) {
    const Span* span = &line.spans[index];
    if (HWY_UNLIKELY(!full || span->count != 2)) {
      blend_edge(line, index);
      continue;
    }
    const From* from = line.first_tap(*span);
    To* to = line.to + index * line.step.to;
    if (index + 1 < count && span[1].first == span->first && span[1].count == 2) {
      blend_cell<2, Paired, Streams, Settles>(line, outer, from, line.weights + span->weights, to);
      ++index;
    } else {
      blend_cell<1, Paired, Streams, Settles>(line, outer, from, line.weights + span->weights, to);
    }
  }
}

/// For a contiguous line that streaming stores cannot write in place, since it is not aligned or
/// not of their type: goes through L1 a few outputs at a time.
template <class Real, class From, class To, class Blend>
void stream_staged(const Line<Real, From, To>& line, const Blend& blend, To* staged) {
  const int64_t most = staged_elements / line.run / 2 * 2;
  for (int64_t first = 0, count = std::ssize(line.spans); first < count; first += most) {
    Line<Real, From, To> part = line;
    part.spans = line.spans.subspan(first, std::min(most, count - first));
    part.from = line.first_tap(part.spans[0]);
    part.to = staged;
    part.ahead.to = 0;
    blend(part);
    stream_bytes(staged, line.to + first * line.run,
                 std::ssize(part.spans) * line.run * sizeof(To));
  }
}

/// Whole steps, so that it lands on a tap, and enough of them to hide the latency.
int64_t bytes_ahead(int64_t step_bytes) {
  constexpr int64_t least = 1024;
  return step_bytes > 0 ? round_up(least, step_bytes) : least;
}

template <bool Settles, class Real, class From, class To>
void blend_lines(const Pass& pass, const Sweep& sweep, int outer, int inner) {
  const TapTable& outer_table = pass.problem.tables[outer];
  const TapTable& table = pass.problem.tables[inner];
  const bool paired = !outer_table.is_identity();
  const Range outputs = paired ? pass.tile[outer] : Range{0, 1};
  const int64_t taps_per_output =
      std::max<int64_t>((table.inputs() + table.outputs() / 2) / table.outputs(), 1);
  static constexpr Real one = 1;
  Line<Real, From, To> line{
      .from = nullptr,
      .to = nullptr,
      .run = sweep.run,
      .outer_taps = 1,
      .outer_weights = &one,
      .outer_step = paired ? pass.from.strides[outer] : 0,
      .spans = {table.spans() + pass.tile[inner].begin,
                static_cast<size_t>(pass.tile[inner].size())},
      .weights = table.weights<Real>(),
      .step = sweep.step,
      .ahead = {bytes_ahead(taps_per_output * sweep.step.from * int64_t{sizeof(From)}),
                bytes_ahead(2 * sweep.step.to * int64_t{sizeof(To)})}};
  constexpr bool can_stream = std::is_same_v<To, Real>;
  const int64_t run_bytes = sweep.run * int64_t{sizeof(To)};
  const bool streams_in_place = pass.cold.streams && can_stream &&
                                (sweep.run | sweep.step.to) * int64_t{sizeof(To)} % cache_line == 0;
  const bool can_stage = pass.cold.streams && sweep.step.to == sweep.run &&
                         2 * sweep.run <= staged_elements &&
                         std::ssize(line.spans) * run_bytes >= 4096;

  for (const Offsets at : sweep.outer) {
    for (int64_t output = outputs.begin; output < outputs.end; ++output) {
      line.from = static_cast<const From*>(pass.from.data) + at.from;
      line.to = static_cast<To*>(pass.to.data) + at.to +
                (output - outputs.begin) * pass.to.strides[outer];
      if (paired) {
        const Span span = outer_table.spans()[output];
        line.from += (span.first - outer_table.spans()[outputs.begin].first) * line.outer_step;
        line.outer_taps = span.count;
        line.outer_weights = outer_table.weights<Real>() + span.weights;
      }
      // At an end of the outer axis, the one tap is taken as it is.
      const bool lone = line.outer_taps == 1 && line.outer_weights[0] == 1;
      const auto cached = lone ? blend_line<false, false, Settles, Real, From, To>
                               : blend_line<true, false, Settles, Real, From, To>;
      const auto streamed = lone ? blend_line<false, can_stream, Settles, Real, From, To>
                                 : blend_line<true, can_stream, Settles, Real, From, To>;
      if (streams_in_place && whole_lines(line.to, line.run).begin == 0) {
        streamed(line);
      } else if (can_stage) {
        stream_staged(line, cached,
                      buffer_at<To>(pass.scratch, pass.problem.memory.transposed_output));
      } else {
        cached(line);
      }
    }
  }
}

}  // namespace

void blend_cells(const Pass& pass, int outer, int inner) {
  Box from = pass.from;
  Box to = pass.to;
  if (!pass.problem.tables[outer].is_identity()) from.extents[outer] = to.extents[outer] = 1;
  Sweep sweep(from, to, inner);
  sweep.outer.push(sweep.lines);
  visit_types(pass, [&]<class Real, class From, class To>() HWY_ATTR {
    // Integers hold no NaN, and bfloat16 is rounded to a single one. Later passes all read Real.
    constexpr bool keeps_nans =
        !std::is_integral_v<From> && !std::is_integral_v<To> && !std::is_same_v<To, BFloat16>;
    if (pass.is_first) return blend_lines<keeps_nans, Real, From, To>(pass, sweep, outer, inner);
    blend_lines<keeps_nans && !std::is_same_v<From, Real>, Real, From, To>(pass, sweep, outer,
                                                                           inner);
  });
}

}  // namespace voxlane::resizing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
