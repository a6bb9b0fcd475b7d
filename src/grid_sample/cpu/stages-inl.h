// The stages that the passes share, each compiled once, and the loop that takes blocks through
// them.

#if defined(VOXLANE_GRID_SAMPLE_STAGES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_GRID_SAMPLE_STAGES_INL_H
#undef VOXLANE_GRID_SAMPLE_STAGES_INL_H
#else
#define VOXLANE_GRID_SAMPLE_STAGES_INL_H
#endif

#include <span>

#include "grid_sample/cpu/block.h"
#include "grid_sample/cpu/kernels.h"
#include "simd/convert-inl.h"
#include "simd/shuffle-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {

using namespace simd::HWY_NAMESPACE;
using simd::Lookahead;
using simd::prefetch;

/// Points per vector.
template <class Real>
inline constexpr int group = lanes<Narrow<Real>>;

/// A block, counted through the batch, with its batch item and its points.
struct Place {
  Place(const Problem& problem, int64_t block) : index(block), item(index / problem.blocks()) {
    const Range points = piece(problem.points, block_points, index % problem.blocks());
    run = {points.begin, static_cast<int>(points.size())};
  }

  /// Points from anywhere in an item. `run` has their count, and only guides prefetches.
  Place(int64_t batch_item, std::span<const Run> points)
      : index(0), item(batch_item), run{points[0].first, count_points(points)}, selected(points) {}

  std::span<const Run> runs() const { return selected.empty() ? std::span(&run, 1) : selected; }

  int64_t index;
  int64_t item;
  Run run{};
  std::span<const Run> selected;
};

/// Scratch memory for some components of each point.
template <class Real>
struct Staging {
  static Staging by_component(Real* data) { return {data, 1, pitch}; }
  static Staging by_point(Real* data, int width) { return {data, width, 1}; }

  Real* data;
  int64_t point_stride;
  int64_t component_stride;
};

/// Calls `visit(offset, done, count)` for each part of `run` that lies in one row of the tensor.
template <class Visit>
HWY_INLINE void for_each_row(const PointTensor& tensor, Run run, const Visit& visit) {
  const Loop& row = tensor.row;
  if (tensor.rows.depth() == 0) return visit(run.first * row.from, 0, int64_t{run.count});
  int64_t column = run.first % row.extent;
  int64_t done = 0;
  const Range rows{run.first / row.extent, ceil_div(run.first + run.count, row.extent)};
  for (const Offsets at : tensor.rows.slice(rows)) {
    const int64_t count = std::min(row.extent - column, run.count - done);
    visit(at.from + column * row.from, done, count);
    done += count;
    column = 0;
  }
}

/// A component of a block's first point, in a tensor that `is_planar`.
template <class T>
HWY_INLINE T* point_in(const PointTensor& tensor, void* data, const Place& place,
                       int64_t component) {
  return static_cast<T*>(data) + place.item * tensor.batch_stride +
         component * tensor.component_stride + place.run.first;
}

/// Where some components of a run's points lie, unless they are in several rows.
HWY_INLINE Lookahead look_at(const PointTensor& tensor, const void* data, int64_t item, Run run,
                             Range components) {
  if (tensor.rows.depth() > 0) return {};
  const int64_t offset = item * tensor.batch_stride + run.first * tensor.row.from +
                         components.begin * tensor.component_stride;
  return {data,
          tensor.dtype,
          offset,
          {components.size(), tensor.component_stride},
          {run.count, tensor.row.from}};
}

template <class Real>
void read_points(const PointTensor& tensor, const void* data, int64_t item,
                 std::span<const Run> runs, Range components, const Staging<Real>& to);
template <class Real>
void write_points(const Staging<Real>& from, const PointTensor& tensor, void* data, int64_t item,
                  Run run, Range components);

/// Fills `position`.
template <class Real>
void find_positions(const Problem& problem, std::span<const Run> runs, Block<Real>& block);

/// Fills `count`, `coordinate` and `next_grid`.
template <class Real>
void fetch(const Call& call, int64_t item, std::span<const Run> runs, Block<Real>& block);

struct Wanted {
  /// `origin`, with the weights moved to their places in the window. Otherwise `index`.
  bool windows = false;
  bool slopes = false;
  /// `inside_weight`, and `inside_slope` with slopes.
  bool inside = false;
  /// Masks taps of weight zero, so that a point on an element reads that element alone,
  /// whatever infinities lie beside it.
  bool exact = false;
  /// Locates this axis alone.
  int only_axis = -1;
  /// What `origin` counts in, if not the input's strides. It may wrap around.
  const int64_t* strides = nullptr;
};

/// Fills a block's `weight`, `cover` and what is wanted. Where the cover is none, each point's
/// weights are all masked on some axis, and may be unset on the others.
template <class Real>
class Locator {
 public:
  Locator(const Problem& problem, const Wanted& wanted);
  void operator()(Block<Real>& block) const;

