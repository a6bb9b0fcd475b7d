#include "resize/prefilter.h"

#include "core/boundary.h"

namespace voxlane::resizing {

Prefilter::Prefilter(const Dims& input_shape, std::span<const AxisPoints> axes,
                     const Filter& filter, Boundary boundary, double fill, bool wanted)
    : filters_(wanted && filter.degree > 0),
      options_{.order = filter.degree,
               .boundary = boundary,
               .margin = filters_ ? prefilter_margin(boundary) : 0,
               .fill = fill} {
  const bool interpolates = filters_ || filter.degree == 0;
  int kept = 0;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (interpolates && keeps_elements(axes[axis], input_shape[2 + axis])) continue;
    options_.axes.push_back(axis);
    kept = std::max(kept, overreach(axes[axis], input_shape[2 + axis], filter, options_.margin));
  }
  options_.crop = options_.margin - kept;
}

// At degrees 4 and 5, coefficients reach 4.8 and 7.5 times the data for each axis, and their
// rounding errors with them.
DType Prefilter::real(DType least) const {
  return filters_ && options_.order >= 4 && options_.axes.size() == 3 ? DType::float64 : least;
}

Dims Prefilter::shape(Dims input_shape) const {
  for (const int axis : options_.axes) input_shape[2 + axis] += 2 * margin();
  return input_shape;
}

Range Prefilter::data_under(int axis, Range coefficients, int64_t size, DType real) const {
  if (!filters_ || !changes(axis)) return coefficients;
  const int64_t horizon = horizon_of(options_.order, real);
  return {std::max<int64_t>(coefficients.begin - margin() - horizon, 0),
          std::min(coefficients.end - margin() + horizon, size)};
}

}  // namespace voxlane::resizing
