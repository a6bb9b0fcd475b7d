#pragma once

#include "resize/geometry.h"

namespace voxlane::resizing {

/// A TapTable laid out for lanes that run over its outputs. Each output reads `slots` consecutive
/// inputs that are all inside the axis. A slot without a tap has the weight NaN, with the sign of
/// the zero that leaves the sum as it should be.
class LaneTable {
 public:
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
  size_t bytes() const { return firsts_.size() * sizeof(int32_t) + weights_.size(); }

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
  std::vector<std::byte> weights_;
};

}  // namespace voxlane::resizing
