// Moves per-point data between tensors and a block, and makes the coordinates that no grid holds.

#include <cmath>
#include <utility>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/fetch.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

/// Calls `visit(positions, at, end)` for each part of the block that lies in one row of the output,
/// with the positions of its first vector. Affine maps count from the output's centre.
template <int Rank, int Inner, class Real, class Visit>
HWY_INLINE void for_each_output_row(const Problem& problem, std::span<const PointRun> runs,
                                    const Visit& visit) {
  const Wide<Real> d;
  std::array<Real, Rank> centres{};
  for (int axis = 0; problem.is_affine() && axis < Rank; ++axis) {
    centres[axis] = static_cast<Real>(centre(problem.whole_size[axis]) -
                                      static_cast<double>(problem.window_start[axis]));
  }

  for_each_stretch<Rank>(problem, runs,
                         [&](const auto& index, int at, int end) HWY_ATTR VOXLANE_INLINED {
                           hn::Vec<Wide<Real>> positions[Rank];
                           VOXLANE_UNROLL for (int axis = 0; axis < Rank; ++axis) positions[axis] =
                               hn::Set(d, static_cast<Real>(index[axis]) - centres[axis]);
                           positions[Inner] = hn::Add(positions[Inner], hn::Iota(d, 0));
                           visit(positions, at, end);
                         });
}

template <int Rank, int Inner, class Real>
void store_positions(const Problem& problem, std::span<const PointRun> runs, Block<Real>& block) {
  const Wide<Real> d;
  for_each_output_row<Rank, Inner, Real>(
      problem, runs, [&](auto* positions, int at, int end) HWY_ATTR VOXLANE_INLINED {
        for (; at < end; at += group<Real>) {
          VOXLANE_UNROLL for (int axis = 0; axis < Rank; ++axis)
              hn::StoreU(positions[axis], d, block.position[axis] + at);
          positions[Inner] = hn::Add(positions[Inner], hn::Set(d, group<Real>));
        }
      });
}

template <int Rank, int Inner, class Real>
void displace(const Problem& problem, std::span<const PointRun> runs, const Field<Real>& field,
              Block<Real>& block) {
  const Wide<Real> d;
  const Real* vectors[Rank];
  Real* coordinates[Rank];
  for (int axis = 0; axis < Rank; ++axis) {
    vectors[axis] = field[problem.points.component(axis, Rank)];
    coordinates[axis] = block.coordinate[problem.points.component(axis, Rank)];
  }
  for_each_output_row<Rank, Inner, Real>(
      problem, runs, [&](auto* positions, int at, int end) HWY_ATTR VOXLANE_INLINED {
        for (; at < end; at += group<Real>) {
          VOXLANE_UNROLL for (int axis = 0; axis < Rank; ++axis)
              hn::StoreU(hn::Add(hn::LoadU(d, vectors[axis] + at), positions[axis]), d,
                         coordinates[axis] + at);
          positions[Inner] = hn::Add(positions[Inner], hn::Set(d, group<Real>));
        }
      });
}

/// Judged from the whole output, so that a window of it has the same bits.
template <class Real>
bool lands_on_elements(const Problem& problem, const Real* row) {
  const auto is_whole = [](double value) { return value == std::floor(value); };
  double first = row[problem.rank];
  for (int along = 0; along < problem.rank; ++along) {
    if (problem.whole_size[along] > 1 && !is_whole(row[along])) return false;
    first -= row[along] * centre(problem.whole_size[along]);
  }
  return is_whole(first);
}

template <class Real>
void read_map(const Call& call, int64_t item, Block<Real>& block) {
  const Problem& problem = call.problem;
  const int rank = problem.rank;
  constexpr int columns = max_axes + 1;
  double theta[max_axes * columns];
  const PointTensor& tensor = problem.grid;
  read_matrix(advance(call.grid, tensor.dtype, item * tensor.batch_stride), tensor.dtype, theta,
              {rank, tensor.row.from, columns}, {rank + 1, tensor.component_stride, 1});
  block.on_elements = true;
  for (const Axis& axis : std::span(problem.axes.data(), rank)) {
    const AffineRow row(problem, axis, theta + axis.component * columns);
    std::copy_n(row.factors.begin(), rank, block.map[axis.component]);
    block.map[axis.component][rank] = static_cast<Real>(row.start);
    block.on_elements &= lands_on_elements(problem, block.map[axis.component]);
  }
}

