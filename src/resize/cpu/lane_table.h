#pragma once

#include <algorithm>

#include "resize/tap_table.h"

namespace voxlane::resizing {

/// A TapTable laid out for lanes that run over its outputs. Each output reads `slots` consecutive
/// inputs that are all inside the axis. A slot without a tap has the weight NaN, with the sign of
/// the zero that leaves the sum as it should be.
class LaneTable {
 public:
  /// The gradient of a doubling has this many taps beside each end, and four elsewhere. Such wide
  /// outputs are left to the caller, if they are few.
  static constexpr int wide_taps = 5;

  /// Empty.
  LaneTable() = default;
  /// Empty unless `suits(table)`.
  LaneTable(const TapTable& table, DType real);

  static bool suits(const TapTable& table);

  /// 2 or 4, or 0 if empty.
  int slots() const { return slots_; }
  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return std::ssize(firsts_); }
  const int32_t* firsts() const { return firsts_.data(); }
  size_t bytes() const {
    return (firsts_.size() + wide_.size()) * sizeof(int32_t) + weights_.size();
  }

  std::span<const int32_t> wide_among(Range outputs) const {
    return {std::ranges::lower_bound(wide_, outputs.begin),
            std::ranges::lower_bound(wide_, outputs.end)};
  }

  /// By slot, then output.
  template <class Real>
  const Real* weights() const {
    return reinterpret_cast<const Real*>(weights_.data());
  }

 private:
  template <class Real>
  void fill(const TapTable& table);

  int slots_ = 0;
  int64_t inputs_ = 0;
  std::vector<int32_t> firsts_;
  std::vector<int32_t> wide_;
  std::vector<std::byte> weights_;
};

}  // namespace voxlane::resizing
