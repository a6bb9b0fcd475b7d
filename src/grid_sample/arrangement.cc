// Chooses the order in which the points are visited, and the order of a stencil's axes. Most maps
// move little, so it is best if both are the order in which the input lies in memory.

#include <cmath>

#include "grid_sample/sampler.h"

namespace voxlane::sampling {
namespace {

/// One point of each vector is prefetched. If the grid is turned, the others lie in other lines;
/// but that point's own path crosses every line, so it also looks this many slices ahead.
constexpr double slices_ahead = 6;

/// With fewer points than this for each element, a copy of the input would be most of the work.
constexpr double least_density = 0.25;

/// A vector of points. Shorter rows cost more than reading the input across its own.
constexpr int64_t least_row = 8;

/// The gradient of joined items is summed in whole items. One of this size outweighs its setup.
constexpr int64_t most_joined_voxels = 4096;

// A strip is as wide as leaves each of its points, in each channel, this many elements of the L2.
constexpr int64_t cached_per_point = 16;
constexpr int64_t least_strip_blocks = 4;

// A tile's rows are its runs in the tensor. It has as many as fit its bytes, between these.
constexpr Range tile_rows{4, 64};
constexpr int64_t most_tile_bytes = 4 << 20;

/// How many elements a step along an axis of the output is expected to move along one of the input.
double rate_of(const Problem& p, int input_axis, int output_axis) {
  const auto moves = [&](const PointMap::Row& row) {
    return std::any_of(row.per_index.begin(), row.per_index.begin() + p.output_rank,
                       [](double rate) { return rate != 0; });
  };
  if (p.is_mapped() && std::any_of(p.map.rows.begin(), p.map.rows.begin() + p.rank, moves))
    return p.map.rows[input_axis].per_index[output_axis];
  return p.output_rank == p.rank && input_axis == output_axis ? 1 : 0;
}

/// The axis of the output that runs along the input's rows, or else that of the visit's.
int axis_along(const Problem& p, const TensorDesc& input) {
  const auto step_along = [&](int axis) {
    double step = 0;
    for (int moved = 0; moved < p.rank; ++moved)
      step += std::abs(rate_of(p, moved, axis) * static_cast<double>(input.strides[2 + moved]));
    return step;
  };
  int best = p.visit[p.output_rank - 1];
  for (int axis = 0; axis < p.output_rank; ++axis) {
    const double step = step_along(axis);
    // Halved, so that a map which turns by about 45 degrees is left as it is.
    if (p.output_size[axis] >= least_row && step > 0 && step < step_along(best) / 2) best = axis;
  }
  return best;
}

/// The input's axes, in the order in which the visit moves along them.
AxisOrder order_to_read(const Problem& p) {
  std::array<double, max_axes> steps{};
  for (int axis = 0; axis < p.rank; ++axis) {
    double fastest = 0;
    for (int place = 0; place < p.output_rank; ++place) {
      const double rate = std::abs(rate_of(p, axis, p.visit[place]));
      if (rate > fastest) steps[axis] = max_axes - place;
      fastest = std::max(fastest, rate);
    }
  }
  return order_by(steps);
}

}  // namespace

void Sampler::arrange(const TensorDesc& output, const TensorDesc& written) {
  read_ = input_;
  if (!on_cuda()) choose_orders(output, written);
  // A vote's tie must not hang on the order of its sums.
  read_axes(on_cuda() || problem_.votes ? row_major : order_in_memory(read_));
  kernel_ = &choose_kernel(problem_);
  problem_.reading = kernel_->reading;
  if (problem_.reading == Reading::packed && copies_input_) {
    // Packing brings it to the same order.
    copies_input_ = false;
    read_ = input_;
    set_strides(read_);
  }
  if (!on_cuda()) join_items();
}

void Sampler::join_items() {
  Problem& p = problem_;
  const Range span = span_of(read_.shape, read_.strides).value_or(Range{0, max_elements});
  if (p.points.source != Source::grid || p.votes || p.reading == Reading::packed || p.batch < 2 ||
      p.grid_batch != p.batch || p.point_count == 0 || p.point_count > few_points ||
      span.size() > std::numeric_limits<int32_t>::max() ||
      (p.is_backward && p.voxels() > most_joined_voxels)) {
    return;
  }
  p.item_points = p.point_count;
  p.point_count *= p.batch;
  p.batch = p.grid_batch = 1;
}

void Sampler::choose_orders(const TensorDesc& output, const TensorDesc& written) {
  Problem& p = problem_;
  const int inner = p.output_rank - 1;
  const TensorDesc& points = p.components > 0 ? grid_ : output;
  p.visit = order_in_memory(points, order_in_memory(output));

  // A grid or a gradient is several numbers for each point. If the input lies across them, or
  // has its batch innermost, it is the cheapest to copy. A spline's coefficients are new anyway.
  const bool is_across = !fills_lines(input_) && axis_along(p, input_) != p.visit[inner];
  const bool writes_only = p.components == 0 && !p.is_backward;
  const auto reads = static_cast<double>(p.batch * p.channels * p.point_count);
  copies_input_ = !prefilters() && (input_.strides[0] == 1 || (is_across && !writes_only)) &&
                  reads >= least_density * static_cast<double>(input_.elements());
  if (copies_input_ || prefilters()) {
    read_ = copy_desc(input_, order_to_read(p), p.dtype);
  } else if (is_across && !p.is_backward) {
    move_to(p.visit, axis_along(p, input_), inner);
  }

  // A tile is part of one slice, which must then have the rows of the tensor too.
  for (const TensorDesc* tiled : {&written, &points}) {
    if (lies_across(*tiled, p.visit)) move_to(p.visit, row_axis(*tiled, p.visit), inner - 1);
  }
}

TensorDesc copy_desc(const TensorDesc& tensor, const AxisOrder& order, DType dtype) {
  const int64_t batch_inside = tensor.strides[0] == 1 ? tensor.shape[0] : 1;
  const bool over_channels =
      tensor.strides[1] == batch_inside && tensor.shape[1] >= min_channel_lanes;
  return dense_in(order, dtype, tensor.shape,
                  over_channels ? Layout::channels_last : Layout::channels_first);
}

void Sampler::read_axes(const AxisOrder& order) {
  Problem& p = problem_;
  for (int place = 0; place < p.rank; ++place) {
    const int64_t size = read_.shape[2 + order[place]];
    p.axes[place] = p.axis(order[place], p.rank, size);
    if (has_margins_) p.margins[place] = Margin(p.filter, p.boundary, size);
  }
  set_strides(read_);
  const Range plane = span_of(tail(read_.shape, 2), tail(read_.strides, 2)).value_or(Range{});
  p.wide = plane.size() > std::numeric_limits<int32_t>::max();
}

void Sampler::set_strides(const TensorDesc& read) {
  Problem& p = problem_;
  p.batch_stride = p.input_batch == 1 ? 0 : read.strides[0];
  p.channel_stride = read.strides[1];
  p.row_length = read.shape[2 + p.axes[p.rank - 1].index];
  p.ahead = p.last_origin = 0;
  for (int place = 0; place < p.rank; ++place) {
    const Axis& axis = p.axes[place];
    p.strides[place] = axis.size == 1 ? 0 : read.strides[2 + axis.index];
    const int64_t last_cell = read.shape[2 + axis.index] - p.filter.taps;
    p.last_origin += std::max<int64_t>(last_cell * p.strides[place], 0);
    const double moved = std::round(slices_ahead * rate_of(p, axis.index, p.sliced_axis()));
    const bool stays = std::abs(moved) < static_cast<double>(axis.size);
    p.steps_ahead[place] = stays ? static_cast<int64_t>(moved) : 0;
    p.ahead += p.steps_ahead[place] * p.strides[place];
  }
}

void Sampler::cut_strips(int64_t tile_bytes) {
  Problem& p = problem_;
  const int64_t point_bytes = std::max<int64_t>(p.channels, 1) * size_of(p.real);
  int64_t points = machine().cache_bytes / cached_per_point / point_bytes;
  if (tile_bytes > 0 && !p.joins_items()) {
    const int64_t row = p.output_size[p.visit[p.output_rank - 1]];
    const int64_t rows = std::min(most_tile_bytes / tile_bytes / row, tile_rows.end);
    p.has_tiles = rows >= tile_rows.begin;
    if (p.has_tiles) points = std::min(std::max(points, rows * row), most_tile_bytes / tile_bytes);
  }

  const int64_t width = std::min(points / block_points, p.blocks());
  p.strips = p.strips_of(std::max(width, p.has_tiles ? 1 : least_strip_blocks));
}

}  // namespace voxlane::sampling
