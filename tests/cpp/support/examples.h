#pragma once

// One problem for each kind of plan, for the tests that are about no operator in particular.

#include "support/tensor.h"

namespace voxlane::testing {

using Results = std::vector<Tensor>;
using Bits = std::vector<std::vector<std::byte>>;

/// A plan with its inputs. Each caller brings its own results.
struct Runnable {
  Results fresh_results() const;
  /// Runs into fresh results.
  Bits bits(const RunContext& context = {}) const;

  Plan plan;
  std::vector<TensorDesc> result_descs;
  std::function<void(const Results&, const RunContext&)> run;
};

using Example = std::function<Runnable(const Tuning&)>;

/// On volumes of `side` cubed, which is even. Nothing is planned until an example is called.
std::vector<Example> examples(int64_t side);

Bits bits_of(const Results& results);

/// Makes even a small problem many tasks.
inline constexpr Tuning finely_split{.threads = 4, .cache_bytes = 1024};

}  // namespace voxlane::testing
