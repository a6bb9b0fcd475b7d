#include "resize/resizer.h"

#include <cmath>

#include "core/per_axis.h"

namespace voxlane::resizing {
namespace {

bool is_spline(Mode mode) { return filter_of(mode).value_or(Filter{}).degree > 0; }
bool can_widen(Mode mode) {
  return mode == Mode::linear || mode == Mode::cubic || mode == Mode::lanczos;
}
bool is_interpolating(Mode mode) {
  return mode == Mode::linear || mode == Mode::cubic || mode == Mode::label || is_spline(mode);
}

}  // namespace

Resizer::Resizer(const ResizeOptions& options, const Tuning& tuning, const char* name)
    : Pipeline(name, tuning), options_(options) {
  check_modes();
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
    : Resizer(options, tuning, "resize_backward") {
  if (votes()) refuse("mode is label, which has no derivative");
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

Filter Resizer::spline() const {
  const auto found = std::ranges::find_if(modes(), is_spline);
  return found == modes().end() ? Filter{} : *filter_of(*found);
}

void Resizer::check_modes() const {
  for (const Mode mode : modes()) {
    if (name_of(mode) == invalid_name) refuse("mode is ", int(mode), ", expected a Mode");
  }
  for (const Mode mode : modes()) {
    if (votes() && mode != Mode::label && !is_nearest(mode))
      refuse("mode is ", names_of(modes()),
             ", expected only nearest or nearest-exact beside label");
    if (is_spline(mode) && filter_of(mode)->degree != spline().degree)
      refuse("mode is ", names_of(modes()), ", expected splines of one degree");
  }
}

void Resizer::check_options() const {
  const auto takes_corners = [&](Mode mode) {
    return is_interpolating(mode) || (mode == Mode::lanczos && !*options_.align_corners);
  };
  if (options_.align_corners && std::ranges::none_of(modes(), takes_corners)) {
    refuse("align_corners is ", *options_.align_corners, ", expected it unset for mode ",
           names_of(modes()),
           ": only linear, cubic, label and the splines interpolate between corners");
  }
  if (options_.antialias && std::ranges::none_of(modes(), can_widen)) {
    refuse("antialias is true, expected false for mode ", names_of(modes()),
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
  if (votes()) expect_dtype("output", output_dtype, input.dtype);
  if (output_dtype != input.dtype || !std::ranges::all_of(modes(), is_nearest)) {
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
  const auto expect_each = [&](const char* option, int64_t values) {
    if (values == 1 || values == rank) return;
    refuse(option, " has ", values, " values, expected ", rank == 1 ? "" : "1 or ", rank,
           " for input of shape ", input_shape);
  };
  expect_each(by_size ? "size" : "scale_factor", given);
  expect_each("mode", std::ssize(modes()));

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
  const bool pools = std::ranges::all_of(modes(), [](Mode mode) { return mode == Mode::area; });
  const int always_first = pools ? 3 : 1;
  return desc.rank() - 2 == always_first ? Layout::channels_first : suggested_layout(desc);
}

Method Resizer::method_for(const TensorDesc& input, DType other) const {
  const bool many_channels_last =
      axes_.size() > 1 && input.shape[1] > 3 && is_dense(input, Layout::channels_last);
  const bool small_image = axes_.size() == 2 && axes_[0].outputs + axes_[1].outputs <= 128;
  bool area_grows = false;
  for (size_t index = 0; const Axis& axis : axes_) {
    area_grows |=
        mode_of(index++) == Mode::inter_area && (axis.outputs > axis.inputs || axis.scale > 1);
  }
  const DType least_real = votes() ? DType::float64 : real_for(input.dtype, other);
  return {.align_corners = options_.align_corners.value_or(false),
          .antialias = options_.antialias,
          .two_tap_area = area_grows,
          .vectorised_nearest = many_channels_last || small_image || on_cuda(),
          .cuda_nearest = on_cuda(),
          .is_image = axes_.size() == 2,
          .index_type = real_for(input.dtype),
          .real = prefilter_for(input.shape).real(least_real)};
}

AxisPoints Resizer::points_of(const Axis& axis) const {
  const bool corners = options_.align_corners.value_or(false);
  const double half = corners ? 0 : 0.5;
  return {.size = axis.outputs, .step = axis.step<double>(corners), .start = -half, .before = half};
}

Prefilter Resizer::prefilter_for(const Dims& input_shape) const {
  std::vector<AxisPoints> points;
  for (size_t index = 0; index < axes_.size() && spline().degree > 0; ++index) {
    const Axis& axis = axes_[index];
    points.push_back(is_spline(mode_of(index)) ? points_of(axis) : AxisPoints{axis.inputs});
  }
  return {input_shape, points, spline(), Boundary::clamp, 0, options_.prefilter};
}

Tables Resizer::make_tables(const BoxOrder& order, const Method& method, const Prefilter& prefilter,
                            bool transposed) const {
  Tables tables;
  const bool unchanged =
      std::ranges::all_of(axes_, [](const Axis& a) { return a.inputs == a.outputs; });
  const Sampling sampling{
      .filter = spline(), .has_margin = options_.prefilter, .real = method.real};
  making_tables(std::ranges::max(axes_, {}, &Axis::outputs).outputs, [&] {
    for (int index = 0; index < std::ssize(axes_); ++index) {
      const Axis& axis = axes_[index];
      const Mode mode = mode_of(index);
      if (is_spline(mode) ? !prefilter.changes(index) : unchanged && mode == Mode::inter_area)
        continue;
      Method own = method;
      own.mode = mode;
      own.align_corners &= is_interpolating(mode);
      TapTable table = is_spline(mode) ? sample_axis(points_of(axis), axis.inputs, sampling).table
                                       : table_for(axis, own);
      tables[order.spatial_axis(index)] = transposed ? table.transposed() : std::move(table);
    }
  });
  return tables;
}

// The larger tensor sets the order, so that if one must be staged it is the smaller.
BoxOrder Resizer::order_for(const TensorDesc& from, const TensorDesc& to) const {
  // All but short axes that are only carried along, as channels are.
  Dims resized;
  for (int index = 0; index < std::ssize(axes_); ++index) {
    const Axis& axis = axes_[index];
    // Even at a step of 1, OpenCV's filter has two taps, and a spline's coefficients need theirs.
    const bool has_taps =
        mode_of(index) == Mode::inter_area || (is_spline(mode_of(index)) && !options_.prefilter);
    const bool stays = axis.inputs == axis.outputs && axis.step<double>(false) == 1 && !has_taps;
    if (!stays || axis.inputs >= Sweep::short_run) resized.push_back(index);
  }
  const BoxOrder by_source = BoxOrder::for_filtering(from, resized);
  if (from.elements() > to.elements() && Box::of(from, by_source).has_rows()) return by_source;
  return BoxOrder::for_filtering(to, resized);
}

Problem Resizer::problem_for(const BoxOrder& order, const TensorDesc& from, const TensorDesc& to,
                             const Method& method, const Prefilter& prefilter,
                             bool transposed) const {
  Problem problem(order, Box::of(from, order), Box::of(to, order));
  problem.tables = make_tables(order, method, prefilter, transposed);
  problem.passes = order_passes(problem);
  if (votes()) problem.sink = Sink::vote;
  return problem;
}

void Resizer::plan(const TensorDesc& from, const TensorDesc& to, const Method& method,
                   bool transposed) {
  if (on_cuda()) {
    if (from.dtype != to.dtype) expect_cpu("a result of another type");
    using enum cuda::Resizing::Sink;
    return plan_for_cuda({votes() ? vote : blend, transposed, from, to}, method);
  }
  if (to.elements() == 0) return;
  const BoxOrder order = order_for(from, to);
  const Dims& input_shape = transposed ? to.shape : from.shape;
  const Prefilter prefilter = prefilter_for(input_shape);
  if (!prefilter.is_needed())
    return add_step(problem_for(order, from, to, method, prefilter, transposed));

  if (!transposed) {
    Problem problem =
        problem_for(order, order.dense(method.real, input_shape), to, method, prefilter, false);
    return add_spline(from, prefilter.options(), std::move(problem), {Place::target});
  }
  const TensorDesc coefficients = share(order.dense(method.real, input_shape));
  add_step(problem_for(order, from, coefficients, method, prefilter, true), {Place::source},
           {Place::shared});
  add_step(SplineFilterBackward(coefficients, prefilter.options(), to, tuning()));
}

void Resizer::plan_for_cuda(cuda::Resizing resizing, const Method& method) {
  const TensorDesc& from = resizing.source;
  if (spline().degree > 0) expect_cpu("a spline mode");
  if (!votes()) expect_cuda_type("input", from.dtype);
  if (resizing.target.elements() == 0) return;
  // In this order, the last three axes are depth, height and width.
  Tables tables = make_tables({from.rank() - 2, Layout::channels_first}, method,
                              prefilter_for(from.shape), resizing.backward);
  std::move(tables.begin() + 2, tables.end(), resizing.tables.begin());
  offload(resizing);
}

std::string Resizer::options() const {
  std::string line = text("mode=", names_of(modes()));
  if (options_.align_corners) line += text(" align_corners=", *options_.align_corners);
  if (!options_.prefilter) line += " prefilter=false";
  if (options_.antialias) line += " antialias=true";
  for (const Axis& axis : axes_) {
    if (axis.scale > 0) line += text(&axis == axes_.data() ? " scale=" : ",", axis.scale);
  }
  return line;
}

}  // namespace voxlane::resizing
