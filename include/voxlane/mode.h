#pragma once

#include <cstdint>
#include <string_view>

namespace voxlane {

/// How a value is made from its neighbours. Sampling takes the first three and the splines.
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
};

std::string_view name_of(Mode mode);

}  // namespace voxlane
