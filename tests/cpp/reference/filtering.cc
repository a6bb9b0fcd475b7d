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
  // From the box, rounding could put a point on both sides of a knot.
  if (order == 1) return std::max(1 - std::abs(x), 0.0);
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

Values filter_axis(const Values& values, int axis, const Values& matrix, double fill,
                   bool transposed) {
  const int64_t inputs = matrix.shape[1] - 1;
  if (transposed) return with_length(multiply_axis(values, axis, matrix, true), axis, inputs, 0);
  return multiply_axis(with_length(values, axis, inputs + 1, fill), axis, matrix, false);
}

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

Values gaussian_matrix(int64_t inputs, double sigma, int64_t order, int64_t radius,
                       Boundary boundary) {
  const double v = sigma * sigma;
  double total = 0;
  Values matrix({inputs, inputs + 1});
  for (int64_t k = -radius; k <= radius; ++k) {
    const auto x = static_cast<double>(k);
    const double bell = std::exp(-x * x / (2 * v));
    const std::array factors{1.0, -x / v, (x * x - v) / (v * v), x * (3 * v - x * x) / (v * v * v)};
    total += bell;
    for (int64_t row = 0; row < inputs; ++row)
      matrix[{row, element_at(row - k, inputs, boundary)}] += factors[order] * bell;
  }
  for (double& weight : matrix.data) weight /= total;
  return matrix;
}

Values points_matrix(int64_t inputs, const AxisPoints& points, const AxisSampleOptions& options) {
  using enum Boundary;
  const Mode mode = options.mode;
  const int order = mode < Mode::spline2 ? int(mode) : int(mode) - int(Mode::spline2) + 2;
  const bool filters = mode >= Mode::spline2 && options.prefilter;
  Boundary taps = options.boundary;
  if (taps == fill_past_edge) taps = mode >= Mode::spline2 ? mirror_centre : clamp;
  if (taps == fill_past_centre || taps == wrap_centre) taps = mirror_centre;
  const int margin = filters && (taps == fill || taps == clamp) ? 12 : 0;
  const int64_t extended = inputs + 2 * margin;
  const Values coefficients =
      spline_matrix(inputs, {.order = filters ? order : 0, .boundary = taps, .margin = margin});

  const auto last = static_cast<double>(inputs - 1);
  Values matrix({points.size, inputs + 1});
  for (int64_t row = 0; row < points.size; ++row) {
    double x = (static_cast<double>(row) + points.before) * points.step + points.start;
    if ((options.boundary == fill_past_centre && (x < 0 || x > last)) ||
        (options.boundary == fill_past_edge && (x < -0.5 || x >= last + 0.5))) {
      matrix[{row, inputs}] = 1;
      continue;
    }
    if (options.boundary == wrap_centre && inputs > 1 && (x < 0 || x > last))
      x -= last * std::floor(x / last);
    for (int k = -3; k <= 3; ++k) {
      const double tap = std::floor(x) + k;
      const double weight =
          mode == Mode::cubic ? cubic_kernel(x - tap, -0.75) : b_spline(order, x - tap);
      const int64_t element = element_at(static_cast<int64_t>(tap) + margin, extended, taps);
      if (element == extended) matrix[{row, inputs}] += weight;
      for (int64_t i = 0; element < extended && i <= inputs; ++i)
        matrix[{row, i}] += weight * coefficients[{element, i}];
    }
  }
  return matrix;
}

}  // namespace voxlane::testing::reference
