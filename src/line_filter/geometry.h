#pragma once

// The maths of one axis, for filters whose every output may depend on the whole line.

#include <vector>

#include "core/arithmetic.h"
#include "voxlane/boundary.h"
#include "voxlane/tensor.h"

namespace voxlane::filtering {

/// Part of a weighted sum over the extended line.
struct Term {
  int64_t index;
  double weight;
};

/// y[i] = (1 - pole) x[i] + pole y[i - 1], or with y[i + 1] if it descends.
struct Recursion {
  double pole;
  bool descends;
  /// The first y, from x.
  std::vector<Term> start;
};

/// Replaces x[i] by (x[i] + ... + x[i + width - 1] + excess) / size. A box that is much wider than
/// its line holds the same `excess` wherever it stands, which bounds `width`.
struct MovingMean {
  int64_t size = 1;
  int64_t width = 1;
  std::vector<Term> excess{};
};

/// A line is extended by its margins, filtered in place, and cut down to `outputs`. The gradient
/// takes the transposes of these steps, in the opposite order.
struct LineFilter {
  static constexpr int64_t from_fill = -1;

  /// The position of each element of the margins, and of the input that it repeats.
  struct Margin {
    int64_t index;
    int64_t source;
  };

  /// Where they lie in the extended line.
  Range inputs;
  Range outputs;
  std::vector<Margin> margins{};
  double fill = 0;
  std::vector<Recursion> recursions{};
  MovingMean mean{};

  int64_t extended() const { return inputs.size() + std::ssize(margins); }
  /// The transpose of a moving mean needs room for zeros.
  int64_t room(bool transposed) const { return extended() + (transposed ? mean.width - 1 : 0); }
  /// Where a line is put before the filter, and where it is found afterwards.
  int64_t entry(bool transposed) const {
    return transposed ? outputs.begin + mean.width - 1 : inputs.begin;
  }
  Range exit(bool transposed) const { return transposed ? inputs : outputs; }

  bool is_identity() const { return margins.empty() && recursions.empty() && mean.size == 1; }
  size_t table_bytes() const;
};

LineFilter identity(int64_t length);

struct Spline {
  int order;
  Boundary boundary;
  int margin;
  int crop;
  double fill;
};

/// The sums that start the recursions end where their terms vanish in the type `real`.
LineFilter spline_prefilter(int64_t length, const Spline& spline, DType real);

/// The box of output i starts at input `i - lead`.
LineFilter box_mean(int64_t length, int64_t size, int64_t lead, Boundary boundary, double fill);

}  // namespace voxlane::filtering
