#pragma once

#include "core/box.h"
#include "core/team.h"
#include "grid_sample/cpu/kernels.h"
#include "voxlane/isa.h"

namespace voxlane::sampling {

/// Lets the kernels see a grid or a result in the order in which its points are visited. If it lies
/// in another, the points of one strip in one slice are transposed to or from scratch memory.
class PointTile {
 public:
  PointTile() = default;
  /// Shows the tensor itself.
  explicit PointTile(const PointTensor& tensor) : tensor_(tensor) {}
  /// With a tile, if it needs one and the problem has them. `desc` is (N, components, points...).
  PointTile(const TensorDesc& desc, const Problem& problem, ScratchLayout& scratch);

  /// 0 if it needs no tile.
  static int64_t bytes_per_point(const TensorDesc& desc, const AxisOrder& visit) {
    return lies_across(desc, visit) ? desc.shape[1] * size_of(desc.dtype) : 0;
  }

  /// What the kernels see, at the address that `data_for` gives.
  const PointTensor& tensor() const { return tensor_; }
  void* data_for(const void* data, Range points, std::byte* scratch) const;

  /// Between the tensor and the tile, if there is one.
  void move(Isa isa, Way way, const void* data, int64_t item, Range points,
            std::byte* scratch) const;

 private:
  PointTensor tensor_;
  bool is_used_ = false;
  /// The tile's strides hold for any run of points.
  Box whole_;
  Box tile_;
  int64_t tile_at_ = 0;
};

/// Calls `visit(steps, item, points)` for each part of `steps` that the tiles hold at once.
template <class Visit>
void for_each_tile(const Problem& problem, Range steps, const Visit& visit) {
  if (!problem.has_tiles) return visit(steps, 0, Range{});
  while (!steps.empty()) {
    const Range blocks = problem.strips.blocks_from(steps.begin % problem.blocks());
    const int64_t count = std::min(blocks.size(), steps.size());
    visit(Range{steps.begin, steps.begin + count}, steps.begin / problem.blocks(),
          Range{blocks.begin * block_points,
                std::min((blocks.begin + count) * block_points, problem.point_count)});
    steps.begin += count;
  }
}

}  // namespace voxlane::sampling
