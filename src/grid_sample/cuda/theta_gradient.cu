// The gradient of theta, from that of the grid which it stands for.

#include "grid_sample/cuda/passes.cuh"
#include "grid_sample/cuda/theta.cuh"

namespace voxlane::cuda {
namespace {

constexpr int points_per_thread = 32;

/// A thread sums, over every `parts`-th point, the gradient times the centred place, and times 1.
template <class Real, class I>
struct SumMoments {
  using Index = I;

  /// The batch item and the part.
  Counter<Index, 2> threads;
  Counter<Index, 3> places;
  Index parts;
  Index points;
  Point<Real> centre;
  GridView<Real, Index> gradient;
  /// By item, then entry, then part.
  Real* moments;

  VOXLANE_BODY void operator()(Index thread) const {
    const auto [item, part] = threads[thread];
    Pack<Real, 4> sums[3]{};
    VOXLANE_UNROLLED_BY(4) for (int64_t next = part; next < points; next += parts) {
      const Point<Index> point = places[static_cast<Index>(next)];
      auto factors = Pack<Real, 4>::of(1);
      VOXLANE_UNROLLED for (int axis = 0; axis < 3; ++axis) {
        factors[axis] = static_cast<Real>(point[axis]) - centre[axis];
      }
      // An absent axis repeats a component, into sums that nothing reads.
      const Real* first =
          static_cast<const Real*>(gradient.values.data) + gradient.strides.at(item, 0, point);
      VOXLANE_UNROLLED for (int row = 0; row < 3; ++row) {
        add_product(read(first + gradient.components[row]), factors, sums[row]);
      }
    }
    VOXLANE_UNROLLED for (int entry = 0; entry < Theta::entries; ++entry) {
      moments[(item * Theta::entries + entry) * parts + part] = sums[entry / 4][entry % 4];
    }
  }
};

/// From input elements per output element back to theta's units.
struct WriteTheta {
  using Index = int64_t;

  const double* sums;
  Theta theta;

  VOXLANE_BODY void operator()(Index thread) const {
    const auto row = static_cast<int>(thread % Theta::entries / 4);
    const auto column = static_cast<int>(thread % 4);
    if (!theta.has(row, column)) return;
    double sum = sums[thread];
    if (column < 3)
      sum += theta.units.affine_lever(sums[thread - column + 3], theta.output[2 + column]);
    theta.values.store(sum * theta.rate(row, column),
                       theta.at(thread / Theta::entries, row, column));
  }
};

}  // namespace

GridGradient::GridGradient(const Points& points, Needs& needs)
    : desc_(*points.problem().grad_grid) {
  needs.index(desc_);
  if (!points.problem().is_affine()) return;
  const int64_t items = desc_.shape[0];
  const DType real = real_for(points.input().dtype);
  Dims shape{items};
  for (const int64_t size : tail(points.problem().output.shape, 2)) shape.push_back(size);
  shape.push_back(desc_.shape[1]);
  desc_ = TensorDesc::dense(real, shape);
  stand_in_ = needs.buffer(desc_.elements(), size_of(real));
  parts_ = ceil_div(points.output().plane(), points_per_thread);
  moments_ = needs.buffer(items * Theta::entries * parts_, size_of(real));
  sums_ = Sums::of_rows(real, items * Theta::entries, parts_, needs);
}

void GridGradient::sum_for_theta(const Points& points, const Run& run, const Needs& needs) const {
  const Stream stream(run.stream);
  const int64_t items = desc_.shape[0];
  const auto& extents = points.output().extents;
  needs.visit_reals(desc_.dtype, [&]<class Real, class Index>() {
    const SumMoments<Real, Index> kernel{
        Counter<Index, 2>({items, parts_}),
        Counter<Index, 3>({extents[depth_axis], extents[height_axis], extents[width_axis]}),
        static_cast<Index>(parts_),
        static_cast<Index>(points.output().plane()),
        points.locator<Real, Index>(run).centre,
        points.field<Real, Index>(desc_, stand_in_.in(run)),
        moments_.in<Real>(run)};
    stream.launch(kernel, kernel.threads.count());
  });
  const WriteTheta kernel{sums_.run(moments_.in(run), run, needs),
                          Theta(points, *points.problem().grad_grid, run.data[grad_grid_data])};
  stream.launch(kernel, items * Theta::entries);
}

}  // namespace voxlane::cuda
