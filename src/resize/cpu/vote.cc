// Resizes label maps. A tile is first resized by nearest neighbours, which is right wherever a
// stencil holds one label. The others are then found row by row, and voted on.

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "resize/cpu/vote.cc"
#include <hwy/foreach_target.h>

#include "resize/cpu/label_rows.h"
#include "simd/ballots-inl.h"
#include "simd/shuffle-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::resizing::HWY_NAMESPACE {
namespace {

using namespace simd::HWY_NAMESPACE;

/// Some outputs of a row.
using Listed = std::span<const int32_t>;

/// One row of outputs.
struct LabelRow {
  /// Its first stencil, and its first output.
  const std::byte* from;
  std::byte* to;
  /// By box axis, of the first tap.
  std::array<double, box_rank> weights;
};

/// The outputs whose stencils hold several labels.
template <int Rank, class Label>
HWY_INLINE Listed find_mixed(const LabelRows& rows, const std::byte* from) {
  const auto corners = corner_offsets<Rank>(rows.strides.data());
  int32_t* next = rows.mixed;
  if (rows.scanned_cells == 0) {
    const auto is_mixed = [&, cells = rows.cells,
                           step = rows.from_step](int64_t i) HWY_ATTR VOXLANE_INLINED {
      const std::byte* first = from + cells[i] * step;
      return differences(corners, [=](int64_t at) { return read_word<Label>(first + at); }) != 0;
    };
    for_each_marked<1>(rows.outputs, is_mixed,
                       [&](int64_t i) { *next++ = static_cast<int32_t>(i); });
    return {rows.mixed, next};
  }

  const auto are_mixed = [&, ahead = rows.ahead](int64_t cell) HWY_ATTR VOXLANE_INLINED {
    const Narrow<Label> d;
    const std::byte* first = from + cell * sizeof(Label);
    simd::prefetch(first, ahead);
    const auto bits = differences(corners, [&](int64_t at) HWY_ATTR {
      return hn::LoadU(d, reinterpret_cast<const Label*>(first + at));
    });
    uint64_t marks = 0;
    hn::StoreMaskBits(d, hn::Not(bits == hn::Zero(d)), reinterpret_cast<uint8_t*>(&marks));
    return marks;
  };
  const auto list_outputs = [&, starts = rows.starts](int64_t cell) HWY_ATTR VOXLANE_INLINED {
    const hn::Full128<int32_t> di;
    const int32_t first = starts[cell];
    const int32_t count = starts[cell + 1] - first;
    for (int i = 0; i == 0 || HWY_UNLIKELY(i < count); i += lanes<decltype(di)>)
      hn::StoreU(hn::Iota(di, 0) + hn::Set(di, first + i), di, next + i);
    next += count;
  };
  for_each_marked<lanes<Narrow<Label>>>(rows.scanned_cells, are_mixed, list_outputs);
  return {rows.mixed, next};
}

/// The mixed outputs whose nearest label has no clear majority, which is one in eight or so. This
/// test takes a third of the time of a ballot.
template <int Rank, class Label>
HWY_INLINE Listed find_contested(const LabelRows& rows, const LabelRow& row, Listed mixed) {
  constexpr float clear_majority = 0.5F + 0x1p-18F;
  // The stencil's pairs of taps, and what a tap adds to a share if its label differs or is the
  // same.
  constexpr int pairs = 1 << (Rank - 1);
  std::array<int64_t, pairs> offsets{};
  float shares[pairs][2] = {{0, 1}};
  VOXLANE_UNROLL for (int outer = 0; outer < Rank - 1; ++outer) {
    const int place = outer < rows.place ? outer : outer + 1;
    const auto weight = static_cast<float>(row.weights[rows.axes[place]]);
    VOXLANE_UNROLL for (int k = (2 << outer) - 1; k >= 0; --k) {
      offsets[k] = offsets[k / 2] + k % 2 * rows.strides[place];
      shares[k][1] = shares[k / 2][1] * (k % 2 == 0 ? weight : 1 - weight);
    }
  }
  const auto is_contested = [&](int64_t entry) HWY_ATTR VOXLANE_INLINED {
    const int64_t i = mixed[entry];
    const auto nearest = read_word<Label>(row.to + i * rows.to_step);
    const auto share_of = [&](const std::byte* tap) HWY_ATTR VOXLANE_INLINED {
      float sum = shares[0][read_word<Label>(tap) == nearest];
      VOXLANE_UNROLL for (int k = 1; k < pairs; ++k) {
        sum += shares[k][read_word<Label>(tap + offsets[k]) == nearest];
      }
      return sum;
    };
    const std::byte* first = row.from + rows.cells[i] * rows.from_step;
    const float second = share_of(first + rows.from_step);
    const auto weight = static_cast<float>(rows.weights[i]);
    return second + weight * (share_of(first) - second) < clear_majority;
  };
  int32_t* next = rows.contested;
  for_each_marked<1>(std::ssize(mixed), is_contested,
                     [&](int64_t entry) { *next++ = mixed[entry]; });
  return {rows.contested, next};
}

class TileVoter {
 public:
  TileVoter(const Problem& problem, const TileTask& task)
      : problem_(problem), task_(task), rows_(problem, task, lanes<Narrow<uint8_t>>) {}

