#pragma once

#include <cstdint>
#include <string_view>

namespace voxlane {

/// How a value is made from its neighbours. Sampling takes the first three, the splines and
/// `label`.
enum class Mode : std::uint8_t {
  nearest,
  linear,
  cubic,
  nearest_exact,
  area,
  inter_area,
  lanczos,
  // The B-splines of these degrees that pass through the elements, as SciPy's `order`.
  spline2,
  spline3,
  spline4,
  spline5,
  /// The label with the largest share of linear's weights. Of tied labels it is the nearest
  /// element's, or else the lowest. The result has the input's type, and no gradient.
  label,
};

std::string_view name_of(Mode mode);

}  // namespace voxlane
