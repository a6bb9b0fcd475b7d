// The forward pass of linear and cubic sampling.

#include <cmath>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/interpolate.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

template <int Axes, int Rank, int Taps, bool Masked, class T, class Real>
HWY_INLINE auto blend_window(const T* first, const std::array<int64_t, max_axes>& strides,
                             const Block<Real>& block, const int64_t* origins, int at) {
  constexpr int axis = Rank - Axes;
  const auto* weights = block.weight[axis];
  if constexpr (Axes == 1) {
    hn::Vec<Narrow<Real>> row[Taps];
    gather_runs<Taps>(Narrow<Real>(), first, origins, row);
    return weigh<Taps, Masked>(weights, weights, at, [&](int k) HWY_ATTR { return row[k]; });
  } else {
    return weigh<Taps, Masked>(weights, weights, at, [&](int k) HWY_ATTR VOXLANE_INLINED {
      return blend_window<Axes - 1, Rank, Taps, Masked>(first + k * strides[axis], strides, block,
                                                        origins, at);
    });
  }
}

/// `One` plane needs no loop over planes, whose registers a linear stencil would miss.
template <int Rank, int Taps, bool One, class T, class Real>
HWY_NOINLINE void blend_windows(Planes<T> planes, std::array<int64_t, max_axes> strides,
                                const Block<Real>& block, Real* out, int64_t out_stride) {
  const Narrow<Real> d;
  for (int at = 0, count = block.count; at < count; at += group<Real>) {
    const Cover cover = block.cover[at / group<Real>];
    const auto origins = origins_at(block, at);
    for (int c = 0; c < (One ? 1 : planes.count); ++c) {
      planes.template prefetch_next<Rank, Taps>(c, strides, at);
      const T* plane = planes.first + c * planes.stride;
      auto result = hn::Zero(d);
      if (cover == Cover::whole) {
        result = blend_window<Rank, Rank, Taps, false>(plane, strides, block, origins.data(), at);
      } else if (cover == Cover::masked) {
        result = blend_window<Rank, Rank, Taps, true>(plane, strides, block, origins.data(), at);
      }
      hn::StoreU(result, d, out + c * out_stride + at);
    }
  }
}

template <class Index, class T, class Real>
HWY_NOINLINE void blend_taps(const T* plane, int stencil, const Block<Real>& block,
                             const Scratch<Real>& scratch, Real* out) {
  const Narrow<Real> d;
  const auto* offsets = static_cast<const Index*>(scratch.offsets);
  const Real* weights = scratch.weights;
  for (int at = 0, count = block.count; at < count; at += group<Real>) {
    auto sum = hn::Zero(d);
    const int end = block.cover[at / group<Real>] == Cover::none ? 0 : (at + group<Real>)*stencil;
    for (int entry = at * stencil; entry < end; entry += group<Real>) {
      hn::Vec<Narrow<Real>> value;
      gather_runs<1>(d, plane, offsets + entry, &value);
      const auto weight = hn::Load(d, weights + entry);
      sum = add_tap<true>(sum, value, weight, weight);
    }
    hn::StoreU(sum, d, out + at);
  }
}

/// Writes `Vectors` of channels for each point.
template <int Vectors, class Index, class T, class Real>
HWY_NOINLINE void blend_channels(const T* channels, int stencil, const Block<Real>& block,
                                 const Scratch<Real>& scratch, const Real* bias, Lookahead target,
                                 Real* out) {
  const Narrow<Real> d;
  constexpr int width = group<Real>;
  const auto* offsets = static_cast<const Index*>(scratch.offsets);
  const Real* weights = scratch.weights;
  for (int point = 0, count = block.count; point < count; ++point, out += Vectors * width) {
    target.step<(Vectors + 1) / 2>();
    hn::Vec<Narrow<Real>> sums[Vectors];
    VOXLANE_UNROLL for (auto& sum : sums) sum = hn::Set(d, bias != nullptr ? bias[point] : 0);
    const int first = point / width * width * stencil + point % width;
    const int end = first + stencil * width;
    if (point + 2 * width < count) {
      prefetch_channels<Vectors>(channels + offsets[end - width + 2 * width * stencil]);
    }
    const auto add = [&](int entry) HWY_ATTR VOXLANE_INLINED {
      const auto weight = hn::Set(d, weights[entry]);
      const T* tap = channels + offsets[entry];
      VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) {
        sums[i] = hn::MulAdd(load(d, tap + i * width), weight, sums[i]);
      }
    };
    const Cover cover = block.cover[point / width];
    for (int entry = first; cover == Cover::whole && entry < end; entry += 2 * width) {
      add(entry);
      add(entry + width);
    }
    for (int entry = first; cover == Cover::masked && entry < end; entry += width) {
      if (!std::isnan(weights[entry])) add(entry);
    }
    VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) hn::Store(sums[i], d, out + i * width);
  }
}

