#include "grid_sample/sorting.h"

#include <limits>
#include <utility>

namespace voxlane::sampling {
namespace {

// These decide the order of sums, so none of them comes from the machine.

/// Of what is read, or summed at once. Less stays in the last-level cache.
constexpr int64_t least_sorted_bytes = 16 << 20;
constexpr int64_t channels_per_tile = 16;
/// To sort a point and its result misses the cache about this often.
constexpr int64_t misses_per_sort = 4;
/// A cache line of float32. Points that are sparser share few of those in any order.
constexpr int64_t most_voxels_per_point = 16;

/// A warp has as many long axes as its input, and so many points that their copies would outgrow
/// it. It is hardly ever scattered, and must not have to make room for those.
bool looks_like_a_warp(const Problem& p) {
  const int64_t copied_per_point = p.channels + 2 * p.rank + 1;  // With the grid's, and its place.
  return std::ranges::count_if(p.output_size, [](int64_t size) { return size > 1; }) >= p.rank &&
         p.point_count > p.voxels() * p.channels / copied_per_point;
}

/// Each row of a stencil is in another cache line, and so is each channel unless they lie last.
bool reads_far_apart(const Problem& p) {
  const bool has_planes = p.channel_stride != 1 && p.reading != Reading::packed;
  const int64_t rows = p.channels * p.stencil() / p.filter.taps;
  return p.filter.blends() && !p.votes && has_planes && p.channels > 1 && rows > misses_per_sort &&
         p.voxels() * p.channels > least_sorted_bytes / size_of(p.dtype);
}

PointTensor list_of(const Problem& p, int64_t components) {
  return PointTensor::of(
      {p.real, {1, components, p.point_count}, {components * p.point_count, 1, components}},
      row_major);
}

}  // namespace

bool Sorting::may_pay(const Problem& problem, Passes passes) {
  const Problem& p = problem;
  if (p.points.source != Source::grid || p.batch == 0 || p.has_tiles || p.joins_items() ||
      p.point_count < p.voxels() / most_voxels_per_point ||
      p.point_count > std::numeric_limits<int32_t>::max() || looks_like_a_warp(p)) {
    return false;
  }
  const int64_t summed = p.voxels() * std::min(p.channels, channels_per_tile) * size_of(p.real);
  return (passes.scatters && summed > least_sorted_bytes) || (passes.reads && reads_far_apart(p));
}

Sorting::Sorting(const Problem& problem, Passes passes, const Machine& machine,
                 ScratchLayout& shared) {
  const int64_t points = problem.point_count;
  items_ = problem.grid_batch;
  // A part has counts of its own, which must not outnumber its points.
  parts_ = std::min(ceil_div(machine.threads, items_), ceil_div(points, sort_buckets));
  counts_at_ = shared.add(tasks() * sort_buckets * int64_t{sizeof(int32_t)});
  places_at_ = shared.add(items_ * points * int64_t{sizeof(int32_t)});
  const auto add_copy = [&](int64_t rows) {
    return shared.add(rows * points * size_of(problem.real) + cache_line);
  };
  grid_at_ = add_copy(items_ * problem.rank);
  output_at_ = add_copy(problem.batch * problem.channels);
  if (problem.is_backward && passes.reads) gradient_at_ = add_copy(items_ * problem.rank);
}

Problem Sorting::as_sorted(const Problem& problem) {
  Problem sorted = problem;
  sorted.grid = list_of(problem, problem.rank);
  if (problem.grid_batch == 1) sorted.grid.batch_stride = 0;
  sorted.output = list_of(problem, problem.channels);
  sorted.strips = Strips::none(problem.blocks());
  return sorted;
}

// A counting sort, which keeps the order within a bucket however the points are parted.
bool Sorting::find_places(Isa isa, const Team& team, const Call& call) const {
  bool scattered = false;
  team.for_each(std::min<int64_t>(tasks(), 1), [&](int64_t /*task*/, std::byte* scratch) {
    scattered = are_scattered(isa, call, scratch);
  });
  if (!scattered) return false;

  const int64_t points = call.problem.point_count;
  const auto counts_of = [&](int64_t task) {
    return buffer_at<int32_t>(team.shared(), counts_at_) + task * sort_buckets;
  };
  const auto for_each_part = [&](const auto& visit) {
    team.for_each(tasks(), [&](int64_t task, std::byte* scratch) {
      const int64_t item = task / parts_;
      visit(item, share(points, parts_, task % parts_), counts_of(task),
            buffer_at<int32_t>(team.shared(), places_at_) + item * points, scratch);
    });
  };
  for_each_part(
      [&](int64_t item, Range part, int32_t* counts, int32_t* buckets, std::byte* memory) {
        find_buckets(isa, call, item, part, buckets, memory);
        std::fill_n(counts, sort_buckets, 0);
        for (int64_t point = part.begin; point < part.end; ++point) ++counts[buckets[point]];
      });
  for (int64_t first = 0; first < tasks(); first += parts_) {
    int32_t next = 0;
    for (int bucket = 0; bucket < sort_buckets; ++bucket) {
      for (int64_t task = first; task < first + parts_; ++task)
        next += std::exchange(counts_of(task)[bucket], next);
    }
  }
  for_each_part([](int64_t, Range part, int32_t* next, int32_t* places, std::byte*) {
    for (int64_t point = part.begin; point < part.end; ++point)
      places[point] = next[places[point]]++;
  });
  return true;
}

void Sorting::move(Isa isa, const Team& team, const Problem& problem, Way way, const Copy& copy,
                   int64_t batch) const {
  const int64_t points = problem.point_count;
  team.for_each(batch * parts_, [&](int64_t task, std::byte* scratch) {
    const int64_t item = task / parts_;
    const int32_t* places = buffer_at<int32_t>(team.shared(), places_at_) + item % items_ * points;
    move_sorted(isa, problem, way, copy, item, share(points, parts_, task % parts_), places,
                scratch);
  });
}

}  // namespace voxlane::sampling
