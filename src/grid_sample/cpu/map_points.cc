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

/// The components that move a point along one axis. A factor of zero would turn an infinity into
/// NaN, where the boundary has to clamp it.
struct FieldTerms {
  FieldTerms(const PointMap::Row& row, const Field<double>& field) {
    for (int k = 0; k < max_axes; ++k) {
      if (row.per_component[k] == 0) continue;
      VOXLANE_ASSERT(field[k] != nullptr);
      values[count] = field[k];
      factors[count++] = row.per_component[k];
    }
  }

  int count = 0;
  Field<double> values{};
  std::array<double, max_axes> factors{};
};

/// Moves a point that is all but on an element, or between two, to there.
HWY_INLINE V snap(V given, V tolerance) {
  const V mark = hn::Round(given + given) * splat<V>(0.5);
  return hn::IfThenElse(hn::Abs(given - mark) <= tolerance, mark, given);
}

/// Adds the field to one axis of the positions, and splits them.
template <int Count, class Real>
void split(const Problem& problem, int axis, FieldTerms terms, const double* positions,
           Block<Real>& block) {
  const AxisBoundary& boundary = problem.axes[axis].boundary;
  const Folder<V> folder(boundary);
  const V low = splat<V>(std::max(0.0, boundary.domain.least));
  const V high = splat<V>(std::min(boundary.last, boundary.domain.most));
  const V to_cell = splat<V>(problem.filter.cell == Cell::below ? 0 : 0.5);
  const V margin = splat<V>(spline_margin);
  const double tolerance = problem.map.rows[problem.axes[axis].index].tolerance;
  const bool has_margin = problem.margins[axis].exists();
  Real* cells = block.coordinate[problem.axes[axis].component];
  Real* fractions = block.fraction[axis];
  for (int at = 0, count = block.count; at < count; at += lanes<D>) {
    V x = hn::Load(D(), positions + at);
    VOXLANE_UNROLL for (int k = 0; k < Count; ++k) x =
        hn::MulAdd(hn::LoadU(D(), terms.values[k] + at), splat<V>(terms.factors[k]), x);
    if (tolerance > 0) x = snap(x, splat<V>(tolerance));
    // SciPy counts from the start of a margin, and on a long axis that rounding shows.
    if (has_margin) x = (x + margin) - margin;
    if (HWY_UNLIKELY(!hn::AllTrue(D(), hn::And(x >= low, x <= high))))
      x = folder.bring_near(x, boundary.domain);
    const V cell = hn::Floor(x + to_cell);
    store(cell, D(), cells + at);
    store(x - cell, D(), fractions + at);
  }
  hn::StoreU(hn::Zero(Wide<Real>()), Wide<Real>(), fractions + block.count);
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
    const FieldTerms terms(row, field);
    visit_among<0, 1, 2, 3>(
        terms.count, [&]<int Count>() HWY_ATTR { split<Count>(problem, axis, terms, x, block); });
  }
}

template void map_points(const Call&, int64_t, std::span<const PointRun>, Block<float>&);
template void map_points(const Call&, int64_t, std::span<const PointRun>, Block<double>&);

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