template <class T>
class Interpolator {
  using Real = RealFor<T>;

 public:
  Interpolator(const Call& call, std::byte* memory)
      : call_(call),
        problem_(call.problem),
        scratch_(problem_, memory),
        filled_(problem_.fill != 0) {}

  void run(Range blocks) const {
    const Wanted wanted{.windows = problem_.reading == Reading::windows,
                        .inside = filled_,
                        .exact = problem_.coords != Coords::normalized && !problem_.affine};
    for_each_block(call_, blocks, wanted, scratch_, [&](const Turn<Real>& turn) HWY_ATTR {
      if (!wanted.windows) expand(problem_, turn.block, scratch_);
      if (filled_) find_bias(problem_, -1, turn.block);
      if (problem_.reading == Reading::channels) return run_over_channels(turn);
      run_over_points(turn);
    });
  }

 private:
  void run_over_channels(const Turn<Real>& turn) const {
    const Place& place = turn.place;
    const T* input = static_cast<const T*>(call_.input) + place.item * problem_.batch_stride;
    const Real* bias = filled_ ? turn.block.bias : nullptr;
    for_each_channel_chunk<Real>(problem_.channels, [&]<int Vectors>(int64_t first, int) HWY_ATTR {
      const Range channels{first, first + Vectors * group<Real>};
      const auto blend = problem_.wide ? blend_channels<Vectors, int64_t, T, Real>
                                       : blend_channels<Vectors, int32_t, T, Real>;
      blend(input + first, problem_.stencil(), turn.block, scratch_, bias,
            look_at(problem_.output, call_.output, place.item, place.run, channels),
            scratch_.values);
      write_points(Staging<Real>::by_point(scratch_.values, Vectors * group<Real>), problem_.output,
                   call_.output, place.item, place.run, channels);
    });
  }

  void run_over_points(const Turn<Real>& turn) const {
    const Place& place = turn.place;
    const PointTensor& output = problem_.output;
    const bool direct =
        std::is_same_v<T, Real> && output.is_planar() && turn.block.count % group<Real> == 0;
    for (int64_t first = 0; first < problem_.channels; first += planes_at_once) {
      const Range channels{first, std::min(first + planes_at_once, problem_.channels)};
      const auto planes = turn.template planes<T>(call_, place.item, channels);
      if (direct) {
        blend_planes(planes, turn.block, point_in<Real>(output, call_.output, place, first),
                     output.component_stride);
      } else {
        blend_planes(planes, turn.block, scratch_.values, pitch);
        write_points(Staging<Real>::by_component(scratch_.values), output, call_.output, place.item,
                     place.run, channels);
      }
    }
  }

  void blend_planes(const Planes<T>& planes, const Block<Real>& block, Real* out,
                    int64_t out_stride) const {
    if (problem_.reading == Reading::windows) {
      visit_stencil(problem_, [&]<int Rank, int Taps>() HWY_ATTR {
        const auto blend = planes.count == 1 ? blend_windows<Rank, Taps, Taps == 2, T, Real>
                                             : blend_windows<Rank, Taps, false, T, Real>;
        blend(planes, problem_.strides, block, out, out_stride);
      });
    } else {
      const auto blend =
          problem_.wide ? blend_taps<int64_t, T, Real> : blend_taps<int32_t, T, Real>;
      for (int c = 0; c < planes.count; ++c) {
        blend(planes.first + c * planes.stride, problem_.stencil(), block, scratch_,
              out + c * out_stride);
      }
    }
    const Narrow<Real> d;
    for (int c = 0; filled_ && c < planes.count; ++c, out += out_stride) {
      for (int at = 0; at < block.count; at += group<Real>) {
        hn::StoreU(hn::Add(hn::LoadU(d, out + at), hn::Load(d, block.bias + at)), d, out + at);
      }
    }
  }

  const Call& call_;
  const Problem& problem_;
  Scratch<Real> scratch_;
  bool filled_;
};

void interpolate_blocks(const Call& call, Range blocks, std::byte* memory) {
  visit_blendable(call.problem.dtype,
                  [&]<class T>() HWY_ATTR { Interpolator<T>(call, memory).run(blocks); });
}

}  // namespace
}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

void interpolate(Isa isa, const Call& call, Range blocks, std::byte* memory) {
  VOXLANE_CHOOSE(isa, interpolate_blocks)(call, blocks, memory);
}

}  // namespace voxlane::sampling
#endif
