#pragma once

// Which inputs each output of one axis reads, and with what weights. A mode is only a way to fill
// this table.

#include <vector>

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "voxlane/mode.h"

namespace voxlane::resizing {

/// So many inputs for so many outputs.
struct Step {
  int64_t inputs = 0;
  int64_t outputs = 0;
};

struct Axis {
  int64_t inputs = 1;
  int64_t outputs = 1;
  /// The scale that the caller gave, which then sets the step; otherwise 0.
  double scale = 0;
  /// If it is given, nearest finds the input under each centre from it, with no rounding.
  Step exact_step{};
};

struct Filter {
  Mode mode = Mode::linear;
  bool align_corners = false;
  bool antialias = false;
  /// PyTorch has two kernels for nearest, and picks one by shape and layout. The vectorised one
  /// finds indices in float32 whatever the data, and ignores the scale when an axis keeps or
  /// doubles its size.
  bool vectorised_nearest = false;
  /// OpenCV's area filter keeps to two taps on every axis unless all of them shrink.
  bool two_tap_area = false;
  DType real = DType::float32;
};

/// Consecutive inputs. Both ends rise with the output.
struct Span {
  int32_t first;
  int32_t count;
  /// Where the first one's weight is.
  int64_t weights;
};

class TapTable {
 public:
  TapTable() = default;
  TapTable(const Axis& axis, const Filter& filter);

  /// The table of the gradient: each input gathers from the outputs that read it.
  TapTable transposed() const;

  /// Keeps some outputs, and counts them and their inputs from 0.
  void crop(Range outputs);

  bool is_identity() const { return identity_; }
  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return std::ssize(spans_); }
  int64_t taps() const { return spans_.back().weights + spans_.back().count - spans_[0].weights; }
  int64_t widest() const { return widest_; }
  size_t bytes() const {
    return spans_.size() * sizeof(Span) + floats_.size() * sizeof(float) +
           doubles_.size() * sizeof(double);
  }
  const Span* spans() const { return spans_.data(); }

  Range window(Range outputs) const {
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
  void reserve(int64_t outputs, int64_t taps);
  void append(int64_t first, std::span<const double> weights);

  int64_t inputs_ = 0;
  int64_t widest_ = 0;
  bool identity_ = true;
  DType real_ = DType::float32;
  std::vector<Span> spans_;
  // One of these holds the weights, in the type that is computed in.
  std::vector<float> floats_;
  std::vector<double> doubles_;
};

}  // namespace voxlane::resizing
