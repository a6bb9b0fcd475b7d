#pragma once

#include "cuda/sums.cuh"
#include "grid_sample/cuda/partition.cuh"

namespace voxlane::cuda {

void interpolate(const Points& points, const Run& run, const Needs& needs);
void sample_labels(const Points& points, const Run& run, const Needs& needs);

/// The gradient of the grid. Theta's is a sum over that of the grid which it stands for.
class GridGradient {
 public:
  GridGradient(const Points& points, Needs& needs);
  void run(const Points& points, const Run& run, const Needs& needs) const;

 private:
  void sum_for_theta(const Points& points, const Run& run, const Needs& needs) const;

  /// The gradient of the grid, which for theta lies in `stand_in_`.
  TensorDesc desc_;
  Buffer stand_in_;
  int64_t parts_ = 0;
  Buffer moments_;
  Sums sums_;
};

/// The gradient of the input, summed in fixed point.
class InputGradient {
 public:
  InputGradient(const Points& points, Needs& needs);
  void run(const Points& points, const Run& run, const Needs& needs) const;

 private:
  template <class Real, class Index>
  void run_part(const Points& points, const Run& run, const double* magnitudes, Range items,
                Range groups, int64_t box) const;
  /// The output's batch items that add to some of the input's.
  Range senders_to(Range items, const Points& points) const;
  /// The sums that a cell has in one group.
  int64_t group_words() const { return lanes_ * (gradient_.dtype == DType::float64 ? 2 : 1); }

  Volume gradient_;
  Sums magnitudes_;
  int gain_bits_;
  int fine_bits_;
  /// Channels are summed in groups of this many, which lie side by side.
  int64_t lanes_;
  int64_t groups_;
  /// The part of the gradient that is summed at a time.
  int64_t part_groups_;
  int64_t part_items_;
  Partition partition_;
  int64_t sum_count_;
  Buffer sums_;
};

}  // namespace voxlane::cuda
