// Makes a block's coordinates from a PointMap. They are found in float64, so that nearest picks the
// right element on an axis of any length.

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/map_points.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

/// A block's vectors, by component.
using Field = double[max_axes][pitch];

/// Stores the coordinates of a stretch, and may go on for a vector. Those of nearest are whole.
template <int Rank, bool Nearest, bool WithField, class Real>
HWY_INLINE void project(const PointMap& map, const std::array<int64_t, Rank>& index, int at,
                        int end, const Field& field, Block<Real>& block) {
  const Wide<double> d;
  constexpr int width = lanes<Wide<double>>;
  constexpr int last = Rank - 1;
  constexpr int components = WithField ? max_axes : 0;
  hn::Vec<Wide<double>> starts[Rank];
  hn::Vec<Wide<double>> steps[Rank];
  VOXLANE_UNROLL for (int axis = 0; axis < Rank; ++axis) {
    const PointMap::Row& row = map.rows[axis];
    double start = row.start + (Nearest ? 0.5 + row.tolerance : 0);
    VOXLANE_UNROLL for (int along = 0; along < last; ++along) start +=
        row.per_index[along] * static_cast<double>(index[along]);
    starts[axis] = hn::Set(d, start);
    steps[axis] = hn::Set(d, row.per_index[last]);
  }
  auto column = hn::Add(hn::Iota(d, 0), hn::Set(d, static_cast<double>(index[last])));
  for (; at < end; at += width) {
    VOXLANE_UNROLL for (int axis = 0; axis < Rank; ++axis) {
      auto x = hn::MulAdd(column, steps[axis], starts[axis]);
      VOXLANE_UNROLL for (int k = 0; k < components; ++k) {
        // A zero would turn an infinity into NaN, where border padding has to clamp it.
        const auto factor = hn::Set(d, map.rows[axis].per_component[k]);
        x = hn::IfThenElse(hn::Eq(factor, hn::Zero(d)), x,
                           hn::MulAdd(hn::LoadU(d, field[k] + at), factor, x));
      }
      store(Nearest ? hn::Floor(x) : x, d, block.coordinate[axis] + at);
    }
    column = hn::Add(column, hn::Set(d, width));
  }
}

template <int Rank, bool Nearest, bool WithField, class Real>
void project_runs(const Problem& problem, std::span<const Run> runs, const Field& field,
                  Block<Real>& block) {
  const PointMap map = problem.map;  // A copy, which the compiler knows that no store changes.
  for_each_stretch<Rank>(problem, runs,
                         [&](const auto& index, int at, int end) HWY_ATTR VOXLANE_INLINED {
                           project<Rank, Nearest, WithField>(map, index, at, end, field, block);
                         });
}

template <bool Nearest, bool WithField, class Real>
auto projector_of_rank(int rank) {
  return std::array{project_runs<1, Nearest, WithField, Real>,
                    project_runs<2, Nearest, WithField, Real>,
                    project_runs<3, Nearest, WithField, Real>}[rank - 1];
}

/// Moves each coordinate that is all but whole onto its element. With `Clamps`, one outside
/// [-0.5, size - 0.5) becomes NaN, which gives the fill under every padding.
template <bool Clamps, class Real>
void settle(const Problem& problem, int axis, Block<Real>& block) {
  const Wide<Real> d;
  const auto set = [&](double value) HWY_ATTR { return hn::Set(d, static_cast<Real>(value)); };
  const auto last = static_cast<double>(problem.axes[axis].size - 1);
  const double tolerance = problem.map.rows[axis].tolerance;
  const auto begin = set(-0.5 - tolerance);
  const auto end = set(last + 0.5 - tolerance);
  Real* coordinates = block.coordinate[axis];
  for (int at = 0, count = block.count; at < count; at += lanes<Wide<Real>>) {
    const auto given = hn::LoadU(d, coordinates + at);
    const auto whole = hn::Round(given);
    auto x = hn::IfThenElse(hn::Le(hn::Abs(hn::Sub(given, whole)), set(tolerance)), whole, given);
    if constexpr (Clamps) {
      const auto inside = hn::And(hn::Ge(given, begin), hn::Lt(given, end));
      x = hn::IfThenElse(inside, x, hn::NaN(d));
    }
    hn::StoreU(x, d, coordinates + at);
  }
}

}  // namespace

template <class Real>
void map_points(const Call& call, int64_t item, std::span<const Run> runs, Block<Real>& block) {
  const Problem& problem = call.problem;
  const bool nearest = problem.filter.cell == Cell::nearest_up;
  alignas(cache_line) Field field;
  auto projector =
      nearest ? projector_of_rank<true, false, Real> : projector_of_rank<false, false, Real>;
  if (problem.components > 0) {
    read_points(problem.grid, call.grid, item, runs, {0, problem.components},
                Staging<double>::by_component(field[0]));
    for (double* values : field) std::fill_n(values + block.count, lanes<Wide<double>>, 0);
    projector =
        nearest ? projector_of_rank<true, true, Real> : projector_of_rank<false, true, Real>;
  }
  projector(problem.rank)(problem, runs, field, block);
  const bool bounded = problem.boundary == Boundary::fill_past_edge;
  for (int axis = 0; (bounded || !nearest) && axis < problem.rank; ++axis)
    (bounded ? settle<true, Real> : settle<false, Real>)(problem, axis, block);
}

template void map_points(const Call&, int64_t, std::span<const Run>, Block<float>&);
template void map_points(const Call&, int64_t, std::span<const Run>, Block<double>&);

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
