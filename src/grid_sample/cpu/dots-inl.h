// For each way of reading: the sums over channels of each tap's value times the output's gradient.

#if defined(VOXLANE_GRID_SAMPLE_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_GRID_SAMPLE_DOTS_INL_H
#undef VOXLANE_GRID_SAMPLE_DOTS_INL_H
#else
#define VOXLANE_GRID_SAMPLE_DOTS_INL_H
#endif

#include "grid_sample/cpu/reading-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {

template <class D>
HWY_INLINE void add_product(D d, hn::Vec<D> a, hn::Vec<D> b, bool first, hn::TFromD<D>* sum) {
  hn::Store(hn::MulAdd(a, b, first ? hn::Zero(d) : hn::Load(d, sum)), d, sum);
}

/// `Count` is that of the planes, or 0 for a loop over any number.
template <int Rank, int Taps, int Count, class T, class Real>
HWY_NOINLINE void dot_patches(const Planes<T>& given, const Block<Real>& block,
                              Gradients<Real> gradients, bool first, Real* dots) {
  using D = Narrow<Real>;
  const D d;
  constexpr int stencil = stencil_size(Rank, Taps);
  constexpr int held = std::min(stencil, 8);  // As many sums as fit the registers.
  const Planes<T> planes = given;
  for (int64_t at = 0, count = block.count; at < count; at += lanes<D>) {
    const auto lane = static_cast<int64_t>(static_cast<uint64_t>(at) % group<Real>);
    if (block.masking[static_cast<uint64_t>(at) / group<Real>] == Masking::all) continue;
    planes.template prefetch_patches<Rank, Taps, Count>(at);
    const auto origins = origins_at(d, block, at);
    _Pragma("GCC unroll 2") for (int tap = 0; tap < stencil; tap += held) {
      Real* own = dots + (at - lane) * stencil + lane + tap * group<Real>;
      hn::Vec<D> sums[held];
      VOXLANE_UNROLL for (int i = 0; i < held; ++i) sums[i] =
          first ? hn::Zero(d) : hn::Load(d, own + i * group<Real>);
      for (int c = 0; c < (Count > 0 ? Count : planes.count); ++c) {
        const T* plane = planes.first + c * planes.stride;
        const auto gradient = hn::LoadU(d, gradients.first + c * gradients.stride + at);
        VOXLANE_UNROLL for (int i = 0; i < held; i += Taps) {
          hn::Vec<D> values[Taps];
          gather_runs<Taps>(d, row_of<Rank, Taps>(plane, planes.strides, (tap + i) / Taps),
                            origins.data(), values);
          VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) sums[i + k] =
              hn::MulAdd(values[k], gradient, sums[i + k]);
        }
      }
      VOXLANE_UNROLL for (int i = 0; i < held; ++i) hn::Store(sums[i], d, own + i * group<Real>);
    }
  }
}

template <int Channels, class Index, class T, class Real>
HWY_NOINLINE void dot_taps(const Planes<T> planes, int channel, int stencil,
                           const Block<Real>& block, Gradients<Real> gradients, bool first,
                           const Scratch<Real>& scratch) {
  const Wide<Real> d;
  const auto* offsets = static_cast<const Index*>(scratch.offsets);
  Real* dots = scratch.dots;
  const T* channels = planes.first + channel * planes.stride;
  for (int at = 0, count = block.count; at < count; at += group<Real>) {
    planes.template prefetch_taps<Channels, group<Real>>(
        channel, at, offsets + (at + group<Real>)*stencil - group<Real>);
    if (block.masking[at / group<Real>] == Masking::all) continue;
    for (int entry = at * stencil; entry < (at + group<Real>)*stencil; entry += group<Real>) {
      hn::Vec<Wide<Real>> values[Channels];
      gather_tap<Channels>(d, channels, offsets + entry, values);
      auto sum = first ? hn::Zero(d) : hn::Load(d, dots + entry);
      VOXLANE_UNROLL for (int c = 0; c < Channels; ++c) sum =
          hn::MulAdd(values[c], hn::LoadU(d, gradients.first + c * gradients.stride + at), sum);
      hn::Store(sum, d, dots + entry);
    }
  }
}

/// For one channel of another type than `Real`.
template <class Index, class T, class Real>
void dot_converted(const void* plane, int stencil, const Block<Real>& block, const Real* gradients,
                   bool first, const Scratch<Real>& scratch) {
  const Wide<Real> d;
  const auto* offsets = static_cast<const Index*>(scratch.offsets);
  Real* dots = scratch.dots;
  for (int at = 0, count = block.count; at < count; at += group<Real>) {
    if (block.masking[at / group<Real>] == Masking::all) continue;
    for (int entry = at * stencil; entry < (at + group<Real>)*stencil; entry += group<Real>) {
      add_product(d, gather_converted(d, static_cast<const T*>(plane), offsets + entry),
                  hn::LoadU(d, gradients + at), first, dots + entry);
    }
  }
}

/// `gradients` holds `Count` channels for each point, of which the first `repeated` have been
/// counted before.
template <int Count, class Index, class T, class Real>
HWY_NOINLINE void dot_channels(const T* channels, const Problem& problem, const Block<Real>& block,
                               const Real* gradients, int repeated, bool first,
                               Lookahead next_gradients, const Scratch<Real>& scratch) {
  using D = ChannelLanes<Count, Real>;
  const D d;
  constexpr int width = lanes<D>;
  constexpr int least = least_chunk<Real>;
  const int stencil = problem.stencil();
  const int live =
      problem.locates_patches() ? stencil_size(problem.rank - problem.flat_axes(), 2) : stencil;
  // Eight taps outlast a miss. Looking twice as far makes a turned volume 4% slower.
  const int vectors_ahead = live < 8 ? 2 : 1;
  const auto counted = hn::FirstN(d, repeated);
  const auto* offsets = static_cast<const Index*>(scratch.offsets);
  Real* dots = scratch.dots;
  for (int at = 0, count = block.count; at < count; at += width) {
    const int vector = at / group<Real>;
    if (block.masking[vector] == Masking::all) continue;
    const int ahead =
        std::min(vectors_ahead, (count - 1) / group<Real> - vector) * group<Real> * stencil;
    const int start = vector * group<Real> * stencil + at % group<Real>;
    for (int entry = start; entry < start + live * group<Real>; entry += group<Real>) {
      next_gradients.step<Count * width / (least * least)>();
      hn::Vec<D> sums[width];
      VOXLANE_UNROLL for (int lane = 0; lane < width; ++lane) {
        const T* tap = channels + offsets[entry + lane];
        prefetch_channels<Count>(channels + offsets[entry + lane + ahead]);
        const Real* gradient = gradients + (at + lane) * Count;
        sums[lane] = hn::Mul(load(d, tap), hn::Load(d, gradient));
        if constexpr (Count == least) sums[lane] = hn::IfThenZeroElse(counted, sums[lane]);
        VOXLANE_UNROLL for (int i = width; i < Count; i += width) {
          sums[lane] = hn::MulAdd(load(d, tap + i), hn::Load(d, gradient + i), sums[lane]);
        }
      }
      add_product(d, sum_each(d, sums), hn::Set(d, 1), first, dots + entry);
    }
  }
}

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
