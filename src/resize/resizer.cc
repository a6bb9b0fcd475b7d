#include "resize/resizer.h"

#include <cmath>

#include "core/workspace.h"
#include "resize/cuda/problem.h"

namespace voxlane::resizing {
namespace {

constexpr int size_bits = 31;

bool is_interpolating(Mode mode) { return mode == Mode::linear || mode == Mode::cubic; }

}  // namespace

Resizer::Resizer(const ResizeOptions& options, const Tuning& tuning)
    : Operation("resize", tuning), options_(options) {
  check_options();
}

Resizer::Resizer(const TensorDesc& input, const ResizeOptions& options, const OutputDesc& output,
                 const Tuning& tuning)
    : Resizer(options, tuning) {
  const TensorDesc from = add_input("input", input);
  const TensorDesc to = add_output("output", read_input(input), output);
  plan(from, to, method_for(from), false);
}

Resizer::Resizer(const TensorDesc& grad_output, const Dims& input_shape,
                 const ResizeOptions& options, const OutputDesc& grad_input, const Tuning& tuning)
    : Operation("resize_backward", tuning), options_(options) {
  check_options();
  const TensorDesc from = add_input("grad_output", grad_output);
  expect_gradient_type("grad_output", from.dtype);
  check_shape("input", input_shape);
  expect_shape("grad_output", from.shape, read_sizes(input_shape));
  const TensorDesc to =
      add_output("grad_input", TensorDesc::dense(from.dtype, input_shape, layout_like(grad_output)),
                 grad_input);
  plan(from, to, method_for(to), true);
}

void Resizer::check_options() const {
  const Mode mode = options_.mode;
  if (name_of(mode) == invalid_name) refuse("mode is ", int(mode), ", expected a Mode");
  if (options_.align_corners && !is_interpolating(mode) &&
      (mode != Mode::lanczos || *options_.align_corners)) {
    refuse("align_corners is ", *options_.align_corners, ", expected it unset for mode ",
           name_of(mode), ": only linear and cubic interpolate between corners");
  }
  if (options_.antialias && !is_interpolating(mode) && mode != Mode::lanczos) {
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

TensorDesc Resizer::read_input(const TensorDesc& input) {
  if (!is_blendable(input.dtype) && !is_nearest(options_.mode)) {
    refuse("input has type ", input.dtype,
           ", expected a float type or an integer of 8 or 16 bits; ",
           "other types take mode nearest or nearest-exact alone");
  }
  const Dims shape = read_sizes(input.shape);
  return TensorDesc::dense(input.dtype, shape, layout_like(input));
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

Method Resizer::method_for(const TensorDesc& input) const {
  const bool many_channels_last =
      axes_.size() > 1 && input.shape[1] > 3 && is_dense(input, Layout::channels_last);
  const bool small_image = axes_.size() == 2 && axes_[0].outputs + axes_[1].outputs <= 128;
  return {.mode = options_.mode,
          .align_corners = options_.align_corners.value_or(false),
          .antialias = options_.antialias,
          .vectorised_nearest = many_channels_last || small_image,
          .two_tap_area = std::ranges::any_of(
              axes_, [](const Axis& axis) { return axis.outputs > axis.inputs || axis.scale > 1; }),
          .real = real_for(input.dtype)};
}

Tables Resizer::make_tables(const BoxOrder& order, const Method& method, bool transposed) const {
  Tables tables;
  const bool unchanged =
      std::ranges::all_of(axes_, [](const Axis& a) { return a.inputs == a.outputs; });
  if (unchanged && method.mode == Mode::inter_area) return tables;
  try {
    for (int index = 0; index < std::ssize(axes_); ++index) {
      TapTable table = table_for(axes_[index], method);
      tables[order.spatial_axis(index)] = transposed ? table.transposed() : std::move(table);
    }
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(text(name(), ": no memory for the taps of an axis of ",
                           std::ranges::max(axes_, {}, &Axis::outputs).outputs, " outputs"));
  }
  return tables;
}

void Resizer::plan(const TensorDesc& from, const TensorDesc& to, const Method& method,
                   bool transposed) {
  if (on_cuda()) return plan_for_cuda(from, to, method, transposed);
  if (to.elements() == 0) return;
  // The larger tensor sets the order, so that if one must be staged it is the smaller.
  const bool by_source =
      from.elements() > to.elements() && Box::of(from, BoxOrder::of(from)).has_rows();
  const BoxOrder order = BoxOrder::of(by_source ? from : to);
  Tables tables = make_tables(order, method, transposed);
  auto passes = order_passes(tables, order, from.shape, to.shape);
  use({std::move(tables), std::move(passes), order, from, to, machine()});
}

void Resizer::use(Resampler resampler) {
  resampler_ = std::move(resampler);
  reserve(resampler_.tasks(), resampler_.scratch_bytes());
}

void Resizer::plan_for_cuda(const TensorDesc& from, const TensorDesc& to, const Method& method,
                            bool transposed) {
  expect_cuda_type("input", from.dtype);
  if (to.elements() == 0) return;
  // In this order, the last three axes are depth, height and width.
  Tables tables = make_tables({from.rank() - 2, Layout::channels_first}, method, transposed);
  cuda::Resizing resizing{transposed, from, to, {}};
  std::move(tables.begin() + 2, tables.end(), resizing.tables.begin());
  offload(resizing);
}

size_t Resizer::table_bytes() const { return Operation::table_bytes() + resampler_.table_bytes(); }

void Resizer::execute(const Pointers& data, const Team& team) const {
  resampler_.run(data[source], data[target], team);
}

std::string Resizer::options() const {
  std::string line = text("mode=", name_of(options_.mode));
  if (options_.align_corners) line += text(" align_corners=", *options_.align_corners);
  if (options_.antialias) line += " antialias=true";
  for (const Axis& axis : axes_) {
    if (axis.scale > 0) line += text(&axis == axes_.data() ? " scale=" : ",", axis.scale);
  }
  return line;
}

}  // namespace voxlane::resizing