 private:
  const Problem& problem_;
  Wanted wanted_;
  /// The constants of each axis as vectors, and the loop that knows their type.
  alignas(cache_line) std::array<std::byte, 4608> axes_;
  void (*locate_)(const std::byte* axes, Block<Real>& block);
};

/// Multiplies the axes out into a weight and an offset in the input for every tap.
template <class Real>
void expand(const Problem& problem, const Block<Real>& block, const Scratch<Real>& scratch);

/// The part of the input's gradient that a task sums: `range` on `axis`, with `width` channels in
/// each cell. Its cells end at `dump`.
struct TileView {
  int axis;
  Range range;
  std::array<int64_t, max_axes> strides;
  int64_t dump;
  int width;
};

/// As `expand`, into a tile. Masked taps, and those outside it, go to the cells from `dump` on,
/// which spares the scatter every branch.
template <class Real>
void expand_into_tile(const Problem& problem, const TileView& tile, const Block<Real>& block,
                      const Scratch<Real>& scratch);

/// Adds the gradients in `scratch.values` to the windows of the block's points, which are `runs`.
template <class Real>
void add_windows(const Problem& problem, const TileView& tile, std::span<const Run> runs,
                 Block<Real>& block, const Scratch<Real>& scratch, Lookahead next, Real* sums);

/// The points of one batch item that have certain keys, in ascending order and up to a block's
/// worth at a time. The points of one block are never parted.
class Selection {
 public:
  struct Filter {
    KeyRange range;
    /// Keys from this one on pass too.
    Key beyond = std::numeric_limits<Key>::max();
  };

  /// Without keys, every point passes.
  Selection(const Problem& problem, const Keys& keys, int64_t item, Filter filter, Run* runs);

  /// Empty at the end. No run goes from one block into the next.
  std::span<const Run> next();

 private:
  /// A bit for each point of a block.
  using Bits = std::array<uint64_t, block_points / 64>;
  Bits test_keys(Range points) const;

  int64_t points_;
  const Key* keys_ = nullptr;
  const KeyRange* ranges_ = nullptr;
  Filter filter_;
  Run* runs_;
  int64_t block_ = 0;
};

/// Fills `bias` with the fill's share of the result, differentiated along `slope_axis` if any.
template <class Real>
void find_bias(const Problem& problem, int slope_axis, Block<Real>& block);

/// A block's share of theta's gradient, once its coordinates have been replaced by their gradients:
/// each component's times each position, and times 1.
template <class Real>
void sum_moments(const Problem& problem, Block<Real>& block, Real* moments);

/// From a window's first row to another, counted in row-major order.
template <int Rank, int Taps>
HWY_INLINE int64_t row_offset(const std::array<int64_t, max_axes>& strides, int row) {
  if constexpr (Rank == 1) return 0;
  return Rank == 2 ? row * strides[0] : row / Taps * strides[0] + row % Taps * strides[1];
}

/// With lanes over points, this many channels are read in one pass over a block. They share each
/// vector's offsets and weights, and keep more misses in flight.
inline constexpr int planes_at_once = 4;

/// One point of each vector is prefetched. If the grid is turned, the others lie in other lines;
/// but that point's own path crosses every line, so it also looks this far down the outermost axis.
inline constexpr int slices_ahead = 6;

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
  const int32_t* next_origins;
  /// The output or its gradient, if planar.
  const T* next_output;
  int64_t output_stride;

  /// For the vector of points from `at`: a function that gives the start of each row of a window at
  /// origin 0, and prefetches from there, which takes no more registers than the loads do.
  template <int Rank, int Taps>
  HWY_INLINE auto rows(int channel, int64_t at) const {
    constexpr int64_t size = sizeof(T);
    const T* plane = opaque(first + channel * stride);
    const int64_t next = opaque(next_origins[at] + to_next);
    prefetch(next_output, (channel * output_stride + at) * size);
    prefetch(plane, (next + slices_ahead * strides[0]) * size);
    return [=, steps = strides](int row) HWY_ATTR VOXLANE_INLINED {
      const T* start = opaque(plane + row_offset<Rank, Taps>(steps, row));
      // A cubic volume's earlier rows were the later rows of points before.
      if (Rank < 3 || Taps < 4 || row % Taps == Taps - 1) prefetch(start, next * size);
      return start;
    };
  }
};

/// A block, and the one after it if the task has one; otherwise itself again.
template <class Real>
struct Turn {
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
    return {static_cast<const T*>(call.input) + offset(item, channels.begin),
            problem.channel_stride,
            static_cast<int>(channels.size()),
            problem.strides,
            offset(next.item, next_channel) - offset(item, channels.begin),
            more ? block.origin : next_block.origin,
            output.is_planar() ? point_in<T>(output, call.output, next, next_channel)
                               : static_cast<const T*>(call.output),
            output.is_planar() ? output.component_stride : 0};
  }
};

