#pragma once

// The table of an axis that is convolved with a list of weights, under a boundary.

#include "resize/tap_table.h"
#include "voxlane/boundary.h"

namespace voxlane::resizing {

/// Output i is the sum over k of `weights[k]` times input `i + first + k`. The taps are centred.
struct Convolution {
  int64_t first = 0;
  std::vector<double> weights;
  /// One of those that are rules for taps.
  Boundary boundary = Boundary::mirror_edge;
};

/// A derivative of the Gaussian. Before differentiation, the weights sum to 1.
Convolution gaussian(double sigma, int order, int64_t radius, Boundary boundary);

/// If it `fills_with_zero`, taps that read the fill are left out.
TapTable table_for(const Convolution& convolution, int64_t size, bool fills_with_zero, DType real);

/// The gradient's table has `size` outputs, unless it would then grow as the square of the radius.
/// In that case it has this many, one for each tap, which `folding_table` then sums.
int64_t transposed_outputs(const Convolution& convolution, int64_t size);
TapTable transposed_table_for(const Convolution& convolution, int64_t size, DType real);
TapTable folding_table(const Convolution& convolution, int64_t size, DType real);

}  // namespace voxlane::resizing
