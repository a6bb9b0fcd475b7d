#pragma once

// What separable operators share. The output is cut into tiles, and each tile is filtered along one
// axis after another, between two buffers that stay in cache. The first pass reads the input and
// the last writes the output, so each is touched once. `simd/tile_driver-inl.h` runs the passes.

#include <vector>

#include "core/passes.h"
#include "core/staging.h"
#include "core/streaming.h"
#include "core/tiling.h"

namespace voxlane {

/// What an operator tells the driver.
struct Separable {
  Separable() = default;
  Separable(const Separable&) = default;
  Separable(Separable&&) = default;
  Separable& operator=(const Separable&) = default;
  Separable& operator=(Separable&&) = default;
  virtual ~Separable() = default;

  /// The inputs on a box axis that some outputs read.
  virtual Range footprint(int axis, Range outputs) const = 0;

  /// If it is not empty, footprints on the axis count its entries, and not elements. Each entry is
  /// an element, or `reads_fill`. The input is then staged.
  virtual std::span<const int32_t> unfolding(int /*axis*/) const { return {}; }

  BoxOrder order;
  Box input;
  Box output;
  /// The type of the buffers.
  DType real = DType::float32;
  double fill = 0;
  Rounding rounding = Rounding::half_even;
  /// The order decides roundings and ties, so it must follow from the problem alone.
  std::vector<PassAxes> passes;
  /// By box axis, the largest footprint of one output.
  Extents widest{};
  /// See `Tiling::Constraints`.
  Extents least_tile{};
  /// How many elements of each line a pass transposes at a time.
  int64_t strip_elements = 0;
  /// Whether the passes cannot read or write the tensor itself, so that it goes through a buffer.
  bool stages_input = false;
  bool stages_output = false;
  /// Whether a staged result stays in its buffer, because the kernel makes the output from it.
  bool keeps_result = false;
  /// For each output of a tile, of memory that the passes leave alone.
  int64_t own_bytes = 0;
  /// Whether each value in the buffers has an index too.
  bool carries_indices = false;
  Streaming streaming;

  bool writes_output(const PassAxes& pass) const {
    return !stages_output && &pass == &passes.back();
  }
};

/// Lets a kernel round its own arrays up to a few whole vectors.
inline constexpr int64_t own_spare_bytes = 8 * cache_line;

/// One tile, on one worker.
struct TileTask {
  void* input;
  void* output;
  /// Where the operator has any.
  void* indices;
  Region tile;
  /// Its turn in `Separable::streaming`, for kernels whose rows take none.
  bool streams;
  /// A pass may load, and discard, up to a cache line beyond either end of one.
  std::array<std::byte*, 2> buffers;
  Strips strips;
  /// In bytes, from a value in a buffer or strip to its index.
  int64_t index_gap;
  /// See `Separable::own_bytes`. It has `own_spare_bytes` more.
  std::byte* own;
};

class TileDriver {
 public:
  using BufferBytes = std::array<int64_t, 2>;
  using BufferSizer = std::function<BufferBytes(const Extents& footprint, const Extents& tile)>;

  TileDriver() = default;
  /// For a kernel that runs the passes.
  TileDriver(const Separable& problem, const Machine& machine);
  /// For a kernel that makes a tile in one go, and has its own use for the buffers.
  TileDriver(const Separable& problem, const Machine& machine, const BufferSizer& sizer);

  int64_t tasks() const { return tiling_.tasks(); }
  int64_t scratch_bytes() const { return scratch_.bytes() + index_gap_; }
  /// For the log: the passes, as in "-D+HW", and the tiles.
  std::string describe(const Separable& problem) const;

  template <class Problem>
  void run(void (*kernel)(Isa, const Problem&, const TileTask&), const Problem& problem,
           const std::array<void*, 3>& data, const Team& team) const {
    team.for_each(tasks(), [&](int64_t task, std::byte* scratch) {
      kernel(isa_, problem,
             {data[0],
              data[1],
              data[2],
              tiling_.region(task),
              problem.streaming.includes(task),
              {scratch + buffers_[0], scratch + buffers_[1]},
              {scratch + strips_[0], scratch + strips_[1]},
              index_gap_,
              scratch + own_});
    });
  }

 private:
  Isa isa_ = Isa::fallback;
  bool runs_passes_ = false;
  Tiling tiling_;
  ScratchLayout scratch_;
  // Offsets into it.
  std::array<int64_t, 2> buffers_{};
  std::array<int64_t, 2> strips_{};
  int64_t index_gap_ = 0;
  int64_t own_ = 0;
};

}  // namespace voxlane
