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

/// Consecutive points of a block, in one row of the output.
struct Stretch {
  std::array<int64_t, max_axes> first_index;
  int at;
  int count;
};

/// Stores one axis's coordinates, and may go on for a vector. Those of nearest are whole.
template <bool Nearest, bool WithField, class Real>
HWY_INLINE void project(const PointMap::Row& row, int last, const Stretch& stretch,
                        const Field& field, Real* coordinates) {
  const Wide<double> d;
  constexpr int width = lanes<Wide<double>>;
  double start = row.start + (Nearest ? 0.5 + row.tolerance : 0);
  for (int along = 0; along < last; ++along)
    start += row.per_index[along] * static_cast<double>(stretch.first_index[along]);
  const auto step = hn::Set(d, row.per_index[last]);
  const std::array factors = row.per_component;
  auto column = hn::Add(hn::Iota(d, 0), hn::Set(d, static_cast<double>(stretch.first_index[last])));
  for (int at = stretch.at, end = at + stretch.count; at < end; at += width) {
    auto x = hn::MulAdd(column, step, hn::Set(d, start));
    VOXLANE_UNROLL for (int k = 0; k < (WithField ? max_axes : 0); ++k) {
      // A zero would turn an infinity into NaN, where border padding has to clamp it.
      if (factors[k] != 0) x = hn::MulAdd(hn::LoadU(d, field[k] + at), hn::Set(d, factors[k]), x);
    }
    store(Nearest ? hn::Floor(x) : x, d, coordinates + at);
    column = hn::Add(column, hn::Set(d, width));
  }
}

template <bool Nearest, bool WithField, class Real>
void project_runs(const Problem& problem, std::span<const Run> runs, const Field& field,
                  Block<Real>& block) {
  const int last = problem.rank - 1;
  const std::array size = problem.output_size;
  int at = 0;
  for (const Run& run : runs) {
    for (int done = 0; done < run.count;) {
      std::array<int64_t, max_axes> index{run.first + done};
      for (int along = last; along > 0; --along) {
        index[along] = index[0] % size[along];
        index[0] /= size[along];
      }
      const auto count =
          static_cast<int>(std::min<int64_t>(run.count - done, size[last] - index[last]));
      for (int axis = 0; axis <= last; ++axis) {
        project<Nearest, WithField>(problem.map->rows[axis], last, {index, at, count}, field,
                                    block.coordinate[axis]);
      }
      at += count;
      done += count;
    }
  }
}

/// Moves each coordinate that is all but whole onto its element. With `Clamps`, one outside
/// [-0.5, size - 0.5) becomes NaN, which gives the fill under every padding.
template <bool Clamps, class Real>
void settle(const Problem& problem, int axis, Block<Real>& block) {
  const Wide<Real> d;
  const auto set = [&](double value) HWY_ATTR { return hn::Set(d, static_cast<Real>(value)); };
  const auto last = static_cast<double>(problem.axes[axis].size - 1);
  const double tolerance = problem.map->rows[axis].tolerance;
  const auto begin = set(-0.5 - tolerance);
  const auto end = set(last + 0.5 - tolerance);
  // Cubic clamps each tap instead, as it does in a resize.
  const auto low = problem.taps == 2 ? set(0) : begin;
  const auto high = problem.taps == 2 ? set(last) : end;
  Real* coordinates = block.coordinate[axis];
  for (int at = 0, count = block.count; at < count; at += lanes<Wide<Real>>) {
    const auto given = hn::LoadU(d, coordinates + at);
    const auto whole = hn::Round(given);
    auto x = hn::IfThenElse(hn::Le(hn::Abs(hn::Sub(given, whole)), set(tolerance)), whole, given);
    if constexpr (Clamps) {
      const auto inside = hn::And(hn::Ge(given, begin), hn::Lt(given, end));
      x = hn::IfThenElse(inside, hn::Min(hn::Max(x, low), high), hn::NaN(d));
    }
    hn::StoreU(x, d, coordinates + at);
  }
}

}  // namespace

template <class Real>
void map_points(const Call& call, int64_t item, std::span<const Run> runs, Block<Real>& block) {
  const Problem& problem = call.problem;
  const PointMap& map = *problem.map;
  const bool nearest = problem.taps == 1;
  alignas(cache_line) Field field;
  auto run = nearest ? project_runs<true, false, Real> : project_runs<false, false, Real>;
  if (map.components > 0) {
    read_points(problem.grid, call.grid, item, runs, {0, map.components},
                Staging<double>::by_component(field[0]));
    for (double* values : field) std::fill_n(values + block.count, lanes<Wide<double>>, 0);
    run = nearest ? project_runs<true, true, Real> : project_runs<false, true, Real>;
  }
  run(problem, runs, field, block);
  for (int axis = 0; !nearest && axis < problem.rank; ++axis)
    (map.clamps_inside ? settle<true, Real> : settle<false, Real>)(problem, axis, block);
}

template void map_points(const Call&, int64_t, std::span<const Run>, Block<float>&);
template void map_points(const Call&, int64_t, std::span<const Run>, Block<double>&);

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
