#pragma once

#include <cstdint>
#include <string_view>

namespace voxlane {

/// What lies outside an axis, shown for the elements `a b c` and the fill `0`.
enum class Boundary : std::uint8_t {
  fill,           ///< 0 0 | a b c | 0 0
  clamp,          ///< a a | a b c | c c
  mirror_centre,  ///< c b | a b c | b a
  mirror_edge,    ///< b a | a b c | c b
  wrap,           ///< b c | a b c | a b

  // The rest are rules for points, which only the operators that sample take.

  /// `clamp` up to half an element beyond the outer ones, and from there the fill alone.
  fill_past_edge,
  /// `mirror_centre` up to the outer elements' centres, and from there the fill alone.
  fill_past_centre,
  /// Points repeat after size - 1, so that the outer elements coincide. Taps are `mirror_centre`'s.
  wrap_centre,
};

std::string_view name_of(Boundary boundary);

}  // namespace voxlane
