#include <cmath>
#include <numbers>

#include "reference/reference.h"

namespace voxlane::testing::reference {
namespace {

/// The element that stands at `index`, or `size` for the fill.
int64_t element_at(int64_t index, int64_t size, Boundary boundary) {
  while (index < 0 || index >= size) {
    if (boundary == Boundary::fill) return size;
    if (boundary == Boundary::clamp || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
    const int64_t edge = boundary == Boundary::mirror_edge ? 1 : 0;
    const int64_t mirrored = index < 0 ? -index - edge : 2 * (size - 1) + edge - index;
    index = boundary == Boundary::wrap ? index + (index < 0 ? size : -size) : mirrored;
  }
  return index;
}

/// Cox and de Boor's recurrence.
double b_spline(int order, double x) {
  if (order == 0) return -0.5 <= x && x < 0.5 ? 1 : 0;
  const double half = (order + 1) / 2.0;
  return ((half + x) * b_spline(order - 1, x + 0.5) + (half - x) * b_spline(order - 1, x - 0.5)) /
         order;
}

/// The filter that undoes a B-spline at the integers, from the reciprocal of its spectrum.
std::vector<double> inverse_of_b_spline(int order, int reach) {
  constexpr int points = 128;
  std::vector<double> taps(reach + 1);
  for (int i = 0; i < points; ++i) {
    const auto wave = [&](int k) {
      return std::cos(2 * std::numbers::pi * (i * k % points) / points);
    };
    double spectrum = 0;
    for (int k = -2; k <= 2; ++k) spectrum += b_spline(order, k) * wave(k);
    for (int k = 0; k <= reach; ++k) taps[k] += wave(k) / spectrum / points;
  }
  return taps;
}

}  // namespace

Values spline_matrix(int64_t inputs, const SplineFilterOptions& options) {
  const int reach = options.order < 2 ? 0 : 46;
  const std::vector<double> taps = inverse_of_b_spline(options.order, reach);
  Boundary beyond = options.boundary;
  if (beyond == Boundary::fill) beyond = Boundary::mirror_centre;
  if (beyond == Boundary::clamp) beyond = Boundary::mirror_edge;
  const int64_t extended = inputs + 2 * options.margin;
  Values matrix({extended - 2 * options.crop, inputs + 1});
  for (int64_t row = 0; row < matrix.shape[0]; ++row) {
    for (int k = -reach; k <= reach; ++k) {
      const int64_t index = element_at(row + options.crop + k, extended, beyond) - options.margin;
      matrix[{row, element_at(index, inputs, options.boundary)}] += taps[std::abs(k)];
    }
  }
  return matrix;
}

Values box_matrix(int64_t inputs, int64_t size, int64_t origin, Boundary boundary) {
  Values matrix({inputs, inputs + 1});
  for (int64_t row = 0; row < inputs; ++row) {
    for (int64_t k = 0; k < size; ++k) {
      matrix[{row, element_at(row - size / 2 - origin + k, inputs, boundary)}] += 1;
    }
  }
  for (double& count : matrix.data) count /= static_cast<double>(size);
  return matrix;
}

}  // namespace voxlane::testing::reference
