#pragma once

#include "core/operation.h"
#include "grid_sample/cpu/kernels.h"

namespace voxlane::sampling {

/// A point that lies anywhere in a large input misses the cache in every row and channel. Such
/// points are sorted by their places in the input, and the kernels get copies of their tensors in
/// that order. The order depends on the points alone, and so do the bits of the input's gradient.
class Sorting {
 public:
  struct Passes {
    /// For the output, or for the grid's gradient.
    bool reads = false;
    /// For the input's gradient.
    bool scatters = false;
  };

  /// Does not sort.
  Sorting() = default;
  Sorting(const Problem& problem, Passes passes, const Machine& machine, ScratchLayout& shared);

  /// If the points turn out to be scattered.
  static bool may_pay(const Problem& problem, Passes passes);

  /// Each needs `block_bytes`.
  int64_t tasks() const { return items_ * parts_; }

  /// Calls `work(call, grad_grid)`, with sorted copies if the points are scattered. `grad_grid` is
  /// null unless it is wanted.
  template <class Work>
  void run(Isa isa, const Team& team, const Call& call, const GridGradient& grad_grid,
           const Work& work) const {
    if (!find_places(isa, team, call)) return work(call, grad_grid);
    const Problem& given = call.problem;
    const Problem sorted = as_sorted(given);
    const Copy grid{given.grid, const_cast<void*>(call.grid), sorted.grid,
                    team.shared() + grid_at_};
    const Copy output{given.output, call.output, sorted.output, team.shared() + output_at_};
    void* gradient = team.shared() + gradient_at_;

    move(isa, team, given, Way::in, grid, items_);
    if (given.is_backward) move(isa, team, given, Way::in, output, given.batch);
    work(Call{sorted, call.input, grid.sorted_data, output.sorted_data},
         GridGradient{&sorted.grid, gradient});
    if (!given.is_backward) move(isa, team, given, Way::out, output, given.batch);
    if (grad_grid.data != nullptr) {
      move(isa, team, given, Way::out, {*grad_grid.tensor, grad_grid.data, sorted.grid, gradient},
           items_);
    }
  }

 private:
  using Copy = SortedCopy;

  static Problem as_sorted(const Problem& problem);
  /// Unless the points are in good order as they are.
  bool find_places(Isa isa, const Team& team, const Call& call) const;
  void move(Isa isa, const Team& team, const Problem& problem, Way way, const Copy& copy,
            int64_t batch) const;

  /// Of the grid.
  int64_t items_ = 0;
  /// Of each item's points.
  int64_t parts_ = 0;
  int64_t counts_at_ = 0;
  int64_t places_at_ = 0;
  int64_t grid_at_ = 0;
  int64_t output_at_ = 0;
  int64_t gradient_at_ = 0;
};

}  // namespace voxlane::sampling
