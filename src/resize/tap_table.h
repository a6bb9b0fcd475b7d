#pragma once

// Which inputs each output of one axis reads, and with what weights.

#include <algorithm>
#include <vector>

#include "core/passes.h"

namespace voxlane::resizing {

/// Consecutive inputs. Both ends rise with the output.
struct Span {
  int32_t first;
  int32_t count;
  /// Where the first one's weight is.
  int64_t weights;
};

class TapTable {
 public:
  /// The identity, of any size.
  TapTable() = default;
  /// To `append` its outputs to. If it `copies`, each has one tap, whose bits it takes as they are.
  TapTable(int64_t inputs, int64_t outputs, DType real, bool copies = false)
      : inputs_(inputs), identity_(inputs == outputs), copies_(copies), real_(real) {}

  void reserve(int64_t outputs, int64_t taps);
  void append(int64_t first, std::span<const double> weights);
  /// Appends outputs that each have the last one's weights, one input further on.
  void repeat(int64_t times);
  /// Says that the inputs are entries of this list, as in `Separable::unfolding`.
  void unfold(std::vector<int32_t> elements) { unfolding_ = std::move(elements); }

  /// The table of the gradient: each input gathers from the outputs that read it.
  TapTable transposed() const;

  /// Keeps some outputs, and counts them and their inputs from 0. Returns their old footprint.
  Range crop(Range outputs);

  bool is_identity() const { return identity_; }
  bool copies() const { return copies_; }
  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return std::ssize(spans_); }
  int64_t taps() const { return taps_; }
  int64_t widest() const { return widest_; }
  /// Those that have the same weights, each one input further on. They are the widest.
  Range uniform_among(Range outputs) const {
    return {std::max(uniform_.begin, outputs.begin), std::min(uniform_.end, outputs.end)};
  }
  /// Whether few outputs have any tap, as in the gradient of an axis that shrinks a lot.
  bool is_sparse() const { return !tapped_.empty(); }
  /// Those few.
  std::span<const int32_t> tapped_among(Range outputs) const {
    return {std::ranges::lower_bound(tapped_, outputs.begin),
            std::ranges::lower_bound(tapped_, outputs.end)};
  }
  std::span<const int32_t> unfolding() const { return unfolding_; }
  size_t bytes() const {
    return spans_.size() * sizeof(Span) + floats_.size() * sizeof(float) +
           doubles_.size() * sizeof(double) +
           (unfolding_.size() + tapped_.size()) * sizeof(int32_t);
  }
  const Span* spans() const { return spans_.data(); }

  Range footprint(Range outputs) const {
    if (is_identity()) return outputs;
    const Span& last = spans_[outputs.end - 1];
    return {spans_[outputs.begin].first, int64_t{last.first} + last.count};
  }

  /// The input nearest to an output of one tap, or of two in float64. A tie goes up.
  int64_t nearest(int64_t output) const {
    if (is_identity()) return output;
    const Span& span = spans_[output];
    return span.first + (span.count == 2 && doubles_[span.weights] <= 0.5 ? 1 : 0);
  }

  template <class Real>
  const Real* weights() const {
    if constexpr (std::is_same_v<Real, double>) {
      return doubles_.data();
    } else {
      return floats_.data();
    }
  }

 private:
  int64_t inputs_ = 0;
  int64_t widest_ = 0;
  int64_t taps_ = 0;
  Range uniform_;
  bool identity_ = true;
  bool copies_ = false;
  DType real_ = DType::float32;
  std::vector<Span> spans_;
  std::vector<int32_t> unfolding_;
  std::vector<int32_t> tapped_;
  // One of these holds the weights, in the type that is computed in.
  std::vector<float> floats_;
  std::vector<double> doubles_;
};

}  // namespace voxlane::resizing
