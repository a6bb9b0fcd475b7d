#pragma once

#include "core/tile_driver.h"
#include "resize/cpu/lane_table.h"

namespace voxlane::resizing {

/// By box axis. Those of the axes that are not filtered may be empty.
using Tables = std::array<TapTable, box_rank>;

inline constexpr int row_axis = box_rank - 1;

/// Of each line that `blend_strips` transposes. 32 lines of float32 are then 12 KiB, so the inputs
/// and the results both stay in an L1 of 32 KiB.
inline constexpr int64_t strip_elements = 96;

/// `blend_cells` has no loop for less than a whole vector, and the widest has this many lanes.
inline constexpr int64_t min_cell_run = 16;

/// `blend_rows` needs this many outputs to fill its widest vector.
inline constexpr int64_t min_row_outputs = 8;

/// Whether at least three outputs in four have two taps, and none has more. The others take a
/// slow path in `blend_cells`.
inline bool is_mostly_pairs(const TapTable& table) {
  return table.widest() == 2 && 4 * table.taps() >= 7 * table.outputs();
}

/// What is made of an output's taps.
enum class Sink : std::uint8_t {
  blend,
  /// The weights, of at most two taps and in float64, are votes among labels.
  vote,
  /// The output has one channel: the number of the input's channel whose blend is largest.
  argmax,
};

struct Problem final : Separable {
  /// A copy, until it is given tables and passes. To work in place, it must stage whole lines.
  Problem(const BoxOrder& box_order, const Box& from, const Box& to) {
    order = box_order;
    input = from;
    output = to;
    real = real_for(from.dtype, to.dtype);
  }

  std::span<const int32_t> unfolding(int axis) const override { return tables[axis].unfolding(); }
  Range footprint(int axis, Range outputs) const override {
    return tables[axis].footprint(outputs);
  }

  Sink sink = Sink::blend;
  Tables tables;
  /// Of the row axis.
  LaneTable lane_table;
};

void blend_tile(Isa isa, const Problem& problem, const TileTask& task);

/// Starting a row costs as much as picking so many elements, so a shorter one is joined with the
/// axes outside it.
inline constexpr int64_t min_picked_row = 16;

/// Moves each output's nearest element, of any type. For each element of a tile's row, it needs an
/// offset and two elements in the first buffer. The second takes what is staged.
void pick_tile(Isa isa, const Problem& problem, const TileTask& task);

/// It needs the buffers of `pick_tile`, and those of LabelRows.
void vote_tile(Isa isa, const Problem& problem, const TileTask& task);

/// It needs two numbers of its own for each output.
void argmax_tile(Isa isa, const Problem& problem, const TileTask& task);

}  // namespace voxlane::resizing
