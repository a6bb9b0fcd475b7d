// What the passes that read the input share: the loop that takes blocks through the stages, and
// the ways to reach, prefetch and weigh taps.

#if defined(VOXLANE_GRID_SAMPLE_READING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_GRID_SAMPLE_READING_INL_H
#undef VOXLANE_GRID_SAMPLE_READING_INL_H
#else
#define VOXLANE_GRID_SAMPLE_READING_INL_H
#endif

#include <bit>

#include "grid_sample/cpu/stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {

/// With lanes over points, this many channels are read in one pass over a block. They share each
/// vector's offsets and weights, and keep more misses in flight.
inline constexpr int planes_at_once = 4;

/// A few channels of the input, and the memory to prefetch for the pass after theirs: the next
/// channels of the same block, or the first of the next.
template <class T>
struct Planes {
  const T* first;
  int64_t stride;
  int count;
  std::array<int64_t, max_axes> strides;

  /// From `first` to the next pass's.
  int64_t to_next;
  int64_t ahead;
  const int32_t* next_origins;
  /// The output or its gradient, if planar.
  const T* next_output;
  int64_t output_stride;

  /// For the vector of points from `at`. Its next pass will find the earlier rows of its patches in
  /// the cache, since they were the later rows of points before. A loop of its own needs none of
  /// the registers that hold the origins. `Count` is `count`, or 0 if that is not known.
  template <int Rank, int Taps, int Count>
  HWY_INLINE void prefetch_patches(int64_t at) const {
    constexpr int64_t size = sizeof(T);
    const int64_t last_row = row_offset<Rank, Taps>(strides, stencil_size(Rank - 1, Taps) - 1);
    const void* next = simd::beyond(first, (next_origins[at] + to_next) * size);
    const void* output = simd::beyond(next_output, at * size);
    for (int c = 0; c < (Count > 0 ? Count : count); ++c) {
      prefetch(next, last_row * size);
      prefetch(next, ahead * size);
      prefetch(output);
      next = simd::beyond(next, stride * size);
      output = simd::beyond(output, output_stride * size);
    }
  }

  /// Only those for the output and for later slices.
  template <int Count>
  HWY_INLINE void prefetch_later(int64_t at) const {
    constexpr int64_t size = sizeof(T);
    for (int c = 0; c < (Count > 0 ? Count : count); ++c) {
      prefetch(first, (next_origins[at] + to_next + ahead + c * stride) * size);
      prefetch(next_output, (c * output_stride + at) * size);
    }
  }

  /// The same prefetches where the channels lie side by side, so that a line holds fewer points.
  template <int Rank, int Taps, int Lanes>
  HWY_INLINE void prefetch_interleaved(int64_t at) const {
    constexpr int64_t size = sizeof(T);
    for (int c = 0; c < count; ++c) prefetch(next_output, (c * output_stride + at) * size);
    VOXLANE_UNROLL for (int lane = 0; lane < Lanes; lane += 4) {
      const int64_t next = next_origins[at + lane] + to_next;
      prefetch(first, (next + ahead) * size);
      prefetch(first,
               (next + row_offset<Rank, Taps>(strides, stencil_size(Rank - 1, Taps) - 1)) * size);
    }
  }

  /// The same for a table of taps, which has no origins: `last` are the offsets of the
  /// vector's last taps, and the points that follow are guessed to go on along the row.
  template <int Channels, int Lanes, class Index>
  HWY_INLINE void prefetch_taps(int channel, int64_t at, const Index* last) const {
    constexpr int64_t size = sizeof(T);
    const T* plane = first + channel * stride;
    VOXLANE_UNROLL for (int c = 0; c < Channels; ++c)
        prefetch(next_output, ((channel + c) * output_stride + at) * size);
    constexpr int per_line = Channels > 2 ? Lanes / 2 : Lanes;
    VOXLANE_UNROLL for (int lane = 0; lane < Lanes; lane += per_line) {
      prefetch(plane, (last[lane] + ahead) * size);
      prefetch(plane, (last[lane] + to_next) * size + 1024);
    }
  }
};

/// The output's gradient at a block's points, for a few channels.
template <class Real>
struct Gradients {
  const Real* first;
  int64_t stride;
};

/// A block, and the one after it if the task has one; otherwise itself again.
template <class Real>
struct BlockPair {
  Place place;
  Block<Real>& block;
  Place next_place;
  const Block<Real>& next_block;