/// Sums in the order of the axes, whatever the visit's, so that no stride changes a point.
template <int Rank, int Inner, class Real>
void apply_map(const Problem& problem, std::span<const PointRun> runs, Block<Real>& block) {
  const Wide<Real> d;
  for_each_output_row<Rank, Inner, Real>(
      problem, runs, [&](auto* positions, int64_t at, int64_t end) HWY_ATTR VOXLANE_INLINED {
        hn::Vec<Wide<Real>> starts[Rank];
        hn::Vec<Wide<Real>> factors[Rank][Rank];
        VOXLANE_UNROLL for (int component = 0; component < Rank; ++component) {
          const Real* row = block.map[component];
          VOXLANE_UNROLL for (int along = 0; along < Rank; ++along) factors[component][along] =
              hn::Set(d, row[along]);
          starts[component] = hn::Set(d, row[Rank]);
          VOXLANE_UNROLL for (int along = 0; along < Inner; ++along) starts[component] =
              hn::MulAdd(positions[along], factors[component][along], starts[component]);
        }
        for (; at < end; at += group<Real>, positions[Inner] += hn::Set(d, group<Real>)) {
          VOXLANE_UNROLL for (int component = 0; component < Rank; ++component) {
            auto x = starts[component];
            VOXLANE_UNROLL for (int along = Inner; along < Rank; ++along) x =
                hn::MulAdd(positions[along], factors[component][along], x);
            hn::StoreU(x, d, block.coordinate[component] + at);
          }
        }
      });
}

/// A slab's points come in short runs, for which `read_matrix` would spend longer choosing a loop
/// than running it.
template <class Real>
HWY_INLINE void copy_run(const Real* from, int64_t count, Loop across, Real* to) {
  for (int64_t c = 0; c < across.extent; ++c, from += across.from, to += across.to)
    copy_few(from, count, to);
}

/// Likewise for the points of a grid, whose `Rank` components lie side by side.
template <int Rank, class Real>
HWY_NOINLINE void split_runs(const Real* grid, std::span<const PointRun> runs, Real* to) {
  for (const PointRun& run : runs) {
    const Real* from = grid + run.first * Rank;
    for_each_vector<1>(
        Wide<Real>(), run.count, [=]<int, class D>(D d, int64_t at) HWY_ATTR VOXLANE_INLINED {
          hn::Vec<D> v[Rank];
          load_interleaved<Rank>(d, from + Rank * at, v);
          VOXLANE_UNROLL for (int k = 0; k < Rank; ++k) hn::StoreU(v[k], d, to + k * pitch + at);
        });
    to += run.count;
  }
}

/// Scattered points come in runs of one or two. Many misses are in flight at once only if no branch
/// depends on their lengths, so they are listed first.
constexpr int short_run = 4;

template <class T, class Real>
HWY_NOINLINE void gather_points(const T* from, std::span<const PointRun> runs, Loop points,
                                Loop across, Real* to) {
  int64_t offsets[block_points + short_run];
  int64_t* next = offsets;
  for (const PointRun& run : runs) {
    VOXLANE_UNROLL for (int i = 0; i < short_run; ++i) next[i] = (run.first + i) * points.from;
    for (int i = short_run; i < run.count; ++i) next[i] = (run.first + i) * points.from;
    next += run.count;
  }
  if (across.from == 1 && across.to == 1 && across.extent >= 4) {
    for (int64_t i = 0; i < points.extent; ++i, to += points.to) {
      for_each_vector<1>(Wide<Real>(), across.extent,
                         [&]<int>(auto d, int64_t at) HWY_ATTR VOXLANE_INLINED {
                           hn::StoreU(load(d, from + offsets[i] + at), d, to + at);
                         });
    }
    return;
  }
  for (int64_t c = 0; c < across.extent; ++c, from += across.from, to += across.to) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < points.extent; ++i) to[i * points.to] =
        load_one<Real>(from + offsets[i]);
  }
}

