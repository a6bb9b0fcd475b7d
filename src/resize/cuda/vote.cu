// Resizes label maps.

#include "cuda/labels.cuh"
#include "cuda/program.cuh"
#include "cuda/volume.cuh"
#include "resize/cuda/programs.cuh"

namespace voxlane::cuda {
namespace {

/// An output's taps on one axis. A lone tap is its own second, of weight 0.
struct alignas(16) LabelCell {
  double weight;
  int32_t first;
  bool has_second;
  bool second_is_nearest;
};

/// A thread makes one label.
template <class I, int Rank>
struct VoteOnCell {
  using Index = I;
  using Lean = std::bool_constant<is_narrow<Index>>;

  Sites<Index> sites;
  Point<const LabelCell*> cells;
  Voter voter;
  Strides<Index> source_strides;
  Labels target;
  Strides<Index> target_strides;

  VOXLANE_BODY void operator()(Index thread) const {
    const auto [item, outer, z, y, x, inner] = sites[thread];
    const Point<Index> point{z, y, x};
    LabelTaps<Index> axes[Rank];
    VOXLANE_UNROLLED for (int axis = 3 - Rank; axis < 3; ++axis) {
      const LabelCell cell = read(cells[axis] + point[axis]);
      const Index stride = source_strides.spatial[axis];
      axes[axis + Rank - 3] = {{cell.first * stride, (cell.first + cell.has_second) * stride},
                               {true, true},
                               cell.weight,
                               cell.second_is_nearest};
    }
    target.store(voter.vote(source_strides.at(item, outer + inner), axes),
                 target_strides.at(item, outer + inner, point));
  }
};

LabelCell label_cell(const resizing::TapTable& table, int64_t output) {
  const auto nearest = static_cast<int32_t>(table.nearest(output));
  if (table.is_identity() || table.spans()[output].count == 1) return {1, nearest, false, false};
  const resizing::Span& span = table.spans()[output];
  return {table.weights<double>()[span.weights], span.first, true, nearest > span.first};
}

class ResizeLabels final : public BasicProgram {
 public:
  explicit ResizeLabels(const Resizing& problem)
      : source_(problem.source), target_(problem.target) {
    for (int axis = 0; axis < 3; ++axis) {
      starts_[axis] = std::ssize(cells_);
      for (int64_t output = 0; output < target_.extents[2 + axis]; ++output) {
        const LabelCell cell = label_cell(problem.tables[axis], output);
        memcpy(&cells_.emplace_back(), &cell, sizeof cell);
      }
    }
    block_ = needs().buffer(std::ssize(cells_), sizeof(LabelCell));
    needs().index(problem.source);
    needs().index(problem.target);
  }

  size_t table_bytes() const override { return std::span(cells_).size_bytes(); }

  void run(const Run& run) const override {
    Stream(run.stream).upload(cells_, block_.in(run));
    if (needs().wide()) return vote<int64_t, 3>(run);
    if (source_.extents[depth_axis] > 1) return vote<int32_t, 3>(run);
    vote<int32_t, 2>(run);
  }

 private:
  std::string kernel() const override { return "vote"; }

  template <class Index, int Rank>
  void vote(const Run& run) const {
    const auto* cells = block_.in<LabelCell>(run);
    const VoteOnCell<Index, Rank> kernel{
        target_.sites<Index>(1, 1, 1),
        {cells + starts_[0], cells + starts_[1], cells + starts_[2]},
        Voter(run.data[0], source_.dtype),
        source_.strides_as<Index>(),
        Labels(run.data[1], target_.dtype),
        target_.strides_as<Index>()};
    Stream(run.stream).launch(kernel, kernel.sites.count());
  }

  Volume source_;
  Volume target_;
  /// The LabelCells of one axis after another.
  std::vector<Word<sizeof(LabelCell)>> cells_;
  Point<int64_t> starts_{};
  Buffer block_;
};

}  // namespace

std::unique_ptr<Program> vote_program(const Resizing& problem) {
  return std::make_unique<ResizeLabels>(problem);
}

}  // namespace voxlane::cuda
