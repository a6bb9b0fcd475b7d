#pragma once

// A validated sampling problem, in the terms that its kernels use.

#include <algorithm>

#include "core/assert.h"
#include "core/dtype.h"
#include "core/loop_nest.h"
#include "core/prefilter.h"
#include "grid_sample/axis_order.h"
#include "grid_sample/geometry.h"
#include "grid_sample/strips.h"

namespace voxlane::sampling {

/// Points go through each stage in blocks of this many, so that a block's data stays in L1.
inline constexpr int block_points = 256;

/// The most points of a batch item that shares its blocks.
inline constexpr int few_points = block_points / 2;

/// Locating a point on one axis takes about as many instructions as reading this many taps.
inline constexpr int taps_per_locate = 4;

/// A vector of float32. With fewer contiguous channels than this, lanes run over points instead.
inline constexpr int min_channel_lanes = 8;

constexpr bool fits_one_load(int taps) { return taps == 1 || taps == 2 || taps == 4; }

/// A tensor with several components at each point: a grid, an output, or the gradient of either.
struct PointTensor {
  DType dtype = DType::float32;
  int64_t batch_stride = 0;
  int64_t component_stride = 0;
  /// The points, in the order of the visit, are `rows` of one `row` each; `from` holds the strides.
  LoopNest rows;
  Loop row;
  Rounding rounding = Rounding::half_even;

  /// `desc` is (N, components, points...).
  static PointTensor of(const TensorDesc& desc, const AxisOrder& visit, bool joins_items = false);

  int64_t offset_of(int64_t point) const {
    if (rows.depth() == 0) return point * row.from;
    return (*rows.slice({point / row.extent, point / row.extent + 1})).from +
           point % row.extent * row.from;
  }
  /// Whether each component's points are contiguous.
  bool is_planar() const { return rows.depth() == 0 && row.from == 1; }
};

/// How the input is read.
enum class Reading : std::uint8_t {
  /// Lanes over points. Each stencil is a patch, a box inside the input, with one load per row.
  patches,
  /// The same for a few channels that lie side by side, whose taps make one longer row.
  interleaved,
  /// Lanes over points, one load per tap: for wrap, strided rows, tiny axes and 64-bit offsets.
  taps,
  /// Lanes over contiguous channels.
  channels,
  /// The same from a copy: see Packing.
  packed,
  /// Elements are moved, not computed.
  copies,
};

struct Problem : Method {
  int rank = 0;
  /// These, and `strides`, are in the order in which the input lies in memory.
  std::array<Axis, max_axes> axes;
  std::array<Margin, max_axes> margins{};
  /// Of Source::map.
  PointMap map{};
  /// Of the grid or the field.
  int components = 0;
  /// Whether a tap of weight zero is masked, so that a point on an element reads it alone.
  bool skips_zero_weights = false;
  /// Whether the elements are labels, among which the weights are votes.
  bool votes = false;

  int64_t batch = 0;
  int64_t channels = 0;
  int64_t point_count = 0;
  /// Unless this is 0, the batch's items have so few points each that they are joined: `batch` is
  /// then 1, and a block has the points of several.
  int64_t item_points = 0;
  int output_rank = 0;
  std::array<int64_t, max_axes> output_size{};
  /// Of an affine problem: the output may be a window of the one that theta maps.
  std::array<int64_t, max_axes> window_start{};
  std::array<int64_t, max_axes> whole_size{};
  /// Points are counted with the output's axes in this order.
  AxisOrder visit = row_major;
  Strips strips;
  /// Whether a tensor of points that lies in another order passes through a PointTile.
  bool has_tiles = false;

