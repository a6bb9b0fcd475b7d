#pragma once

#include <array>
#include <cstdlib>

#include "core/arithmetic.h"
#include "voxlane/tensor.h"

namespace voxlane {

/// One axis of a walk through two tensors at once, with its stride in each.
struct Loop {
  int64_t extent = 1;
  int64_t from = 0;
  int64_t to = 0;
};

struct Offsets {
  int64_t from = 0;
  int64_t to = 0;
};

/// The same steps in an order that ascends in the target. Moves `start` to the first of them.
constexpr Loop ascending(const Loop& loop, Offsets& start) {
  if (loop.to >= 0) return loop;
  start = {start.from + (loop.extent - 1) * loop.from, start.to + (loop.extent - 1) * loop.to};
  return {loop.extent, -loop.from, -loop.to};
}

/// Nested loops, outermost first, with neighbours merged where both tensors allow it. Iterating
/// yields the offsets of each step.
class LoopNest {
 public:
  /// A complex element adds an axis to the deepest tensor.
  static constexpr int capacity = max_rank + 1;

  void push(const Loop& inner) {
    if (inner.extent == 1) return;
    if (depth_ > 0) {
      Loop& outer = loops_[depth_ - 1];
      if (outer.from == inner.from * inner.extent && outer.to == inner.to * inner.extent) {
        outer = {outer.extent * inner.extent, inner.from, inner.to};
        return;
      }
    }
    loops_[depth_++] = inner;
  }

  Loop remove(int level) {
    const Loop removed = loops_[level];
    for (--depth_; level < depth_; ++level) loops_[level] = loops_[level + 1];
    return removed;
  }

  /// Removes the innermost loop. With none left, it is a loop of one step.
  Loop pop() { return depth_ > 0 ? remove(depth_ - 1) : Loop{}; }

  /// Removes the loop with the least `cost`, the innermost among equals.
  template <class Cost>
  Loop pop_least(Cost cost) {
    if (depth_ == 0) return {};
    int best = 0;
    for (int level = 1; level < depth_; ++level) {
      if (cost(loops_[level]) <= cost(loops_[best])) best = level;
    }
    return remove(best);
  }

  int depth() const { return depth_; }
  const Loop& operator[](int level) const { return loops_[level]; }
  Loop& operator[](int level) { return loops_[level]; }

  int64_t steps() const {
    int64_t steps = 1;
    for (int level = 0; level < depth_; ++level) steps *= loops_[level].extent;
    return steps;
  }

  class Cursor {
   public:
    Cursor(const LoopNest& nest, Range steps) : nest_(&nest), left_(steps.size()) {
      int64_t step = steps.begin;
      for (int level = nest.depth_ - 1; level >= 0 && step > 0; --level) {
        index_[level] = step % nest[level].extent;
        step /= nest[level].extent;
        move(nest[level], index_[level]);
      }
    }

    Offsets operator*() const { return at_; }
    bool operator!=(std::default_sentinel_t /*end*/) const { return left_ > 0; }

    void operator++() {
      --left_;
      for (int level = nest_->depth_ - 1; level >= 0; --level) {
        const Loop& loop = (*nest_)[level];
        move(loop, 1);
        if (++index_[level] < loop.extent) return;
        index_[level] = 0;
        move(loop, -loop.extent);
      }
    }

    Cursor begin() const { return *this; }
    static std::default_sentinel_t end() { return {}; }

   private:
    void move(const Loop& loop, int64_t by) {
      at_.from += by * loop.from;
      at_.to += by * loop.to;
    }

    const LoopNest* nest_;
    int64_t left_;
    Offsets at_;
    std::array<int64_t, capacity> index_{};
  };

  Cursor slice(Range steps) const { return {*this, steps}; }
  Cursor begin() const { return {*this, {0, steps()}}; }
  static std::default_sentinel_t end() { return {}; }

 private:
  std::array<Loop, capacity> loops_;
  int depth_ = 0;
};

/// The loops by descending size of one of their strides, merged where that allows.
inline LoopNest sorted_by(int64_t Loop::*stride, LoopNest loops) {
  LoopNest sorted;
  while (loops.depth() > 0) {
    sorted.push(loops.pop_least([&](const Loop& loop) { return -std::abs(loop.*stride); }));
  }
  return sorted;
}

}  // namespace voxlane
