// Moves per-point data between tensors and a block, and makes the coordinates that no grid holds.

#include <cmath>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/fetch.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

/// Affine maps count from the output's centre, which halves their rounding error.
template <class Real>
void find_positions(const Problem& problem, std::span<const Run> runs, Block<Real>& block) {
  const Narrow<Real> d;
  const int last = problem.rank - 1;
  int at = 0;
  for (const Run& run : runs) {
    std::array<int64_t, max_axes> index{};
    int64_t rest = run.first;
    for (int axis = last; axis >= 0; rest /= problem.output_size[axis--]) {
      index[axis] = rest % problem.output_size[axis];
    }
    for (const int end = at + run.count; at < end;) {
      const auto count =
          static_cast<int>(std::min<int64_t>(end - at, problem.output_size[last] - index[last]));
      for (int axis = 0; axis <= last; ++axis) {
        const double from = problem.affine ? centre(problem.output_size[axis]) : 0;
        auto value = hn::Set(d, static_cast<Real>(static_cast<double>(index[axis]) - from));
        if (axis == last) value = hn::Add(value, hn::Iota(d, 0));
        const auto step = hn::Set(d, axis == last ? group<Real> : 0);
        for (int i = 0; i < count; i += group<Real>, value = hn::Add(value, step)) {
          hn::StoreU(value, d, block.position[axis] + at + i);
        }
      }
      at += count;
      index[last] = problem.output_size[last];
      for (int axis = last; axis > 0 && index[axis] == problem.output_size[axis]; --axis) {
        index[axis] = 0;
        ++index[axis - 1];
      }
    }
  }
}

template <class Real>
void add_positions(const Problem& problem, Block<Real>& block) {
  const Narrow<Real> d;
  for (int axis = 0; axis < problem.rank; ++axis) {
    Real* coordinate = block.coordinate[problem.axes[axis].component];
    for (int at = 0, count = block.count; at < count; at += group<Real>) {
      hn::Store(hn::Add(hn::Load(d, coordinate + at), hn::Load(d, block.position[axis] + at)), d,
                coordinate + at);
    }
  }
}

/// Keeps a finite entry's products with positions finite, so that its points are merely far away.
template <class Real>
Real bounded(double entry, double scale) {
  constexpr double bound = 0x1p100;
  return static_cast<Real>(std::isfinite(entry) ? std::clamp(scale, -bound, bound) : entry);
}

template <class Real>
void apply_theta(const Call& call, int64_t item, Block<Real>& block) {
  const Problem& problem = call.problem;
  const int rank = problem.rank;
  const Narrow<Real> d;
  constexpr int columns = max_axes + 1;
  double theta[max_axes * columns];
  const PointTensor& tensor = problem.grid;
  read_matrix(advance(call.grid, tensor.dtype, item * tensor.batch_stride), tensor.dtype, theta,
              {rank, tensor.row.from, columns}, {rank + 1, tensor.component_stride, 1});

  for (const Axis& axis : std::span(problem.axes.data(), rank)) {
    // From centred output indices straight to input indices, where an identity is exact.
    const double* row = theta + axis.component * columns;
    const double span = half_span(axis.size, problem.align_corners);
    hn::Vec<Narrow<Real>> factors[max_axes];
    for (int along = 0; along < rank; ++along) {
      const double entry = row[problem.axes[along].component];
      const double output_span = half_span(problem.output_size[along], problem.align_corners);
      factors[along] =
          hn::Set(d, bounded<Real>(entry, entry * (span / std::max(output_span, 0.5))));
    }
    const auto start = hn::Set(d, bounded<Real>(row[rank], row[rank] * span + centre(axis.size)));
    Real* coordinate = block.coordinate[axis.component];
    for (int at = 0, count = block.count; at < count; at += group<Real>) {
      auto sum = start;
      VOXLANE_UNROLL for (int along = 0; along < max_axes; ++along) {
        if (along < rank)
          sum = hn::MulAdd(hn::Load(d, block.position[along] + at), factors[along], sum);
      }
      hn::Store(sum, d, coordinate + at);
    }
  }
}

