// The stages that the passes share, each compiled once.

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
inline constexpr int group = lanes<Wide<Real>>;

/// Points per vector in the loops that gather patches.
template <class Real>
inline constexpr int gathered = lanes<Narrow<Real>>;

/// A block, counted through the batch, with its batch item and its points.
struct Place {
  Place(const Problem& problem, int64_t step)
      : Place(problem, step, step / problem.blocks(),
              problem.strips.blocks_from(step % problem.blocks())) {}

  /// Points from anywhere in an item. `run` has their count, and only guides prefetches.
  Place(int64_t batch_item, std::span<const PointRun> points)
      : item(batch_item),
        run{points[0].first, count_points(points)},
        following(points.back().first + points.back().count),
        selected(points) {}

  Place next(const Problem& problem) const {
    if (blocks_.size() == 1) return {problem, step_ + 1};
    return {problem, step_ + 1, item, {blocks_.begin + 1, blocks_.end}};
  }

  std::span<const PointRun> runs() const {
    return selected.empty() ? std::span(&run, 1) : selected;
  }

  int64_t index = 0;
  int64_t item;
  PointRun run{};
  /// The point that is expected after these.
  int64_t following;
  std::span<const PointRun> selected;

 private:
  /// Within a slice of a strip, each place follows from the last without a division.
  Place(const Problem& problem, int64_t step, int64_t batch_item, Range blocks)
      : index(batch_item * problem.blocks() + blocks.begin),
        item(batch_item),
        step_(step),
        blocks_(blocks) {
    const Range points = piece(problem.point_count, block_points, blocks.begin);
    run = {points.begin, static_cast<int>(points.size())};
    const int64_t later = step + 1 - item * problem.blocks();
    const bool jumps = blocks.size() == 1 && later < problem.blocks();
    following = jumps ? problem.strips.blocks_from(later).begin * block_points : points.end;
  }

