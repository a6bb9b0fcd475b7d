#include <cmath>
#include <numbers>

#include "reference/reference.h"

namespace voxlane::testing::reference {
namespace {

double sinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

double kernel(Mode mode, double x, double a) {
  if (mode == Mode::linear) return std::max(1 - std::abs(x), 0.0);
  if (mode == Mode::cubic) return cubic_kernel(x, a);
  return std::abs(x) < 3 ? sinc(x) * sinc(x / 3) : 0;
}

/// Before the row is scaled to sum to 1. Position `i` may lie beyond an end of the input.
double weight(double o, double i, double step, double inputs, const ResizeOptions& options) {
  const bool inside = i >= 0 && i < inputs;
  switch (options.mode) {
    case Mode::nearest: return i == std::floor(o * step) ? 1 : 0;
    case Mode::nearest_exact: return i == std::floor((o + 0.5) * step) ? 1 : 0;
    case Mode::area: return i + 1 > o * step + 1e-9 && i < (o + 1) * step - 1e-9 ? 1 : 0;
    case Mode::inter_area:
      return inside ? std::max(std::min(i + 1, (o + 1) * step) - std::max(i, o * step), 0.0) : 0;
    default: break;
  }
  if (options.antialias || options.mode == Mode::lanczos) {
    const double stretch = options.antialias ? std::max(step, 1.0) : 1;
    return inside ? kernel(options.mode, (i + 0.5 - (o + 0.5) * step) / stretch, -0.5) : 0;
  }
  return kernel(options.mode,
                i - (options.align_corners == true ? o * step : (o + 0.5) * step - 0.5), -0.75);
}

}  // namespace

Values resize_matrix(int64_t inputs, int64_t outputs, double scale, const ResizeOptions& options) {
  const auto in = static_cast<double>(inputs);
  const auto out = static_cast<double>(outputs);
  double step = scale > 0 && options.mode != Mode::area ? 1 / scale : in / out;
  if (options.align_corners == true) step = outputs > 1 ? (in - 1) / (out - 1) : 0;
  if (inputs == outputs && (options.mode != Mode::cubic || options.antialias)) step = 1;

  Values matrix({outputs, inputs});
  for (int64_t o = 0; o < outputs; ++o) {
    double total = 0;
    for (int64_t i = -3; i < inputs + 3; ++i) {
      const double w = weight(static_cast<double>(o), static_cast<double>(i), step, in, options);
      matrix[{o, std::clamp<int64_t>(i, 0, inputs - 1)}] += w;
      total += w;
    }
    for (int64_t i = 0; i < inputs; ++i) matrix[{o, i}] /= total;
  }
  return matrix;
}

Values multiply_axis(const Values& values, int axis, const Values& matrix, bool transposed) {
  Dims shape = values.shape;
  shape[axis] = matrix.shape[transposed ? 1 : 0];
  Values result(shape);
  const int64_t inputs = values.shape[axis];
  const int64_t outputs = shape[axis];
  int64_t outer = 1;
  int64_t inner = 1;
  for (int i = 0; i < shape.size(); ++i) (i < axis ? outer : inner) *= i == axis ? 1 : shape[i];
  for (int64_t to = 0; to < outputs; ++to) {
    for (int64_t from = 0; from < matrix.shape[transposed ? 0 : 1]; ++from) {
      const double weight =
          matrix.data[transposed ? from * matrix.shape[1] + to : to * matrix.shape[1] + from];
      for (int64_t line = 0; weight != 0 && line < outer; ++line) {
        for (int64_t i = 0; i < inner; ++i) {
          result.data[(line * outputs + to) * inner + i] +=
              weight * values.data[(line * inputs + from) * inner + i];
        }
      }
    }
  }
  return result;
}

}  // namespace voxlane::testing::reference
