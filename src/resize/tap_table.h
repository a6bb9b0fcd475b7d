#pragma once

// Which inputs each output of one axis reads, and with what weights.

#include <vector>

#include "core/arithmetic.h"
#include "core/dtype.h"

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

  /// The table of the gradient: each input gathers from the outputs that read it.
  TapTable transposed() const;

  /// Keeps some outputs, and counts them and their inputs from 0. Returns their old footprint.
  Range crop(Range outputs);

  bool is_identity() const { return identity_; }
  bool copies() const { return copies_; }
  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return std::ssize(spans_); }
  int64_t taps() const { return spans_.back().weights + spans_.back().count - spans_[0].weights; }
  int64_t widest() const { return widest_; }
  size_t bytes() const {
    return spans_.size() * sizeof(Span) + floats_.size() * sizeof(float) +
           doubles_.size() * sizeof(double);
  }
  const Span* spans() const { return spans_.data(); }

  Range footprint(Range outputs) const {
    if (is_identity()) return outputs;
    const Span& last = spans_[outputs.end - 1];
    return {spans_[outputs.begin].first, int64_t{last.first} + last.count};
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
  bool identity_ = true;
  bool copies_ = false;
  DType real_ = DType::float32;
  std::vector<Span> spans_;
  // One of these holds the weights, in the type that is computed in.
  std::vector<float> floats_;
  std::vector<double> doubles_;
};

}  // namespace voxlane::resizing
