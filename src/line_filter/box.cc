// The mean over a box.

#include "core/per_axis.h"
#include "line_filter/filterer.h"
#include "voxlane/box_filter.h"

namespace voxlane {
namespace filtering {
namespace {

class BoxFilterer final : public Filterer {
 public:
  BoxFilterer(const char* name, Direction direction, const TensorDesc& from,
              const BoxFilterOptions& options, const OutputDesc& to, const Tuning& tuning)
      : Filterer(name, direction, from, tuning), options_(options) {
    std::vector<LineFilter> filters;
    filters.reserve(spatial_rank());
    for (int axis = 0; axis < spatial_rank(); ++axis) filters.push_back(filter_of(axis));
    const DType dtype = to ? to->dtype : from.dtype;
    plan(std::move(filters), working_type(from.dtype, dtype, options.rounding), options.rounding,
         dtype, to);
  }

 private:
  LineFilter filter_of(int axis) const {
    const AxisOptions own{name(), axis, spatial_rank()};
    const auto size = own.value<int64_t>("size", options_.size);
    const auto origin = own.value<int64_t>("origin", options_.origin, 0);
    const Boundary boundary = own.boundary(options_.boundary);
    if (size < 1 || size >= int64_t{1} << 31) {
      refuse("size is ", options_.size, ", expected at least 1 and below 2^31");
    }
    if (origin < -(size / 2) || origin > (size - 1) / 2) {
      refuse("origin is ", options_.origin, ", expected ", -(size / 2), " to ", (size - 1) / 2,
             " for a size of ", size);
    }
    return box_mean(length(axis), size, size / 2 + origin, boundary, options_.fill);
  }

  std::string options() const override {
    return text("size=", options_.size, " origin=", options_.origin,
                " boundary=", names_of(options_.boundary, "mirror_edge"), " fill=", options_.fill,
                " rounding=", name_of(options_.rounding));
  }

  BoxFilterOptions options_;
};

}  // namespace
}  // namespace filtering

using filtering::BoxFilterer;
using filtering::Direction;

BoxFilter::BoxFilter(const TensorDesc& input, const BoxFilterOptions& options,
                     const OutputDesc& output, const Tuning& tuning)
    : Plan(std::make_shared<BoxFilterer>("box_filter", Direction::forward, input, options, output,
                                         tuning)) {}

const TensorDesc& BoxFilter::output_desc() const { return operation().desc(BoxFilterer::target); }

void BoxFilter::run(const void* input, void* output, const RunContext& context) const {
  operation().run({input, output}, context);
}

BoxFilterBackward::BoxFilterBackward(const TensorDesc& grad_output, const BoxFilterOptions& options,
                                     const OutputDesc& grad_input, const Tuning& tuning)
    : Plan(std::make_shared<BoxFilterer>("box_filter_backward", Direction::backward, grad_output,
                                         options, grad_input, tuning)) {}

const TensorDesc& BoxFilterBackward::grad_input_desc() const {
  return operation().desc(BoxFilterer::target);
}

void BoxFilterBackward::run(const void* grad_output, void* grad_input,
                            const RunContext& context) const {
  operation().run({grad_output, grad_input}, context);
}

}  // namespace voxlane
