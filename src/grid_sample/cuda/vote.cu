// The forward pass among labels.

#include "cuda/labels.cuh"
#include "grid_sample/cuda/passes.cuh"

namespace voxlane::cuda {
namespace {

/// A thread locates one point in one channel, since a label map seldom has more, and votes there.
template <class Real, class I, int Rank>
struct SampleLabels {
  using Index = I;
  using Lean = std::bool_constant<is_narrow<Index>>;

  Sites<Index> sites;
  Locator<Real, Index> locator;
  Voter voter;
  Strides<Index> input_strides;
  Labels output;
  Strides<Index> output_strides;

  VOXLANE_BODY void operator()(Index thread) const {
    const auto [item, channel, z, y, x, inner] = sites[thread];
    const Point<Real> given = locator.template coordinates<Rank>(item, {z, y, x});
    LabelTaps<Index> axes[Rank];
    VOXLANE_UNROLLED for (int axis = 3 - Rank; axis < 3; ++axis) {
      axes[axis + Rank - 3] = axis < locator.first_axis
                                  ? LabelTaps<Index>{{0, 0}, {true, true}, 1, false}
                                  : taps_on(axis, given[axis]);
    }
    output.store(voter.vote(input_strides.at(item, channel), axes),
                 output_strides.at(item, channel, {z, y, x}));
  }

  VOXLANE_BODY LabelTaps<Index> taps_on(int axis, Real given) const {
    const auto point = locator.axes[axis].template place<2>(given);
    const auto taps = locator.axes[axis].template taps_at<2>(point);
    const Index stride = input_strides.spatial[axis];
    return {{static_cast<int32_t>(taps.index[0]) * stride,
             static_cast<int32_t>(taps.index[1]) * stride},
            {taps.live[0], taps.live[1]},
            taps.weight[0],
            AxisLocator<Real>::template cell_of<1>(point.cell + point.t) > point.cell};
  }
};

}  // namespace

void sample_labels(const Points& points, const Run& run, const Needs& needs) {
  const Volume& output = points.output();
  needs.visit_reals(output.dtype, [&]<class Real, class Index>() {
    points.visit_rank<Index>([&]<int Rank>() {
      const SampleLabels<Real, Index, Rank> kernel{
          points.sites<Index>(output.extents[batch_axis], output.extents[channel_axis], 1),
          points.locator<Real, Index>(run),
          Voter(run.data[input_data], output.dtype, points.problem().method.fill),
          points.input().strides_as<Index>(),
          Labels(run.data[output_data], output.dtype),
          output.strides_as<Index>()};
      Stream(run.stream).launch(kernel, kernel.sites.count());
    });
  });
}

}  // namespace voxlane::cuda
