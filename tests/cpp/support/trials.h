#pragma once

// Seeded random problems, and the checks that every operator goes through.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "support/tensor.h"

namespace voxlane::testing {

class Random {
 public:
  explicit Random(int seed) : engine_(seed) {}

  /// Both ends included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  double real(double low, double high) {
    return low + (high - low) * std::ldexp(engine_() >> 11, -53);
  }
  bool chance(double probability) { return real(0, 1) < probability; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  DType float_type();
  DType small_integer_type();
  Mode spline() {
    return pick({Mode::spline2, Mode::spline3, Mode::spline3, Mode::spline4, Mode::spline5});
  }
  /// Sizes for 1 to 3 spatial axes, a few thousand elements at most, and often tiny.
  Dims spatial(int rank);
  Dims batch_and_channels();

  /// Poisoned. Dense in either layout, or permuted, sliced or reversed.
  Tensor output(DType dtype, const Dims& shape);
  /// Likewise or broadcast, with values in [-1, 1] or across an integer type's range.
  Tensor input(DType dtype, const Dims& shape);
  /// Poisoned, with any strides of up to `reach`, so that elements may coincide.
  Tensor tangled(DType dtype, const Dims& shape, int64_t reach);

 private:
  TensorDesc desc(DType dtype, const Dims& shape);

  std::mt19937_64 engine_;
};

/// Runs `trial` with each seed below `count`, until one fails.
void for_each_seed(int count, const std::function<void(Random&)>& trial);

void on_each_isa(const std::function<void(const Tuning&)>& test);

/// A result, and what it should be.
struct Expected {
  Tensor tensor;
  Values values;
  /// Beyond one rounding to the type, it may err by this many roundings, in the compute type, of
  /// the largest expected value or of 1. With 0 it must be exact.
  double roundings = 0;
  /// Leaves open what an inf or NaN in a stencil makes of its output, where a weight may be zero.
  bool only_where_finite = false;
};

void expect_close(const Expected& expected);

/// A plan made with some tuning, and the call that runs it.
struct Planned {
  Plan plan;
  std::function<void(const RunContext&)> run;
};

template <class Operator, class... Pointers>
Planned planned(const Operator& plan, Pointers... data) {
  return {plan, [=](const RunContext& context) { plan.run(data..., context); }};
}

/// On every instruction set that this machine runs: checks the results, that nothing between their
/// elements is written, and that 1, 2, 3 and 7 threads with tiles of any size give the same bits.
void check(const std::function<Planned(const Tuning&)>& make, const std::vector<Expected>& results);

/// Matches a call that throws an Error with all these words.
template <class... Words>
auto refuses(const Words&... words) {
  return ::testing::ThrowsMessage<Error>(::testing::AllOf(::testing::HasSubstr(words)...));
}

}  // namespace voxlane::testing
