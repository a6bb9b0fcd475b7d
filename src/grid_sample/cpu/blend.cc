// The sink that sums each point's taps with their weights.

#include <cmath>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/blend.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/blend_patches-inl.h"
#include "grid_sample/cpu/lookups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

template <int Channels, class Index, class T, class Real>
HWY_NOINLINE void blend_taps(const Planes<T> planes, int channel, int stencil,
                             const Block<Real>& block, const Scratch<Real>& scratch, Real* out,
                             int64_t out_stride) {
  const Wide<Real> d;
  const auto* offsets = static_cast<const Index*>(scratch.offsets);
  const Real* weights = scratch.weights;
  const T* first = planes.first + channel * planes.stride;
  for (int at = 0, count = block.count; at < count; at += group<Real>) {
    planes.template prefetch_taps<Channels, group<Real>>(
        channel, at, offsets + (at + group<Real>)*stencil - group<Real>);
    hn::Vec<Wide<Real>> sums[Channels];
    VOXLANE_UNROLL for (auto& sum : sums) sum = hn::Zero(d);
    const int end =
        block.masking[at / group<Real>] == Masking::all ? 0 : (at + group<Real>)*stencil;
    for (int entry = at * stencil; entry < end; entry += group<Real>) {
      hn::Vec<Wide<Real>> values[Channels];
      gather_tap<Channels>(d, first, offsets + entry, values);
      const auto weight = hn::Load(d, weights + entry);
      VOXLANE_UNROLL for (int c = 0; c < Channels; ++c) sums[c] =
          add_tap<true>(sums[c], values[c], weight, weight);
    }
    VOXLANE_UNROLL for (int c = 0; c < Channels; ++c)
        hn::StoreU(sums[c], d, out + c * out_stride + at);
  }
}

/// Writes `Count` channels for each point.
template <int Count, class Index, class T, class Real>
HWY_NOINLINE void blend_channels(const T* channels, const Problem& problem,
                                 const Block<Real>& block, const Scratch<Real>& scratch,
                                 const Real* bias, Lookahead target, Real* out) {
  using D = ChannelLanes<Count, Real>;
  const D d;
  constexpr int vectors = Count / lanes<D>;
  constexpr int width = group<Real>;
  const int taps = problem.filter.taps;
  const int stencil = problem.stencil();
  VOXLANE_ASSERT(problem.channel_stride == 1 && problem.channels >= Count);
  const auto* offsets = static_cast<const Index*>(scratch.offsets);
  const Real* weights = scratch.weights;
  for (int point = 0, count = block.count; point < count; ++point, out += Count) {
    target.step<ceil_div(Count * sizeof(Real), cache_line)>();
    hn::Vec<D> sums[vectors];
    VOXLANE_UNROLL for (auto& sum : sums) sum = hn::Set(d, bias != nullptr ? bias[point] : 0);
    const int first = point / width * width * stencil + point % width;
    const int end = first + stencil * width;
    if (point + 2 * width < count) {
      // Whichever way the grid is turned, one end of a stencil's last row is new.
      const Index* last = offsets + end - width + 2 * width * stencil;
      prefetch_channels<Count>(channels + *last);
      prefetch_channels<Count>(channels + last[(1 - taps) * width]);
    }
    const auto add = [&](int entry) HWY_ATTR VOXLANE_INLINED {
      const auto weight = hn::Set(d, weights[entry]);
      const T* tap = channels + offsets[entry];
      VOXLANE_UNROLL for (int i = 0; i < vectors; ++i) {
        sums[i] = hn::MulAdd(load(d, tap + i * lanes<D>), weight, sums[i]);
      }
    };
    // An odd stencil cannot go two taps at a time.
    const Masking least = stencil % 2 == 0 ? Masking::none : Masking::some;
    const Masking masking = std::max(block.masking[point / width], least);
    for (int entry = first; masking == Masking::none && entry < end; entry += 2 * width) {
      add(entry);
      add(entry + width);
    }
    for (int entry = first; masking == Masking::some && entry < end; entry += width) {
      if (!std::isnan(weights[entry])) add(entry);
    }
    VOXLANE_UNROLL for (int i = 0; i < vectors; ++i) hn::Store(sums[i], d, out + i * lanes<D>);
  }
}