/// A grid's components lie in planes, or side by side. Then the axes take turns on one stream,
/// which the processor's own prefetcher runs ahead of.
template <class Real>
void look_past(const Call& call, const Place& place, Block<Real>& block) {
  const PointTensor& grid = call.problem.grid;
  const bool follows = !call.problem.is_affine() && place.following < call.problem.point_count;
  const int64_t size = size_of(grid.dtype);
  const int64_t start =
      place.item * grid.batch_stride + (follows ? grid.offset_of(place.following) : 0);
  const int64_t apart = grid.row.from == 1 ? grid.component_stride : group<Real>;
  block.next_grid_step = follows ? grid.row.from * size : 0;
  for (int axis = 0; axis < max_axes; ++axis) {
    block.next_grid[axis] = simd::beyond(call.grid, follows ? (start + axis * apart) * size : 0);
  }
}

template <class Real>
void number_items(int64_t item_points, std::span<const PointRun> runs, Block<Real>& block) {
  const hn::Rebind<int32_t, Wide<Real>> di;
  int32_t* next = block.item;
  for (const PointRun& run : runs) {
    auto item = static_cast<int32_t>(run.first / item_points);
    int64_t end = item_points - run.first % item_points;
    for (int64_t at = 0; at < run.count; at = std::exchange(end, end + item_points), ++item) {
      for (; at < std::min<int64_t>(end, run.count); at += group<Real>)
        hn::StoreU(hn::Set(di, item), di, next + at);
    }
    next += run.count;
  }
  hn::StoreU(hn::Set(di, next[-1]), di, next);
}

void read_any_box(const Box& from, const Box& to) {
  visit_real(to.dtype, [&]<class Real>() HWY_ATTR { read_box<Real>(from, to); });
}

void move_any_box(const Box& from, const Box& to) { move_box(from, to); }

}  // namespace

template <class Real>
void read_points(const PointTensor& tensor, const void* data, int64_t item,
                 std::span<const PointRun> runs, Range components, const Staging<Real>& to) {
  const int64_t start = item * tensor.batch_stride + components.begin * tensor.component_stride;
  const Loop across{components.size(), tensor.component_stride, to.component_stride};
  const bool flat = tensor.rows.depth() == 0;
  VOXLANE_ASSERT(components.size() <= staged_channels);
  const Loop points{count_points(runs), tensor.row.from, to.point_stride};
  if (flat && is_float(tensor.dtype) && real_for(tensor.dtype) == dtype_of<Real> &&
      points.extent < 2 * short_run * (std::ssize(runs) - 1)) {
    return visit_float(tensor.dtype, [&]<class T>() HWY_ATTR {
      if constexpr (std::is_same_v<RealFor<T>, Real>)
        gather_points(static_cast<const T*>(data) + start, runs, points, across, to.data);
    });
  }
  const bool is_bare = flat && tensor.dtype == dtype_of<Real> && points.to == 1;
  if (is_bare && across.from == 1 && across.to == pitch && points.from == across.extent) {
    const Real* grid = static_cast<const Real*>(data) + start;
    if (across.extent == 2) return split_runs<2>(grid, runs, to.data);
    if (across.extent == 3) return split_runs<3>(grid, runs, to.data);
  }
  Real* next = to.data;
  for (const PointRun& run : runs) {
    if (is_bare && points.from == 1) {
      copy_run(static_cast<const Real*>(data) + start + run.first, run.count, across, next);
      next += run.count;
      continue;
    }
    for_each_row(tensor, run, [&](int64_t offset, int64_t done, int64_t count) HWY_ATTR {
      read_matrix(advance(data, tensor.dtype, start + offset), tensor.dtype,
                  next + done * to.point_stride, across, {count, tensor.row.from, to.point_stride});
    });
    next += run.count * to.point_stride;
  }
}

template <class Real>
void write_points(const Staging<Real>& from, const PointTensor& tensor, void* data, int64_t item,
                  PointRun run, Range components) {
  const int64_t start = item * tensor.batch_stride + components.begin * tensor.component_stride;
  const Loop across{components.size(), from.component_stride, tensor.component_stride};
  for_each_row(tensor, run, [&](int64_t offset, int64_t done, int64_t count) HWY_ATTR {
    write_matrix(from.data + done * from.point_stride, advance(data, tensor.dtype, start + offset),
                 tensor.dtype, across, {count, from.point_stride, tensor.row.from},
                 tensor.rounding);
  });
}

