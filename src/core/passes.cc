#include "core/passes.h"

namespace voxlane {

void PassMemory::add_strips(ScratchLayout& scratch, int64_t elements, DType real,
                            const Tiling& tiling, const Dims& passes,
                            const std::function<int64_t(int64_t axis)>& reach) {
  Extents largest{};
  std::ranges::transform(tiling.window(), tiling.tile(), largest.begin(), std::ranges::max);
  int64_t beyond = 0;
  for (const int64_t axis : passes) {
    const int64_t others =
        std::min(volume(largest) / largest[axis], Sweep::max_lines * Sweep::short_run);
    beyond = std::max(beyond, std::min(reach(axis), largest[axis]) * others);
  }
  transposed_input = scratch.add((elements * Sweep::max_lines + beyond) * size_of(real));
  transposed_output = scratch.add(elements * Sweep::max_lines * size_of(real));
}

}  // namespace voxlane
