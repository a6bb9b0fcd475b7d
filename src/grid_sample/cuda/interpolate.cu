// The forward pass.

#include "grid_sample/cuda/passes.cuh"

namespace voxlane::cuda {
namespace {

/// A thread locates one point and blends a few packs of channels there. Where channels are
/// contiguous, neighbouring threads share the point and take neighbouring packs.
template <class T, class I, class S, int Width>
struct Interpolate {
  using Index = I;
  using Real = RealFor<T>;
  using Values = Pack<Real, Width>;
  /// A cubic stencil in float64 would take more than half of the registers.
  using Lean = std::bool_constant<is_narrow<Index> && S::taps * sizeof(Real) <= 16>;

  Sites<Index> sites;
  Locator<Real, Index> locator;
  Index channels;
  /// From one of a thread's packs to its next.
  Index step;
  Real fill;
  /// What all of a point's weights sum to: 1, or 0 if they are derivatives.
  Real total;
  const T* input;
  Strides<Index> input_strides;
  T* output;
  Strides<Index> output_strides;
  Lanes<Index> output_lanes;

  VOXLANE_BODY void operator()(Index thread) const {
    const auto [item, outer, z, y, x, inner] = sites[thread];
    const auto s = locator.template locate<S>(item, {z, y, x}, input_strides.spatial);
    const Real inside = s.z.inside_weight * s.y.inside_weight * s.x.inside_weight;
    // Adding -0 keeps the sign of a copied zero. A blended one loses it, as an absent axis may flip
    // it.
    constexpr Real zero = S::taps == 1 ? -0.0 : 0.0;
    const Real bias = inside == total ? zero : std::fma(total - inside, fill, Real{0});

    VOXLANE_ASSERT(channels % Width == 0 && step % Width == 0);
    const Index first = outer * channel_steps * step;
    const Index end = std::min<Index>(first + channel_steps * step, channels);
    VOXLANE_UNROLLED_BY(1) for (Index c = first + inner * Width; c < end; c += step) {
      store(blend(s, input_strides.at(item, c), bias),
            output + output_strides.at(item, c, {z, y, x}), output_lanes);
    }
  }

  VOXLANE_BODY Values blend(const Stencil<Real, Index, S>& s, Index plane, Real bias) const {
    auto sums = Values::of(bias);
    // With all its loads in flight, a cubic stencil or one of wide packs outgrows the registers.
    // On sm_75 even one slice of a cubic stencil does.
    constexpr bool wide = Width == 8 || (Width > 1 && std::is_same_v<Real, double>);
    [[maybe_unused]] constexpr int slices = S::taps == 4 || wide ? 1 : S::slices;
    [[maybe_unused]] constexpr int rows = S::taps == 4 && for_turing ? 1 : S::taps;
    VOXLANE_UNROLLED_BY(slices) for (int k = 0; k < S::slices; ++k) {
      const auto z = s.z[k];
      auto slice = Values::of(-0.0F);
      VOXLANE_UNROLLED_BY(rows) for (int j = 0; j < S::taps; ++j) {
        const auto y = s.y[j];
        auto row = Values::of(-0.0F);
        VOXLANE_UNROLLED for (const auto& x : s.x.taps) {
          add_product(x.weight, load_tap<Width>(input, plane, z, y, x), row);
        }
        add_product(y.weight, row, slice);
      }
      add_product(z.weight, slice, sums);
    }
    return sums;
  }
};

}  // namespace

void interpolate(const Points& points, const Run& run, const Needs& needs) {
  const sampling::Method& method = points.problem().method;
  const Volume& output = points.output();
  const bool exact = !method.filter.blends() || !method.points.normalized;

  points.visit_reading(run, needs, [&]<class T, class Index, class S, int Width>() {
    using Real = RealFor<T>;
    const int64_t packs = output.extents[channel_axis] / Width;
    // Four threads to a point leave a warp 8 points, which still fill a sector of a planar output.
    const int64_t sharing = points.input().is_channels_last() && packs >= 8 ? 4 : 1;
    const Interpolate<T, Index, S, Width> kernel{
        points.sites<Index>(output.extents[batch_axis], ceil_div(packs, sharing * channel_steps),
                            sharing),
        points.locator<Real, Index>(run, exact),
        static_cast<Index>(output.extents[channel_axis]),
        static_cast<Index>(sharing * Width),
        static_cast<Real>(method.fill),
        method.is_differentiated() ? Real{0} : Real{1},
        static_cast<const T*>(run.data[input_data]),
        points.input().strides_as<Index>(),
        static_cast<T*>(run.data[output_data]),
        output.strides_as<Index>(),
        output.lanes<Index>(channel_axis, Width, run.data[output_data])};
    Stream(run.stream).launch(kernel, kernel.sites.count());
  });
}

}  // namespace voxlane::cuda
