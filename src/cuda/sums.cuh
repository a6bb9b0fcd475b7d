#pragma once

#include <vector>

#include "core/loop_nest.h"
#include "cuda/program.cuh"

namespace voxlane::cuda {

/// Sums a tensor over some of its axes in float64, by a tree whose shape follows from the sizes
/// alone. Both nests have the tensor's strides as `from`.
class Sums {
 public:
  enum class Of : std::uint8_t { values, finite_magnitudes };

  Sums() = default;
  Sums(DType dtype, const LoopNest& kept, const LoopNest& summed, Of terms, Needs& needs);
  /// Of each row of a dense matrix.
  static Sums of_rows(DType dtype, int64_t rows, int64_t columns, Needs& needs);

  /// Returns one sum for each step of `kept`, in the workspace.
  double* run(void* data, const Run& run, const Needs& needs) const;

 private:
  /// Makes `parts` sums of each run of terms.
  struct Level {
    DType dtype;
    Of terms;
    LoopNest kept;
    LoopNest summed;
    int64_t parts;
    Buffer sums;
  };

  std::vector<Level> levels_;
};

}  // namespace voxlane::cuda
