// The ways to filter a box, and when each applies.

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "resize/cpu/tile.cc"
#include <hwy/foreach_target.h>

#include "resize/cpu/passes-inl.h"
#include "simd/tile_driver-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::resizing::HWY_NAMESPACE {
namespace {

/// A gradient that no output sends anything to. Later passes still set the zeros' signs.
bool reads_nothing(const Problem& /*problem*/, const Pass& pass) {
  return volume(pass.from.extents) == 0;
}

void write_zeros(const Problem& /*problem*/, const Pass& pass) {
  double zero = 0;
  if (volume(pass.to.extents) > 0)
    write_box<double>({&zero, DType::float64, pass.to.extents, {}}, pass.to);
}

/// Whether the runs are short, and follow each other along the axis.
bool has_thin_lines(const Sweep& sweep) {
  return sweep.run < Sweep::short_run && sweep.step.from == sweep.run && sweep.step.to == sweep.run;
}

bool is_sparse(const Problem& problem, const Pass& pass) {
  const TapTable& table = problem.tables[pass.axis];
  return table.is_sparse() && table.widest() <= max_serial_taps && has_thin_lines(pass.sweep);
}

bool fills_row_vectors(const Problem& problem, const Pass& pass) {
  return pass.axis == row_axis && problem.lane_table.slots() > 0 &&
         pass.outputs().size() >= lanes<Narrow<float>> && pass.from.strides[row_axis] == 1 &&
         pass.to.strides[row_axis] == 1;
}

bool has_cells(const Problem& problem, const Pass& pass) {
  return pass.is_fused() ||
         (pass.sweep.run >= min_cell_run && is_mostly_pairs(problem.tables[pass.axis]));
}

// Measured against `blend_strips` in 2D and 3D: 0.7 of its time with 17 taps, and even with 241.
bool is_convolution(const Problem& problem, const Pass& pass) {
  const Sweep& sweep = pass.sweep;
  const int64_t outputs = problem.tables[pass.axis].uniform_among(pass.outputs()).size();
  return has_thin_lines(sweep) && sweep.run * outputs >= lanes<Wide<float>>;
}

// In a strip, even a single line of two or three channels has a vector to itself.
bool has_short_runs(const Problem& /*problem*/, const Pass& pass) {
  return pass.sweep.transposes() || (has_thin_lines(pass.sweep) && pass.sweep.run > 1);
}

constexpr PassKernel<Problem> pass_kernels[] = {
    {reads_nothing, write_zeros}, {is_sparse, blend_sparse},       {fills_row_vectors, blend_rows},
    {has_cells, blend_cells},     {is_convolution, blend_uniform}, {has_short_runs, blend_strips},
    {always, blend_runs}};

}  // namespace

Box blend_passes(const Problem& problem, const TileTask& task) {
  return visit_real(problem.real, [&]<class Real>() HWY_ATTR {
    return run_passes<Real, Problem>(problem, task, pass_kernels);
  });
}

}  // namespace voxlane::resizing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::resizing {

void blend_tile(Isa isa, const Problem& problem, const TileTask& task) {
  VOXLANE_CHOOSE(isa, blend_passes)(problem, task);
}

}  // namespace voxlane::resizing
#endif
