#include "grid_sample/sampler.h"

#include <cmath>
#include <limits>

namespace voxlane::sampling {
namespace {

/// The compute type must tell every half element of an axis from the next.
int axis_bits(const Problem& problem) { return problem.real() == DType::float64 ? 30 : 23; }

bool holds_integer(DType dtype, double value) {
  const bool is_signed = dtype == DType::int8 || dtype == DType::int16 || dtype == DType::int32 ||
                         dtype == DType::int64;
  const int bits = dtype == DType::boolean ? 1 : 8 * size_of(dtype) - (is_signed ? 1 : 0);
  const double limit = std::ldexp(1.0, bits);
  return value == std::floor(value) && value >= (is_signed ? -limit : 0) && value < limit;
}

}  // namespace

GridSampleOptions in_pixels(const AffineSampleOptions& options) {
  return {.mode = options.mode,
          .padding = options.padding,
          .align_corners = options.align_corners,
          .coords = Coords::pixel,
          .fill = options.fill};
}

PointTensor PointTensor::of(const TensorDesc& desc, int component_axis) {
  PointTensor tensor{desc.dtype, desc.strides[0], desc.strides[component_axis], {}, {}};
  for (int axis = 1; axis < desc.rank(); ++axis) {
    if (axis != component_axis) tensor.rows.push({desc.shape[axis], desc.strides[axis], 0});
  }
  tensor.row = tensor.rows.pop();
  return tensor;
}

Sampler::Sampler(const char* name, const TensorDesc& input, const Points& points,
                 const GridSampleOptions& options, const Tuning& tuning)
    : Operation(name, tuning), options_(options) {
  check_options();
  problem_.taps = taps_of(options.mode);
  problem_.padding = options.padding;
  problem_.align_corners = options.align_corners;
  problem_.coords = options.coords;
  problem_.affine = points.affine_size.has_value();
  problem_.map = points.map;
  problem_.fill = options.fill;

  read_input(add_input("input", input));
  if (points.affine_size) {
    read_theta(add_input("theta", points.desc), points.size_name, *points.affine_size);
  } else {
    read_grid(add_input("grid", points.desc));
  }
  if (!points.held) check_point_type(problem_.affine ? "theta" : "grid", points.desc.dtype);
  check_fill();
  problem_.reading = choose_reading();
}

void Sampler::check_options() const {
  if (options_.mode > Mode::cubic) {
    refuse("mode is ", name_of(options_.mode), ", expected nearest, linear or cubic");
  }
  if (name_of(options_.padding) == invalid_name) {
    refuse("padding is ", int(options_.padding), ", expected a Padding");
  }
  if (name_of(options_.coords) == invalid_name) {
    refuse("coords is ", int(options_.coords), ", expected a Coords");
  }
  if (name_of(options_.indexing) == invalid_name) {
    refuse("indexing is ", int(options_.indexing), ", expected an Indexing");
  }
}

void Sampler::read_input(const TensorDesc& input) {
  Problem& p = problem_;
  p.rank = input.rank() - 2;
  p.dtype = input.dtype;
  expect_spatial("input", input.shape, axis_bits(p));
  if (is_complex(input.dtype) || (p.blends_wide_integers() && !p.map)) {
    refuse("input has type ", input.dtype, ", expected a float type or an integer of 8 or 16 bits",
           is_complex(input.dtype) ? "" : "; other integers and bool take mode nearest alone");
  }
  for (int axis = 0; axis < max_axes; ++axis) {
    const int order = options_.derivative[axis];
    if (order < 0 || (order > 0 && (axis >= p.rank || !is_float(input.dtype)))) {
      refuse("derivative[", axis, "] is ", order, ", expected ", order < 0 ? "at least 0" : "0",
             " for ", p.rank, "D ", input.dtype, " input");
    }
  }
  for (int axis = 0; axis < p.rank; ++axis) {
    p.axes[axis] = make_axis(axis, p.rank, input.shape[2 + axis], options_);
    p.strides[axis] = input.strides[2 + axis];
  }
  p.input_batch = input.shape[0];
  p.channels = input.shape[1];
  p.batch_stride = input.strides[0];
  p.channel_stride = input.strides[1];
  const Range plane = span_of(tail(input.shape, 2), tail(input.strides, 2)).value_or(Range{});
  p.wide = plane.size() > std::numeric_limits<int32_t>::max();
}

void Sampler::read_grid(const TensorDesc& grid) {
  const int rank = problem_.rank;
  const int components = problem_.map ? problem_.map->components : rank;
  if (grid.rank() != rank + 2 || grid.shape[rank + 1] != components) {
    refuse("grid has shape ", grid.shape, ", expected ", rank + 2, " axes, the last of size ",
           components, ", for input of shape ", desc(0).shape);
  }
  for (int axis = 0; axis < rank; ++axis) problem_.output_size[axis] = grid.shape[1 + axis];
  problem_.grid = PointTensor::of(grid, rank + 1);
  read_batch_and_size("grid", grid);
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
  problem_.whole_size = problem_.output_size;
  problem_.grid = PointTensor::of(theta, 2);
  read_batch_and_size("theta", theta);
  // As in `affine_grid`, the batch may be theta's, and the channels carry no meaning.
  if (size.size() != rank && size[0] != problem_.batch && size[0] != problem_.grid_batch) {
    refuse(size_name, " is ", size, ", expected a batch of ", problem_.batch);
  }
}

void Sampler::check_point_type(const char* name, DType dtype) const {
  const Problem& p = problem_;
  const bool in_elements = !p.affine && p.coords != Coords::normalized;
  const bool readable = is_blendable(dtype) || dtype == DType::int32 || dtype == DType::int64;
  if (!(in_elements ? readable : is_float(dtype))) {
    refuse(name, " has type ", dtype, ", expected a float type",
           in_elements ? ", a signed integer, uint8 or uint16" : "");
  }
  if (!p.map && is_float(p.dtype) && is_float(dtype) && dtype != p.dtype &&
      dtype != real_for(p.dtype)) {
    refuse(name, " has type ", dtype, ", expected the input's ", p.dtype,
           p.dtype != real_for(p.dtype) ? " or float32" : "");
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

  p.points = 1;
  for (int axis = 0; axis < p.rank; ++axis) {
    p.points *= p.output_size[axis];
    const bool indexed = p.affine || p.coords == Coords::displacement;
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
  if (!is_float(problem_.dtype) && !holds_integer(problem_.dtype, fill)) {
    refuse("fill is ", fill, ", expected a value of the input's type ", problem_.dtype);
  }
}

Reading Sampler::choose_reading() const {
  const Problem& p = problem_;
  if (p.taps == 1) return Reading::copies;
  if (p.blends_wide_integers()) return Reading::taps;
  if (p.channel_stride == 1 && p.channels >= min_channel_lanes) return Reading::channels;
  const bool windows = p.has_windows() && !p.wide && p.strides[p.rank - 1] == 1;
  return windows ? Reading::windows : Reading::taps;
}

// The way of reading stays that of the whole input, since it sets the order of the sums.
void Sampler::crop(const Window& window, const Window& source, const TensorDesc& input) {
  Problem& p = problem_;
  touches(0, input, 0);
  p.batch_stride = p.input_batch == 1 ? 0 : input.strides[0];
  p.channel_stride = input.strides[1];
  p.points = 1;
  for (int axis = 0; axis < p.rank; ++axis) {
    p.strides[axis] = input.strides[2 + axis];
    p.source_offset += source.start[axis] * p.strides[axis];
    p.window_start[axis] = window.start[axis];
    p.output_size[axis] = window.size[axis];
    p.points *= window.size[axis];
  }
}

cuda::Sampling Sampler::for_cuda(const TensorDesc& output) const {
  expect_cuda_type("input", desc(0).dtype);
  expect_cuda_type("grid", desc(1).dtype);
  return {options_, problem_.affine, desc(0), desc(1), output};
}

Dims Sampler::output_shape() const {
  Dims shape{problem_.batch, problem_.channels};
  for (int axis = 0; axis < problem_.rank; ++axis) shape.push_back(problem_.output_size[axis]);
  return shape;
}

int64_t Sampler::tasks_for(int64_t blocks, int64_t channels) const {
  const auto points = static_cast<double>(std::min<int64_t>(problem_.points, block_points) + 32);
  const double per_point = 4 * problem_.rank + static_cast<double>(channels) * problem_.stencil();
  return std::min(blocks, machine().tasks_for(static_cast<double>(blocks) * points * per_point));
}

std::string Sampler::describe_reading(const Packing& packing, int64_t tasks) const {
  return text("kernel=",
              packing.is_used()
                  ? "packed"
                  : name_in(std::array{"windows", "taps", "channels", "copies"}, problem_.reading),
              " tile=", block_points, " tasks=", tasks, " index=", problem_.wide ? 64 : 32);
}

std::string Sampler::options() const {
  std::string line = text("mode=", name_of(options_.mode), " padding=", name_of(options_.padding),
                          " align_corners=", options_.align_corners);
  if (!problem_.affine) {
    line += text(" coords=", name_of(options_.coords), " indexing=", name_of(options_.indexing));
  }
  if (options_.fill != 0) line += text(" fill=", options_.fill);
  const auto [x, y, z] = options_.derivative;
  if (x > 0 || y > 0 || z > 0) line += text(" derivative=", Dims{x, y, z});
  return line;
}

}  // namespace voxlane::sampling