  void run() {
    if (rows_.rank == 0) return;
    const DType dtype = problem_.input.dtype;
    vote_row_ = visit_labels(rows_.rank, dtype, []<int Rank, class Label>() HWY_ATTR {
      return &TileVoter::vote_row<Rank, Label>;
    });
    visit_rows(
        0, {static_cast<const std::byte*>(task_.input) + rows_.first_cell * rows_.from_step,
            static_cast<std::byte*>(task_.output) + task_.tile[rows_.along].begin * rows_.to_step,
            {}});
    visit_labels(1, dtype, [&]<int, class Label>() HWY_ATTR { elect<Label>(); });
  }

 private:
  void visit_rows(int axis, const LabelRow& outer) {
    const Box& input = problem_.input;
    const Box& output = problem_.output;
    while (axis < box_rank &&
           (axis == rows_.along || std::max(input.extents[axis], output.extents[axis]) == 1))
      ++axis;
    if (axis == box_rank) return (this->*vote_row_)(outer);
    LabelRow row = outer;
    for (int64_t i = task_.tile[axis].begin; i < task_.tile[axis].end; ++i) {
      const LabelRows::Cell cell = LabelRows::cell_of(problem_, axis, i);
      row.from = outer.from + cell.first * input.strides[axis] * size_of(input.dtype);
      row.to = outer.to + i * output.strides[axis] * size_of(input.dtype);
      row.weights[axis] = cell.weight;
      visit_rows(axis + 1, row);
    }
  }

  template <int Rank, class Label>
  void vote_row(const LabelRow& row) {
    // Where an axis grows, several rows lie in the same cells.
    if (row.from != std::exchange(scanned_, row.from))
      mixed_ = find_mixed<Rank, Label>(rows_, row.from);
    Listed rest = mixed_;
    if (!rest.empty() && rows_.place < Rank) rest = find_contested<Rank, Label>(rows_, row, rest);
    while (!rest.empty()) {
      const Listed outputs = rest.first(std::min<size_t>(rest.size(), Ballots::capacity - cast_));
      rest = rest.subspan(outputs.size());
      cast<Rank, Label>(row, outputs);
      if (cast_ == Ballots::capacity) elect<Label>();
    }
  }

  template <int Rank, class Label>
  HWY_INLINE void cast(const LabelRow& row, Listed outputs) {
    const auto corners = corner_offsets<Rank>(rows_.strides.data());
    for (const int64_t i : outputs) {
      const int at = cast_++;
      const std::byte* first = row.from + rows_.cells[i] * rows_.from_step;
      VOXLANE_UNROLL for (int k = 0; k < 1 << Rank; ++k) {
        ballots_.labels[k][at] = read_word<Label>(first + corners[k]);
      }
      VOXLANE_UNROLL for (int place = 0; place < Rank; ++place) {
        ballots_.weights[place][at] = row.weights[rows_.axes[place]];
      }
      ballots_.weights[rows_.place][at] = rows_.weights[i];
      targets_[at] = row.to + i * rows_.to_step;
      ballots_.winners[at] = read_word<Label>(targets_[at]);
    }
  }

  template <class Label>
  HWY_NOINLINE void elect() {
    const int count = std::exchange(cast_, 0);
    count_votes(ballots_, count, rows_.rank, problem_.input.dtype);
    for (int i = 0; i < count; ++i) {
      const auto label = static_cast<Label>(ballots_.winners[i]);
      std::memcpy(targets_[i], &label, sizeof label);
    }
  }

  Ballots ballots_;
  /// Where each ballot's winner goes.
  std::byte* targets_[Ballots::capacity];
  int cast_ = 0;

  const Problem& problem_;
  const TileTask& task_;
  LabelRows rows_;
  void (TileVoter::*vote_row_)(const LabelRow&) = nullptr;
  /// The last row that was scanned, and what was found.
  const std::byte* scanned_ = nullptr;
  Listed mixed_;
};

void vote_any_tile(const Problem& problem, const TileTask& task) {
  VOXLANE_ASSERT(problem.input.dtype == problem.output.dtype && !problem.streaming.is_used());
  TileVoter(problem, task).run();
}

}  // namespace
}  // namespace voxlane::resizing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::resizing {

void vote_tile(Isa isa, const Problem& problem, const TileTask& task) {
  pick_tile(isa, problem, task);
  VOXLANE_CHOOSE(isa, vote_any_tile)(problem, task);
}

}  // namespace voxlane::resizing
#endif
