// The forward pass of linear and cubic sampling.

#include <cmath>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/interpolate.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/reading-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

/// Blends the last `Axes` axes of a vector's windows, from their row `first` on.
template <int Axes, int Taps, bool Masked, class Real, class Rows>
HWY_INLINE auto blend_window(const Rows& rows, int first, const Real* weights,
                             const int64_t* origins) {
  if constexpr (Axes == 1) {
    hn::Vec<Narrow<Real>> taps[Taps];
    gather_runs<Taps>(Narrow<Real>(), rows(first), origins, taps);
    return weigh<Taps, Masked>(weights, weights, [&](int k) HWY_ATTR { return taps[k]; });
  } else {
    return weigh<Taps, Masked>(weights, weights, [&](int k) HWY_ATTR VOXLANE_INLINED {
      return blend_window<Axes - 1, Taps, Masked>(rows, first + k * stencil_size(Axes - 2, Taps),
                                                  weights + max_taps * pitch, origins);
    });
  }
}

/// `One` plane needs no loop over planes, whose registers a linear stencil would miss.
template <int Rank, int Taps, bool One, bool Masked, class T, class Real>
HWY_INLINE void blend_vector(const Planes<T>& planes, const Block<Real>& block, int64_t at,
                             Real* out, int64_t out_stride) {
  const auto origins = origins_at(block, at);
  for (int c = 0; c < (One ? 1 : planes.count); ++c) {
    hn::StoreU(blend_window<Rank, Taps, Masked>(planes.template rows<Rank, Taps>(c, at), 0,
                                                block.weight[0][0] + at, origins.data()),
               Narrow<Real>(), out + c * out_stride + at);
  }
}

template <int Rank, int Taps, class T, class Real>
HWY_NOINLINE void blend_masked(const Planes<T>& planes, const Block<Real>& block, int64_t at,
                               Real* out, int64_t out_stride) {
  blend_vector<Rank, Taps, false, true>(planes, block, at, out, out_stride);
}

template <int Rank, int Taps, bool One, class T, class Real>
HWY_NOINLINE void blend_windows(const Planes<T>& given, const Block<Real>& block, Real* out,
                                int64_t out_stride) {
  const Narrow<Real> d;
  const Planes<T> planes = given;
  const Block<Real>* own = &block;
  for (int64_t at = 0, count = block.count; at < count; at = opaque(at + group<Real>)) {
    own = opaque(own);
    const Cover cover = own->cover[static_cast<uint64_t>(at) / group<Real>];
    if (HWY_LIKELY(cover == Cover::whole)) {
      blend_vector<Rank, Taps, One, false>(planes, *own, at, out, out_stride);
    } else if (cover == Cover::masked) {
      blend_masked<Rank, Taps>(given, block, at, out, out_stride);
    } else {
      for (int c = 0; c < (One ? 1 : planes.count); ++c) {
        prefetch(planes.next_output, (c * planes.output_stride + at) * int64_t{sizeof(T)});
        hn::StoreU(hn::Zero(d), d, out + c * out_stride + at);
      }
    }
  }
}

template <int Channels, class Index, class T, class Real>
HWY_NOINLINE void blend_taps(const Planes<T> planes, int channel, int stencil,
                             const Block<Real>& block, const Scratch<Real>& scratch, Real* out,
                             int64_t out_stride) {
  const Narrow<Real> d;
  const auto* offsets = static_cast<const Index*>(scratch.offsets);
  const Real* weights = scratch.weights;
  const T* first = planes.first + channel * planes.stride;
  for (int at = 0, count = block.count; at < count; at += group<Real>) {
    planes.template prefetch_taps<Channels, group<Real>>(
        channel, at, offsets + (at + group<Real>)*stencil - group<Real>);
    hn::Vec<Narrow<Real>> sums[Channels];
    VOXLANE_UNROLL for (auto& sum : sums) sum = hn::Zero(d);
    const int end = block.cover[at / group<Real>] == Cover::none ? 0 : (at + group<Real>)*stencil;
    for (int entry = at * stencil; entry < end; entry += group<Real>) {
      hn::Vec<Narrow<Real>> values[Channels];
      gather_tap<Channels>(d, first, offsets + entry, values);
      const auto weight = hn::Load(d, weights + entry);
      VOXLANE_UNROLL for (int c = 0; c < Channels; ++c) sums[c] =
          add_tap<true>(sums[c], values[c], weight, weight);
    }
    VOXLANE_UNROLL for (int c = 0; c < Channels; ++c)
        hn::StoreU(sums[c], d, out + c * out_stride + at);
  }
}

/// Writes `Vectors` of channels for each point.
template <int Vectors, class Index, class T, class Real>
HWY_NOINLINE void blend_channels(const T* channels, const Problem& problem,
                                 const Block<Real>& block, const Scratch<Real>& scratch,
                                 const Real* bias, Lookahead target, Real* out) {
  const Narrow<Real> d;
  constexpr int width = group<Real>;
  const int taps = problem.taps;
  const int stencil = problem.stencil();
  const auto* offsets = static_cast<const Index*>(scratch.offsets);
  const Real* weights = scratch.weights;
  for (int point = 0, count = block.count; point < count; ++point, out += Vectors * width) {
    target.step<(Vectors + 1) / 2>();
    hn::Vec<Narrow<Real>> sums[Vectors];
    VOXLANE_UNROLL for (auto& sum : sums) sum = hn::Set(d, bias != nullptr ? bias[point] : 0);
    const int first = point / width * width * stencil + point % width;
    const int end = first + stencil * width;
    if (point + 2 * width < count) {
      // Whichever way the grid is turned, one end of a stencil's last row is new.
      const Index* last = offsets + end - width + 2 * width * stencil;
      prefetch_channels<Vectors>(channels + *last);
      prefetch_channels<Vectors>(channels + last[(1 - taps) * width]);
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
                        .exact = problem_.coords != Coords::normalized && is_float(problem_.dtype)};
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
      blend(input + first, problem_, turn.block, scratch_, bias,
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
        blend(planes, block, out, out_stride);
      });
    } else {
      for_each_tap_run(problem_, planes, [&]<int Channels, class Index>(int c) HWY_ATTR {
        blend_taps<Channels, Index>(planes, c, problem_.stencil(), block, scratch_,
                                    out + c * out_stride, out_stride);
      });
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
