#include "resize/cpu/lane_table.h"

#include <algorithm>
#include <limits>

namespace voxlane::resizing {
namespace {

int slots_for(const TapTable& table) { return table.widest() <= 2 ? 2 : 4; }

std::vector<int32_t> wide_outputs(const TapTable& table) {
  std::vector<int32_t> wide;
  if (table.widest() < LaneTable::wide_taps) return wide;
  for (int32_t output = 0; output < table.outputs(); ++output) {
    if (table.spans()[output].count == LaneTable::wide_taps) wide.push_back(output);
  }
  return wide;
}

}  // namespace

bool LaneTable::suits(const TapTable& table) {
  // Beyond this, a second table would take 50 MB or more.
  constexpr int64_t max_outputs = 1 << 22;
  // A wide output is summed alone, which takes as long as a vector of eight.
  constexpr int64_t outputs_per_wide = 8;
  return !table.is_identity() && table.inputs() >= slots_for(table) &&
         table.outputs() <= max_outputs && table.widest() <= wide_taps &&
         outputs_per_wide * std::ssize(wide_outputs(table)) <= table.outputs();
}

LaneTable::LaneTable(const TapTable& table, DType real) {
  if (!suits(table)) return;
  slots_ = slots_for(table);
  inputs_ = table.inputs();
  wide_ = wide_outputs(table);
  firsts_.resize(table.outputs());
  weights_.resize(table.outputs() * slots_ * size_of(real));
  if (real == DType::float64) {
    fill<double>(table);
  } else {
    fill<float>(table);
  }
}

template <class Real>
void LaneTable::fill(const TapTable& table) {
  constexpr Real nan = std::numeric_limits<Real>::quiet_NaN();
  auto* slotted = reinterpret_cast<Real*>(weights_.data());
  for (int64_t output = 0; output < outputs(); ++output) {
    const Span span = table.spans()[output];
    firsts_[output] = std::min(span.first, static_cast<int32_t>(table.inputs() - slots_));
    for (int slot = 0; slot < slots_; ++slot) {
      const int tap = firsts_[output] + slot - span.first;
      const Real none = span.count == 0 ? nan : -nan;
      slotted[slot * outputs() + output] =
          tap >= 0 && tap < span.count ? table.weights<Real>()[span.weights + tap] : none;
    }
  }
}

}  // namespace voxlane::resizing
