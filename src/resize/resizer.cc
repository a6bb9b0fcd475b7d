#include "resize/resizer.h"

#include <cmath>

#include "resize/cuda/problem.h"

namespace voxlane::resizing {
namespace {

/// The filter of a spline, and otherwise one whose degree is 0.
Filter spline_filter_of(Mode mode) {
  const Filter filter = filter_of(mode).value_or(Filter{});
  return filter.degree > 0 ? filter : Filter{};
}

bool is_spline(Mode mode) { return spline_filter_of(mode).degree > 0; }
bool can_widen(Mode mode) {
  return mode == Mode::linear || mode == Mode::cubic || mode == Mode::lanczos;
}
bool is_interpolating(Mode mode) {
  return mode == Mode::linear || mode == Mode::cubic || is_spline(mode);
}

}  // namespace

Resizer::Resizer(const ResizeOptions& options, const Tuning& tuning)
    : Pipeline("resize", tuning), options_(options) {
  check_options();
}

Resizer::Resizer(const TensorDesc& input, const ResizeOptions& options, const OutputDesc& output,
                 const Tuning& tuning)
    : Resizer(options, tuning) {
  const TensorDesc from = add_input("input", input);
  const TensorDesc to =
      add_output("output", read_input(input, output ? output->dtype : from.dtype), output);
  plan(from, to, method_for(from, to.dtype), false);
}

Resizer::Resizer(const TensorDesc& grad_output, const Dims& input_shape,
                 const ResizeOptions& options, const OutputDesc& grad_input, const Tuning& tuning)
    : Pipeline("resize_backward", tuning), options_(options) {
  check_options();
  const TensorDesc from = add_input("grad_output", grad_output);
  expect_gradient_type("grad_output", from.dtype);
  check_shape("input", input_shape);
  expect_shape("grad_output", from.shape, read_sizes(input_shape));
  const TensorDesc to = add_output("grad_input",
                                   TensorDesc::dense(grad_input ? grad_input->dtype : from.dtype,
                                                     input_shape, layout_like(grad_output)),
                                   grad_input);
  expect_gradient_type("grad_input", to.dtype);
  plan(from, to, method_for(to, from.dtype), true);
}

void Resizer::check_options() const {
  const Mode mode = options_.mode;
  if (name_of(mode) == invalid_name) refuse("mode is ", int(mode), ", expected a Mode");
  if (options_.align_corners && !is_interpolating(mode) &&
      (mode != Mode::lanczos || *options_.align_corners)) {
    refuse("align_corners is ", *options_.align_corners, ", expected it unset for mode ",
           name_of(mode), ": only linear, cubic and the splines interpolate between corners");
  }
  if (options_.antialias && !can_widen(mode)) {
    refuse("antialias is true, expected false for mode ", name_of(mode),
           ": only linear, cubic and lanczos have a filter to widen");
  }
  if (options_.size.empty() == options_.scale.empty()) {
    refuse(options_.size.empty() ? "neither size nor scale_factor is given"
                                 : "both size and scale_factor are given",
           ", expected exactly one");
  }
  if (options_.recompute_scale && !options_.size.empty()) {
    refuse(
        "recompute_scale_factor is true, expected false with a size: there is no scale to replace");
  }
}

TensorDesc Resizer::read_input(const TensorDesc& input, DType output_dtype) {
  if (output_dtype != input.dtype || !is_nearest(options_.mode)) {
    expect_real_type("input", input.dtype);
    expect_real_type("output", output_dtype);
  }
  const Dims shape = read_sizes(input.shape);
  return TensorDesc::dense(output_dtype, shape, layout_like(input));
}

Dims Resizer::read_sizes(const Dims& input_shape) {
  expect_spatial("input", input_shape, size_bits);
  const int rank = input_shape.size() - 2;
  const bool by_size = !options_.size.empty();
  const int64_t given = by_size ? options_.size.size() : std::ssize(options_.scale);
  if (given != 1 && given != rank) {
    refuse(by_size ? "size" : "scale_factor", " has ", given, " values, expected ",
           rank == 1 ? "" : "1 or ", rank, " for input of shape ", input_shape);
  }

  Dims shape{input_shape[0], input_shape[1]};
  for (int index = 0; index < rank; ++index) {
    Axis axis{.inputs = input_shape[2 + index]};
    if (by_size) {
      axis.outputs = options_.size[given == 1 ? 0 : index];
      if (axis.outputs < 1 || axis.outputs >= int64_t{1} << size_bits) {
        refuse("size is ", options_.size, ", expected values of at least 1 and below 2^",
               size_bits);
      }
    } else {
      const double scale = options_.scale[given == 1 ? 0 : index];
      const double outputs = std::floor(static_cast<double>(axis.inputs) * scale);
      if (!(outputs >= 1 && outputs < std::ldexp(1, size_bits))) {
        refuse("scale_factor is ", scale, " on an axis of size ", axis.inputs,
               ", expected an output size of at least 1 and below 2^", size_bits);
      }
      axis.outputs = static_cast<int64_t>(outputs);
      if (!options_.recompute_scale) axis.scale = scale;
    }
    axes_.push_back(axis);
    shape.push_back(axis.outputs);
  }
  return shape;
}

// PyTorch's area is adaptive pooling, which has its own ideas of layout.
Layout Resizer::layout_like(const TensorDesc& desc) const {
  const int always_first = options_.mode == Mode::area ? 3 : 1;
  return desc.rank() - 2 == always_first ? Layout::channels_first : suggested_layout(desc);
}

Method Resizer::method_for(const TensorDesc& input, DType other) const {
  const bool many_channels_last =
      axes_.size() > 1 && input.shape[1] > 3 && is_dense(input, Layout::channels_last);
  const bool small_image = axes_.size() == 2 && axes_[0].outputs + axes_[1].outputs <= 128;
  return {.mode = options_.mode,
          .align_corners = options_.align_corners.value_or(false),
          .antialias = options_.antialias,
          .two_tap_area = std::ranges::any_of(
              axes_, [](const Axis& axis) { return axis.outputs > axis.inputs || axis.scale > 1; }),
          .vectorised_nearest = many_channels_last || small_image,
          .index_type = real_for(input.dtype),
          .real = prefilter_for(input.shape).real(real_for(input.dtype, other))};
}

AxisPoints Resizer::points_of(const Axis& axis) const {
  const bool corners = options_.align_corners.value_or(false);
  const double half = corners ? 0 : 0.5;
  return {.size = axis.outputs, .step = axis.step<double>(corners), .start = -half, .before = half};
}

Prefilter Resizer::prefilter_for(const Dims& input_shape) const {
  std::vector<AxisPoints> points;
  if (is_spline(options_.mode)) {
    for (const Axis& axis : axes_) points.push_back(points_of(axis));
  }
  return {input_shape,     points, spline_filter_of(options_.mode),
          Boundary::clamp, 0,      options_.prefilter};
}

Tables Resizer::make_tables(const BoxOrder& order, const Method& method, const Prefilter& prefilter,
                            bool transposed) const {
  Tables tables;
  const bool unchanged =
      std::ranges::all_of(axes_, [](const Axis& a) { return a.inputs == a.outputs; });
  if (unchanged && method.mode == Mode::inter_area) return tables;
  const Sampling spline{
      .filter = spline_filter_of(method.mode), .margin = prefilter.margin(), .real = method.real};
  making_tables(std::ranges::max(axes_, {}, &Axis::outputs).outputs, [&] {
    for (int index = 0; const Axis& axis : axes_) {
      TapTable& table = tables[order.spatial_axis(index)];
      if (spline.filter.degree == 0) table = table_for(axis, method);
      if (prefilter.changes(index++))
        table = sample_axis(points_of(axis), axis.inputs, spline).table;
      if (transposed) table = table.transposed();
    }
  });
  return tables;
}

Problem Resizer::problem_for(const BoxOrder& order, const TensorDesc& from, const TensorDesc& to,
                             const Method& method, const Prefilter& prefilter,
                             bool transposed) const {
  Problem problem(order, Box::of(from, order), Box::of(to, order));
  problem.tables = make_tables(order, method, prefilter, transposed);
  problem.passes = order_passes(problem);
  return problem;
}

void Resizer::plan(const TensorDesc& from, const TensorDesc& to, const Method& method,
                   bool transposed) {
  if (on_cuda()) return plan_for_cuda(from, to, method, transposed);
  if (to.elements() == 0) return;
  // The larger tensor sets the order, so that if one must be staged it is the smaller.
  const bool by_source =
      from.elements() > to.elements() && Box::of(from, BoxOrder::of(from)).has_rows();
  const BoxOrder order = BoxOrder::of(by_source ? from : to);
  const Dims& input_shape = transposed ? to.shape : from.shape;
  const Prefilter prefilter = prefilter_for(input_shape);
  if (!prefilter.is_needed())
    return add_step(problem_for(order, from, to, method, prefilter, transposed));

  const TensorDesc coefficients =
      share(TensorDesc::dense(method.real, prefilter.shape(input_shape), order.layout()));
  if (transposed) {
    add_step(problem_for(order, from, coefficients, method, prefilter, true), {Place::source},
             {Place::shared});
    add_step(SplineFilterBackward(coefficients, prefilter.options(), to, tuning()));
  } else {
    add_step(SplineFilter(from, prefilter.options(), coefficients, tuning()));
    add_step(problem_for(order, coefficients, to, method, prefilter, false), {Place::shared});
  }
}

void Resizer::plan_for_cuda(const TensorDesc& from, const TensorDesc& to, const Method& method,
                            bool transposed) {
  if (is_spline(method.mode)) expect_cpu("a spline mode");
  if (from.dtype != to.dtype) expect_cpu("a result of another type");
  expect_cuda_type("input", from.dtype);
  if (to.elements() == 0) return;
  // In this order, the last three axes are depth, height and width.
  Tables tables = make_tables({from.rank() - 2, Layout::channels_first}, method,
                              prefilter_for(from.shape), transposed);
  cuda::Resizing resizing{transposed, from, to, {}};
  std::move(tables.begin() + 2, tables.end(), resizing.tables.begin());
  offload(resizing);
}

std::string Resizer::options() const {
  std::string line = text("mode=", name_of(options_.mode));
  if (options_.align_corners) line += text(" align_corners=", *options_.align_corners);
  if (!options_.prefilter) line += " prefilter=false";
  if (options_.antialias) line += " antialias=true";
  for (const Axis& axis : axes_) {
    if (axis.scale > 0) line += text(&axis == axes_.data() ? " scale=" : ",", axis.scale);
  }
  return line;
}

}  // namespace voxlane::resizing
