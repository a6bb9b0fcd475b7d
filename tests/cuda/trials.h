#pragma once

// Runs CUDA plans on the emulator, which the core loads in place of the CUDA library.

#include "emulator/settings.h"
#include "support/trials.h"

namespace voxlane::testing {

inline constexpr Tuning on_cuda{.device = Device::cuda};

cuda::Emulation& emulation();

/// Runs with a poisoned workspace of exactly the size asked for.
void run_emulated(const Planned& planned);

/// Checks the results and that nothing between their elements is written. Then checks that the bits
/// stay the same in another order, with 64-bit indices, and split into many launches and parts.
void check_emulated(const std::function<Planned()>& make, const std::vector<Expected>& results);

/// Draws the tensors of one problem. Often they are all dense, in one layout, and of sizes that
/// divide into packs: the CPU's problems would seldom reach the kernels that need that.
class Drawer {
 public:
  explicit Drawer(Random& random);

  DType dtype() const { return dtype_; }
  Dims batch_and_channels();
  Dims spatial(int rank);
  Tensor output(DType dtype, const Dims& shape);
  Tensor input(const Dims& shape);

 private:
  Random& random_;
  DType dtype_;
  bool tidy_;
  Layout layout_;
};

}  // namespace voxlane::testing