  /// Of coordinates, weights and sums.
  DType real = DType::float32;
  /// Of what is read: the input, or a spline's coefficients.
  DType dtype = DType::float32;
  int64_t input_batch = 0;
  int64_t batch_stride = 0;
  int64_t channel_stride = 0;
  std::array<int64_t, max_axes> strides{};
  /// From a point's taps to those that a point some slices later is expected to read: the steps
  /// along each axis, and their offset in the input.
  std::array<int64_t, max_axes> steps_ahead{};
  int64_t ahead = 0;
  /// Where the input is a window: the offset of its first element, which the data starts at.
  int64_t source_offset = 0;
  /// Of what is in memory: the length of a row, and the highest offset of a patch in a plane.
  int64_t row_length = 0;
  int64_t last_origin = 0;
  /// Whether offsets within one plane need 64 bits.
  bool wide = false;
  bool is_backward = false;
  Reading reading = Reading::patches;

  /// Of an affine problem, `row` steps along the matrix's rows and the components are its columns.
  PointTensor grid;
  int64_t grid_batch = 0;
  /// The output, or its gradient.
  PointTensor output;

  /// The points of a list, unlike those of an image, seldom lie near their neighbours.
  bool is_list() const { return rank > 1 && std::ranges::max(output_size) == point_count; }
  bool joins_items() const { return item_points > 0; }
  bool is_affine() const { return points.source == Source::theta; }
  bool is_mapped() const { return points.source == Source::map; }
  /// The leading axes of one element. A patch has its taps on those in the first slot, and steps by
  /// 0 along them, so only its first rows count.
  int flat_axes() const {
    int count = 0;
    while (count < rank - 1 && axes[count].size == 1) ++count;
    return count;
  }
  /// Whether the boundary leaves each stencil's taps within some patch.
  bool has_patches() const {
    return (!filter.blends() || axes[0].boundary.taps != Fold::wrap) &&
           std::all_of(axes.begin() + flat_axes(), axes.begin() + rank,
                       [&](const Axis& axis) { return axis.size >= filter.taps; });
  }
  bool has_table() const {
    if (reading != Reading::channels)
      return reading != Reading::patches && reading != Reading::interleaved;
    // Over channels, a cubic patch is blended one axis after another.
    return is_backward || filter.taps != 4 || rank == 1 || wide || !has_patches();
  }
  /// Whether points are located as patches for reading. A table of taps is made from those too if
  /// they are linear, for which they have the shortest way at an edge.
  bool locates_patches() const {
    return !has_table() || (filter.taps == 2 && has_patches() && !wide);
  }
  int64_t voxels() const { return axes[0].size * axes[1].size * axes[2].size; }
  /// The outermost axis of the visit that has several slices, if any has.
  int sliced_axis() const {
    return *std::find_if(visit.begin(), visit.begin() + output_rank - 1,
                         [&](int axis) { return output_size[axis] > 1; });
  }
  /// Of at most `width` blocks.
  Strips strips_of(int64_t width) const {
    const int64_t slice =
        joins_items() ? 0 : point_count / std::max<int64_t>(output_size[sliced_axis()], 1);
    return {blocks(), (slice + block_points / 2) / block_points, width};
  }
  int stencil() const { return stencil_size(rank, filter.taps); }
  int64_t blocks() const { return ceil_div(point_count, block_points); }
};

/// One row of theta, as a map from centred output indices straight to an input index. There an
/// identity is exact, and the rounding error is half that of counting from a corner.
struct AffineRow {
  std::array<double, max_axes> factors{};
  double start = 0;

  /// `row` has rank + 1 entries.
  AffineRow(const Problem& problem, const Axis& axis, const double* row) {
    const int64_t size = axis.size;
    const Points& points = problem.points;
    start = points.affine_origin(size);
    for (int along = 0; along < problem.rank; ++along) {
      const double entry = row[points.component(along, problem.rank)];
      const double rate = points.affine_rate(size, problem.whole_size[along]);
      factors[along] = bounded(entry, entry * rate);
      start += points.affine_lever(factors[along], problem.whole_size[along]);
    }
    start = bounded(row[problem.rank], row[problem.rank] * points.affine_unit(size) + start);
  }
};

}  // namespace voxlane::sampling