/// A grid's components lie in planes, or side by side and then are cut into as many streams.
template <class Real>
void look_past(const Call& call, int64_t item, Run last, Block<Real>& block) {
  const PointTensor& grid = call.problem.grid;
  const bool follows = !call.problem.affine && grid.rows.depth() == 0 &&
                       last.first + last.count < call.problem.points;
  const int64_t size = size_of(grid.dtype);
  const int64_t start = item * grid.batch_stride + (last.first + last.count) * grid.row.from;
  const int64_t apart = grid.is_planar() ? grid.component_stride : block_points;
  block.next_grid_step = follows ? static_cast<int>(size) : 0;
  for (int axis = 0; axis < max_axes; ++axis) {
    block.next_grid[axis] = simd::beyond(call.grid, follows ? (start + axis * apart) * size : 0);
  }
}

}  // namespace

template <class Real>
void read_points(const PointTensor& tensor, const void* data, int64_t item,
                 std::span<const Run> runs, Range components, const Staging<Real>& to) {
  const int64_t start = item * tensor.batch_stride + components.begin * tensor.component_stride;
  const Loop across{components.size(), tensor.component_stride, to.component_stride};
  Real* next = to.data;
  for (const Run& run : runs) {
    if (run.count < 4 && tensor.rows.depth() == 0 && tensor.dtype == dtype_of<Real>) {
      // Scattered points come one by one, and a call for each would cost more than its loads.
      const Real* from = static_cast<const Real*>(data) + start + run.first * tensor.row.from;
      for (int i = 0; i < run.count; ++i, from += tensor.row.from, next += to.point_stride) {
        for (int64_t c = 0; c < across.extent; ++c) next[c * across.to] = from[c * across.from];
      }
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
                  Run run, Range components) {
  const int64_t start = item * tensor.batch_stride + components.begin * tensor.component_stride;
  const Loop across{components.size(), from.component_stride, tensor.component_stride};
  for_each_row(tensor, run, [&](int64_t offset, int64_t done, int64_t count) HWY_ATTR {
    write_matrix(from.data + done * from.point_stride, advance(data, tensor.dtype, start + offset),
                 tensor.dtype, across, {count, from.point_stride, tensor.row.from});
  });
}

template <class Real>
void fetch(const Call& call, int64_t item, std::span<const Run> runs, Block<Real>& block) {
  const Problem& problem = call.problem;
  block.count = 0;
  for (const Run& run : runs) block.count += run.count;

  if (problem.affine) {
    find_positions(problem, runs, block);
    apply_theta(call, item, block);
  } else {
    read_points(problem.grid, call.grid, item, runs, {0, problem.rank},
                Staging<Real>::by_component(block.coordinate[0]));
    if (problem.coords == Coords::displacement) {
      find_positions(problem, runs, block);
      add_positions(problem, block);
    }
  }
  look_past(call, item, runs.back(), block);
  // The last vector's spare lanes repeat the last point, so that they never force a slower path.
  const Narrow<Real> d;
  for (int component = 0; component < problem.rank; ++component) {
    Real* end = block.coordinate[component] + block.count;
    hn::StoreU(hn::Set(d, end[-1]), d, end);
  }
}

#define VOXLANE_INSTANTIATE(Real)                                                                  \
  template void read_points(const PointTensor&, const void*, int64_t, std::span<const Run>, Range, \
                            const Staging<Real>&);                                                 \
  template void write_points(const Staging<Real>&, const PointTensor&, void*, int64_t, Run,        \
                             Range);                                                               \
  template void fetch(const Call&, int64_t, std::span<const Run>, Block<Real>&);
VOXLANE_INSTANTIATE(float)
VOXLANE_INSTANTIATE(double)
#undef VOXLANE_INSTANTIATE

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

int64_t block_bytes(const Problem& problem) {
  return problem.dtype == DType::float64 ? Scratch<double>::bytes(problem)
                                         : Scratch<float>::bytes(problem);
}

}  // namespace voxlane::sampling
#endif
