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

/// By axis or component, then by point.
using Table = double[max_axes][pitch];

/// Sets `x` to B·index + c. Past the last point, it goes on for a vector or less.
void start_from_indices(const Problem& problem, std::span<const Run> runs, Table& x) {
  const Narrow<double> d;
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
        const PointMap::Row& row = problem.map->rows[axis];
        double start = row.start;
        for (int along = 0; along < last; ++along)
          start += row.per_index[along] * static_cast<double>(index[along]);
        const auto step = hn::Set(d, row.per_index[last]);
        auto column = hn::Iota(d, static_cast<double>(index[last]));
        for (int i = 0; i < count; i += group<double>) {
          hn::StoreU(hn::MulAdd(column, step, hn::Set(d, start)), d, x[axis] + at + i);
          column = hn::Add(column, hn::Set(d, group<double>));
        }
      }
      at += count;
      done += count;
    }
  }
}

/// Adds A·field to one axis.
void add_field(const PointMap::Row& row, const Table& field, int count, double* x) {
  const Narrow<double> d;
  for (int k = 0; k < max_axes; ++k) {
    // A zero would turn an infinity into NaN, where border padding has to clamp it.
    if (row.per_component[k] == 0) continue;
    const auto factor = hn::Set(d, row.per_component[k]);
    for (int at = 0; at < count; at += group<double>)
      hn::Store(hn::MulAdd(hn::Load(d, field[k] + at), factor, hn::Load(d, x + at)), d, x + at);
  }
}

template <class Real>
void store_nearest(const double* x, double tolerance, int count, Real* coordinates) {
  const Narrow<double> d;
  const auto half = hn::Set(d, 0.5 + tolerance);
  for (int at = 0; at < count; at += group<double>)
    store(hn::Floor(hn::Add(hn::Load(d, x + at), half)), d, coordinates + at);
}

/// Moves each coordinate that is all but whole onto its element.
template <class Real>
void store_snapped(const double* x, double tolerance, int count, Real* coordinates) {
  for (int at = 0; at < count; at += group<double>)
    store(hn::Load(Narrow<double>(), x + at), Narrow<double>(), coordinates + at);
  const Narrow<Real> d;
  const auto near = hn::Set(d, static_cast<Real>(tolerance));
  for (int at = 0; at < count; at += group<Real>) {
    const auto value = hn::Load(d, coordinates + at);
    const auto whole = hn::Round(value);
    hn::Store(hn::IfThenElse(hn::Le(hn::Abs(hn::Sub(value, whole)), near), whole, value), d,
              coordinates + at);
  }
}

/// A point outside [-0.5, size - 0.5) becomes NaN, which gives the fill under every padding.
template <class Real>
void clamp_inside(const Problem& problem, int axis, int count, Real* coordinates) {
  const Narrow<Real> d;
  const auto set = [&](double value) HWY_ATTR { return hn::Set(d, static_cast<Real>(value)); };
  const auto last = static_cast<double>(problem.axes[axis].size - 1);
  const double tolerance = problem.map->rows[axis].tolerance;
  const auto begin = set(-0.5 - tolerance);
  const auto end = set(last + 0.5 - tolerance);
  // Cubic clamps each tap instead, as it does in a resize.
  const auto low = problem.taps == 2 ? set(0) : begin;
  const auto high = problem.taps == 2 ? set(last) : end;
  for (int at = 0; at < count; at += group<Real>) {
    const auto value = hn::Load(d, coordinates + at);
    const auto inside = hn::And(hn::Ge(value, begin), hn::Lt(value, end));
    hn::Store(hn::IfThenElse(inside, hn::Min(hn::Max(value, low), high), hn::NaN(d)), d,
              coordinates + at);
  }
}

}  // namespace

template <class Real>
void map_points(const Call& call, int64_t item, std::span<const Run> runs, Block<Real>& block) {
  const Problem& problem = call.problem;
  const PointMap& map = *problem.map;
  const int count = block.count;
  alignas(cache_line) Table x;
  alignas(cache_line) Table field;
  start_from_indices(problem, runs, x);
  if (map.components > 0) {
    read_points(problem.grid, call.grid, item, runs, {0, map.components},
                Staging<double>::by_component(field[0]));
  }
  for (Table* table : {&x, &field}) {
    for (double* values : *table) std::fill_n(values + count, group<double>, 0);
  }
  for (int axis = 0; axis < problem.rank; ++axis) {
    const PointMap::Row& row = map.rows[axis];
    Real* coordinates = block.coordinate[axis];
    add_field(row, field, count, x[axis]);
    if (problem.taps == 1) {
      store_nearest(x[axis], row.tolerance, count, coordinates);
    } else {
      store_snapped(x[axis], row.tolerance, count, coordinates);
      if (map.clamps_inside) clamp_inside(problem, axis, count, coordinates);
    }
  }
}

template void map_points(const Call&, int64_t, std::span<const Run>, Block<float>&);
template void map_points(const Call&, int64_t, std::span<const Run>, Block<double>&);

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
