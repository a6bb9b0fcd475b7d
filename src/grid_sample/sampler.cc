#include "grid_sample/sampler.h"

#include <cmath>
#include <limits>

namespace voxlane::sampling {
namespace {

/// Setting a block up costs about as much as four vectors of its points.
constexpr int points_per_setup = 32;

/// The compute type must tell every half element of an axis from the next.
constexpr int float32_bits = 23;
int axis_bits(const Problem& problem) { return problem.real == DType::float64 ? 30 : float32_bits; }

}  // namespace

GridSampleOptions as_grid_options(const AffineSampleOptions& options) {
  return {.mode = options.mode,
          .padding = options.padding,
          .align_corners = options.align_corners,
          .coords = options.coords,
          .indexing = options.indexing,
          .fill = options.fill,
          .prefilter = options.prefilter};
}

PointTensor PointTensor::of(const TensorDesc& desc, const AxisOrder& visit, bool joins_items) {
  PointTensor tensor{desc.dtype, desc.strides[0], desc.strides[1], {}, {}};
  if (joins_items) tensor.rows.push({desc.shape[0], desc.strides[0], 0});
  for (const int axis : std::span(visit).first(desc.rank() - 2))
    tensor.rows.push({desc.shape[2 + axis], desc.strides[2 + axis], 0});
  tensor.row = tensor.rows.pop();
  return tensor;
}

Sampler::Sampler(const char* name, const TensorDesc& input, const PointOperand& points,
                 const GridSampleOptions& options, DType output_type, const Tuning& tuning,
                 bool is_backward)
    : Operation(name, tuning), options_(options) {
  read_method(points);
  problem_.is_backward = is_backward;
  problem_.output.dtype = output_type;
  input_ = add_input("input", input);
  read_input(input_);
  const char* operand = problem_.is_affine() ? "theta" : (problem_.is_mapped() ? "field" : "grid");
  const TensorDesc given = add_input(operand, points.desc);
  if (points.affine_size) {
    read_theta(given, points.size_name, *points.affine_size);
  } else {
    read_grid(operand, given);
  }
  if (points.map != nullptr) read_map(*points.map);
  check_point_type(operand, given.dtype);
  check_fill();
}

void Sampler::read_method(const PointOperand& points) {
  problem_.votes = options_.mode == Mode::label;
  const std::optional<Filter> filter = filter_of(problem_.votes ? Mode::linear : options_.mode);
  if (!filter) {
    refuse("mode is ", name_of(options_.mode),
           ", expected nearest, linear, cubic, a spline or label");
  }
  if (filter->degree > 0) expect_cpu("a spline");
  const auto expect_named = [&](const char* option, auto value, const char* type) {
    if (name_of(value) == invalid_name) refuse(option, " is ", int(value), ", expected ", type);
  };
  expect_named("padding", options_.padding, "a Padding");
  expect_named("coords", options_.coords, "a Coords");
  expect_named("indexing", options_.indexing, "an Indexing");

  Problem& p = problem_;
  p.points = Points::of_grid(options_);
  p.filter = *filter;
  p.boundary = p.points.boundary(options_.padding);
  p.fill = options_.fill;
  p.derivative = options_.derivative;
  if (points.affine_size) {
    if (options_.coords == Coords::displacement)
      refuse("coords is displacement, expected normalized or pixel");
    p.points = {Source::theta, false, options_.align_corners, options_.indexing,
                options_.coords == Coords::pixel};
  }
  if (const MappedSampleOptions* mapped = points.map_options) {
    expect_named("boundary", mapped->boundary, "a Boundary");
    expect_rounding(mapped->rounding);
    p.points = {.source = Source::map, .indexing = Indexing::ij};
    p.boundary = mapped->boundary;
    p.output.rounding = mapped->rounding;
    p.filter.folds_point = false;
    if (p.filter.cell == Cell::nearest_even) p.filter.cell = Cell::nearest_up;
  }
  p.skips_zero_weights = !p.points.normalized && p.filter.blends() && p.filter.degree == 0 &&
                         (points.map_options == nullptr || points.map_options->skip_zero_weights);
  has_margins_ = prefilters() || (points.map_options && points.map_options->cropped_margin);
  // A patch of four taps is read in half the time that three single taps take. The fourth has the
  // weight 0, and may meet a NaN only where the prefilter has spread that anyway.
  if (p.is_mapped() && has_margins_ && p.filter.degree == 2) p.filter.taps = 4;
}

void Sampler::read_map(const PointMap& map) {
  expect_cpu("a point map");
  problem_.map = map;
  for (PointMap::Row& row : problem_.map.rows) {
    std::fill(row.per_component.begin() + problem_.components, row.per_component.end(), 0);
    for (double& entry : row.per_component) entry = bounded(entry, entry);
    for (double& entry : row.per_index) entry = bounded(entry, entry);
    row.start = bounded(row.start, row.start);
    if (!(row.tolerance >= 0 && row.tolerance < 0.25))
      refuse("tolerance is ", row.tolerance, ", expected it in [0, 0.25)");
  }
}

void Sampler::choose_real(const TensorDesc& input) {
  Problem& p = problem_;
  const bool copies = (p.votes || !p.filter.blends()) && p.output.dtype == input.dtype;
  p.real = copies ? real_for(input.dtype) : real_for(input.dtype, p.output.dtype);
  if (input.dtype == DType::boolean && !copies && !prefilters()) p.real = DType::float64;
  if (!p.is_mapped() || p.rank < 1) return;
  // A map keeps its accuracy on any axis, and with any data.
  if (std::ranges::max(tail(input.shape, 2)) >= (int64_t{1} << float32_bits) - spline_margin)
    p.real = DType::float64;
  if (prefilters()) p.real = coefficient_type(p.filter.degree, p.rank, p.real);
}

void Sampler::read_input(const TensorDesc& input) {
  Problem& p = problem_;
  p.rank = input.rank() - 2;
  expect_real_type("input", input.dtype);
  expect_real_type(p.is_backward ? "grad_output" : "output", p.output.dtype);
  if (p.votes) {
    if (p.is_backward || p.is_differentiated()) refuse("mode is label, which has no derivative");
    expect_dtype("output", p.output.dtype, input.dtype);
  }
  if (p.output.dtype != input.dtype) expect_cpu("an output of another type than the input's");
  choose_real(input);
  expect_spatial("input", input.shape, axis_bits(p));
  const bool has_derivatives = is_float(input.dtype) || is_float(p.output.dtype);
  for (int axis = 0; axis < max_axes; ++axis) {
    const int order = options_.derivative[axis];
    if (order < 0 || (order > 0 && (axis >= p.rank || !has_derivatives))) {
      refuse("derivative[", axis, "] is ", order, ", expected ", order < 0 ? "at least 0" : "0",
             " for ", p.rank, "D ", input.dtype, " input");
    }
  }
  p.dtype = prefilters() ? p.real : input.dtype;
  p.skips_zero_weights &= is_float(p.dtype);
  p.input_batch = input.shape[0];
  p.channels = input.shape[1];
}

void Sampler::set_output(PointTensor output) {
  output.rounding = problem_.output.rounding;
  problem_.output = output;
}

void Sampler::read_grid(const char* name, const TensorDesc& grid) {
  Problem& p = problem_;
  p.output_rank = grid.rank() - 2;
  const bool spatial = 1 <= p.output_rank && p.output_rank <= max_axes;
  const int64_t components = spatial ? grid.shape[grid.rank() - 1] : -1;
  if (p.is_mapped() && (components < 0 || components > max_axes)) {
    refuse("field has shape ", grid.shape, ", expected 3 to 5 axes, the last of size 0 to 3");
  }
  const bool displaces = p.points.source == Source::displacement;
  if (!p.is_mapped() && (components != p.rank || (displaces && p.output_rank != p.rank))) {
    refuse("grid has shape ", grid.shape, ", expected ", displaces ? text(p.rank + 2) : "3 to 5",
           " axes, the last of size ", p.rank, ", for input of shape ", desc(0).shape);
  }
  grid_ = components_first(grid);
  p.components = static_cast<int>(components);
  std::copy_n(grid.shape.begin() + 1, p.output_rank, p.output_size.begin());
  read_batch_and_size(name, grid);
}

void Sampler::read_theta(const TensorDesc& theta, const char* size_name, const Dims& size) {
  const int rank = problem_.rank;
  if (theta.rank() != 3 || theta.shape[1] != rank || theta.shape[2] != rank + 1) {
    refuse("theta has shape ", theta.shape, ", expected (N, ", rank, ", ", rank + 1,
           ") for input of shape ", desc(0).shape);
  }
  if (size.size() != rank && size.size() != rank + 2) {
    refuse(size_name, " is ", size, ", expected the output's ", rank,
           " spatial sizes or its whole shape");
  }
  check_shape(size_name, size);
  std::ranges::copy(tail(size, size.size() - rank), problem_.output_size.begin());
  problem_.output_rank = rank;
  problem_.whole_size = problem_.output_size;
  problem_.grid = PointTensor::of(components_first(theta), row_major);
  read_batch_and_size("theta", theta);
  // As in `affine_grid`, the batch may be theta's, and the channels carry no meaning.
  if (size.size() != rank && size[0] != problem_.batch && size[0] != problem_.grid_batch) {
    refuse(size_name, " is ", size, ", expected a batch of ", problem_.batch);
  }
}

void Sampler::check_point_type(const char* name, DType dtype) const {
  const Problem& p = problem_;
  if (p.is_mapped()) return expect_real_type(name, dtype);
  const bool in_elements = p.is_affine() ? p.points.theta_in_pixels : !p.points.normalized;
  const bool readable = is_blendable(dtype) || dtype == DType::int32 || dtype == DType::int64;
  if (!(in_elements ? readable : is_float(dtype))) {
    refuse(name, " has type ", dtype, ", expected a float type",
           in_elements ? ", a signed integer, uint8 or uint16" : "");
  }
}

void Sampler::read_batch_and_size(const char* name, const TensorDesc& points) {
  Problem& p = problem_;
  p.grid_batch = points.shape[0];
  if (p.grid_batch != p.input_batch && p.grid_batch != 1 && p.input_batch != 1) {
    refuse(name, " has a batch of ", p.grid_batch, ", expected 1 or the input's ", p.input_batch);
  }
  p.batch = p.input_batch == 1 ? p.grid_batch : p.input_batch;
  check_shape("output", output_shape());

  p.point_count = 1;
  for (int axis = 0; axis < p.output_rank; ++axis) {
    p.point_count *= p.output_size[axis];
    const bool indexed = p.is_affine() || p.points.source == Source::displacement;
    if (indexed && p.output_size[axis] >= int64_t{1} << axis_bits(p)) {
      refuse("output has shape ", output_shape(), ", expected spatial sizes below 2^",
             axis_bits(p));
    }
  }
}

void Sampler::check_fill() const {
  const double fill = options_.fill;
  if (options_.padding == Padding::zeros && fill != 0) {
    refuse("fill is ", fill, ", expected 0 under zeros padding; constant padding takes a fill");
  }
  const DType dtype = problem_.output.dtype;
  if ((problem_.votes || !problem_.is_mapped()) && !is_float(dtype) &&
      !holds_integer(dtype, fill)) {
    refuse("fill is ", fill, ", expected a value of the ",
           dtype == desc(0).dtype ? "input" : "output", "'s type ", dtype);
  }
}

// The way of reading stays that of the whole input, since it sets the order of the sums.
void Sampler::crop(const Window& window, const Window& source, const TensorDesc& input) {
  Problem& p = problem_;
  touches(0, input, 0);
  input_ = input;
  AxisOrder order = row_major;
  for (int place = 0; place < p.rank; ++place) order[place] = p.axes[place].index;
  read_ = prefilters() ? copy_desc(input, order, p.dtype) : input;
  set_strides(read_);
  p.point_count = 1;
  for (int axis = 0; axis < p.rank; ++axis) {
    p.source_offset += source.start[p.axes[axis].index] * p.strides[axis];
    p.window_start[axis] = window.start[axis];
    p.output_size[axis] = window.size[axis];
    p.point_count *= window.size[axis];
  }
}

cuda::Sampling Sampler::for_cuda(const TensorDesc& output) const {
  if (!problem_.votes) expect_cuda_type("input", desc(0).dtype);
  expect_cuda_type("grid", desc(1).dtype);
  return {problem_, problem_.votes, desc(0), desc(1), output};
}

Dims Sampler::output_shape() const {
  Dims shape{problem_.batch, problem_.channels};
  for (int axis = 0; axis < problem_.output_rank; ++axis)
    shape.push_back(problem_.output_size[axis]);
  return shape;
}

int64_t Sampler::tasks_for(int64_t blocks, int64_t channels) const {
  const auto points = std::min<int64_t>(problem_.point_count, block_points) + points_per_setup;
  const double per_point =
      taps_per_locate * problem_.rank + static_cast<double>(channels) * problem_.stencil();
  const double work = static_cast<double>(blocks) * static_cast<double>(points) * per_point;
  return std::min(blocks, machine().tasks_for(work));
}

std::string Sampler::describe_kernel(int64_t tasks) const {
  return text("kernel=", kernel_->name, copies_input_ ? " input=copied" : "",
              problem_.has_tiles ? " points=tiled" : "",
              sorting_.tasks() > 0 ? " points=sortable" : "",
              problem_.joins_items() ? " items=joined" : "", " tile=", block_points,
              " tasks=", tasks, " index=", problem_.wide ? 64 : 32);
}

std::string Sampler::options() const {
  std::string line = text("mode=", name_of(options_.mode));
  if (problem_.is_mapped()) {
    line += text(" boundary=", name_of(problem_.boundary));
  } else {
    line += text(" padding=", name_of(options_.padding), " align_corners=", options_.align_corners);
    if (!problem_.is_affine() || problem_.points.theta_in_pixels ||
        options_.indexing == Indexing::ij)
      line += text(" coords=", name_of(options_.coords), " indexing=", name_of(options_.indexing));
  }
  if (problem_.filter.degree > 0) line += text(" prefilter=", options_.prefilter);
  if (options_.fill != 0) line += text(" fill=", options_.fill);
  const auto [x, y, z] = options_.derivative;
  if (problem_.is_differentiated()) line += text(" derivative=", Dims{x, y, z});
  return line;
}

}  // namespace voxlane::sampling
