#include "grid_sample/cuda/passes.cuh"

namespace voxlane::cuda {
namespace {

/// A thread owns a point. It sums each tap's value times the output's gradient over the channels,
/// and then applies the weights and slopes once.
template <class T, class I, class S, int Width>
struct Differentiate {
  using Index = I;
  using Real = RealFor<T>;
  using Located = Stencil<Real, Index, S>;

  Sites<Index> sites;
  Locator<Real, Index> locator;
  Index channels;
  /// The batch items that share each point.
  Index sharers;
  /// Not 0 only under constant padding.
  Real fill;
  const T* input;
  Strides<Index> input_strides;
  const T* grad_output;
  Strides<Index> output_strides;
  Lanes<Index> output_lanes;
  GridView<Real, Index> gradient;

  VOXLANE_BODY void operator()(Index thread) const {
    const auto [item, outer, z, y, x, inner] = sites[thread];
    const Point<Index> point{z, y, x};
    const Located s = locator.template locate<S>(item, point, input_strides.spatial);
    VOXLANE_ASSERT(channels % Width == 0 && sharers > 0);
    Point<Real> sums{};
    if (s.any_live()) {
      VOXLANE_UNROLLED_BY(1) for (int k = 0; k < S::slices; ++k) {
        if (s.z[k].live) add_slice(s, s.z[k], item, point, sums);
      }
      if (fill != 0) add_fill(s, item, point, sums);
    }
    VOXLANE_UNROLLED for (int axis = 3 - S::rank; axis < 3; ++axis) {
      if (axis < locator.first_axis) continue;
      gradient.values.store(sums[axis],
                            gradient.strides.at(item, 0, point) + gradient.components[axis]);
    }
  }

  /// Calls `visit(plane, gradients)` for each pack of channels that the point was sampled in.
  template <class Visit>
  VOXLANE_BODY void for_each_pack(Index first, const Point<Index>& point,
                                  const Visit& visit) const {
    VOXLANE_UNROLLED_BY(1) for (Index item = first; item < first + sharers; ++item) {
      VOXLANE_UNROLLED_BY(1) for (Index c = 0; c < channels; c += Width) {
        visit(input_strides.at(item, c),
              load<Width>(grad_output + output_strides.at(item, c, point), output_lanes));
      }
    }
  }

  VOXLANE_BODY void add_slice(const Located& s, const Tap<Real, Index>& z, Index item,
                              const Point<Index>& point, Point<Real>& sums) const {
    Real dots[S::taps][S::taps]{};
    for_each_pack(item, point, [&](Index plane, const Pack<Real, Width>& gradients) {
      VOXLANE_UNROLLED for (int k = 0; k < S::taps * S::taps; ++k) {
        const int j = k / S::taps;
        const int i = k % S::taps;
        const auto values =
            load<Width>(input + (plane + z.offset + s.y.taps[j].offset + s.x.taps[i].offset));
        VOXLANE_UNROLLED for (int lane = 0; lane < Width; ++lane) {
          dots[j][i] = std::fma(gradients[lane], values[lane], dots[j][i]);
        }
      }
    });

    Point<Real> slice{};
    VOXLANE_UNROLLED for (int j = 0; j < S::taps; ++j) {
      const auto& y = s.y.taps[j];
      Real row = 0;
      Real row_slope = 0;
      VOXLANE_UNROLLED for (int i = 0; i < S::taps; ++i) {
        const auto& x = s.x.taps[i];
        const Real dot = y.live && x.live ? dots[j][i] : 0;
        row = std::fma(x.weight, dot, row);
        row_slope = std::fma(x.slope, dot, row_slope);
      }
      slice = {std::fma(y.weight, row, slice[0]), std::fma(y.slope, row, slice[1]),
               std::fma(y.weight, row_slope, slice[2])};
    }
    sums = {std::fma(z.slope, slice[0], sums[0]), std::fma(z.weight, slice[1], sums[1]),
            std::fma(z.weight, slice[2], sums[2])};
  }

  /// All slopes sum to 0, so the fill's is minus that of the taps inside.
  VOXLANE_BODY void add_fill(const Located& s, Index item, const Point<Index>& point,
                             Point<Real>& sums) const {
    const Point<Real> inside{s.z.inside_slope * s.y.inside_weight * s.x.inside_weight,
                             s.z.inside_weight * s.y.inside_slope * s.x.inside_weight,
                             s.z.inside_weight * s.y.inside_weight * s.x.inside_slope};
    if (inside[0] == 0 && inside[1] == 0 && inside[2] == 0) return;
    Real total = 0;
    for_each_pack(item, point, [&](Index /*plane*/, const Pack<Real, Width>& gradients) {
      VOXLANE_UNROLLED for (int lane = 0; lane < Width; ++lane) total += gradients[lane];
    });
    VOXLANE_UNROLLED for (int axis = 0; axis < 3; ++axis) {
      if (inside[axis] != 0) sums[axis] = std::fma(-inside[axis] * fill, total, sums[axis]);
    }
  }
};

}  // namespace

void GridGradient::run(const Points& points, const Run& run, const Needs& needs) const {
  const Sampling& problem = points.problem();
  const Volume& output = points.output();
  void* target = problem.is_affine() ? stand_in_.in(run) : run.data[grad_grid_data];
  const int64_t items = problem.grid.shape[0];
  const double fill = points.axis(2).boundary.masks() ? problem.method.fill : 0;

  points.visit_reading(run, needs, [&]<class T, class Index, class S, int Width>() {
    if constexpr (S::taps > 1) {
      using Real = RealFor<T>;
      const Differentiate<T, Index, S, Width> kernel{
          points.sites<Index>(items, 1, 1),
          points.locator<Real, Index>(run),
          static_cast<Index>(output.extents[channel_axis]),
          static_cast<Index>(output.extents[batch_axis] / items),
          static_cast<Real>(fill),
          static_cast<const T*>(run.data[input_data]),
          points.input().strides_as<Index>(),
          static_cast<const T*>(run.data[output_data]),
          output.strides_as<Index>(),
          output.lanes<Index>(channel_axis, Width, run.data[output_data]),
          points.field<Real, Index>(desc_, target)};
      Stream(run.stream).launch(kernel, kernel.sites.count());
    }
  });
  if (problem.is_affine()) sum_for_theta(points, run, needs);
}

}  // namespace voxlane::cuda
