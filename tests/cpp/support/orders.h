#pragma once

#include "core/layout.h"
#include "support/trials.h"

namespace voxlane::testing {

/// Strides that only rank the axes: C order, Fortran order or any other.
inline Dims random_order(Random& random, int rank) {
  const int64_t kind = random.between(0, 3);
  Dims ranks;
  for (int axis = 0; axis < rank; ++axis)
    ranks.push_back(kind == 0 ? rank - axis : kind == 1 ? axis + 1 : random.between(1, 1000));
  return ranks;
}

/// Dense and poisoned.
inline Tensor in_order(DType dtype, const Dims& shape, const Dims& order) {
  return Tensor(dense_like(dtype, shape, {dtype, shape, order}));
}

}  // namespace voxlane::testing
