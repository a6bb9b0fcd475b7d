// Puts scattered points in the order in which the input lies in memory: see Sorting.

#include <cmath>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/sort.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

PointRun run_from(int64_t first, int64_t end) {
  return {first, static_cast<int>(std::min<int64_t>(end - first, block_points))};
}

template <class Real>
void fetch_run(const Call& call, int64_t item, PointRun run, Block<Real>& block) {
  fetch(call, Place(item, {&run, 1}), block);
}

template <class Real>
bool has_far_neighbours(const Call& call, std::byte* memory) {
  constexpr int samples = 8;
  constexpr double far = 16;  // Elements, so that two points share no cache line.
  const Problem& problem = call.problem;
  Block<Real>& block = *Scratch<Real>(problem, memory).blocks;
  int balance = 0;
  for (int sample = 0; sample < samples; ++sample) {
    const int64_t first = share(problem.grid_batch * problem.point_count, samples, sample).begin;
    fetch_run(call, first / problem.point_count,
              run_from(first % problem.point_count, problem.point_count), block);
    for (int point = 1; point < block.count; ++point) {
      const auto jumps = [&](const Axis& axis) {
        const Real* x = block.coordinate[axis.component] + point;
        return std::abs(x[0] - x[-1]) * axis.units.rate() > far;
      };
      balance +=
          std::any_of(problem.axes.begin(), problem.axes.begin() + problem.rank, jumps) ? 1 : -1;
    }
  }
  return balance > 0;
}

/// Any bucket gives the right result, so a point outside simply goes with the nearest element.
template <class Real>
void find_block_buckets(const Problem& problem, Block<Real>& block) {
  const Wide<Real> d;
  const auto set = [&](double value) HWY_ATTR { return hn::Set(d, static_cast<Real>(value)); };
  Real* sums = block.bias;
  std::fill_n(sums, block_points, 0);
  double per_element = sort_buckets;
  for (const Axis& axis : std::span(problem.axes.data(), problem.rank)) {
    per_element /= static_cast<double>(axis.size);
    const auto rate = set(axis.units.rate());
    const auto start = set(axis.units.shift * axis.units.rate() + axis.units.offset);
    const auto last = set(axis.boundary.last);
    const auto step = set(per_element);
    for (int at = 0; at < block.count; at += group<Real>) {
      const auto x = hn::MulAdd(hn::Load(d, block.coordinate[axis.component] + at), rate, start);
      const auto cell = hn::IfThenElseZero(hn::Gt(x, hn::Zero(d)), hn::Floor(hn::Min(x, last)));
      hn::Store(hn::MulAdd(cell, step, hn::Load(d, sums + at)), d, sums + at);
    }
  }
  for (int at = 0; at < block.count; at += group<Real>) {
    hn::Store(truncate(d, hn::Min(hn::Load(d, sums + at), set(sort_buckets - 1))),
              hn::Rebind<int32_t, Wide<Real>>(), block.origin + at);
  }
}

template <class Real>
void move_runs(Way way, const SortedCopy& copy, int64_t item, Range points, const int32_t* places,
               Real* staged) {
  constexpr int points_ahead = 24;  // About as many misses as a core can wait for.
  const int64_t width = copy.sorted.row.from;
  Real* sorted = static_cast<Real*>(copy.sorted_data) + item * copy.sorted.batch_stride;
  for (int64_t first = points.begin; first < points.end; first += block_points) {
    const PointRun run = run_from(first, points.end);
    for (int64_t done = 0; done < width; done += staged_channels) {
      const Range components{done, std::min(done + staged_channels, width)};
      const int64_t count = components.size();
      const auto staging = Staging<Real>::by_point(staged, static_cast<int>(count));
      if (way == Way::in) read_points(copy.tensor, copy.data, item, {&run, 1}, components, staging);
      Lookahead next =
          look_at(copy.tensor, copy.data, item,
                  {std::min(first + block_points, points.end - 1), block_points}, components);
      for (int64_t i = 0; i < run.count; ++i) {
        next.step();
        const Real* later =
            sorted + places[std::min(first + i + points_ahead, points.end - 1)] * width + done;
        prefetch(later);
        prefetch(later + count - 1);
        Real* own = sorted + places[first + i] * width + done;
        Real* beside = staged + i * count;
        copy_few(way == Way::in ? beside : own, count, way == Way::in ? own : beside);
      }
      if (way == Way::out) write_points(staging, copy.tensor, copy.data, item, run, components);
    }
  }
}

bool test_scatter(const Call& call, std::byte* memory) {
  return visit_real(call.problem.real,
                    [&]<class Real>() HWY_ATTR { return has_far_neighbours<Real>(call, memory); });
}

void find_buckets_of(const Call& call, int64_t item, Range points, int32_t* buckets,
                     std::byte* memory) {
  visit_real(call.problem.real, [&]<class Real>() HWY_ATTR {
    Block<Real>& block = *Scratch<Real>(call.problem, memory).blocks;
    for (int64_t first = points.begin; first < points.end; first += block_points) {
      fetch_run(call, item, run_from(first, points.end), block);
      find_block_buckets(call.problem, block);
      std::copy_n(block.origin, block.count, buckets + first);
    }
  });
}

void move_part(const Problem& problem, Way way, const SortedCopy& copy, int64_t item, Range points,
               const int32_t* places, std::byte* memory) {
  visit_real(problem.real, [&]<class Real>() HWY_ATTR {
    move_runs(way, copy, item, points, places, Scratch<Real>(problem, memory).values);
  });
}

}  // namespace
}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

bool are_scattered(Isa isa, const Call& call, std::byte* memory) {
  return VOXLANE_CHOOSE(isa, test_scatter)(call, memory);
}

void find_buckets(Isa isa, const Call& call, int64_t item, Range points, int32_t* buckets,
                  std::byte* memory) {
  VOXLANE_CHOOSE(isa, find_buckets_of)(call, item, points, buckets, memory);
}

void move_sorted(Isa isa, const Problem& problem, Way way, const SortedCopy& copy, int64_t item,
                 Range points, const int32_t* places, std::byte* memory) {
  VOXLANE_CHOOSE(isa, move_part)(problem, way, copy, item, points, places, memory);
}

}  // namespace voxlane::sampling
#endif