/// Sums one plane of a point's cubic patch, whose taps lie `steps` apart on its two axes.
template <int Count, bool Masked, class T, class Real>
HWY_INLINE void add_cubic_plane(const T* first, const int64_t* steps, const Real* weights,
                                Real factor, hn::Vec<ChannelLanes<Count, Real>>* sums) {
  using D = ChannelLanes<Count, Real>;
  const D d;
  constexpr int vectors = Count / lanes<D>;
  hn::Vec<D> along[4];
  VOXLANE_UNROLL for (int k = 0; k < 4; ++k) along[k] = hn::Set(d, weights[(max_taps + k) * pitch]);
  // Without `opaque`, GCC 12 keeps the offsets of all taps, on the stack.
  VOXLANE_UNROLL for (int row = 0; row < 4; ++row, first = opaque(first + steps[0])) {
    if (Masked && std::isnan(weights[row * pitch])) continue;
    hn::Vec<D> own[vectors];
    const T* tap = first;
    VOXLANE_UNROLL for (int k = 0; k < 4; ++k, tap = opaque(tap + steps[1])) {
      VOXLANE_UNROLL for (int i = 0; i < vectors; ++i) own[i] = add_tap<Masked>(
          k == 0 ? hn::Zero(d) : own[i], load(d, tap + i * lanes<D>), along[k], along[k]);
    }
    const auto weight = hn::Set(d, weights[row * pitch]) * hn::Set(d, factor);
    VOXLANE_UNROLL for (int i = 0; i < vectors; ++i) sums[i] = hn::MulAdd(own[i], weight, sums[i]);
  }
}

/// As `blend_channels`, with no table: the weights along a row serve all rows.
template <int Count, class T, class Real>
HWY_NOINLINE void blend_cubic_channels(const T* channels, const Problem& problem,
                                       const Block<Real>& block, const Scratch<Real>& /*scratch*/,
                                       const Real* bias, Lookahead target, Real* out) {
  using D = ChannelLanes<Count, Real>;
  const D d;
  constexpr int vectors = Count / lanes<D>;
  constexpr int width = group<Real>;
  const int outer = problem.rank - 2;
  const int64_t steps[] = {problem.strides[outer], problem.strides[outer + 1]};
  const int64_t apart = outer * problem.strides[0];
  for (int64_t point = 0, count = block.count; point < count; ++point, out += Count) {
    target.step<ceil_div(Count * sizeof(Real), cache_line)>();
    if (point + 2 * width < count) {
      const T* last_row = channels + block.origin[point + 2 * width] + 3 * (apart + steps[0]);
      prefetch_channels<Count>(last_row);
      prefetch_channels<Count>(last_row + 3 * steps[1]);
    }
    hn::Vec<D> sums[vectors];
    VOXLANE_UNROLL for (auto& sum : sums) sum = hn::Set(d, bias != nullptr ? bias[point] : 0);
    const Masking masking = block.masking[static_cast<uint64_t>(point) / width];
    const T* first = channels + block.origin[point];
    const Real* weights = block.weight[outer][0] + point;
    for (int plane = 0; masking != Masking::all && plane <= 3 * outer; ++plane, first += apart) {
      const Real factor = outer > 0 ? block.weight[0][plane][point] : 1;
      if (HWY_LIKELY(masking == Masking::none)) {
        add_cubic_plane<Count, false>(first, steps, weights, factor, sums);
      } else if (!std::isnan(factor)) {
        add_cubic_plane<Count, true>(first, steps, weights, factor, sums);
      }
    }
    VOXLANE_UNROLL for (int i = 0; i < vectors; ++i) hn::Store(sums[i], d, out + i * lanes<D>);
  }
}

template <class T>
class Blender {
  using Real = RealFor<T>;

 public:
  Blender(const Call& call, std::byte* memory)
      : call_(call),
        problem_(call.problem),
        scratch_(problem_, memory),
        filled_(problem_.fill != 0) {}

  void run(Range steps) const {
    const Wanted wanted{.patches = problem_.locates_patches(),
                        .inside = filled_,
                        .exact = problem_.skips_zero_weights};
    for_each_block(call_, steps, wanted, scratch_, [&](const BlockPair<Real>& pair) HWY_ATTR {
      if (problem_.has_table()) expand(problem_, pair.block, scratch_);
      if (filled_) find_bias(problem_, -1, pair.block);
      if (problem_.reading == Reading::channels) return run_over_channels(pair);
      run_over_points(pair);
    });
  }

