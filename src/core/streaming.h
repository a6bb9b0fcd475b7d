#pragma once

#include "core/operation.h"

namespace voxlane {

/// Which tasks write their part of a result around the cache, for kernels that do little but write.
/// Where a third of the result would fit, a third goes through it instead, which spares the bus.
class Streaming {
 public:
  /// None does.
  Streaming() = default;
  Streaming(const Machine& machine, const TensorDesc& result)
      : used_(machine.streams(result)),
        wholly_(result.elements() * size_of(result.dtype) >= 64 * machine.cache_bytes) {}

  bool is_used() const { return used_; }
  bool includes(int64_t task) const { return used_ && (wholly_ || task % 3 != 2); }

 private:
  bool used_ = false;
  bool wholly_ = false;
};

}  // namespace voxlane
