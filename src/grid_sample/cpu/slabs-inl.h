// The stages of a task that owns a slab of the input.

#if defined(VOXLANE_GRID_SAMPLE_SLABS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_GRID_SAMPLE_SLABS_INL_H
#undef VOXLANE_GRID_SAMPLE_SLABS_INL_H
#else
#define VOXLANE_GRID_SAMPLE_SLABS_INL_H
#endif

#include "grid_sample/cpu/stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {

/// The part of the input's gradient that a task sums: `range` on `axis`, with `width` channels in
/// each voxel. Its voxels end at `dump`.
struct TileView {
  int axis;
  Range range;
  std::array<int64_t, max_axes> strides;
  int64_t dump;
  int width;
  /// As the problem's.
  int64_t ahead = 0;
};

/// As `expand`, into a tile. Masked taps, and those outside it, go to the voxels from `dump` on,
/// which spares the scatter every branch.
template <class Real>
void expand_into_tile(const Problem& problem, const TileView& tile, const Block<Real>& block,
                      const Scratch<Real>& scratch);

/// Adds the gradients in `scratch.values` to the patches of the block's points, which are `runs`.
template <class Real>
void add_patches(const Problem& problem, const TileView& tile, std::span<const PointRun> runs,
                 Block<Real>& block, const Scratch<Real>& scratch, Lookahead next, Real* sums);

/// The points of one batch item that have certain keys, in the order of some strips and up to a
/// block's worth at a time. The points of one block are never parted.
class Selection {
 public:
  struct Test {
    KeyRange range;
    /// Keys from this one on pass too.
    Key beyond = std::numeric_limits<Key>::max();
  };

  /// Without keys, every point passes.
  Selection(const Problem& problem, const Strips& strips, const Keys& keys, int64_t item,
            Test test);

  /// Empty at the end. The runs ascend, and none goes from one block into the next.
  std::span<const PointRun> next(PointRun* runs);

 private:
  /// A bit for each point of a block.
  using Bits = std::array<uint64_t, block_points / 64>;
  Bits test_keys(Range points) const;

  int64_t points_;
  const Key* keys_ = nullptr;
  const KeyRange* ranges_ = nullptr;
  Test test_;
  Strips strips_;
  int64_t step_ = 0;
  /// What is left of one strip in one slice.
  Range blocks_;
};

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
