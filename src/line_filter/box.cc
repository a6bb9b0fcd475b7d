// The mean over a box.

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
    if (options_.origin.empty()) options_.origin = {0};
    if (options_.boundary.empty()) options_.boundary = {Boundary::mirror_edge};
    std::vector<LineFilter> filters;
    filters.reserve(spatial_rank());
    for (int axis = 0; axis < spatial_rank(); ++axis) filters.push_back(filter_of(axis));
    const DType dtype = to ? to->dtype : from.dtype;
    plan(std::move(filters), working_type(from.dtype, dtype, options.rounding), options.rounding,
         dtype, to);
  }

 private:
  template <class List>
  auto value_on(int axis, const char* name, const List& list) const {
    const auto count = static_cast<int64_t>(list.size());
    if (count != 1 && count != spatial_rank()) {
      refuse(name, " has ", count, " values, expected 1 or ", spatial_rank());
    }
    return list[count == 1 ? 0 : axis];
  }

  LineFilter filter_of(int axis) const {
    const int64_t size = value_on(axis, "size", options_.size);
    const int64_t origin = value_on(axis, "origin", options_.origin);
    const Boundary boundary = value_on(axis, "boundary", options_.boundary);
    if (size < 1 || size >= int64_t{1} << 31) {
      refuse("size is ", options_.size, ", expected at least 1 and below 2^31");
    }
    if (origin < -(size / 2) || origin > (size - 1) / 2) {
      refuse("origin is ", options_.origin, ", expected ", -(size / 2), " to ", (size - 1) / 2,
             " for a size of ", size);
    }
    if (boundary > Boundary::wrap) {
      refuse("boundary is ", name_of(boundary),
             ", expected fill, clamp, mirror_centre, mirror_edge or wrap");
    }
    return box_mean(length(axis), size, size / 2 + origin, boundary, options_.fill);
  }

  std::string options() const override {
    std::string boundaries;
    for (const Boundary boundary : options_.boundary) {
      boundaries += text(boundaries.empty() ? "" : ",", name_of(boundary));
    }
    return text("size=", options_.size, " origin=", options_.origin, " boundary=", boundaries,
                " fill=", options_.fill, " rounding=", name_of(options_.rounding));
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
