// Finds the largest channel of a resize, without storing the channels. A tile goes through the
// resize's own passes for one channel after another, most promising first, until none of the rest
// can win anywhere in it.

#include <cmath>
#include <numeric>

#include "core/scalar.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "resize/cpu/argmax.cc"
#include <hwy/foreach_target.h>

#include "resize/cpu/passes-inl.h"
#include "simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::resizing::HWY_NAMESPACE {
namespace {

#include "resize/argmax-body.h"

constexpr int channel_axis = 1;

/// So many channels are ranked at a time, on the stack.
constexpr int ranked_channels = 1024;

/// Infinity for what a blend may turn into NaN, which wins: a NaN, and what is or may overflow to
/// minus infinity.
template <class D>
HWY_INLINE hn::Vec<D> at_most(D d, hn::Vec<D> value) {
  using Limits = std::numeric_limits<hn::TFromD<D>>;
  return blend_lanes(value >= hn::Set(d, Limits::lowest() / 2), value,
                     hn::Set(d, Limits::infinity()));
}

/// The peaks of a line of vectors, from offset 0 to `last`. `later` is a line to prefetch.
template <class T>
HWY_INLINE auto peaks_along(const T* from, int64_t last, int64_t step, const void* later) {
  const Wide<RealFor<T>> d;
  const auto read = [&](int64_t at) HWY_ATTR VOXLANE_INLINED {
    prefetch(later, at * int64_t{sizeof(T)});
    return at_most(d, load(d, from + at));
  };
  auto even = read(last);
  auto odd = even;
  for (int64_t at = 0; at < last; at += 2 * step) {
    even = hn::Max(even, read(at));
    odd = hn::Max(odd, read(std::min(at + step, last)));
  }
  return hn::Max(even, odd);
}

/// Raises each channel's peak to its largest element in a box, which it reads in memory order.
template <class T, class Real>
void find_peaks(const Box& box, Real* peaks) {
  const Wide<Real> d;
  constexpr int64_t width = lanes<Wide<Real>>;
  Box by_channel{peaks, dtype_of<Real>, box.extents, {}};
  by_channel.strides[channel_axis] = 1;
  LoopNest nest = sorted_by(&Loop::from, loops_over(box, by_channel));
  const Loop row = nest.pop();
  const bool fills_vectors = row.from == 1 && row.extent >= width;
  const bool across_channels = fills_vectors && row.to == 1;
  const Loop pixels = across_channels ? nest.pop() : Loop{};

  // A tile's lines are too short for the processor to find its way from one to the next.
  constexpr int64_t lines_ahead = 3;                     // 1 to 10 time alike.
  auto ahead = nest.slice({lines_ahead, nest.steps()});  // Past the end, it starts again.
  const auto* data = static_cast<const T*>(box.data);
  for (const Offsets at : nest) {
    const T* line = data + at.from;
    const T* later = data + (*ahead).from;
    ++ahead;
    if (across_channels && pixels.from > 0) {
      for (int64_t next = 0; next < row.extent; next += width) {
        const int64_t c = std::min(next, row.extent - width);
        const int64_t last = (pixels.extent - 1) * pixels.from;
        hn::StoreU(
            hn::Max(hn::LoadU(d, peaks + c), peaks_along(line + c, last, pixels.from, later + c)),
            d, peaks + c);
      }
    } else if (fills_vectors && !across_channels) {
      const auto peak = hn::MaxOfLanes(d, peaks_along(line, row.extent - width, width, later));
      peaks[at.to] = std::max(peaks[at.to], hn::GetLane(peak));
    } else {
      for (int64_t pixel = 0; pixel < pixels.extent; ++pixel, line += pixels.from) {
        for (int64_t i = 0; i < row.extent; ++i) {
          Real& peak = peaks[at.to + i * row.to];
          const Single<Real> one;
          peak = std::max(peak, hn::GetLane(at_most(one, load(one, line + i * row.from))));
        }
      }
    }
  }
}

/// No blend of elements up to `peak` is above this. Its weights and sums are rounded nine times.
template <class Real>
Real ceiling_of(Real peak) {
  using Limits = std::numeric_limits<Real>;
  return peak + (16 * Limits::epsilon() * std::abs(peak) + Limits::min());
}

/// The leading channel at each output of a tile, in whole groups of vectors.
template <class Real>
struct Leaders {
  /// Most groups of a channel that is not skipped still lose everywhere, which one test shows.
  static constexpr int vectors = 4;
  static constexpr int64_t group = vectors * lanes<Wide<Real>>;

