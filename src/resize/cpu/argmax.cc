// Finds the largest channel of a resize, without storing the channels. A tile goes through the
// resize's own passes for one channel after another, most promising first, until none of the rest
// can win anywhere in it.

#include <cmath>
#include <numeric>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "resize/cpu/argmax.cc"
#include <hwy/foreach_target.h>

#include "resize/cpu/passes-inl.h"
#include "simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::resizing::HWY_NAMESPACE {
namespace {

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

/// Raises each channel's peak to its largest element in a box.
template <class T, class Real>
void find_peaks(const Box& box, Real* peaks) {
  Box by_channel{peaks, dtype_of<Real>, box.extents, {}};
  by_channel.strides[channel_axis] = 1;
  LoopNest nest = loops_over(box, by_channel);
  const Loop row = nest.pop_least([](const Loop& loop) { return std::abs(loop.from); });
  const Wide<Real> d;
  constexpr int64_t width = lanes<Wide<Real>>;
  const bool fills_vectors = row.from == 1 && row.extent >= width;
  // A tile's rows are too short for the processor to find its way to the next.
  const int64_t ahead = (row.to == 0 ? box.strides[channel_axis] * int64_t{sizeof(T)} : 2048);

  for (const Offsets at : nest) {
    const T* from = static_cast<const T*>(box.data) + at.from;
    Real* to = peaks + at.to;
    const auto read = [&](int64_t i) HWY_ATTR VOXLANE_INLINED {
      i = std::min(i, row.extent - width);
      prefetch(from + i, ahead);
      return at_most(d, load(d, from + i));
    };
    if (fills_vectors && row.to == 0) {
      auto even = hn::Set(d, *to);
      auto odd = even;
      for (int64_t i = 0; i < row.extent; i += 2 * width) {
        even = hn::Max(even, read(i));
        odd = hn::Max(odd, read(i + width));
      }
      *to = hn::GetLane(hn::MaxOfLanes(d, hn::Max(even, odd)));
    } else if (fills_vectors) {
      for (int64_t i = 0; i < row.extent; i += width) {
        Real* own = to + std::min(i, row.extent - width);
        hn::StoreU(hn::Max(hn::LoadU(d, own), read(i)), d, own);
      }
    } else {
      for (int64_t i = 0; i < row.extent; ++i, from += row.from, to += row.to)
        *to = std::max(*to, hn::GetLane(at_most(Single<Real>(), load(Single<Real>(), from))));
    }
  }
}

/// No blend of elements up to `peak` is above this. Its weights and sums are rounded nine times.
template <class Real>
Real ceiling_of(Real peak) {
  using Limits = std::numeric_limits<Real>;
  return peak + (16 * Limits::epsilon() * std::abs(peak) + Limits::min());
}

/// The leading channel at each output of a tile, in whole vectors.
template <class Real>
struct Leaders {
  Real* values;
  Real* channels;
  int64_t count;
};

/// Lets one channel's blends compete, once they are rounded to T. A NaN beats any number, and a tie
/// goes to the lower channel. Returns the least of the leading numbers.
template <class T, class Real>
Real compete(Real* blends, Real channel, Leaders<Real> leaders) {
  const Wide<Real> d;
  constexpr int width = lanes<Wide<Real>>;
  std::fill(blends + leaders.count, blends + round_up(leaders.count, width), blends[0]);
  const auto own = hn::Set(d, channel);
  auto least = hn::Set(d, std::numeric_limits<Real>::infinity());
  for (int64_t at = 0; at < leaders.count; at += width) {
    T rounded[width];
    store(hn::Load(d, blends + at), d, rounded);
    const auto value = load(d, rounded);
    const auto leading = hn::Load(d, leaders.values + at);
    const auto leader = hn::Load(d, leaders.channels + at);
    const auto at_least = hn::Or(value >= leading, hn::IsNaN(value));
    const auto no_more = hn::Or(value <= leading, hn::IsNaN(leading));
    const auto wins = hn::Or(hn::And(at_least, own < leader), hn::Not(no_more));
    const auto best = blend_lanes(wins, value, leading);
    hn::Store(best, d, leaders.values + at);
    hn::Store(blend_lanes(wins, own, leader), d, leaders.channels + at);
    least = blend_lanes(best < least, best, least);
  }
  return hn::GetLane(hn::MinOfLanes(d, least));
}

template <class Real>
struct TypedLoops {
  void (*find_peaks)(const Box&, Real*);
  Real (*compete)(Real*, Real, Leaders<Real>);
};

template <class Real>
void find_argmax(const Problem& problem, const TileTask& task, TypedLoops<Real> loops) {
  constexpr Real infinity = std::numeric_limits<Real>::infinity();
  const int64_t count = volume(extents_of(task.tile));
  const int64_t room = round_up(count, lanes<Wide<Real>>);
  auto* memory = buffer_at<Real>(task.own, 0);
  const Leaders<Real> leaders{memory, memory + room, count};
  std::fill_n(leaders.values, room, -infinity);
  std::fill_n(leaders.channels, room, infinity);

  Region footprint;
  for (int axis = 0; axis < box_rank; ++axis)
    footprint[axis] = problem.footprint(axis, task.tile[axis]);
  const int64_t channels = problem.input.extents[channel_axis];
  Real floor = -infinity;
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
      floor = loops.compete(static_cast<Real*>(blend_passes(problem, own).data),
                            static_cast<Real>(channel), leaders);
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
