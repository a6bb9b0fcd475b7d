#include <cmath>

#include "resize/pipeline.h"
#include "resize/prefilter.h"

namespace voxlane {
namespace resizing {
namespace {

class AxisSampling final : public Pipeline {
 public:
  AxisSampling(const TensorDesc& input, const AxisSampleOptions& options, const OutputDesc& output,
               const Tuning& tuning)
      : Pipeline("axis_sample", tuning), options_(options) {
    expect_cpu("a sampler that has no CUDA kernels");
    const TensorDesc from = add_input("input", input);
    expect_spatial("input", from.shape, size_bits);
    expect_real_type("input", from.dtype);
    const Filter filter = check_options();
    const Dims shape = output_shape(from.shape);
    const TensorDesc to =
        add_output("output", dense_like(output ? output->dtype : from.dtype, shape, from), output);
    expect_real_type("output", to.dtype);
    if (to.elements() > 0)
      making_tables(std::ranges::max(tail(shape, 2)), [&] { plan(from, to, filter); });
  }

 private:
  Filter check_options() const {
    if (name_of(options_.boundary) == invalid_name)
      refuse("boundary is ", int(options_.boundary), ", expected a Boundary");
    expect_rounding(options_.rounding);
    const std::optional<Filter> filter = filter_of(options_.mode);
    if (!filter) {
      refuse("mode is ", name_of(options_.mode),
             ", expected nearest, linear, cubic or spline2 to spline5");
    }
    return *filter;
  }

  Dims output_shape(Dims shape) const {
    if (std::ssize(options_.axes) != shape.size() - 2) {
      refuse("there are points for ", options_.axes.size(), " axes, expected ", shape.size() - 2,
             " for input of shape ", shape);
    }
    for (int axis = 2; const AxisPoints& points : options_.axes) {
      if (points.size < 1 || points.size >= int64_t{1} << size_bits)
        refuse("size is ", points.size, ", expected at least 1 and below 2^", size_bits);
      if (!std::isfinite(position(points, 0)) ||
          !std::isfinite(position(points, points.size - 1))) {
        refuse("step is ", points.step, ", start ", points.start, " and before ", points.before,
               ", expected finite points");
      }
      shape[axis++] = points.size;
    }
    return shape;
  }

  void plan(const TensorDesc& from, const TensorDesc& to, const Filter& filter) {
    const auto& [axes, mode, boundary, fill, prefilters, rounding, cropped_margin] = options_;
    const Prefilter prefilter(from.shape, axes, filter, boundary, fill, prefilters);
    const DType real = prefilter.real(real_for(from.dtype, to.dtype));
    const TensorDesc read = prefilter.is_needed() ? dense_like(real, from.shape, to) : from;

    // The larger tensor sets the order, so that if one must be staged it is the smaller.
    const BoxOrder order(read.elements() > to.elements() ? read : to, prefilter.options().axes);
    Problem problem(order, Box::of(read, order), Box::of(to, order));
    problem.fill = fill;
    problem.rounding = rounding;
    Region inside;
    for (int axis = 0; axis < box_rank; ++axis) inside[axis] = {0, problem.output.extents[axis]};
    const Sampling sampling{filter, boundary, prefilters || cropped_margin, fill == 0, real};
    for (const int axis : prefilter.options().axes) {
      SampledAxis sampled = sample_axis(axes[axis], from.shape[2 + axis], sampling);
      inside[order.spatial_axis(axis)] = sampled.inside;
      problem.tables[order.spatial_axis(axis)] = std::move(sampled.table);
    }

    add_fill(problem, inside);
    problem.output.extents = extents_of(inside);
    if (volume(problem.output.extents) == 0) return;
    problem.passes = order_passes(problem);
    const Place start{Place::target, problem.output.offset_of(inside)};
    if (!prefilter.is_needed()) return add_step(std::move(problem), {Place::source}, start);
    add_spline(from, prefilter.options(), std::move(problem), start);
  }

  std::string options() const override {
    std::string line =
        text("mode=", name_of(options_.mode), " boundary=", name_of(options_.boundary),
             " fill=", options_.fill, " prefilter=", options_.prefilter,
             " rounding=", name_of(options_.rounding), " points=");
    for (const AxisPoints& points : options_.axes) {
      line += text(&points == options_.axes.data() ? "" : ",", "(i+", points.before, ")*",
                   points.step, '+', points.start);
    }
    return line;
  }

  AxisSampleOptions options_;
};

}  // namespace
}  // namespace resizing

using resizing::AxisSampling;

AxisSample::AxisSample(const TensorDesc& input, const AxisSampleOptions& options,
                       const OutputDesc& output, const Tuning& tuning)
    : Plan(std::make_shared<AxisSampling>(input, options, output, tuning)) {}

const TensorDesc& AxisSample::output_desc() const { return operation().desc(AxisSampling::target); }

void AxisSample::run(const void* input, void* output, const RunContext& context) const {
  operation().run({input, output}, context);
}

}  // namespace voxlane
