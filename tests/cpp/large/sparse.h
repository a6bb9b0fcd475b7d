#pragma once

// Tensors of billions of bfloat16 elements, nearly all zero. An input costs only the pages that
// hold its few other values, and a result is compared in full.

#include <map>

#include "support/tensor.h"

namespace voxlane::testing {

/// The elements that are not zero, by index.
using Entries = std::map<std::vector<int64_t>, double>;

/// Where an element of a dense tensor lies.
std::vector<int64_t> index_of(const TensorDesc& desc, int64_t offset);

class Sparse : public Tensor {
 public:
  /// A result, poisoned. `desc` is dense, in any order of its axes.
  explicit Sparse(const TensorDesc& desc);
  /// An input.
  Sparse(const TensorDesc& desc, const Entries& entries);

  /// Reads every element of a bfloat16 tensor, but gives up after a thousand entries.
  Entries entries() const;
};

}  // namespace voxlane::testing
