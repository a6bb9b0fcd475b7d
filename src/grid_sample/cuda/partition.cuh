#pragma once

// Cuts the input into boxes whose sums fit the cache, and finds the points that reach each box.
//
// The output is cut into bricks of neighbouring points, which a smooth map keeps together. A box
// has a bit for each brick, its mark. One word holds those of bricks that lie far apart, so that
// the few which reach a box are spread over its words, and so over the threads.

#include "grid_sample/cuda/points.cuh"

namespace voxlane::cuda {

template <class Index>
struct Bricks {
  struct Place {
    Index item;
    Point<Index> point;
    /// The last brick on an axis may stand out of the output.
    bool exists;
  };

  /// The batch item, and the brick's place on each axis.
  Counter<Index, 4> numbers;
  Index first_item;
  Point<Index> extents;
  Point<Index> output;
  /// Brick b has bit b / words of word b % words.
  Divider<Index> words;

  VOXLANE_BODY Place place(Index brick, const Point<Index>& within) const {
    const auto digits = numbers[brick];
    Place result{first_item + digits[0], {}, true};
    VOXLANE_UNROLLED for (int axis = 0; axis < 3; ++axis) {
      result.point[axis] = digits[1 + axis] * extents[axis] + within[axis];
      result.exists &= result.point[axis] < output[axis];
    }
    return result;
  }
};

class Partition {
 public:
  /// A box has at most `cells` elements. If that takes several, `senders` batch items are surveyed
  /// at a time. Otherwise each item is one brick.
  Partition(const Points& points, int64_t cells, int64_t senders, Needs& needs);

  int64_t boxes() const { return counts_[0] * counts_[1] * counts_[2]; }
  const Point<int64_t>& largest_box() const { return box_; }
  Point<Range> box(int64_t number) const;

  /// Marks the bricks of some batch items.
  void survey(const Points& points, Range senders, const Run& run, const Needs& needs) const;
  /// The words of a box, or null if it is the only one.
  const int64_t* marks(int64_t number, const Run& run) const {
    return boxes() > 1 ? marks_.in<int64_t>(run) + number * words_ : nullptr;
  }

  template <class Index>
  Bricks<Index> bricks(Range senders) const {
    return {Counter<Index, 4>({senders.size(), along(0), along(1), along(2)}),
            static_cast<Index>(senders.begin), point_as<Index>(brick_), point_as<Index>(output_),
            Divider<Index>(words_for(senders))};
  }

  /// A thread for each word and each point of a brick, and channels in `outer` × `inner` parts.
  template <class Index>
  Sites<Index> sites(Range senders, int64_t outer, int64_t inner) const {
    return Sites<Index>({words_for(senders), outer, brick_[0], brick_[1], brick_[2], inner});
  }

 private:
  /// The bricks on an axis.
  int64_t along(int axis) const { return ceil_div(output_[axis], brick_[axis]); }
  int64_t words_for(Range senders) const { return boxes() > 1 ? words_ : senders.size(); }

  Point<int64_t> input_;
  Point<int64_t> output_;
  Point<int64_t> box_;
  Point<int64_t> counts_{1, 1, 1};
  Point<int64_t> brick_;
  int64_t words_ = 0;
  Buffer marks_;
};

}  // namespace voxlane::cuda
