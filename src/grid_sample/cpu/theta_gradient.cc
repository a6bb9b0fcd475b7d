// The gradient of theta, from that of the grid which it stands for.

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/theta_gradient.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

template <class Real>
void sum_partials(const Problem& problem, const GridGradient& gradient) {
  const int rank = problem.rank;
  VOXLANE_ASSERT(problem.is_affine());
  const int entries = rank * (rank + 1);
  const auto* partial = static_cast<const Real*>(gradient.partials);
  const PointTensor& tensor = *gradient.tensor;
  for (int64_t item = 0; item < problem.grid_batch; ++item) {
    std::array<double, size_t{max_axes} * (max_axes + 1)> sums{};
    for (int64_t block = 0; block < problem.blocks(); ++block, partial += entries) {
      for (int entry = 0; entry < entries; ++entry) sums[entry] += partial[entry];
    }
    // From input elements per output element back to theta's units.
    const Points& points = problem.points;
    for (const Axis& axis : std::span(problem.axes.data(), rank)) {
      double* row = sums.data() + axis.component * (rank + 1);
      for (int along = 0; along < rank; ++along) {
        const int64_t outputs = problem.output_size[along];
        double& entry = row[points.component(along, problem.rank)];
        entry += points.affine_lever(row[rank], outputs);
        entry *= points.affine_rate(axis.size, outputs);
      }
      row[rank] *= points.affine_unit(axis.size);
    }
    Real theta[sums.size()];
    std::ranges::copy(sums, theta);
    write_matrix(theta, advance(gradient.data, tensor.dtype, item * tensor.batch_stride),
                 tensor.dtype, {rank, rank + 1, tensor.row.from},
                 {rank + 1, 1, tensor.component_stride});
  }
}

void sum_theta_partials(const Call& call, const GridGradient& gradient) {
  visit_real(call.problem.real,
             [&]<class Real>() HWY_ATTR { sum_partials<Real>(call.problem, gradient); });
}

}  // namespace

template <class Real>
void sum_moments(const Problem& problem, Block<Real>& block, Real* moments) {
  const Wide<Real> d;
  const int rank = problem.rank;
  for (int axis = 0; axis < rank; ++axis)
    hn::StoreU(hn::Zero(d), d, block.position[axis] + block.count);
  for (int component = 0; component < rank; ++component, moments += rank + 1) {
    Real* gradients = block.coordinate[component];
    hn::StoreU(hn::Zero(d), d, gradients + block.count);
    hn::Vec<Wide<Real>> sums[max_axes + 1];
    VOXLANE_UNROLL for (auto& sum : sums) sum = hn::Zero(d);
    for (int at = 0; at < block.count; at += group<Real>) {
      const auto gradient = hn::Load(d, gradients + at);
      sums[max_axes] = hn::Add(sums[max_axes], gradient);
      VOXLANE_UNROLL for (int axis = 0; axis < max_axes; ++axis) {
        if (axis >= rank) continue;
        sums[axis] = hn::MulAdd(gradient, hn::Load(d, block.position[axis] + at), sums[axis]);
      }
    }
    VOXLANE_UNROLL for (int axis = 0; axis < max_axes; ++axis) {
      if (axis < rank) moments[problem.points.component(axis, rank)] = sum_of_lanes(d, sums[axis]);
    }
    moments[rank] = sum_of_lanes(d, sums[max_axes]);
  }
}

template void sum_moments(const Problem&, Block<float>&, float*);
template void sum_moments(const Problem&, Block<double>&, double*);

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

void sum_theta_gradient(Isa isa, const Call& call, const GridGradient& gradient) {
  VOXLANE_CHOOSE(isa, sum_theta_partials)(call, gradient);
}

}  // namespace voxlane::sampling
#endif
