#pragma once

#include "core/operation.h"

namespace voxlane {

/// The partial cache lines at the ends of a row cannot be streamed. In a row of this many bytes,
/// they are an eighth at most.
inline constexpr int64_t min_streamed_bytes = 16 * cache_line;

/// Which parts of a result are written around the cache, for kernels that do little but write.
class Streaming {
 public:
  /// None is.
  Streaming() = default;
  Streaming(const Machine& machine, DType dtype, int64_t elements)
      : eighths_(elements * size_of(dtype) / (machine.shared_cache_bytes / 8)) {}
  Streaming(const Machine& machine, const TensorDesc& result)
      : Streaming(machine, result.dtype, result.elements()) {}

  /// Once the result would push itself out of the last-level cache, which also holds the input.
  bool is_used() const { return eighths_ >= min_eighths; }
  /// While half the result would fit, that half goes through the cache, which spares the bus.
  bool includes(int64_t part) const { return is_used() && (eighths_ >= 8 || part % 2 != 1); }

 private:
  /// The least that is more than half.
  static constexpr int64_t min_eighths = 5;

  /// The result's size, in eighths of that cache.
  int64_t eighths_ = 0;
};

}  // namespace voxlane
