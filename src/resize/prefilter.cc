#include "resize/prefilter.h"

namespace voxlane::resizing {

Prefilter::Prefilter(const Dims& input_shape, std::span<const AxisPoints> axes,
                     const Filter& filter, Boundary boundary, double fill, bool wanted)
    : filters_(wanted && filter.degree > 0),
      options_(prefilter_options(filter.degree, boundary, fill)) {
  const bool interpolates = filters_ || filter.degree == 0;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (!interpolates || !keeps_elements(axes[axis], input_shape[2 + axis]))
      options_.axes.push_back(axis);
  }
}

DType Prefilter::real(DType least) const {
  return filters_ ? coefficient_type(options_.order, options_.axes.size(), least) : least;
}

Range Prefilter::data_under(int axis, Range coefficients, int64_t size, DType real) const {
  if (!filters_ || !changes(axis)) return coefficients;
  const int64_t horizon = horizon_of(options_.order, real);
  return {std::max<int64_t>(coefficients.begin - horizon, 0),
          std::min(coefficients.end + horizon, size)};
}

}  // namespace voxlane::resizing
