#pragma once

// An interpolation filter as data. A point at x lies `t = x - cell` from the element `cell`, and
// reads the elements from `cell - lead()` on, each with a weight that is a polynomial in t.

#include <array>
#include <optional>

#include "voxlane/mode.h"

namespace voxlane {

inline constexpr int max_taps = 6;

/// Coefficients by tap, then by ascending power.
using Polynomials = std::array<std::array<double, max_taps>, max_taps>;

/// Which element is a point's cell. An even number of taps takes the first, an odd one the others.
enum class Cell : std::uint8_t { below, nearest_even, nearest_up };

/// The taps before a point's own cell.
constexpr int lead_of(int taps) { return (taps - 1) / 2; }

struct Filter {
  int taps = 1;
  Cell cell = Cell::below;
  Polynomials weights{};
  /// Whether a boundary that clamps or mirrors moves the point, and not each of its taps.
  bool folds_point = false;

  constexpr int lead() const { return lead_of(taps); }
  /// Otherwise it picks an element, which may then have any type.
  constexpr bool blends() const { return taps > 1; }

  constexpr std::array<double, max_taps> weights_at(double t) const {
    std::array<double, max_taps> sums{};
    for (int tap = 0; tap < taps; ++tap) {
      for (int power = taps - 1; power >= 0; --power)
        sums[tap] = sums[tap] * t + weights[tap][power];
    }
    return sums;
  }
};

/// Keys' cubic convolution with the parameter a.
constexpr Polynomials keys_weights(double a) {
  return {
      {{0, a, -2 * a, a}, {1, 0, -(a + 3), a + 2}, {0, -a, 2 * a + 3, -(a + 2)}, {0, 0, a, -a}}};
}

/// Nothing for a mode that only resizes.
constexpr std::optional<Filter> filter_of(Mode mode) {
  switch (mode) {
    case Mode::nearest: return Filter{1, Cell::nearest_even, {{{1}}}, true};
    case Mode::linear: return Filter{2, Cell::below, {{{1, -1}, {0, 1}}}, true};
    case Mode::cubic: return Filter{4, Cell::below, keys_weights(-0.75)};
    default: return std::nullopt;
  }
}

/// The derivative by a variable that moves the point `rate` elements per unit.
constexpr Polynomials differentiate(const Polynomials& weights, double rate) {
  Polynomials result{};
  for (int tap = 0; tap < max_taps; ++tap) {
    for (int power = 1; power < max_taps; ++power)
      result[tap][power - 1] = weights[tap][power] * power * rate;
  }
  return result;
}

}  // namespace voxlane