  Real* values;
  Real* channels;
  int64_t count;
};

/// Lets one channel's blends compete, once they are rounded to T. Returns the least of the leading
/// values, if none is NaN.
template <class T, class Real>
Real compete(const Real* blends, Real channel, bool is_first, Leaders<Real> leaders) {
  const Wide<Real> d;
  constexpr int width = lanes<Wide<Real>>;
  constexpr int vectors = Leaders<Real>::vectors;
  const auto own = hn::Set(d, channel);
  auto least = hn::Set(d, std::numeric_limits<Real>::infinity());
  HWY_ALIGN Real tail[Leaders<Real>::group];
  for (int64_t first = 0; first < leaders.count; first += Leaders<Real>::group) {
    const Real* from = blends + first;
    if (HWY_UNLIKELY(first + Leaders<Real>::group > leaders.count)) {
      std::fill(std::copy(from, blends + leaders.count, tail), std::end(tail), *from);
      from = tail;
    }
    Real* leads = leaders.values + first;
    Real* channels = leaders.channels + first;
    hn::Vec<Wide<Real>> values[vectors];
    auto loses = hn::Not(hn::FirstN(d, 0));
    VOXLANE_UNROLL for (int i = 0; i < vectors; ++i) {
      T rounded[width];
      store(hn::Load(d, from + i * width), d, rounded);
      values[i] = load(d, rounded);
      if (!is_first) loses = hn::And(loses, values[i] < hn::Load(d, leads + i * width));
    }
    if (is_first) {
      store_all<vectors>(values, d, leads);
      VOXLANE_UNROLL for (int i = 0; i < vectors; ++i) hn::Store(own, d, channels + i * width);
    } else if (!hn::AllTrue(d, loses)) {
      VOXLANE_UNROLL for (int i = 0; i < vectors; ++i) {
        const auto lead = hn::Load(d, leads + i * width);
        const auto leader = hn::Load(d, channels + i * width);
        const auto wins = takes_lead(values[i], own, lead, leader);
        hn::Store(blend_lanes(wins, values[i], lead), d, leads + i * width);
        hn::Store(blend_lanes(wins, own, leader), d, channels + i * width);
      }
    }
    const auto lead = [&](int i)
                          HWY_ATTR VOXLANE_INLINED { return hn::Load(d, leads + i * width); };
    least = hn::Min(least, hn::Min(hn::Min(lead(0), lead(1)), hn::Min(lead(2), lead(3))));
  }
  return hn::GetLane(hn::MinOfLanes(d, least));
}

template <class Real>
struct TypedLoops {
  void (*find_peaks)(const Box&, Real*);
  Real (*compete)(const Real*, Real, bool, Leaders<Real>);
};

template <class Real>
void find_argmax(const Problem& problem, const TileTask& task, TypedLoops<Real> loops) {
  constexpr Real infinity = std::numeric_limits<Real>::infinity();
  const int64_t count = volume(extents_of(task.tile));
  const int64_t room = round_up(count, Leaders<Real>::group);
  static_assert(2 * Leaders<Real>::group * sizeof(Real) <= own_spare_bytes);
  auto* memory = buffer_at<Real>(task.own, 0);
  const Leaders<Real> leaders{memory, memory + room, count};

  Region footprint;
  for (int axis = 0; axis < box_rank; ++axis)
    footprint[axis] = problem.footprint(axis, task.tile[axis]);
  const int64_t channels = problem.input.extents[channel_axis];
  Real floor = -infinity;
  bool is_first = true;
  bool may_hold_nan = false;
  for (int64_t first = 0; first < channels; first += ranked_channels) {
    footprint[channel_axis] = {first, std::min(first + ranked_channels, channels)};
    Real peaks[ranked_channels];
    int16_t places[ranked_channels];
    const std::span ranking(places, footprint[channel_axis].size());
    std::fill_n(peaks, ranking.size(), -infinity);
    loops.find_peaks(problem.input.at(task.input, footprint), peaks);
    std::iota(ranking.begin(), ranking.end(), 0);
    std::ranges::sort(ranking, [&](int a, int b) { return peaks[a] > peaks[b]; });

    for (const int place : ranking) {
      if (ceiling_of(peaks[place]) < floor) break;
      const int64_t channel = first + place;
      TileTask own = task;
      own.input =
          advance(task.input, problem.input.dtype, channel * problem.input.strides[channel_axis]);
      const Real least =
          loops.compete(static_cast<Real*>(blend_passes(problem, own).data),
                        static_cast<Real>(channel), std::exchange(is_first, false), leaders);
      may_hold_nan |= ceiling_of(peaks[place]) == infinity;
      if (!may_hold_nan) floor = least;
    }
  }
  write_box<Real>(Box::dense(leaders.channels, dtype_of<Real>, extents_of(task.tile)),
                  problem.output.at(task.output, task.tile));
}

void argmax_any_tile(const Problem& problem, const TileTask& task) {
  VOXLANE_ASSERT(problem.order.channel_axis() == channel_axis && problem.keeps_result);
  visit_blendable(problem.input.dtype, [&]<class T>() HWY_ATTR {
    using Real = RealFor<T>;
    find_argmax<Real>(problem, task, {find_peaks<T, Real>, compete<T, Real>});
  });
}

}  // namespace
}  // namespace voxlane::resizing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::resizing {

void argmax_tile(Isa isa, const Problem& problem, const TileTask& task) {
  VOXLANE_CHOOSE(isa, argmax_any_tile)(problem, task);
}

}  // namespace voxlane::resizing
#endif
