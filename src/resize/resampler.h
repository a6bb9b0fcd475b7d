#pragma once

// The engine under resizing. It maps one tensor to another through a table of taps for each axis,
// and knows nothing of modes.

#include "resize/cpu/kernels.h"

namespace voxlane::resizing {

/// The passes that cost least, between tensors of these shapes.
std::vector<PassAxes> order_passes(const Tables& tables, const BoxOrder& order, const Dims& from,
                                   const Dims& to);

class Resampler {
 public:
  /// Has no tasks.
  Resampler() = default;
  Resampler(Tables tables, std::vector<PassAxes> passes, const BoxOrder& order,
            const TensorDesc& from, const TensorDesc& to, const Machine& machine);

  int64_t tasks() const { return driver_.tasks(); }
  int64_t scratch_bytes() const { return driver_.scratch_bytes(); }
  size_t table_bytes() const;
  std::string describe() const;
  void run(void* from, void* to, const Team& team) const;

  struct Kernel;

 private:
  Problem problem_;
  const Kernel* kernel_ = nullptr;
  TileDriver driver_;
};

}  // namespace voxlane::resizing
