// Linear interpolation on two axes at once. Only the result is stored, in the order of memory, and
// neighbours on the inner axis that lie in one cell share its loads and its first blend.

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "resize/cpu/cells.cc"
#include <hwy/foreach_target.h>

#include "resize/cpu/passes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::resizing::HWY_NAMESPACE {
namespace {

/// The outputs along the inner axis for one output of the outer.
template <class Real>
struct Line {
  /// At the first tap and the first output.
  const void* from;
  void* to;
  std::array<Real, 2> outer_weights{1, 0};
  bool streams = false;
};

/// Lines that advance together, a cell at a time. The processor fetches only so far ahead of each
/// stream of addresses, so it takes several to keep memory busy.
template <class Real>
struct Bundle {
  std::span<const Line<Real>> lines;
  int64_t run;
  int outer_taps;
  int64_t outer_step;

  std::span<const Span> spans;
  const Real* weights;
  Offsets step;
  /// In bytes, what to prefetch.
  Offsets ahead;

  /// From a line's start, of an output's first tap and of itself.
  Offsets offsets(int64_t index) const {
    return {(spans[index].first - spans[0].first) * step.from, index * step.to};
  }
};

template <class D, class Tap>
HWY_INLINE hn::Vec<D> weigh(D d, int count, const hn::TFromD<D>* weights, const Tap& tap) {
  if (count == 0) return hn::Zero(d);
  const auto first = hn::Mul(tap(0), hn::Set(d, weights[0]));
  return count == 1 ? first : hn::MulAdd(tap(1), hn::Set(d, weights[1]), first);
}

/// One output, with any count of taps and any run.
template <class From, class To, class Real>
HWY_NOINLINE void blend_edge(const Bundle<Real> bundle, int64_t index) {
  const Span span = bundle.spans[index];
  const Offsets cell = bundle.offsets(index);
  const auto blend_run = [=]<class D>(D d, Line<Real> line) HWY_ATTR VOXLANE_INLINED {
    for (int64_t next = 0; next < bundle.run; next += lanes<D>) {
      const int64_t at = std::min(next, bundle.run - lanes<D>);
      const From* from = static_cast<const From*>(line.from) + cell.from + at;
      const auto blend_outer = [&](int k) HWY_ATTR VOXLANE_INLINED {
        return weigh(d, bundle.outer_taps, line.outer_weights.data(),
                     [&](int j) HWY_ATTR VOXLANE_INLINED {
                       return load(d, from + k * bundle.step.from + j * bundle.outer_step);
                     });
      };
      store(settle_nans(weigh(d, span.count, bundle.weights + span.weights, blend_outer)), d,
            static_cast<To*>(line.to) + cell.to + at);
    }
  };
  // Only a tile that was cut across its runs has less than a vector.
  for (const auto line : bundle.lines)
    bundle.run >= lanes<Wide<Real>> ? blend_run(Wide<Real>(), line)
                                    : blend_run(Single<Real>(), line);
}

/// Some `Vectors` of the `Outputs` that share two taps, from `at` on in each line. Without a
/// `Fused` axis there is one slice to read, and otherwise two.
template <int Outputs, int Vectors, bool Fused, bool Settles, class From, class To, class Real>
HWY_INLINE void blend_block(const Bundle<Real>& bundle, Offsets at,
                            const hn::Vec<Wide<Real>>* weights) {
  const Wide<Real> d;
  constexpr int width = lanes<Wide<Real>>;
  constexpr int bytes = Vectors * width * sizeof(To);
  const Line<Real>* line = bundle.lines.data();
  do {
    const From* from = static_cast<const From*>(line->from) + at.from;
    const From* rows[] = {from, from + bundle.step.from, from + bundle.outer_step,
                          from + (bundle.outer_step + bundle.step.from)};
    hn::Vec<Wide<Real>> sums[Outputs * Vectors];
    VOXLANE_UNROLL for (int v = 0; v < Vectors; ++v) {
      hn::Vec<Wide<Real>> taps[2];
      VOXLANE_UNROLL for (int k = 0; k < 2; ++k) {
        taps[k] = load(d, rows[k] + v * width);
        if constexpr (Fused) {
          taps[k] = hn::MulAdd(load(d, rows[k + 2] + v * width), hn::Set(d, line->outer_weights[1]),
                               hn::Mul(taps[k], hn::Set(d, line->outer_weights[0])));
        }
      }
      VOXLANE_UNROLL for (int i = 0; i < Outputs; ++i) sums[i * Vectors + v] =
          hn::MulAdd(taps[1], weights[2 * i + 1], hn::Mul(taps[0], weights[2 * i]));
    }
    // A NaN among the taps reaches every output, so the first tells.
    if (Settles && HWY_UNLIKELY(has_nan<Vectors>(sums))) {
      VOXLANE_UNROLL for (auto& sum : sums) sum = settle_nans(sum);
    }
    // A lone output is of an axis that shrinks, where all taps are new. Otherwise the last is.
    constexpr int read = Fused ? 4 : 2;
    VOXLANE_UNROLL for (int k = Outputs == 1 ? 0 : read - 1; Vectors > 1 && k < read; ++k)
        prefetch_lines<Vectors * width * sizeof(From)>(rows[k], bundle.ahead.from);

    To* to = static_cast<To*>(line->to) + at.to;
    To* targets[] = {to, to + bundle.step.to};
    constexpr bool can_stream = std::is_same_v<To, Real> && bytes >= cache_line;
    if (can_stream && line->streams) {
      VOXLANE_UNROLL for (int i = 0; i < Outputs; ++i)
          store_all<Vectors, can_stream>(sums + i * Vectors, d, targets[i]);
    } else {
      VOXLANE_UNROLL for (int i = 0; i < Outputs; ++i) {
        prefetch_lines<bytes>(targets[i], bundle.ahead.to);
        store_all<Vectors>(sums + i * Vectors, d, targets[i]);
      }
    }
  } while (++line != bundle.lines.data() + bundle.lines.size());
}

/// Along a run of at least one vector.
template <int Outputs, bool Fused, bool Settles, class From, class To, class Real>
HWY_INLINE void blend_cell(const Bundle<Real>& bundle, int64_t index) {
  constexpr int width = lanes<Wide<Real>>;
  hn::Vec<Wide<Real>> weights[2 * Outputs];
  VOXLANE_UNROLL for (int i = 0; i < 2 * Outputs; ++i) weights[i] =
      hn::Set(Wide<Real>(), bundle.weights[bundle.spans[index].weights + i]);
  const Offsets cell = bundle.offsets(index);
  int64_t at = 0;
  for (; at + 4 * width <= bundle.run; at += 4 * width)
    blend_block<Outputs, 4, Fused, Settles, From, To>(bundle, {cell.from + at, cell.to + at},
                                                      weights);
  for (; at < bundle.run; at += width) {
    const int64_t last = std::min(at, bundle.run - width);
    blend_block<Outputs, 1, Fused, Settles, From, To>(bundle, {cell.from + last, cell.to + last},
                                                      weights);
  }
}

template <bool Fused, bool Settles, class From, class To, class Real>
HWY_NOINLINE void blend_bundle(const Bundle<Real> bundle) {
  const bool full = bundle.outer_taps == (Fused ? 2 : 1) && bundle.run >= lanes<Wide<Real>>;
  for (int64_t index = 0, count = std::ssize(bundle.spans); index < count; ++index) {
    const Span* span = &bundle.spans[index];
    if (HWY_UNLIKELY(!full || span->count != 2)) {
      blend_edge<From, To>(bundle, index);
    } else if (index + 1 < count && span[1].first == span->first && span[1].count == 2) {
      blend_cell<2, Fused, Settles, From, To>(bundle, index++);
    } else {
      blend_cell<1, Fused, Settles, From, To>(bundle, index);
    }
  }
}

/// Along a long run; otherwise whole steps, so that it lands on a tap.
int64_t bytes_ahead(int64_t step_bytes, int64_t run_bytes) {
  constexpr int64_t least = 32 * lanes<Wide<uint8_t>>;  // Eight blocks of four vectors.
  constexpr int64_t page = 4096;
  return step_bytes > 0 && run_bytes < page ? round_up(least, step_bytes) : least;
}

/// `blend_bundle` for the types of a pass, without a fused axis and with one.
template <class Real>
using Blends = std::array<void (*)(Bundle<Real>), 2>;

template <bool Settles, class Real, class From, class To>
constexpr Blends<Real> blends_for{blend_bundle<false, Settles, From, To, Real>,
                                  blend_bundle<true, Settles, From, To, Real>};

template <class Real>
HWY_NOINLINE void blend_lines(const Problem& problem, const Pass& pass, Blends<Real> blends) {
  const int64_t from_size = size_of(pass.from.dtype);
  const int64_t to_size = size_of(pass.to.dtype);
  const int outer = pass.outer;
  const Sweep& sweep = pass.sweep;
  const TapTable& outer_table = problem.tables[outer];
  const TapTable& table = problem.tables[pass.axis];
  const bool fused = pass.is_fused();
  const Range outputs = fused ? pass.tile[outer] : Range{0, 1};
  const int64_t taps_per_output =
      std::max<int64_t>((table.inputs() + table.outputs() / 2) / table.outputs(), 1);
  const int64_t run_bytes = sweep.run * to_size;
  Bundle<Real> bundle{
      .lines = {},
      .run = sweep.run,
      .outer_taps = 1,
      .outer_step = fused ? pass.from.strides[outer] : 0,
      .spans = {table.spans() + pass.outputs().begin, static_cast<size_t>(pass.outputs().size())},
      .weights = table.weights<Real>(),
      .step = sweep.step,
      .ahead = {bytes_ahead(taps_per_output * sweep.step.from * from_size, run_bytes),
                bytes_ahead(2 * sweep.step.to * to_size, run_bytes)}};
  const bool can_stream = pass.traffic.writes_memory && pass.to.dtype == dtype_of<Real> &&
                          (sweep.run | sweep.step.to) * to_size % cache_line == 0;

  std::array<Line<Real>, 4> lines;
  int count = 0;
  const auto flush = [&] {
    if (count == 0) return;
    bundle.lines = std::span(lines).first(std::exchange(count, 0));
    // At an end of the outer axis, the one tap is taken as it is.
    const bool lone = bundle.outer_taps == 1 && lines[0].outer_weights[0] == 1;
    blends[lone ? 0 : 1](bundle);
  };
  LoopNest nest = sweep.outer;
  nest.push(sweep.lines);
  for (const Offsets at : nest) {
    for (int64_t output = outputs.begin; output < outputs.end; ++output) {
      Line<Real> line{.from = advance(pass.from.data, pass.from.dtype, at.from),
                      .to = advance(pass.to.data, pass.to.dtype,
                                    at.to + (output - outputs.begin) * pass.to.strides[outer])};
      if (fused) {
        const Span span = outer_table.spans()[output];
        const int64_t slices = span.first - outer_table.spans()[outputs.begin].first;
        line.from = advance(line.from, pass.from.dtype, slices * bundle.outer_step);
        std::copy_n(outer_table.weights<Real>() + span.weights, span.count,
                    line.outer_weights.begin());
        if (span.count != 2 || bundle.outer_taps != 2) flush();
        bundle.outer_taps = span.count;
      }
      line.streams = can_stream && problem.streaming.includes(count) &&
                     reinterpret_cast<std::uintptr_t>(line.to) % cache_line == 0;
      lines[count++] = line;
      // With one streaming line to a bundle, doubling a volume takes up to 1.4 times as long on a
      // Zen 5, though a Zen 3 gains up to a sixth.
      if (count == std::ssize(lines)) flush();
    }
  }
  flush();
}

}  // namespace

void blend_cells(const Problem& problem, const Pass& pass) {
  VOXLANE_ASSERT(problem.tables[pass.axis].widest() <= 2);
  VOXLANE_ASSERT(!pass.is_fused() || problem.tables[pass.outer].widest() <= 2);
  visit_types(problem, pass, [&]<class Real, class From, class To>() HWY_ATTR {
    // Integers hold no NaN, and bfloat16 is rounded to a single one. Later passes all read Real.
    constexpr bool keeps_nans =
        !std::is_integral_v<From> && !std::is_integral_v<To> && !std::is_same_v<To, BFloat16>;
    constexpr auto first = blends_for<keeps_nans, Real, From, To>;
    constexpr auto later = blends_for<(keeps_nans && !std::is_same_v<From, Real>), Real, From, To>;
    blend_lines<Real>(problem, pass, pass.is_first ? first : later);
  });
}

}  // namespace voxlane::resizing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
