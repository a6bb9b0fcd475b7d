#pragma once

// A validated sampling problem, in the terms that its kernels use.

#include <algorithm>
#include <optional>

#include "core/dtype.h"
#include "core/loop_nest.h"
#include "grid_sample/geometry.h"

namespace voxlane::sampling {

/// Points go through each stage in blocks of this many, so that a block's data stays in L1.
inline constexpr int block_points = 256;

/// With fewer contiguous channels than this, lanes run over points instead.
inline constexpr int min_channel_lanes = 8;

/// A tensor with several components at each point: a grid, an output, or the gradient of either.
struct PointTensor {
  DType dtype = DType::float32;
  int64_t batch_stride = 0;
  int64_t component_stride = 0;
  /// The points in row-major order are `rows` of one `row` each; `from` holds the strides.
  LoopNest rows;
  Loop row;

  static PointTensor of(const TensorDesc& desc, int component_axis);

  /// Whether each component's points are contiguous.
  bool is_planar() const { return rows.depth() == 0 && row.from == 1; }
};

/// How the input is read.
enum class Reading : std::uint8_t {
  /// Lanes over points. Each stencil is a window inside the input, with one load per row.
  windows,
  /// Lanes over points, one load per tap: for wrap, strided rows, tiny axes and 64-bit offsets.
  taps,
  /// Lanes over contiguous channels.
  channels,
  /// Nearest: elements are moved, not computed.
  copies,
};

/// Puts each point at `A·field + B·index + c`, in the input's indices.
struct PointMap {
  struct Row {
    std::array<double, max_axes> per_component{};
    std::array<double, max_axes> per_index{};
    double start = 0;
    /// How far the map's own rounding may have moved a point. One that near an element, or the
    /// middle between two, counts as on it.
    double tolerance = 0;
  };

  int components = 0;
  /// A point within half an element of the input is clamped, and any other gets the fill.
  bool clamps_inside = false;
  std::array<Row, max_axes> rows{};
};

struct Problem {
  int rank = 0;
  int taps = 0;
  std::array<Axis, max_axes> axes;
  Padding padding = Padding::zeros;
  bool align_corners = false;
  Coords coords = Coords::normalized;
  /// Whether the grid is a matrix per batch item. Its points then come in pixel coordinates.
  bool affine = false;
  /// Replaces the plain sum of a displacement and its index.
  std::optional<PointMap> map;
  double fill = 0;

  int64_t batch = 0;
  int64_t channels = 0;
  int64_t points = 0;
  std::array<int64_t, max_axes> output_size{};
  /// Of an affine problem: the output may be a window of the one that theta maps.
  std::array<int64_t, max_axes> window_start{};
  std::array<int64_t, max_axes> whole_size{};

  DType dtype = DType::float32;
  int64_t input_batch = 0;
  int64_t batch_stride = 0;
  int64_t channel_stride = 0;
  std::array<int64_t, max_axes> strides{};
  /// Where the input is a window: the offset of its first element, which the data starts at.
  int64_t source_offset = 0;
  /// Whether offsets within one plane need 64 bits.
  bool wide = false;
  Reading reading = Reading::windows;

  /// Of an affine problem, `row` steps along the matrix's rows and the components are its columns.
  PointTensor grid;
  int64_t grid_batch = 0;
  /// The output, or its gradient.
  PointTensor output;

  /// Whether padding leaves each stencil's taps within some window that lies inside the input.
  bool has_windows() const {
    return (taps == 1 || padding != Padding::wrap) &&
           std::all_of(axes.begin(), axes.begin() + rank,
                       [&](const Axis& axis) { return axis.size >= taps; });
  }
  /// Whether it blends a type of which float32 does not hold every value, or bool.
  bool blends_wide_integers() const { return taps > 1 && !is_blendable(dtype); }
  /// The type of its coordinates and weights.
  DType real() const { return blends_wide_integers() ? DType::float64 : real_for(dtype); }
  int stencil() const { return stencil_size(rank, taps); }
  int64_t blocks() const { return ceil_div(points, block_points); }
};

/// One row of theta, as a map from centred output indices straight to an input index. There an
/// identity is exact, and the rounding error is half that of counting from a corner.
struct AffineRow {
  std::array<double, max_axes> factors{};
  double start = 0;

  /// `row` has rank + 1 entries.
  AffineRow(const Problem& problem, const Axis& axis, const double* row) {
    const double span = half_span(axis.size, problem.align_corners);
    for (int along = 0; along < problem.rank; ++along) {
      const double entry = row[problem.axes[along].component];
      const double rate = affine_rate(axis.size, problem.whole_size[along], problem.align_corners);
      factors[along] = bounded(entry, entry * rate);
    }
    start = bounded(row[problem.rank], row[problem.rank] * span + centre(axis.size));
  }
};

}  // namespace voxlane::sampling
