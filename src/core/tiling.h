#pragma once

#include <functional>
#include <optional>

#include "core/box.h"
#include "core/operation.h"

namespace voxlane {

/// Truncation takes a result that is almost whole to the integer below, and means of integers often
/// are whole. So it gets float64, whatever the types.
constexpr DType working_type(DType from, DType to, Rounding rounding) {
  const bool truncates = is_integer(to) && rounding == Rounding::toward_zero;
  return truncates ? DType::float64 : real_for(from, to);
}

/// Whether there are too few tasks for the threads that `wanted` ones are worth, or too few in the
/// last round.
bool leaves_idle(int64_t tasks, int64_t wanted, int threads);

/// The output of a separable operator, cut into equal boxes that are one task each.
class Tiling {
 public:
  struct Constraints {
    /// The input elements on an axis that some outputs read.
    std::function<Range(int axis, Range outputs)> footprint;
    /// The scratch memory of a tile with these input and output extents.
    std::function<int64_t(const Extents& input, const Extents& output)> bytes;
    /// No axis is cut shorter, since neighbouring tiles would repeat too much of each other's work.
    Extents least{};
    /// The axis along which a tensor is contiguous, if that is not the last.
    std::optional<int> across{};
    /// Cuts fall on multiples of these.
    Extents grain{1, 1, 1, 1, 1};
  };

  Tiling() = default;

  /// With the tile given. There is no `footprint`.
  Tiling(const Extents& output, const Extents& tile);

  /// Halves the tile until it fits the cache and every thread has tasks, each time on the axis
  /// where that costs least. Then it tries for a shape whose neighbours overlap less.
  Tiling(const Extents& output, const BoxOrder& order, const Constraints& constraints,
         const Machine& machine);

  const Extents& tile() const { return tile_; }
  /// The largest input extents of any tile.
  const Extents& footprint() const { return footprint_; }
  int64_t tasks() const { return volume(counts_); }
  Region region(int64_t task) const;

 private:
  class Planner;

  Extents output_{};
  Extents tile_{};
  Extents footprint_{};
  Extents counts_{};
};

}  // namespace voxlane
