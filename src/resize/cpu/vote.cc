// Resizes label maps. A tile is first resized by nearest neighbours, which is right wherever a
// stencil holds one label. The others are then found row by row, and voted on.

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "resize/cpu/vote.cc"
#include <hwy/foreach_target.h>

#include "resize/cpu/kernels.h"
#include "simd/ballots-inl.h"
#include "simd/shuffle-inl.h"

#ifndef VOXLANE_RESIZE_VOTE_ONCE
#define VOXLANE_RESIZE_VOTE_ONCE
namespace voxlane::resizing {
namespace {

/// Rows run along the input's innermost spatial axis, whatever the output's layout.
int row_axis_of(const Problem& problem) {
  Box plane = problem.input;
  plane.strides[problem.order.batch_axis()] = plane.strides[problem.order.channel_axis()] = 0;
  return plane.innermost();
}

/// What is kept of the outputs of a row.
struct RowLists {
  /// `mixed` is filled a vector of four at a time.
  static int64_t bytes(int64_t outputs) {
    return outputs * int64_t{sizeof(double)} + (3 * outputs + 4) * int64_t{sizeof(int32_t)};
  }

  RowLists(std::byte* memory, int64_t outputs)
      : weights(buffer_at<double>(memory, 0)),
        cells(buffer_at<int32_t>(memory, outputs * int64_t{sizeof(double)})),
        contested(cells + outputs),
        mixed(contested + outputs) {}

  /// Of each one's first tap.
  double* weights;
  /// Counted from the first output's.
  int32_t* cells;
  int32_t* contested;
  int32_t* mixed;
};

}  // namespace
}  // namespace voxlane::resizing
#endif

HWY_BEFORE_NAMESPACE();
namespace voxlane::resizing::HWY_NAMESPACE {
namespace {

using namespace simd::HWY_NAMESPACE;

class TileVoter {
 public:
  TileVoter(const Problem& problem, const TileTask& task)
      : problem_(problem),
        tile_(task.tile),
        size_(size_of(problem.input.dtype)),
        along_(row_axis_of(problem)),
        outputs_(static_cast<int>(tile_[along_].size())),
        row_(task.buffers[0], outputs_),
        cell_starts_(buffer_at<int32_t>(task.buffers[1], 0)) {
    // In the tensor's order, which sets that of the sums, so that no layout changes a near tie.
    for (const int axis : problem.order.restore({0, 1, 2, 3, 4})) {
      if (!votes_along(axis)) continue;
      if (axis == along_) row_place_ = axes_;
      strides_[axes_] = problem.input.strides[axis] * size_;
      weights_of_[axes_++] = &weights_[axis];
    }
    first_cell_ = cell_of(along_, tile_[along_].begin).first;
    for (int i = 0; i < outputs_; ++i) {
      const Cell cell = cell_of(along_, tile_[along_].begin + i);
      row_.cells[i] = static_cast<int32_t>(cell.first - first_cell_);
      row_.weights[i] = cell.weight;
    }
    cells_ = row_.cells[outputs_ - 1] + int64_t{1};
    const int64_t width = lanes<Narrow<uint8_t>> / size_;
    scans_cells_ =
        problem.input.strides[along_] == 1 && width <= cells_ && cells_ <= outputs_ * width;
    for (int32_t cell = 0, i = 0; scans_cells_ && cell <= cells_; ++cell) {
      while (i < outputs_ && row_.cells[i] < cell) ++i;
      cell_starts_[cell] = i;
    }
    // The next tile lies along the innermost axis that is cut.
    for (int axis = 0; axis < box_rank; ++axis) {
      if (tile_[axis].size() < problem.output.extents[axis])
        ahead_ = problem.footprint(axis, tile_[axis]).size() * problem.input.strides[axis] * size_;
    }
  }

  void run(const std::byte* input, std::byte* output) {
    if (axes_ == 0) return;
    vote_row_ = visit_labels(axes_, problem_.input.dtype, []<int Axes, class Label>() HWY_ATTR {
      return &TileVoter::vote_row<Axes, Label>;
    });
    visit_rows(0, input + first_cell_ * problem_.input.strides[along_] * size_,
               output + tile_[along_].begin * problem_.output.strides[along_] * size_);
    visit_labels(1, problem_.input.dtype, [&]<int, class Label>() HWY_ATTR { elect<Label>(); });
  }

 private:
  /// The first of the inputs that an output reads on an axis, and its weight.
  struct Cell {
    int64_t first;
    double weight;
  };

  bool votes_along(int axis) const {
    return problem_.tables[axis].widest() == 2 && problem_.input.extents[axis] > 1;
  }

  /// The last element is the second of a pair, so that every stencil has the same shape.
  Cell cell_of(int axis, int64_t output) const {
    const TapTable& table = problem_.tables[axis];
    if (!votes_along(axis)) return {table.nearest(output), 1};
    const Span& span = table.spans()[output];
    if (span.first == table.inputs() - 1) return {span.first - 1, 0};
    return {span.first, table.weights<double>()[span.weights]};
  }