  template <class T>
  Planes<T> planes(const Call& call, int64_t item, Range channels) const {
    const Problem& problem = call.problem;
    const auto offset = [&](int64_t n, int64_t channel) {
      return n * problem.batch_stride + channel * problem.channel_stride;
    };
    const bool more = channels.end < problem.channels;
    const Place& next = more ? place : next_place;
    const int64_t next_channel = more ? channels.end : 0;
    const PointTensor& output = problem.output;
    const bool alike = output.is_planar() && size_of(output.dtype) == sizeof(T);
    return {static_cast<const T*>(call.input) + offset(item, channels.begin),
            problem.channel_stride,
            static_cast<int>(channels.size()),
            problem.strides,
            offset(next.item, next_channel) - offset(item, channels.begin),
            problem.ahead,
            more ? block.origin : next_block.origin,
            alike ? point_in<T>(output, call.output, next, next_channel)
                  : static_cast<const T*>(call.output),
            alike ? output.component_stride : 0};
  }
};

/// One tap of a vector of points, in `Channels` channels that lie side by side.
template <int Channels, class D, class T, class Index>
HWY_INLINE void gather_tap(D d, const T* first, const Index* offsets, hn::Vec<D>* values) {
  constexpr int run = std::bit_floor(unsigned{Channels});
  gather_runs<run>(d, first, offsets, values);
  if constexpr (run < Channels) gather_runs<1>(d, first + run, offsets, values + run);
}

/// One tap of a vector of points, of any real type. A bool is read as a byte, since a file's may
/// hold any bits.
template <class D, class T, class Index>
HWY_INLINE hn::Vec<D> gather_converted(D d, const T* plane, const Index* offsets) {
  using Real = hn::TFromD<D>;
  Real values[lanes<D>];
  VOXLANE_UNROLL for (int lane = 0; lane < lanes<D>; ++lane) {
    const T* element = plane + offsets[lane];
    if constexpr (std::is_same_v<T, bool>) {
      values[lane] = *reinterpret_cast<const std::uint8_t*>(element) != 0 ? 1 : 0;
    } else if constexpr (std::is_arithmetic_v<T>) {
      values[lane] = static_cast<Real>(*element);
    } else {
      values[lane] = load_one<Real>(element);
    }
  }
  return hn::LoadU(d, values);
}

/// Returns `visit<Index, T>()` with the types that `gather_converted` needs for a problem.
template <class Visit>
HWY_INLINE auto visit_converted(const Problem& problem, const Visit& visit) {
  const auto choose = [&]<class T>() HWY_ATTR {
    return problem.wide ? visit.template operator()<int64_t, T>()
                        : visit.template operator()<int32_t, T>();
  };
  return problem.dtype == DType::boolean ? choose.template operator()<bool>()
                                         : visit_element(problem.dtype, choose);
}

/// Calls `visit<Channels, Index>(first)` for as many of the planes at a time as `gather_tap` can
/// read.
template <class T, class Visit>
HWY_INLINE void for_each_tap_run(const Problem& problem, const Planes<T>& planes,
                                 const Visit& visit) {
  static_assert(planes_at_once == 4);
  const int adjacent = planes.stride == 1 && !problem.wide ? planes.count : 1;
  if (adjacent == 4) return visit.template operator()<4, int32_t>(0);
  if (adjacent == 3) return visit.template operator()<3, int32_t>(0);
  if (adjacent == 2) return visit.template operator()<2, int32_t>(0);
  for (int c = 0; c < planes.count; ++c)
    problem.wide ? visit.template operator()<1, int64_t>(c)
                 : visit.template operator()<1, int32_t>(c);
}

/// The start of a row of the patch at origin 0.
template <int Rank, int Taps, class T>
HWY_INLINE const T* row_of(const T* plane, const std::array<int64_t, max_axes>& strides, int row) {
  // Without `opaque`, GCC 12 runs a third more instructions for four trilinear channels.
  return opaque(plane + row_offset<Rank, Taps>(strides, row));
}

/// The origins of a vector's patches, in registers where no store can be thought to change them.
template <class D, class Real>
HWY_INLINE auto origins_at(D /*d*/, const Block<Real>& block, int64_t at) {
  std::array<int64_t, lanes<D>> origins;
  VOXLANE_UNROLL for (int lane = 0; lane < lanes<D>; ++lane) origins[lane] =
      block.origin[at + lane];
  return origins;
}

