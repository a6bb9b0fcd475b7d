#pragma once

#include "core/passes.h"
#include "max_pool/geometry.h"
#include "voxlane/isa.h"

namespace voxlane::pooling {

/// The maximum is separable. A tile is reduced along the width, then the height, then the depth:
/// in that order the first maximum of each pass is the first in row-major order too.
struct Reduction {
  BoxOrder order;
  /// By box axis.
  std::array<Axis, box_rank> axes;
  /// The axes to reduce, innermost first. The width is always among them.
  Dims passes;
  Box input;
  Box output;
  Box indices;
  bool wants_indices = false;
  /// float64 also where a plane's indices need 64 bits, since values and indices share their lanes.
  DType real = DType::float32;
  /// Whether the input is copied to scratch memory before the first pass.
  bool staged = false;

  PassMemory memory;
  /// In bytes, from each value in scratch memory to its index.
  int64_t indices_after = 0;
};

/// A line is transposed this many elements at a time, so that its copies stay in L1.
inline constexpr int64_t strip_elements = 128;

struct ReductionData {
  void* input;
  void* output;
  void* indices;
};

void reduce_tile(Isa isa, const Reduction& problem, const ReductionData& data, const Region& tile,
                 std::byte* scratch);

inline constexpr int max_scanned_taps = 32;
inline constexpr int max_scanned_extent = 64;
inline constexpr int64_t scanned_elements = 1024;

/// In channels-first, `scan_tile` needs this many lines of values and of indices, this far apart.
constexpr int64_t scanned_pitch(const Axis& width, int64_t outputs) {
  return (outputs - 1) * width.stride + std::max(width.extent(), width.stride);
}
constexpr int64_t scanned_lines(int64_t pitch) {
  return std::max<int64_t>(scanned_elements / pitch, 1);
}

/// Without passes, for the problems that `Forward::scans` accepts.
void scan_tile(Isa isa, const Reduction& problem, const ReductionData& data, const Region& tile,
               std::byte* scratch);

/// A task owns a tile of the gradient, zeroes it, and adds the outputs whose argmax lies in it in
/// ascending order. A tile's part of each plane is one range of indices.
struct Routing {
  BoxOrder order;
  /// By box axis.
  std::array<Axis, box_rank> axes;
  Box grad_output;
  Box indices;
  Box grad_input;
  /// Whether sums can be made in the gradient itself.
  bool in_place = false;
};

struct RoutingData {
  void* grad_output;
  void* indices;
  void* grad_input;
  /// Whether the sums are made in scratch memory all the same, to be written around the cache.
  bool streams;
};

/// Looks at the outputs whose windows reach the tile, or at `all`. Returns how many it added.
int64_t route_tile(Isa isa, const Routing& problem, const RoutingData& data, const Region& tile,
                   bool all, std::byte* scratch);

}  // namespace voxlane::pooling