template <class Real>
Field<Real> find_field(const Call& call, int64_t item, std::span<const PointRun> runs,
                       Real* staging) {
  const Problem& problem = call.problem;
  const PointTensor& grid = problem.grid;
  if (problem.components == 0) return {};
  const Real* first = staging;
  int64_t stride = pitch;
  if (grid.dtype == dtype_of<Real> && grid.is_planar() && runs.size() == 1 &&
      runs[0].first + runs[0].count + lanes<Wide<Real>> <= problem.point_count) {
    first = static_cast<const Real*>(call.grid) + item * grid.batch_stride + runs[0].first;
    stride = grid.component_stride;
  } else {
    read_points(grid, call.grid, item, runs, {0, problem.components},
                Staging<Real>::by_component(staging));
  }
  Field<Real> field{};
  for (int k = 0; k < problem.components; ++k) field[k] = first + k * stride;
  return field;
}

template <class Real>
void find_positions(const Problem& problem, std::span<const PointRun> runs, Block<Real>& block) {
  visit_rows(problem, [&]<int Rank, int Inner>()
                          HWY_ATTR { store_positions<Rank, Inner>(problem, runs, block); });
}

template <class Real>
void fetch(const Call& call, const Place& place, Block<Real>& block) {
  const Problem& problem = call.problem;
  const int64_t item = place.item;
  const std::span runs = place.runs();
  block.count = count_points(runs);
  VOXLANE_ASSERT(0 < block.count && block.count <= block_points);

  if (problem.is_affine()) {
    if (std::exchange(block.mapped_item, item) != item) read_map(call, item, block);
    visit_rows(problem, [&]<int Rank, int Inner>()
                            HWY_ATTR { apply_map<Rank, Inner>(problem, runs, block); });
  } else if (problem.is_mapped()) {
    map_points(call, item, runs, block);
  } else if (problem.points.source == Source::displacement) {
    const Field<Real> field = find_field(call, item, runs, block.position[0]);
    visit_rows(problem, [&]<int Rank, int Inner>()
                            HWY_ATTR { displace<Rank, Inner>(problem, runs, field, block); });
  } else {
    read_points(problem.grid, call.grid, item, runs, {0, problem.rank},
                Staging<Real>::by_component(block.coordinate[0]));
  }
  if (problem.joins_items()) number_items(problem.item_points, runs, block);
  look_past(call, place, block);
  // The last vector's spare lanes repeat the last point, so that they never force a slower path.
  const Wide<Real> d;
  for (int component = 0; component < problem.rank; ++component) {
    Real* end = block.coordinate[component] + block.count;
    hn::StoreU(hn::Set(d, end[-1]), d, end);
  }
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.
#define VOXLANE_INSTANTIATE(Real)                                                                \
  template void read_points(const PointTensor&, const void*, int64_t, std::span<const PointRun>, \
                            Range, const Staging<Real>&);                                        \
  template void write_points(const Staging<Real>&, const PointTensor&, void*, int64_t, PointRun, \
                             Range);                                                             \
  template Field<Real> find_field(const Call&, int64_t, std::span<const PointRun>, Real*);       \
  template void find_positions(const Problem&, std::span<const PointRun>, Block<Real>&);         \
  template void fetch(const Call&, const Place&, Block<Real>&);
VOXLANE_INSTANTIATE(float)
VOXLANE_INSTANTIATE(double)
#undef VOXLANE_INSTANTIATE
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

void pack_box(Isa isa, const Box& from, const Box& to) {
  VOXLANE_CHOOSE(isa, read_any_box)(from, to);
}

void move_points(Isa isa, const Box& from, const Box& to) {
  VOXLANE_CHOOSE(isa, move_any_box)(from, to);
}

int64_t block_bytes(const Problem& problem) {
  return visit_real(problem.real, [&]<class Real>() { return Scratch<Real>::bytes(problem); });
}

}  // namespace voxlane::sampling
#endif