/// Calls `finish(pair)` for each block, after fetching and locating the next.
template <class Real, class Finish>
HWY_INLINE void for_each_block(const Call& call, Range steps, const Wanted& wanted,
                               const Scratch<Real>& scratch, const Finish& finish) {
  const Locator<Real> locate(call.problem, wanted);
  const auto prepare = [&](const Place& place, Block<Real>& block) HWY_ATTR {
    fetch(call, place, block);
    locate(block);
  };
  Place place(call.problem, steps.begin);
  prepare(place, scratch.blocks[steps.begin % 2]);
  for (int64_t step = steps.begin; step < steps.end; ++step) {
    Block<Real>& block = scratch.blocks[step % 2];
    Block<Real>& after = scratch.blocks[(step + 1) % 2];
    const bool more = step + 1 < steps.end;
    const Place next = more ? place.next(call.problem) : place;
    if (more) prepare(next, after);
    finish(BlockPair<Real>{place, block, next, more && after.count >= block.count ? after : block});
    place = next;
  }
}

/// The fill in the data's own type.
inline Bytes<8> encode(const PointTensor& output, double fill) {
  Bytes<8> element{};
  write_matrix(&fill, &element, output.dtype, {}, {}, output.rounding);
  return element;
}

/// `sum + value * weight`, except where `mask_weight` marks the tap as masked.
template <bool Masked, class V>
HWY_INLINE V add_tap(V sum, V value, V weight, V mask_weight) {
  const V result = hn::MulAdd(value, weight, sum);
  if constexpr (Masked) return blend_lanes(hn::IsNaN(mask_weight), sum, result);
  return result;
}

/// Tap k's vector, from the rows of a block or from registers.
template <class D, class Weight>
HWY_INLINE auto weight_of(D d, const Weight* weights, int k) {
  if constexpr (std::is_floating_point_v<Weight>) {
    return hn::Load(d, weights + k * pitch);
  } else {
    return weights[k];
  }
}

/// The sum over taps k of `value(k)` times its weight. A tap is masked where its weight in `masks`
/// is.
template <int Taps, bool Masked, class Weight, class Value>
HWY_INLINE auto weigh(const Weight* weights, const Weight* masks, const Value& value) {
  // From +0, so that a point gives the same zero whether or not its vector is skipped as outside.
  const auto first = value(0);
  const hn::DFromV<decltype(value(0))> d;
  auto sum = hn::MulAdd(first, weight_of(d, weights, 0), hn::Zero(d));
  if constexpr (Masked) sum = hn::IfThenZeroElse(hn::IsNaN(weight_of(d, masks, 0)), sum);
  VOXLANE_UNROLL for (int k = 1; k < Taps; ++k) sum =
      add_tap<Masked>(sum, value(k), weight_of(d, weights, k), weight_of(d, masks, k));
  return sum;
}

/// Contiguous channels are taken in chunks of one, two or four times this many.
template <class Real>
inline constexpr int least_chunk = lanes<Narrow<Real>>;

/// The vectors that hold `Count` contiguous channels.
template <int Count, class Real>
using ChannelLanes = hn::CappedTag<Real, Count>;

template <int Count, class T>
HWY_INLINE void prefetch_channels(const T* first) {
  VOXLANE_UNROLL for (size_t at = 0; at < Count * sizeof(T); at += cache_line) prefetch(first, at);
}

/// Calls `visit<Count>(first, repeated)` for chunks of contiguous channels. The last may overlap
/// the one before it, by `repeated` channels.
template <class Real, class Visit>
HWY_INLINE void for_each_channel_chunk(int64_t channels, const Visit& visit) {
  constexpr int least = least_chunk<Real>;
  int64_t first = 0;
  const auto take = [&]<int Count>() HWY_ATTR VOXLANE_INLINED {
    for (; first + Count <= channels; first += Count) visit.template operator()<Count>(first, 0);
  };
  take.template operator()<4 * least>();
  take.template operator()<2 * least>();
  for (; first < channels; first += least) {
    const int64_t start = std::min(first, channels - least);
    visit.template operator()<least>(start, static_cast<int>(first - start));
  }
}

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
