#pragma once

// An interpolation filter as data. A point at x lies `t = x - cell` from the element `cell`, and
// reads the elements from `cell - lead()` on, each with a weight that is a polynomial in t.

#include <array>
#include <cmath>
#include <optional>
#include <span>

#include "core/dtype.h"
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
  /// Of a B-spline that reads coefficients, which a recursion with `poles_of(degree)` makes from
  /// the data. Otherwise 0.
  int degree = 0;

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

/// The B-spline of degree n is the sum over j of (-1)^j C(n + 1, j) max(x + (n + 1)/2 - j, 0)^n /
/// n!. Before the division, each coefficient is exact.
constexpr Filter spline_of(int n) {
  const auto choose = [](int from, int count) {
    double ways = 1;
    for (int i = 0; i < count; ++i) ways = ways * (from - i) / (i + 1);
    return ways;
  };
  double factorial = 1;
  for (int i = 2; i <= n; ++i) factorial *= i;
  Filter filter{.taps = n + 1, .cell = n % 2 == 0 ? Cell::nearest_even : Cell::below, .degree = n};
  for (int tap = 0; tap <= n; ++tap) {
    for (int j = 0; j <= n - tap; ++j) {
      double term = j % 2 == 0 ? choose(n + 1, j) : -choose(n + 1, j);
      for (int power = n; power >= 0; --power) {
        filter.weights[tap][power] += term * choose(n, power);
        term *= filter.lead() - tap + (n + 1) / 2.0 - j;
      }
    }
    for (double& coefficient : filter.weights[tap]) coefficient /= factorial;
  }
  return filter;
}

inline constexpr std::array splines{spline_of(2), spline_of(3), spline_of(4), spline_of(5)};

/// The roots inside the unit circle of the sum over taps k of weight(k, 0) z^k, largest first.
inline std::span<const double> poles_of(int degree) {
  static constexpr double poles[][2]{{},
                                     {},
                                     {-0.17157287525380990240},
                                     {-0.26794919243112270647},
                                     {-0.36134122590022017709, -0.013725429297339121360},
                                     {-0.43057534709997379185, -0.043096288203264653823}};
  return {poles[degree], static_cast<size_t>(degree / 2)};
}

/// Data that lie further from a coefficient change it by less than `real` rounds it.
inline int64_t horizon_of(int degree, DType real) {
  if (degree < 2) return 0;
  const double bits = real == DType::float64 ? 53 : 24;
  return static_cast<int64_t>(std::ceil(-bits / std::log2(-poles_of(degree)[0])));
}

/// Nothing for a mode that only resizes.
constexpr std::optional<Filter> filter_of(Mode mode) {
  switch (mode) {
    case Mode::nearest: return Filter{1, Cell::nearest_even, {{{1}}}, true};
    case Mode::linear: return Filter{2, Cell::below, {{{1, -1}, {0, 1}}}, true};
    case Mode::cubic: return Filter{4, Cell::below, keys_weights(-0.75)};
    case Mode::spline2:
    case Mode::spline3:
    case Mode::spline4:
    case Mode::spline5: return splines[static_cast<int>(mode) - static_cast<int>(Mode::spline2)];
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
