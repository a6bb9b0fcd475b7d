#pragma once

#include <cstdint>
#include <string_view>

namespace voxlane {

/// How a value is made from its neighbours. Grid sampling takes the first three.
enum class Mode : std::uint8_t {
  nearest,
  linear,
  cubic,
  nearest_exact,
  area,
  inter_area,
  lanczos,
};

std::string_view name_of(Mode mode);

}  // namespace voxlane
