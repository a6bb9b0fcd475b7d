#pragma once

// Random problems of sampling.

#include "support/trials.h"

namespace voxlane::testing {

GridSampleOptions random_options(Random& random);

/// A walk in multiples of 1/256, which float32 locates exactly. So ties and the edges of cells
/// occur often, and fall as they do in the reference.
Tensor random_grid(Random& random, DType dtype, const Dims& shape, const Dims& spatial,
                   const GridSampleOptions& options);

/// Checks the input's gradient, and the grid's too unless `rate` is 0.
void check_gradients(const Tensor& x, const Tensor& grid, const Tensor& dy,
                     const GridSampleOptions& options, double rate);

}  // namespace voxlane::testing
