#pragma once

#include <functional>

#include "core/box.h"
#include "core/operation.h"

namespace voxlane {

/// The output of a separable operator, cut into equal boxes that are one task each.
class Tiling {
 public:
  struct Needs {
    /// The input elements on an axis that some outputs read.
    std::function<Range(int axis, Range outputs)> footprint;
    /// The scratch memory of a tile with these input and output extents.
    std::function<int64_t(const Extents& input, const Extents& output)> bytes;
  };

  Tiling() = default;

  /// With the tile given. There is no `footprint`.
  Tiling(const Extents& output, const Extents& tile);

  /// Halves the tile until it fits the cache and every thread has tasks, each time on the axis
  /// where that costs least.
  Tiling(const Extents& output, const BoxOrder& order, const Needs& needs, const Machine& machine);

  const Extents& tile() const { return tile_; }
  /// The largest input extents of any tile.
  const Extents& footprint() const { return footprint_; }
  int64_t tasks() const { return volume(counts_); }
  Region region(int64_t task) const;

 private:
  void cut(int axis, int64_t extent, const Needs& needs);
  double cost(const BoxOrder& order) const;

  Extents output_{};
  Extents tile_{};
  Extents footprint_{};
  Extents counts_{};
};

}  // namespace voxlane