  int64_t step_ = 0;
  Range blocks_;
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
HWY_INLINE void for_each_row(const PointTensor& tensor, PointRun run, const Visit& visit) {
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

/// For so few elements that a call of `memcpy` would cost more.
template <class Real>
HWY_INLINE void copy_few(const Real* from, int64_t count, Real* to) {
  for_each_vector<1>(Wide<Real>(), count, [=]<int>(auto d, int64_t at) HWY_ATTR VOXLANE_INLINED {
    hn::StoreU(hn::LoadU(d, from + at), d, to + at);
  });
}

/// A component of a block's first point, in a tensor that `is_planar`.
template <class T>
HWY_INLINE T* point_in(const PointTensor& tensor, void* data, const Place& place,
                       int64_t component) {
  return static_cast<T*>(data) + place.item * tensor.batch_stride +
         component * tensor.component_stride + place.run.first;
}

/// Where some components of a run's points lie, if its first row goes on.
HWY_INLINE Lookahead look_at(const PointTensor& tensor, const void* data, int64_t item,
                             PointRun run, Range components) {
  const int64_t offset = item * tensor.batch_stride + tensor.offset_of(run.first) +
                         components.begin * tensor.component_stride;
  return {data,
          tensor.dtype,
          offset,
          {components.size(), tensor.component_stride},
          {run.count, tensor.row.from}};
}

template <class Real>
void read_points(const PointTensor& tensor, const void* data, int64_t item,
                 std::span<const PointRun> runs, Range components, const Staging<Real>& to);
template <class Real>
void write_points(const Staging<Real>& from, const PointTensor& tensor, void* data, int64_t item,
                  PointRun run, Range components);

/// Fills `position`.
template <class Real>
void find_positions(const Problem& problem, std::span<const PointRun> runs, Block<Real>& block);

/// Calls `visit(index, at, end)` for each stretch of a block's points that lies in one row of the
/// visit, with the output's index of the first. The runs must ascend.
template <int Rank, class Visit>
HWY_INLINE void for_each_stretch(const Problem& problem, std::span<const PointRun> runs,
                                 const Visit& visit) {
  constexpr int last = Rank - 1;
  const AxisOrder order = problem.visit;
  std::array<int64_t, Rank> size;
  VOXLANE_UNROLL for (int place = 0; place < Rank; ++place) size[place] =
      problem.output_size[order[place]];
  std::array<int64_t, Rank> index{};
  int64_t point = 0;
  int at = 0;
  for (const PointRun& run : runs) {
    index[last] += run.first - point;
    for (const int end = at + run.count; at < end;) {
      VOXLANE_UNROLL for (int axis = last; axis > 0; --axis) {
        if (index[axis] < size[axis]) break;
        const int64_t carry = index[axis] < 2 * size[axis] ? 1 : index[axis] / size[axis];
        index[axis] -= carry * size[axis];
        index[axis - 1] += carry;
      }
      const auto count = static_cast<int>(std::min<int64_t>(end - at, size[last] - index[last]));
      std::array<int64_t, Rank> by_axis;
      VOXLANE_UNROLL for (int place = 0; place < Rank; ++place) by_axis[order[place]] =
          index[place];
      visit(by_axis, at, at + count);
      at += count;
      index[last] += count;
    }
    point = run.first + run.count;
  }
}

/// A block's share of the grid by component, each with a vector's worth to spare at its end.
template <class Real>
using Field = std::array<const Real*, max_axes>;

/// Where it lies, if it can be read from there, and otherwise in `staging`.
template <class Real>
Field<Real> find_field(const Call& call, int64_t item, std::span<const PointRun> runs,
                       Real* staging);

/// Fills `coordinate` and `fraction` from the problem's PointMap, given `count`.
template <class Real>
void map_points(const Call& call, int64_t item, std::span<const PointRun> runs, Block<Real>& block);

/// Fills `count`, `coordinate` and `next_grid`.
template <class Real>
void fetch(const Call& call, const Place& place, Block<Real>& block);

struct Wanted {
  /// `origin`, with the weights moved to their places in the patch. Otherwise `index`.
  bool patches = false;
  bool slopes = false;
  /// `inside_weight` and `inside_slope`.
  bool inside = false;
  /// Masks taps of weight zero, so that a point on an element reads that element alone,
  /// whatever infinities lie beside it. Of affine maps, only those that are `on_elements` pay for
  /// it.
  bool exact = false;
  /// Locates this axis alone.
  int only_axis = -1;
  /// What `origin` counts in, if not the input's strides. It may wrap around.
  const int64_t* strides = nullptr;
  /// With those: what it gains with each joined item after `first_item`.
  int64_t item_stride = 0;
  int64_t first_item = 0;
};

/// Fills a block's `weight`, `masking` and what is wanted. Where the masking is `all`, each point's
/// weights are all masked on some axis, and may be unset on the others.
template <class Real>
class Locator {
 public:
  Locator(const Problem& problem, const Wanted& wanted);
  void operator()(Block<Real>& block) const;

 private:
  const Problem& problem_;
  Wanted wanted_;
  int axis_count_;
  /// The constants of each axis as vectors, and the loop that knows their type.
  static constexpr size_t vectors_per_axis = 2 * max_taps * max_taps + 16;
  alignas(cache_line)
      std::array<std::byte, max_axes * vectors_per_axis * group<Real> * sizeof(Real)> axes_;
  void (*locate_)(const std::byte* axes, int count, Block<Real>& block);
};

/// Multiplies the axes out into a weight and an offset in the input for every tap.
template <class Real>
void expand(const Problem& problem, const Block<Real>& block, const Scratch<Real>& scratch);

/// Fills `bias` with the fill's share of the result, differentiated along `slope_axis` if any.
template <class Real>
void find_bias(const Problem& problem, int slope_axis, Block<Real>& block);

/// A block's share of theta's gradient, once its coordinates have been replaced by their gradients:
/// each component's times each position, and times 1.
template <class Real>
void sum_moments(const Problem& problem, Block<Real>& block, Real* moments);

/// From a patch's first row to another, counted in row-major order.
template <int Rank, int Taps>
HWY_INLINE int64_t row_offset(const std::array<int64_t, max_axes>& strides, int row) {
  if constexpr (Rank == 1) return 0;
  return Rank == 2 ? row * strides[0] : row / Taps * strides[0] + row % Taps * strides[1];
}

/// Calls `visit<N>()` with the one of `Choices` that `value` is.
template <int... Choices, class Visit>
HWY_INLINE void visit_among(int value, const Visit& visit) {
  const bool found = ((value == Choices && (visit.template operator()<Choices>(), true)) || ...);
  VOXLANE_ASSERT(found);
}

/// Calls `visit<Rank, Inner>()` with the output's rank, and the axis along which its rows run.
template <class Visit>
HWY_INLINE void visit_rows(const Problem& problem, const Visit& visit) {
  visit_among<1, 2, 3>(problem.output_rank, [&]<int Rank>() HWY_ATTR {
    visit_among<0, 1, 2>(problem.visit[Rank - 1], [&]<int Inner>() HWY_ATTR {
      if constexpr (Inner < Rank) visit.template operator()<Rank, Inner>();
    });
  });
}

/// Calls `visit<Rank, Taps>()` for a problem whose filter has one of these numbers of taps.
template <int... Choices, class Visit>
HWY_INLINE void visit_stencil(const Problem& problem, const Visit& visit) {
  visit_among<Choices...>(problem.filter.taps, [&]<int Taps>() HWY_ATTR {
    visit_among<1, 2, 3>(problem.rank,
                         [&]<int Rank>() HWY_ATTR { visit.template operator()<Rank, Taps>(); });
  });
}

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
