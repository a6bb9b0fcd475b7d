// A resize and the argmax over its channels, as one plan.

#include <limits>

#include "resize/resizer.h"

namespace voxlane {
namespace resizing {
namespace {

/// A channel's number travels in a float32.
constexpr int64_t max_channels = int64_t{1} << std::numeric_limits<float>::digits;

class ArgmaxResizer final : public Resizer {
 public:
  ArgmaxResizer(const TensorDesc& input, const ResizeOptions& options, const OutputDesc& output,
                const Tuning& tuning)
      : Resizer(options, tuning, "resize_argmax") {
    const TensorDesc from = add_input("input", input);
    const TensorDesc resized = read_input(input, from.dtype);
    check_shape("the resized input", resized.shape);
    const DType index_type = output ? output->dtype : DType::int64;
    check_argmax(from, index_type);
    Dims shape{resized.shape[0]};
    for (const int64_t size : tail(resized.shape, 2)) shape.push_back(size);
    const TensorDesc to = add_output("output", TensorDesc::dense(index_type, shape), output);
    if (to.elements() == 0) return;

    TensorDesc one_channel{to.dtype, {to.shape[0], 1}, {to.strides[0], 0}};
    for (int axis = 1; axis < to.rank(); ++axis) {
      one_channel.shape.push_back(to.shape[axis]);
      one_channel.strides.push_back(to.strides[axis]);
    }
    if (on_cuda()) {
      plan_for_cuda({cuda::Resizing::Sink::argmax, false, from, one_channel},
                    method_for(from, from.dtype));
      return;
    }
    add_step(argmax_of(problem_for(order_for(from, resized), from, resized,
                                   method_for(from, from.dtype), prefilter_for(from.shape), false),
                       from, one_channel));
  }
};

}  // namespace

void Resizer::check_argmax(const TensorDesc& input, DType index_type) const {
  for (const Mode mode : modes()) {
    if (mode != Mode::linear && !is_nearest(mode))
      refuse("mode is ", name_of(mode), ", expected linear, nearest or nearest-exact");
  }
  if (options_.antialias) refuse("antialias is true, expected false");
  if (!is_blendable(input.dtype))
    refuse("input has type ", input.dtype, ", expected floats, or integers of 8 or 16 bits");
  const int64_t channels = input.shape[1];
  if (channels < 1 || channels > max_channels)
    refuse("input has ", channels, " channels, expected 1 to ", max_channels);
  if (!is_integer(index_type) || !holds_integer(index_type, static_cast<double>(channels - 1)))
    refuse("output has type ", index_type, ", expected an integer that holds ", channels - 1);
}

Problem argmax_of(Problem whole, const TensorDesc& from, const TensorDesc& to) {
  const BoxOrder& order = whole.order;
  const BoxOrder planar(from.rank() - 2, Layout::channels_first);
  Problem problem(planar, Box::of(from, planar), Box::of(to, planar));
  problem.sink = Sink::argmax;
  problem.real = whole.real;
  std::array<int, box_rank> moved{};
  for (int axis = 0; axis < from.rank() - 2; ++axis) {
    moved[order.spatial_axis(axis)] = planar.spatial_axis(axis);
    problem.tables[planar.spatial_axis(axis)] = std::move(whole.tables[order.spatial_axis(axis)]);
  }
  // Whether two passes can be fused depends on the order.
  for (const PassAxes& pass : whole.passes) {
    if (pass.is_fused() && order != planar) problem.passes.push_back({moved[pass.outer]});
    problem.passes.push_back(order == planar ? pass : PassAxes{moved[pass.axis]});
  }
  return problem;
}

}  // namespace resizing

ResizeArgmax::ResizeArgmax(const TensorDesc& input, const ResizeOptions& options,
                           const OutputDesc& output, const Tuning& tuning)
    : Plan(std::make_shared<resizing::ArgmaxResizer>(input, options, output, tuning)) {}

const TensorDesc& ResizeArgmax::output_desc() const {
  return operation().desc(resizing::Resizer::target);
}

void ResizeArgmax::run(const void* input, void* output, const RunContext& context) const {
  operation().run({input, output}, context);
}

}  // namespace voxlane
