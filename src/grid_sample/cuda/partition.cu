#include "grid_sample/cuda/partition.cuh"

namespace voxlane::cuda {
namespace {

/// Its rows fill sectors, and it is thin in depth, where boxes are.
constexpr Point<int64_t> brick_shape{2, 8, 16};
constexpr int surveyors_per_brick = 16;
constexpr int marks_per_word = 64;

int64_t volume_of(const Point<int64_t>& extents) { return extents[0] * extents[1] * extents[2]; }

/// Boxes have the proportions of bricks, so that few bricks reach more than one.
Point<int64_t> box_for(const Point<int64_t>& input, int64_t cells) {
  Point<int64_t> box = input;
  Point<int64_t> cuts{1, 1, 1};
  const auto in_bricks = [&](int axis) {
    return box[axis] > 1 ? static_cast<double>(box[axis]) / static_cast<double>(brick_shape[axis])
                         : 0;
  };
  while (volume_of(box) > cells) {
    const int axis = std::max({0, 1, 2}, [&](int a, int b) { return in_bricks(a) < in_bricks(b); });
    box[axis] = ceil_div(input[axis], ++cuts[axis]);
  }
  return box;
}

/// What a short axis leaves over goes to the others.
Point<int64_t> brick_for(const Point<int64_t>& output) {
  Point<int64_t> brick{1, 1, 1};
  const auto grow = [&](int axis, int64_t most) {
    const int64_t room = limits().brick_points / (volume_of(brick) / brick[axis]);
    brick[axis] = std::min({output[axis], room, most});
  };
  for (const int axis : {2, 1, 0}) grow(axis, brick_shape[axis]);
  for (const int axis : {1, 2, 0}) grow(axis, max_elements);
  return brick;
}

/// A thread bounds the taps of some of a brick's points, and marks the brick in each box that the
/// bounds touch.
template <class Real, class I, int Count>
struct Survey {
  using Index = I;
  using Lean = std::bool_constant<is_narrow<Index>>;

  Bricks<Index> bricks;
  Counter<Index, 3> places;
  Index brick_points;
  Locator<Real, Index> locator;
  Point<Divider<Index>> box;
  /// From a box's words to those of the next on each axis.
  Point<Index> strides;
  int64_t* marks;

  VOXLANE_BODY void operator()(Index thread) const {
    Index brick = thread / surveyors_per_brick;
    constexpr Index none = std::numeric_limits<Index>::max();
    Point<Index> first{none, none, none};
    Point<Index> last{};
    VOXLANE_UNROLLED_BY(1)
    for (Index i = thread % surveyors_per_brick; i < brick_points; i += surveyors_per_brick) {
      const auto [item, point, exists] = bricks.place(brick, places[i]);
      if (!exists) continue;
      const auto s = locator.template locate<StencilShape<3, Count>>(item, point, {1, 1, 1});
      if (!s.any_live()) continue;
      cover(s.z, first[0], last[0]);
      cover(s.y, first[1], last[1]);
      cover(s.x, first[2], last[2]);
    }
    if (first[0] == none) return;

    int64_t* word = marks + bricks.words.take_digit(brick);
    for (Index z = box[0].divide(first[0]); z <= box[0].divide(last[0]); ++z) {
      for (Index y = box[1].divide(first[1]); y <= box[1].divide(last[1]); ++y) {
        VOXLANE_UNROLLED_BY(1)
        for (Index x = box[2].divide(first[2]); x <= box[2].divide(last[2]); ++x) {
          atomic_or(word + (z * strides[0] + y * strides[1] + x * strides[2]), int64_t{1} << brick);
        }
      }
    }
  }

  static VOXLANE_BODY void cover(const Taps<Real, Index, Count>& taps, Index& first, Index& last) {
    VOXLANE_UNROLLED for (const auto& tap : taps.taps) {
      first = tap.live && tap.offset < first ? tap.offset : first;
      last = tap.live && tap.offset > last ? tap.offset : last;
    }
  }
};

}  // namespace

Partition::Partition(const Points& points, int64_t cells, int64_t senders, Needs& needs)
    : input_(points.input().space()),
      output_(points.output().space()),
      box_(box_for(input_, cells)),
      brick_(box_ == input_ ? output_ : brick_for(output_)) {
  if (box_ == input_) return;
  for (int axis = 0; axis < 3; ++axis) counts_[axis] = ceil_div(input_[axis], box_[axis]);
  const int64_t count = senders * along(0) * along(1) * along(2);
  words_ = std::max(std::min(count, limits().busy_blocks), ceil_div(count, marks_per_word));
  marks_ = needs.buffer(boxes() * words_, sizeof(int64_t));
  needs.index(count * surveyors_per_brick);
}

Point<Range> Partition::box(int64_t number) const {
  Point<Range> ranges;
  for (int axis = 2; axis >= 0; number /= counts_[axis--]) {
    ranges[axis] = piece(input_[axis], box_[axis], number % counts_[axis]);
  }
  return ranges;
}

void Partition::survey(const Points& points, Range senders, const Run& run,
                       const Needs& needs) const {
  if (boxes() == 1) return;
  const Stream stream(run.stream);
  stream.clear(marks_.in(run), boxes() * words_ * int64_t{sizeof(int64_t)});
  needs.visit_reals(points.input().dtype, [&]<class Real, class Index>() {
    points.visit_taps([&]<int Count>() {
      const Survey<Real, Index, Count> kernel{
          bricks<Index>(senders),
          Counter<Index, 3>(brick_),
          static_cast<Index>(volume_of(brick_)),
          points.locator<Real, Index>(run),
          {Divider<Index>(box_[0]), Divider<Index>(box_[1]), Divider<Index>(box_[2])},
          point_as<Index>({counts_[1] * counts_[2] * words_, counts_[2] * words_, words_}),
          marks_.in<int64_t>(run)};
      stream.launch(kernel, kernel.bricks.numbers.count() * surveyors_per_brick);
    });
  });
}

}  // namespace voxlane::cuda