/// One tap of a vector of points, in `Channels` channels that lie side by side.
template <int Channels, class D, class T, class Index>
HWY_INLINE void gather_tap(D d, const T* first, const Index* offsets, hn::Vec<D>* values) {
  constexpr int run = Channels == 3 ? 2 : Channels;
  gather_runs<run>(d, first, offsets, values);
  if constexpr (run < Channels) gather_runs<1>(d, first + run, offsets, values + run);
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

/// The origins of a vector's windows, in registers where no store can be thought to change them.
template <class Real>
HWY_INLINE std::array<int64_t, group<Real>> origins_at(const Block<Real>& block, int64_t at) {
  std::array<int64_t, group<Real>> origins;
  VOXLANE_UNROLL for (int lane = 0; lane < group<Real>; ++lane) origins[lane] =
      block.origin[at + lane];
  return origins;
}

/// Calls `finish(turn)` for each block, after fetching and locating the next.
template <class Real, class Finish>
HWY_INLINE void for_each_block(const Call& call, Range blocks, const Wanted& wanted,
                               const Scratch<Real>& scratch, const Finish& finish) {
  const Locator<Real> locate(call.problem, wanted);
  const auto prepare = [&](int64_t index) HWY_ATTR {
    const Place place(call.problem, index);
    fetch(call, place.item, place.runs(), scratch.blocks[index % 2]);
    locate(scratch.blocks[index % 2]);
    return place;
  };
  Place place = prepare(blocks.begin);
  for (int64_t index = blocks.begin; index < blocks.end; ++index) {
    const bool more = index + 1 < blocks.end;
    const Place next = more ? prepare(index + 1) : place;
    Block<Real>& block = scratch.blocks[index % 2];
    const Block<Real>& after = scratch.blocks[(index + 1) % 2];
    finish(Turn<Real>{place, block, next, more && after.count >= block.count ? after : block});
    place = next;
  }
}

/// Calls `visit<Rank, Taps>()` for a linear or cubic problem.
template <class Visit>
HWY_INLINE void visit_stencil(const Problem& problem, const Visit& visit) {
  const auto with_taps = [&]<int Taps>() HWY_ATTR {
    if (problem.rank == 1) return visit.template operator()<1, Taps>();
    if (problem.rank == 2) return visit.template operator()<2, Taps>();
    return visit.template operator()<3, Taps>();
  };
  if (problem.taps == 2) return with_taps.template operator()<2>();
  with_taps.template operator()<4>();
}

/// `sum + value * weight`, except where `mask_weight` marks the tap as masked.
template <bool Masked, class V>
HWY_INLINE V add_tap(V sum, V value, V weight, V mask_weight) {
  const V result = hn::MulAdd(value, weight, sum);
  if constexpr (Masked) return blend_lanes(hn::IsNaN(mask_weight), sum, result);
  return result;
}

/// The sum over taps k of `value(k)` times the vector in row k of `weights`. A tap is masked where
/// its weight in `masks` is.
template <int Taps, bool Masked, class Real, class Value>
HWY_INLINE auto weigh(const Real* weights, const Real* masks, const Value& value) {
  const Narrow<Real> d;
  // From +0, so that a point gives the same zero whether or not its vector is skipped as outside.
  auto sum = hn::MulAdd(value(0), hn::Load(d, weights), hn::Zero(d));
  if constexpr (Masked) sum = hn::IfThenZeroElse(hn::IsNaN(hn::Load(d, masks)), sum);
  VOXLANE_UNROLL for (int k = 1; k < Taps; ++k) {
    sum = add_tap<Masked>(sum, value(k), hn::Load(d, weights + k * pitch),
                          hn::Load(d, masks + k * pitch));
  }
  return sum;
}

template <int Vectors, class T>
HWY_INLINE void prefetch_channels(const T* first) {
  constexpr int bytes = Vectors * group<RealFor<T>> * sizeof(T);
  VOXLANE_UNROLL for (int at = 0; at < bytes; at += cache_line) prefetch(first, at);
}

/// Calls `visit<Vectors>(first, repeated)` for chunks of contiguous channels. The last vector may
/// overlap the one before it, by `repeated` channels.
template <class Real, class Visit>
HWY_INLINE void for_each_channel_chunk(int64_t channels, const Visit& visit) {
  constexpr int width = group<Real>;
  int64_t first = 0;
  for (; first + 4 * width <= channels; first += 4 * width) visit.template operator()<4>(first, 0);
  for (; first + 2 * width <= channels; first += 2 * width) visit.template operator()<2>(first, 0);
  for (; first < channels; first += width) {
    const int64_t start = std::min(first, channels - width);
    visit.template operator()<1>(start, static_cast<int>(first - start));
  }
}

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