 private:
  void run_over_channels(const BlockPair<Real>& pair) const {
    const Place& place = pair.place;
    const T* input = static_cast<const T*>(call_.input) + place.item * problem_.batch_stride;
    const Real* bias = filled_ ? pair.block.bias : nullptr;
    for_each_channel_chunk<Real>(problem_.channels, [&]<int Count>(int64_t first, int) HWY_ATTR {
      const Range channels{first, first + Count};
      const auto kernel = !problem_.has_table() ? blend_cubic_channels<Count, T, Real>
                          : problem_.wide       ? blend_channels<Count, int64_t, T, Real>
                                                : blend_channels<Count, int32_t, T, Real>;
      kernel(input + first, problem_, pair.block, scratch_, bias,
             look_at(problem_.output, call_.output, place.item, place.run, channels),
             scratch_.values);
      write_points(Staging<Real>::by_point(scratch_.values, Count), problem_.output, call_.output,
                   place.item, place.run, channels);
    });
  }

  void run_over_points(const BlockPair<Real>& pair) const {
    const Place& place = pair.place;
    const PointTensor& output = problem_.output;
    const bool direct =
        output.dtype == dtype_of<Real> && output.is_planar() && pair.block.count % group<Real> == 0;
    const int at_once =
        problem_.reading == Reading::interleaved ? min_channel_lanes : planes_at_once;
    for (int64_t first = 0; first < problem_.channels; first += at_once) {
      const Range channels{first, std::min(first + at_once, problem_.channels)};
      const auto planes = pair.template planes<T>(call_, place.item, channels);
      if (direct) {
        blend_planes(planes, pair.block, point_in<Real>(output, call_.output, place, first),
                     output.component_stride);
      } else {
        blend_planes(planes, pair.block, scratch_.values, pitch);
        write_points(Staging<Real>::by_component(scratch_.values), output, call_.output, place.item,
                     place.run, channels);
      }
    }
  }

  void blend_planes(const Planes<T>& planes, const Block<Real>& block, Real* out,
                    int64_t out_stride) const {
    if (problem_.reading == Reading::patches) {
      blend_by_patches(planes, block, out, out_stride);
    } else if (problem_.reading == Reading::interleaved) {
      visit_stencil<2, 4>(problem_, [&]<int Rank, int Taps>() HWY_ATTR {
        constexpr int known = Taps == 2 && Rank > 1 ? 3 : 0;  // An image or a field.
        const auto kernel = planes.count == known ? blend_interleaved<Rank, Taps, known, T, Real>
                                                  : blend_interleaved<Rank, Taps, 0, T, Real>;
        kernel(planes, block, out, out_stride);
      });
    } else {
      for_each_tap_run(problem_, planes, [&]<int Channels, class Index>(int c) HWY_ATTR {
        blend_taps<Channels, Index>(planes, c, problem_.stencil(), block, scratch_,
                                    out + c * out_stride, out_stride);
      });
    }
    const Wide<Real> d;
    for (int c = 0; filled_ && c < planes.count; ++c, out += out_stride) {
      for (int at = 0; at < block.count; at += group<Real>) {
        hn::StoreU(hn::Add(hn::LoadU(d, out + at), hn::Load(d, block.bias + at)), d, out + at);
      }
    }
  }

  void blend_by_patches(const Planes<T>& planes, const Block<Real>& block, Real* out,
                        int64_t out_stride) const {
    VOXLANE_ASSERT(problem_.has_patches() && !problem_.wide);
    VOXLANE_ASSERT(planes.strides[problem_.rank - 1] == 1);
    if constexpr (has_lookups<Real>) {
      if (const auto lookups = find_lookups(problem_, block))
        return blend_looked_up(problem_, *lookups, planes, block, out, out_stride);
    }
    visit_stencil<2, 4, 5, 6>(problem_, [&]<int Rank, int Taps>() HWY_ATTR {
      if constexpr (fits_one_load(Taps) || std::is_same_v<T, Real>) {
        // A linear stencil misses the registers of a loop over planes, and a bicubic one has
        // enough to share its weights among the three of an image.
        constexpr int known = Taps == 2 ? 1 : (Taps == 4 && Rank == 2 ? 3 : 0);
        const auto kernel = planes.count == known ? blend_patches<Rank, Taps, known, T, Real>
                                                  : blend_patches<Rank, Taps, 0, T, Real>;
        kernel(planes, block, out, out_stride);
      }
    });
  }

  const Call& call_;
  const Problem& problem_;
  Scratch<Real> scratch_;
  bool filled_;
};

void blend_blocks(const Call& call, Range steps, std::byte* memory) {
  visit_blendable(call.problem.dtype,
                  [&]<class T>() HWY_ATTR { Blender<T>(call, memory).run(steps); });
}

}  // namespace
}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

void blend(Isa isa, const Call& call, Range steps, std::byte* memory) {
  VOXLANE_CHOOSE(isa, blend_blocks)(call, steps, memory);
}

}  // namespace voxlane::sampling
#endif
