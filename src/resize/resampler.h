#pragma once

// The engine under Resize, AxisSample and GaussianFilter. It maps one tensor to another through a
// table of taps for each axis, and knows nothing of modes.

#include "resize/cpu/kernels.h"

namespace voxlane::resizing {

/// An axis has fewer than 2^size_bits elements, since a Span counts in 32 bits.
inline constexpr int size_bits = 31;

/// The passes that cost least.
std::vector<PassAxes> order_passes(const Problem& problem);

class Resampler {
 public:
  Resampler(Problem problem, const Machine& machine);

  int64_t tasks() const { return driver_.tasks(); }
  int64_t scratch_bytes() const { return driver_.scratch_bytes(); }
  size_t table_bytes() const;
  std::string describe() const;
  void run(void* from, void* to, Offsets at, const Team& team) const;

  struct Kernel;

 private:
  Problem problem_;
  const Kernel* kernel_;
  TileDriver driver_;
};

}  // namespace voxlane::resizing