  void visit_rows(int axis, const std::byte* from, std::byte* to) {
    while (axis < box_rank && (axis == along_ || (problem_.input.extents[axis] == 1 &&
                                                  problem_.output.extents[axis] == 1)))
      ++axis;
    if (axis == box_rank) return (this->*vote_row_)(from, to);
    for (int64_t i = tile_[axis].begin; i < tile_[axis].end; ++i) {
      const Cell cell = cell_of(axis, i);
      weights_[axis] = cell.weight;
      visit_rows(axis + 1, from + cell.first * problem_.input.strides[axis] * size_,
                 to + i * problem_.output.strides[axis] * size_);
    }
  }

  /// Lists the outputs of a row whose stencils hold several labels, and returns their count.
  template <class Label, size_t Corners>
  HWY_INLINE int find_mixed(const std::byte* from, const std::array<int64_t, Corners>& corners) {
    const Narrow<Label> d;
    constexpr int width = lanes<Narrow<Label>>;
    const int64_t step = problem_.input.strides[along_] * size_;
    int32_t* next = row_.mixed;
    if (!scans_cells_) {
      const auto is_mixed = [&, cells = row_.cells](int64_t i) HWY_ATTR VOXLANE_INLINED {
        const std::byte* first = from + cells[i] * step;
        return differences(corners, [=](int64_t at) { return read_word<Label>(first + at); }) != 0;
      };
      for_each_marked<1>(outputs_, is_mixed, [&](int64_t i) { *next++ = static_cast<int32_t>(i); });
      return static_cast<int>(next - row_.mixed);
    }

    const auto are_mixed = [&, ahead = ahead_](int64_t cell) HWY_ATTR VOXLANE_INLINED {
      const std::byte* first = from + cell * sizeof(Label);
      simd::prefetch(first, ahead);
      const auto bits = differences(corners, [&](int64_t at) HWY_ATTR {
        return hn::LoadU(d, reinterpret_cast<const Label*>(first + at));
      });
      uint64_t marks = 0;
      hn::StoreMaskBits(d, hn::Not(bits == hn::Zero(d)), reinterpret_cast<uint8_t*>(&marks));
      return marks;
    };
    const auto list_outputs = [&, starts = cell_starts_](int64_t cell) HWY_ATTR VOXLANE_INLINED {
      const hn::Full128<int32_t> di;
      const int32_t first = starts[cell];
      const int32_t count = starts[cell + 1] - first;
      for (int i = 0; i == 0 || HWY_UNLIKELY(i < count); i += lanes<decltype(di)>)
        hn::StoreU(hn::Iota(di, 0) + hn::Set(di, first + i), di, next + i);
      next += count;
    };
    for_each_marked<width>(cells_, are_mixed, list_outputs);
    return static_cast<int>(next - row_.mixed);
  }

  /// Lists the mixed outputs whose nearest label has no clear majority, which is one in eight or
  /// so. This test takes a third of the time of a ballot.
  template <int Axes, class Label>
  HWY_INLINE std::span<const int32_t> find_contested(const std::byte* from, const std::byte* to) {
    constexpr float clear_majority = 0.5F + 0x1p-18F;
    // The stencil's rows, and what each adds to a share if its label differs or is the same.
    constexpr int rows = 1 << (Axes - 1);
    std::array<int64_t, rows> offsets{};
    float shares[rows][2] = {{0, 1}};
    VOXLANE_UNROLL for (int outer = 0; outer < Axes - 1; ++outer) {
      const int axis = outer < row_place_ ? outer : outer + 1;
      const auto weight = static_cast<float>(*weights_of_[axis]);
      VOXLANE_UNROLL for (int k = (2 << outer) - 1; k >= 0; --k) {
        offsets[k] = offsets[k / 2] + k % 2 * strides_[axis];
        shares[k][1] = shares[k / 2][1] * (k % 2 == 0 ? weight : 1 - weight);
      }
    }
    const int64_t from_step = strides_[row_place_];
    const int64_t to_step = problem_.output.strides[along_] * size_;
    const auto is_contested = [&](int64_t place) HWY_ATTR VOXLANE_INLINED {
      const int64_t i = row_.mixed[place];
      const auto nearest = read_word<Label>(to + i * to_step);
      const auto share_of = [&](const std::byte* tap) HWY_ATTR VOXLANE_INLINED {
        float sum = shares[0][read_word<Label>(tap) == nearest];
        VOXLANE_UNROLL for (int k = 1; k < rows; ++k) sum +=
            shares[k][read_word<Label>(tap + offsets[k]) == nearest];
        return sum;
      };
      const std::byte* first = from + row_.cells[i] * from_step;
      const float second = share_of(first + from_step);
      return second + static_cast<float>(row_.weights[i]) * (share_of(first) - second) <
             clear_majority;
    };
    int32_t* next = row_.contested;
    for_each_marked<1>(mixed_count_, is_contested,
                       [&](int64_t place) { *next++ = row_.mixed[place]; });
    return {row_.contested, next};
  }

