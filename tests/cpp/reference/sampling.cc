#include <cmath>

#include "reference/reference.h"

namespace voxlane::testing::reference {
namespace {

/// One element that a point reads on one axis. Outside the input, the index is -1.
struct Tap {
  int64_t index;
  double weight;
  double slope;
};

double cubic_slope(double x, double a) {
  const double size = std::abs(x);
  const double slope = size <= 1 ? 3 * (a + 2) * size * size - 2 * (a + 3) * size
                                 : a * (3 * size * size - 10 * size + 8);
  return x < 0 ? -slope : slope;
}

/// The centred B-spline, by its recurrence.
double spline(int degree, double x) {
  if (degree == 1) return std::max(1 - std::abs(x), 0.0);
  const double half = (degree + 1) / 2.0;
  return ((half + x) * spline(degree - 1, x + 0.5) + (half - x) * spline(degree - 1, x - 0.5)) /
         degree;
}

int degree_of(Mode mode) { return mode < Mode::spline2 ? 0 : int(mode) - int(Mode::spline2) + 2; }

/// Moves a position into the input, and turns `rate` with it.
double pad(double x, double size, const GridSampleOptions& options, double& rate) {
  if (options.padding == Padding::wrap) return x - size * std::floor(x / size);
  if (options.padding == Padding::reflection) {
    const double low = options.align_corners ? 0 : -0.5;
    const double high = size - 1 - low;
    for (; low < high && (x < low || x > high); rate = -rate) x = 2 * (x < low ? low : high) - x;
  } else if (options.padding != Padding::border) {
    return x;
  }
  if (x <= 0 || x >= size - 1) rate = 0;
  return std::clamp(x, 0.0, size - 1);
}

/// Empty for a point that is not finite.
std::vector<Tap> taps_at(double value, int64_t own_index, int64_t elements, int margin,
                         const GridSampleOptions& options) {
  if (std::isnan(value) || (std::isinf(value) && options.padding != Padding::border)) return {};
  const auto size = static_cast<double>(elements);
  double x = std::clamp(value, -1e9, 1e9);
  double rate = 1;
  if (options.coords == Coords::displacement) x += static_cast<double>(own_index);
  if (options.coords == Coords::normalized) {
    rate = (size - 2 * margin - (options.align_corners ? 1 : 0)) / 2;
    x = x * rate + (size - 2 * margin - 1) / 2;
  }
  x += margin;
  const bool pads_taps = options.mode >= Mode::cubic || options.padding == Padding::wrap;
  if (!pads_taps) x = pad(x, size, options, rate);

  std::vector<Tap> taps;
  const auto add = [&](double position, double weight, double slope) {
    double unused = 1;
    if (pads_taps) position = pad(position, size, options, unused);
    taps.push_back({position >= 0 && position < size ? static_cast<int64_t>(position) : -1, weight,
                    slope * rate});
  };
  const double cell = std::floor(x);
  if (options.mode == Mode::nearest) add(std::nearbyint(x), 1, 0);
  if (options.mode == Mode::linear) {
    add(cell, cell + 1 - x, -1);
    add(cell + 1, x - cell, 1);
  }
  for (int k = -1; options.mode == Mode::cubic && k <= 2; ++k) {
    add(cell + k, cubic_kernel(x - cell - k, -0.75), cubic_slope(x - cell - k, -0.75));
  }
  const int degree = degree_of(options.mode);
  for (int k = 0; degree > 0 && k <= degree; ++k) {
    const double tap = std::floor(x - (degree - 1) / 2.0) + k;
    add(tap, spline(degree, x - tap),
        spline(degree - 1, x - tap + 0.5) - spline(degree - 1, x - tap - 0.5));
  }
  return taps;
}

/// With no prefilter. The input has `margin` more elements at each end than the grid knows of.
Sampled sample(const Values& input, const Values& grid, const Values& grad_output,
               const GridSampleOptions& options, int margin) {
  const int rank = input.shape.size() - 2;
  Sampled result{Values(grad_output.shape), Values(input.shape), Values(grid.shape)};
  for_each_index(join({grad_output.shape[0]}, slice(grad_output.shape, 2)), [&](const Dims& place) {
    const int64_t n = place[0];
    const Dims point = slice(place, 1);
    std::vector<std::vector<Tap>> taps;
    std::vector<Dims> components;
    Dims counts;
    for (int axis = 0; axis < rank; ++axis) {
      const int component = options.indexing == Indexing::ij ? axis : rank - 1 - axis;
      components.push_back(join(join({n % grid.shape[0]}, point), {component}));
      taps.push_back(
          taps_at(grid[components[axis]], point[axis], input.shape[2 + axis], margin, options));
      counts.push_back(std::ssize(taps[axis]));
    }
    for (int64_t c = 0; c < input.shape[1] && std::ranges::count(counts, 0) > 0; ++c) {
      result.output[join({n, c}, point)] = options.fill;
    }
    for_each_index(counts, [&](const Dims& k) {
      Dims source{n % input.shape[0], 0};
      double weight = 1;
      std::array<double, 3> slopes{1, 1, 1};
      for (int axis = 0; axis < rank; ++axis) {
        const Tap& tap = taps[axis][k[axis]];
        source.push_back(tap.index);
        weight *= tap.weight;
        for (int by = 0; by < rank; ++by) slopes[by] *= by == axis ? tap.slope : tap.weight;
      }
      const bool inside = std::ranges::count(source, -1) == 0;
      for (Dims target = join({n, 0}, point); target[1] < input.shape[1]; source[1] = ++target[1]) {
        const double value =
            inside ? input[source] : (options.padding == Padding::constant ? options.fill : 0);
        const double gradient = grad_output[target];
        result.output[target] += weight * value;
        if (inside) result.grad_input[source] += weight * gradient;
        for (int by = 0; by < rank; ++by)
          result.grad_grid[components[by]] += slopes[by] * value * gradient;
      }
    });
  });
  return result;
}

}  // namespace

double cubic_kernel(double x, double a) {
  x = std::abs(x);
  if (x <= 1) return (a + 2) * x * x * x - (a + 3) * x * x + 1;
  return x < 2 ? a * (x - 1) * (x - 2) * (x - 2) : 0;
}

Values with_length(const Values& values, int axis, int64_t length, double fill_value) {
  Dims shape = values.shape;
  shape[axis] = length;
  Values result(shape);
  for_each_index(shape, [&](const Dims& at) {
    result[at] = at[axis] < values.shape[axis] ? values[at] : fill_value;
  });
  return result;
}

Sampled grid_sample(const Values& input, const Values& grid, const Values& grad_output,
                    const GridSampleOptions& options) {
  const int degree = options.prefilter ? degree_of(options.mode) : 0;
  if (degree == 0) return sample(input, grid, grad_output, options, 0);
  const std::array boundaries{
      Boundary::fill, Boundary::clamp,
      options.align_corners ? Boundary::mirror_centre : Boundary::mirror_edge, Boundary::wrap,
      Boundary::fill};
  const bool repeats = options.padding == Padding::reflection || options.padding == Padding::wrap;
  const SplineFilterOptions filter{
      .order = degree, .boundary = boundaries[int(options.padding)], .margin = repeats ? 0 : 12};
  Values coefficients = input;
  for (int axis = 2; axis < input.shape.size(); ++axis) {
    const Values filled = with_length(coefficients, axis, input.shape[axis] + 1, options.fill);
    coefficients = multiply_axis(filled, axis, spline_matrix(input.shape[axis], filter), false);
  }
  Sampled result = sample(coefficients, grid, grad_output, options, filter.margin);
  for (int axis = 2; axis < input.shape.size(); ++axis) {
    const Values matrix = spline_matrix(input.shape[axis], filter);
    result.grad_input = with_length(multiply_axis(result.grad_input, axis, matrix, true), axis,
                                    input.shape[axis], 0);
  }
  return result;
}

Values mapped_sample(const Values& input, const Values& grid, const MappedSampleOptions& options) {
  using enum Boundary;
  const int rank = input.shape.size() - 2;
  const Boundary boundary = options.boundary;
  Values points = grid;
  for_each_index(grid.shape, [&](const Dims& at) {
    const auto last = static_cast<double>(input.shape[2 + static_cast<int>(at[rank + 1])] - 1);
    double& x = points[at];
    if (boundary == fill_past_edge && (x < -0.5 || x >= last + 0.5)) x = NAN;
    if (boundary == fill_past_centre && (x < 0 || x > last)) x = NAN;
    if (boundary == wrap_centre && last > 0 && x > last) x = std::fmod(x, last);
    if (boundary == wrap_centre && last > 0 && x < 0) x = std::fmod(x, last) + last;
    if (options.mode == Mode::nearest) x = std::floor(x + 0.5);
  });
  const bool is_spline = options.mode >= Mode::spline2 && options.mode <= Mode::spline5;
  const std::array paddings{Padding::constant,   Padding::border,    Padding::reflection,
                            Padding::reflection, Padding::wrap,      Padding::border,
                            Padding::reflection, Padding::reflection};
  const Values unused(join(slice(input.shape, 0, 2), slice(grid.shape, 1, rank + 1)));
  return grid_sample(input, points, unused,
                     {.mode = options.mode,
                      .padding = boundary == fill_past_edge && is_spline ? Padding::reflection
                                                                         : paddings[int(boundary)],
                      .align_corners = boundary != mirror_edge,
                      .coords = Coords::pixel,
                      .indexing = Indexing::ij,
                      .fill = options.fill,
                      .prefilter = options.prefilter})
      .output;
}

Sampled affine_sample(const Values& input, const Values& theta, const Values& grad_output,
                      const AffineSampleOptions& options) {
  const int rank = input.shape.size() - 2;
  const Dims size = slice(grad_output.shape, 2);
  Values grid(join(join({theta.shape[0]}, size), {rank}));
  // Visits each product of an entry of theta and an output's normalized coordinate, or 1.
  const auto for_each_term = [&](const std::function<void(const Dims&, const Dims&, double)>&
                                     visit) {
    for_each_index(grid.shape, [&](const Dims& at) {
      visit(at, {at[0], at[rank + 1], rank}, 1);
      for (int axis = 0; axis < rank; ++axis) {
        const auto steps = static_cast<double>(options.align_corners ? size[axis] - 1 : size[axis]);
        const auto centred = static_cast<double>(2 * at[1 + axis] + 1 - size[axis]);
        visit(at, {at[0], at[rank + 1], rank - 1 - axis}, size[axis] == 1 ? 0 : centred / steps);
      }
    });
  };
  for_each_term(
      [&](const Dims& at, const Dims& entry, double base) { grid[at] += theta[entry] * base; });
  Sampled result = grid_sample(input, grid, grad_output,
                               {.mode = options.mode,
                                .padding = options.padding,
                                .align_corners = options.align_corners,
                                .fill = options.fill,
                                .prefilter = options.prefilter});
  Values grad_theta(theta.shape);
  for_each_term([&](const Dims& at, const Dims& entry, double base) {
    grad_theta[entry] += result.grad_grid[at] * base;
  });
  result.grad_grid = grad_theta;
  return result;
}

}  // namespace voxlane::testing::reference
