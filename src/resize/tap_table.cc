#include "resize/tap_table.h"

#include "core/assert.h"
#include "voxlane/plan.h"

namespace voxlane::resizing {

void TapTable::reserve(int64_t outputs, int64_t taps) {
  spans_.reserve(outputs);
  real_ == DType::float64 ? doubles_.reserve(taps) : floats_.reserve(taps);
  // On a long axis, page faults would take longer than finding the taps.
  advise_huge_pages(spans_.data(), outputs * sizeof(Span));
  advise_huge_pages(floats_.data(), floats_.capacity() * sizeof(float));
  advise_huge_pages(doubles_.data(), doubles_.capacity() * sizeof(double));
}

void TapTable::append(int64_t first, std::span<const double> weights) {
  const int64_t count = std::ssize(weights);
  VOXLANE_ASSERT(first >= 0 && first + count <= inputs_);
  VOXLANE_ASSERT(spans_.empty() || (first >= spans_.back().first &&
                                    first + count >= spans_.back().first + spans_.back().count));
  identity_ = identity_ && first == outputs() && count == 1 && weights[0] == 1;
  widest_ = std::max(widest_, count);
  taps_ += count;
  spans_.push_back({static_cast<int32_t>(first), static_cast<int32_t>(count),
                    std::ssize(floats_) + std::ssize(doubles_)});
  for (const double weight : weights) {
    if (real_ == DType::float64) {
      doubles_.push_back(weight);
    } else {
      floats_.push_back(static_cast<float>(weight));
    }
  }
}

void TapTable::repeat(int64_t times) {
  Span span = spans_.back();
  uniform_ = {uniform_.end == outputs() ? uniform_.begin : outputs() - 1, outputs() + times};
  taps_ += times * span.count;
  for (; times > 0; --times) {
    ++span.first;
    spans_.push_back(span);
  }
}

Range TapTable::crop(Range outputs) {
  VOXLANE_ASSERT(uniform_.empty() && unfolding_.empty());
  if (is_identity()) return outputs;
  const Range inputs = footprint(outputs);
  inputs_ = inputs.size();
  spans_ = {spans_.begin() + outputs.begin, spans_.begin() + outputs.end};
  taps_ = 0;
  for (Span& span : spans_) {
    span.first -= static_cast<int32_t>(inputs.begin);
    taps_ += span.count;
  }
  return inputs;
}

TapTable TapTable::transposed() const {
  VOXLANE_ASSERT(unfolding_.empty());
  TapTable result(outputs(), inputs_, real_);
  result.reserve(inputs_, std::ssize(floats_) + std::ssize(doubles_));
  // One tap on its own takes as long as a vector of outputs.
  constexpr int64_t outputs_per_tap = 8;
  const bool is_sparse = uniform_.empty() && taps_ * outputs_per_tap <= inputs_;
  std::vector<double> weights;
  int64_t first = 0;
  for (int64_t input = 0; input < inputs_; ++input) {
    while (first < outputs() && spans_[first].first + spans_[first].count <= input) ++first;
    // An input that only uniform outputs read, like the one before it, has the same weights.
    if (first > uniform_.begin && uniform_.end - first > widest_) {
      result.repeat(1);
      continue;
    }
    weights.clear();
    for (int64_t output = first; output < outputs() && spans_[output].first <= input; ++output) {
      const int64_t at = spans_[output].weights + input - spans_[output].first;
      weights.push_back(real_ == DType::float64 ? doubles_[at] : floats_[at]);
    }
    result.append(first, weights);
    if (is_sparse && !weights.empty()) result.tapped_.push_back(static_cast<int32_t>(input));
  }
  return result;
}

}  // namespace voxlane::resizing