  template <int Axes, class Label>
  void vote_row(const std::byte* from, std::byte* to) {
    const auto corners = corner_offsets<Axes>(strides_.data());
    // Where an axis grows, several rows lie in the same cells.
    if (from != std::exchange(last_row_, from)) mixed_count_ = find_mixed<Label>(from, corners);

    const int64_t from_step = problem_.input.strides[along_] * size_;
    const int64_t to_step = problem_.output.strides[along_] * size_;
    std::span<const int32_t> rest(row_.mixed, mixed_count_);
    if (!rest.empty() && row_place_ < Axes) rest = find_contested<Axes, Label>(from, to);
    while (!rest.empty()) {
      const auto outputs = rest.first(std::min<size_t>(rest.size(), Ballots::capacity - cast_));
      rest = rest.subspan(outputs.size());
      VOXLANE_UNROLL for (int axis = 0; axis < Axes; ++axis) {
        if (axis == row_place_) continue;
        const auto weight = hn::Set(Narrow<double>(), *weights_of_[axis]);
        for (size_t i = 0; i < outputs.size(); i += lanes<Narrow<double>>)
          hn::StoreU(weight, Narrow<double>(), ballots_.weights[axis] + cast_ + i);
      }
      double* weights = ballots_.weights[row_place_];
      const int32_t* cells = row_.cells;
      const double* row_weights = row_.weights;
      int64_t at = cast_;
      for (const int64_t i : outputs) {
        const std::byte* first = from + cells[i] * from_step;
        VOXLANE_UNROLL for (int k = 0; k < 1 << Axes; ++k) ballots_.labels[k][at] =
            read_word<Label>(first + corners[k]);
        weights[at] = row_weights[i];
        places_[at] = to + i * to_step;
        ballots_.winners[at++] = read_word<Label>(to + i * to_step);
      }
      cast_ = static_cast<int>(at);
      if (cast_ == Ballots::capacity) elect<Label>();
    }
  }

  template <class Label>
  HWY_NOINLINE void elect() {
    const int count = std::exchange(cast_, 0);
    count_votes(ballots_, count, axes_, problem_.input.dtype);
    for (int i = 0; i < count; ++i) {
      const auto label = static_cast<Label>(ballots_.winners[i]);
      std::memcpy(places_[i], &label, sizeof label);
    }
  }

  Ballots ballots_;
  /// Where each ballot's winner goes.
  std::byte* places_[Ballots::capacity];
  int cast_ = 0;

  const Problem& problem_;
  const Region& tile_;
  int64_t size_;
  void (TileVoter::*vote_row_)(const std::byte*, std::byte*) = nullptr;

  // The axes with two taps: their strides in bytes, and where their weights are for this row.
  int axes_ = 0;
  std::array<int64_t, Ballots::max_axes> strides_{};
  std::array<const double*, Ballots::max_axes> weights_of_{};
  std::array<double, box_rank> weights_{};

  /// The box axis of the rows, and its place among those with two taps. If it is not one of them,
  /// there are fewer than three, and its weights go to the last place, which is not read.
  int along_;
  int row_place_ = Ballots::max_axes - 1;
  int outputs_;
  int64_t first_cell_ = 0;
  RowLists row_;
  /// The row that `row_.mixed` belongs to.
  const std::byte* last_row_ = nullptr;
  int mixed_count_ = 0;

  /// Whether to test each cell of a row, a vector at a time, and not each output's.
  bool scans_cells_ = false;
  int64_t cells_ = 0;
  /// The first output in each, or after it.
  int32_t* cell_starts_;
  /// In bytes, to the input that is worth prefetching.
  int64_t ahead_ = 0;
};

void vote_any_tile(const Problem& problem, const TileTask& task) {
  VOXLANE_ASSERT(problem.input.dtype == problem.output.dtype && !problem.streaming.is_used());
  TileVoter(problem, task)
      .run(static_cast<const std::byte*>(task.input), static_cast<std::byte*>(task.output));
}

}  // namespace
}  // namespace voxlane::resizing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::resizing {

TileDriver::BufferBytes vote_buffers(const Problem& problem, const Extents& footprint,
                                     const Extents& tile) {
  const int along = row_axis_of(problem);
  return {RowLists::bytes(tile[along]), (footprint[along] + 1) * int64_t{sizeof(int32_t)}};
}

void vote_tile(Isa isa, const Problem& problem, const TileTask& task) {
  pick_tile(isa, problem, task);
  VOXLANE_CHOOSE(isa, vote_any_tile)(problem, task);
}

}  // namespace voxlane::resizing
#endif
