// Makes a block's points from a PointMap. float32 would place one on an axis of 4,096 to within
// 1/8,000 of an element, so they are found in float64, and then split into a cell and a fraction.

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/map_points.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/vector_locator-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

using D = Wide<double>;
using V = hn::Vec<D>;
using PerAxis = double[max_axes][pitch];

/// B·index + c, summed in SciPy's order and with its roundings, which decide ties.
template <int Rank, int Inner>
void map_indices(const Problem& problem, std::span<const PointRun> runs, PerAxis& positions) {
  const auto map_stretch = [&](const auto& index, int first, int end) HWY_ATTR VOXLANE_INLINED {
    V starts[max_axes];
    V steps[max_axes];
    V later[max_axes][Rank];
    VOXLANE_UNROLL for (int axis = 0; axis < max_axes; ++axis) {
      const PointMap::Row& row = problem.map.rows[axis];
      const auto term = [&](int along) {
        return static_cast<double>(index[along]) * row.per_index[along];
      };
      double start = row.start;
      VOXLANE_UNROLL for (int along = 0; along < Inner; ++along) start += term(along);
      starts[axis] = splat<V>(start);
      steps[axis] = splat<V>(row.per_index[Inner]);
      VOXLANE_UNROLL for (int along = Inner + 1; along < Rank; ++along) later[axis][along] =
          splat<V>(term(along));
    }
    // Each turn waits for the sum that moves the columns on, so spare axes cost nothing.
    V column = hn::Iota(D(), 0) + splat<V>(index[Inner]);
    for (int at = first; at < end; at += lanes<D>, column += splat<V>(lanes<D>)) {
      VOXLANE_UNROLL for (int axis = 0; axis < max_axes; ++axis) {
        V x = starts[axis] + column * steps[axis];
        VOXLANE_UNROLL for (int along = Inner + 1; along < Rank; ++along) x += later[axis][along];
        hn::StoreU(x, D(), positions[axis] + at);
      }
    }
  };
  for_each_stretch<Rank>(problem, runs, map_stretch);
}

void add_field(const PointMap::Row& row, const Field<double>& field, int count, double* x) {
  for (int k = 0; k < max_axes; ++k) {
    // A zero would turn an infinity into NaN, where the boundary has to clamp it.
    if (row.per_component[k] == 0) continue;
    VOXLANE_ASSERT(field[k] != nullptr);
    const V factor = splat<V>(row.per_component[k]);
    const double* values = field[k];
    for (int at = 0; at < count; at += lanes<D>)
      hn::Store(hn::MulAdd(hn::LoadU(D(), values + at), factor, hn::Load(D(), x + at)), D(),
                x + at);
  }
}

/// Moves each point that is all but on an element, or between two, to there.
void snap(double tolerance, int count, double* x) {
  for (int at = 0; at < count; at += lanes<D>) {
    const V given = hn::Load(D(), x + at);
    const V mark = hn::Round(given + given) * splat<V>(0.5);
    hn::Store(hn::IfThenElse(hn::Abs(given - mark) <= splat<V>(tolerance), mark, given), D(),
              x + at);
  }
}

/// SciPy counts from the start of a margin, and on a long axis that rounding shows.
void round_as_in_margin(int count, double* x) {
  const V margin = splat<V>(spline_margin);
  for (int at = 0; at < count; at += lanes<D>)
    hn::Store((hn::Load(D(), x + at) + margin) - margin, D(), x + at);
}

template <class Real>
void split(const Problem& problem, int axis, const double* positions, Block<Real>& block) {
  const AxisBoundary& boundary = problem.axes[axis].boundary;
  const Folder<V> folder(boundary);
  const V low = splat<V>(std::max(0.0, boundary.domain.least));
  const V high = splat<V>(std::min(boundary.last, boundary.domain.most));
  const V to_cell = splat<V>(problem.filter.cell == Cell::below ? 0 : 0.5);
  for (int at = 0, count = block.count; at < count; at += lanes<D>) {
    V x = hn::Load(D(), positions + at);
    if (HWY_UNLIKELY(!hn::AllTrue(D(), hn::And(x >= low, x <= high))))
      x = folder.bring_near(x, boundary.domain);
    const V cell = hn::Floor(x + to_cell);
    store(cell, D(), block.coordinate[problem.axes[axis].component] + at);
    store(x - cell, D(), block.fraction[axis] + at);
  }
  hn::StoreU(hn::Zero(Narrow<Real>()), Narrow<Real>(), block.fraction[axis] + block.count);
}

}  // namespace

template <class Real>
void map_points(const Call& call, int64_t item, std::span<const PointRun> runs,
                Block<Real>& block) {
  const Problem& problem = call.problem;
  alignas(cache_line) PerAxis positions;
  visit_rows(problem, [&]<int Rank, int Inner>()
                          HWY_ATTR { map_indices<Rank, Inner>(problem, runs, positions); });
  alignas(cache_line) PerAxis staged;
  const Field<double> field = find_field(call, item, runs, staged[0]);
  for (int axis = 0; axis < problem.rank; ++axis) {
    const PointMap::Row& row = problem.map.rows[problem.axes[axis].index];
    double* x = positions[problem.axes[axis].index];
    hn::StoreU(hn::Zero(D()), D(), x + block.count);
    add_field(row, field, block.count, x);
    if (row.tolerance > 0) snap(row.tolerance, block.count, x);
    if (problem.margins[axis].exists()) round_as_in_margin(block.count, x);
    split(problem, axis, x, block);
  }
}

template void map_points(const Call&, int64_t, std::span<const PointRun>, Block<float>&);
template void map_points(const Call&, int64_t, std::span<const PointRun>, Block<double>&);

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
