// The prefilter of B-splines.

#include "line_filter/filterer.h"
#include "voxlane/spline_filter.h"

namespace voxlane {
namespace filtering {
namespace {

class SplineFilterer final : public Filterer {
 public:
  SplineFilterer(const char* name, Direction direction, const TensorDesc& from,
                 const SplineFilterOptions& options, const OutputDesc& to, const Tuning& tuning)
      : Filterer(name, direction, from, tuning), options_(options) {
    check_options();
    const DType own = is_float(from.dtype) ? from.dtype : real_for(from.dtype, from.dtype);
    const DType dtype = to ? to->dtype : own;
    const DType real = working_type(from.dtype, dtype, options.rounding);
    const Spline spline{options.order, options.boundary, options.margin, options.crop,
                        options.fill};
    const int64_t growth = is_backward() ? 2 * (options.margin - options.crop) : 0;
    std::vector<LineFilter> filters;
    for (int axis = 0; axis < spatial_rank(); ++axis) {
      const bool chosen = options.axes.empty() || std::ranges::count(options.axes, axis) > 0;
      if (chosen && length(axis) <= growth) {
        refuse("grad_output has shape ", from.shape, ", expected more than its margins of ", growth,
               " elements on axis ", 2 + axis);
      }
      filters.push_back(chosen ? spline_prefilter(length(axis) - growth, spline, real)
                               : identity(length(axis)));
    }
    plan(std::move(filters), real, options.rounding, dtype, to);
  }

 private:
  void check_options() const {
    // The slowest recursion forgets its start, in float64, within 44 elements.
    constexpr int max_margin = 1024;
    const auto& [order, boundary, axes, margin, crop, fill, rounding] = options_;
    if (order < 0 || order > 5) refuse("order is ", order, ", expected 0 to 5");
    if (name_of(boundary) == invalid_name)
      refuse("boundary is ", int(boundary), ", expected a Boundary");
    if (margin < 0 || margin > max_margin)
      refuse("margin is ", margin, ", expected 0 to ", max_margin);
    if (crop < 0 || crop > margin) refuse("crop is ", crop, ", expected 0 to the margin, ", margin);
    for (const int64_t axis : axes) {
      if (axis < 0 || axis >= spatial_rank() || std::ranges::count(axes, axis) > 1) {
        refuse("axes is ", axes, ", expected distinct spatial axes from 0 to ", spatial_rank() - 1);
      }
    }
  }

  std::string options() const override {
    return text("order=", options_.order, " boundary=", name_of(options_.boundary),
                " axes=", options_.axes, " margin=", options_.margin, " crop=", options_.crop,
                " fill=", options_.fill, " rounding=", name_of(options_.rounding));
  }

  SplineFilterOptions options_;
};

}  // namespace
}  // namespace filtering

using filtering::Direction;
using filtering::SplineFilterer;

SplineFilter::SplineFilter(const TensorDesc& input, const SplineFilterOptions& options,
                           const OutputDesc& output, const Tuning& tuning)
    : Plan(std::make_shared<SplineFilterer>("spline_filter", Direction::forward, input, options,
                                            output, tuning)) {}

const TensorDesc& SplineFilter::output_desc() const {
  return operation().desc(SplineFilterer::target);
}

void SplineFilter::run(const void* input, void* output, const RunContext& context) const {
  operation().run({input, output}, context);
}

SplineFilterBackward::SplineFilterBackward(const TensorDesc& grad_output,
                                           const SplineFilterOptions& options,
                                           const OutputDesc& grad_input, const Tuning& tuning)
    : Plan(std::make_shared<SplineFilterer>("spline_filter_backward", Direction::backward,
                                            grad_output, options, grad_input, tuning)) {}

const TensorDesc& SplineFilterBackward::grad_input_desc() const {
  return operation().desc(SplineFilterer::target);
}

void SplineFilterBackward::run(const void* grad_output, void* grad_input,
                               const RunContext& context) const {
  operation().run({grad_output, grad_input}, context);
}

}  // namespace voxlane
