#pragma once

// The maths of one axis, as numbers that any kernel can evaluate: where a grid value lies in the
// input, and the weight of each tap as a polynomial in the distance from the cell's start.

#include <algorithm>
#include <array>
#include <limits>

#include "core/arithmetic.h"
#include "voxlane/grid_sample.h"

namespace voxlane::sampling {

inline constexpr int max_axes = 3;
inline constexpr int max_taps = 4;

constexpr int taps_of(Mode mode) {
  return mode == Mode::cubic ? 4 : (mode == Mode::linear ? 2 : 1);
}

/// The elements that a point reads: `taps` on each of `rank` axes.
constexpr int stencil_size(int rank, int taps) {
  return rank == 0 ? 1 : taps * stencil_size(rank - 1, taps);
}

/// Coefficients by tap, then by ascending power.
using Polynomials = std::array<std::array<double, max_taps>, max_taps>;

constexpr Polynomials weights_of(Mode mode) {
  constexpr double a = -0.75;  // Keys' kernel, with PyTorch's constant.
  if (mode == Mode::nearest) return {{{1}}};
  if (mode == Mode::linear) return {{{1, -1}, {0, 1}}};
  return {
      {{0, a, -2 * a, a}, {1, 0, -(a + 3), a + 2}, {0, -a, 2 * a + 3, -(a + 2)}, {0, 0, a, -a}}};
}

/// The derivative by a variable that moves the point `rate` elements per unit.
constexpr Polynomials differentiate(const Polynomials& weights, double rate) {
  Polynomials result{};
  for (int tap = 0; tap < max_taps; ++tap) {
    for (int power = 1; power < max_taps; ++power) {
      result[tap][power - 1] = weights[tap][power] * power * rate;
    }
  }
  return result;
}

struct Axis {
  int64_t size = 1;
  /// Which of the grid's components moves along this axis.
  int component = 0;

  /// The position in elements is fma((value + shift) * before, after, offset). The scale stands in
  /// `after` where PyTorch fuses it and in `before` where it does not, so that ties fall its way.
  double shift = 0;
  double before = 1;
  double after = 1;
  double offset = 0;

  /// Reflection mirrors at `mirror`. It and wrap repeat after `period`.
  double mirror = 0;
  double period = 1;

  /// How often `weights` has been differentiated. `slopes` is differentiated once more.
  int order = 0;
  Polynomials weights{};
  Polynomials slopes{};
};

/// The elements between normalized coordinates 0 and 1.
constexpr double half_span(int64_t size, bool align_corners) {
  return static_cast<double>(align_corners ? size - 1 : size) / 2;
}

constexpr double centre(int64_t size) { return static_cast<double>(size - 1) / 2; }

/// The input elements per output element that a 1 in an affine map's theta stands for.
constexpr double affine_rate(int64_t input_size, int64_t output_size, bool align_corners) {
  return half_span(input_size, align_corners) /
         std::max(half_span(output_size, align_corners), 0.5);
}

/// Keeps the products of a finite entry of theta finite, so that its points are merely far away.
constexpr double bounded(double entry, double scaled) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return -infinity < entry && entry < infinity ? std::clamp(scaled, -0x1p100, 0x1p100) : entry;
}

constexpr Axis make_axis(int index, int rank, int64_t size, const GridSampleOptions& options) {
  Axis axis{.size = size, .component = options.indexing == Indexing::ij ? index : rank - 1 - index};
  if (options.coords == Coords::normalized) {
    axis.shift = 1;
    (rank == 2 ? axis.after : axis.before) = half_span(size, options.align_corners);
    axis.offset = options.align_corners ? 0 : -0.5;
  }
  axis.period = static_cast<double>(size);
  if (options.padding == Padding::reflection) {
    axis.mirror = options.align_corners ? 0 : -0.5;
    axis.period = std::max(1.0, 4 * half_span(size, options.align_corners));
  }
  const double rate = axis.before * axis.after;
  axis.order = std::min(options.derivative[axis.component], max_taps);
  axis.weights = weights_of(options.mode);
  for (int i = 0; i < axis.order; ++i) axis.weights = differentiate(axis.weights, rate);
  axis.slopes = differentiate(axis.weights, rate);
  return axis;
}

}  // namespace voxlane::sampling
