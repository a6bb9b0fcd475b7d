#include "resize/convolution.h"

#include <cmath>
#include <new>
#include <numeric>

#include "core/boundary.h"

namespace voxlane::resizing {
namespace {

/// Each output near an end has weights of its own in a merged table, so that grows as the square of
/// this: 512 KiB in float64.
constexpr int64_t max_merged_taps = 256;

/// The same convolution with at most `2 * size + 1` taps. Further ones read what a nearer one does.
Convolution shortened(const Convolution& c, int64_t size) {
  const AxisBoundary boundary = boundary_of(c.boundary, size);
  const bool repeats = boundary.taps == Fold::mirror || boundary.taps == Fold::wrap;
  const int64_t count = repeats ? static_cast<int64_t>(boundary.period) : 2 * size + 1;
  if (std::ssize(c.weights) <= count) return c;
  Convolution result{-(count / 2), std::vector<double>(count), c.boundary};
  for (int64_t at = c.first - result.first; const double weight : c.weights) {
    result.weights[repeats ? at - floor_div(at, count) * count
                           : std::clamp<int64_t>(at, 0, count - 1)] += weight;
    ++at;
  }
  return result;
}

/// What some taps read.
std::vector<int32_t> folded_taps(Range taps, Boundary boundary, int64_t size) {
  const AxisBoundary axis = boundary_of(boundary, size);
  std::vector<int32_t> inputs;
  inputs.reserve(taps.size());
  for (int64_t tap = taps.begin; tap < taps.end; ++tap)
    inputs.push_back(Range{0, size}.contains(tap) ? tap : fold_tap(axis, tap).value_or(reads_fill));
  return inputs;
}

/// A table of the axis itself, in which taps that fold onto one element share a weight. That takes
/// any boundary but `wrap`, and a fill of zero.
TapTable merged(const Convolution& c, int64_t size, DType real) {
  const int64_t taps = std::ssize(c.weights);
  const int64_t radius = -c.first;
  const std::vector<int32_t> before = folded_taps({-radius, 0}, c.boundary, size);
  const std::vector<int32_t> after = folded_taps({size, size + radius}, c.boundary, size);
  TapTable table(size, size, real);
  table.reserve(size, std::min(size, taps) * std::min(size, taps));
  std::vector<double> weights;
  for (int64_t output = 0; output < size; ++output) {
    const Range span{std::max<int64_t>(output - radius, 0), std::min(output + radius + 1, size)};
    if (span.size() == 2 * radius + 1) {
      table.append(span.begin, c.weights);
      table.repeat(size - span.end);
      output += size - span.end;
      continue;
    }
    weights.assign(span.size(), 0);
    for (int64_t tap = output - radius; const double weight : c.weights) {
      const int64_t input = tap < 0 ? before[tap + radius] : (tap < size ? tap : after[tap - size]);
      if (input != reads_fill) weights[input - span.begin] += weight;
      ++tap;
    }
    table.append(span.begin, weights);
  }
  return table;
}

/// A table of the axis with its margins.
TapTable unfolded(const Convolution& c, int64_t size, int64_t outputs, DType real) {
  const int64_t inputs = outputs + std::ssize(c.weights) - 1;
  if (inputs > std::numeric_limits<int32_t>::max()) throw std::bad_alloc();
  TapTable table(inputs, outputs, real);
  table.reserve(outputs, std::ssize(c.weights));
  table.append(0, c.weights);
  table.repeat(outputs - 1);
  table.unfold(folded_taps({c.first, c.first + inputs}, c.boundary, size));
  return table;
}

/// Whether the transpose of a convolution is the same one with its weights in reverse.
bool transposes_by_reversal(const Convolution& c) {
  const bool is_even = std::equal(c.weights.begin(), c.weights.end(), c.weights.rbegin());
  return c.boundary == Boundary::wrap || c.boundary == Boundary::fill ||
         (c.boundary == Boundary::mirror_edge && is_even);
}

}  // namespace

// The m-th derivative of g(x) = exp(-x^2 / 2 s^2) is (-1 / s)^m He_m(x / s) g(x), with Hermite's
// polynomials He. A convolution reads it backwards, which takes the sign away.
Convolution gaussian(double sigma, int order, int64_t radius, Boundary boundary) {
  Convolution c{-radius, std::vector<double>(2 * radius + 1), boundary};
  const auto scaled = [&](size_t tap) {
    return static_cast<double>(c.first + static_cast<int64_t>(tap)) / sigma;
  };
  for (size_t tap = 0; tap < c.weights.size(); ++tap)
    c.weights[tap] = std::exp(-0.5 * scaled(tap) * scaled(tap));
  const double scale = std::pow(sigma, -order) / std::reduce(c.weights.begin(), c.weights.end());
  for (size_t tap = 0; tap < c.weights.size(); ++tap) {
    double hermite = 1;
    double lower = 0;
    for (int m = 0; m < order; ++m)
      lower = std::exchange(hermite, scaled(tap) * hermite - m * lower);
    c.weights[tap] *= hermite * scale;
  }
  return c;
}

TapTable table_for(const Convolution& convolution, int64_t size, bool fills_with_zero, DType real) {
  const Convolution c = shortened(convolution, size);
  const int64_t taps = std::ssize(c.weights);
  const bool can_merge =
      c.boundary != Boundary::wrap && (c.boundary != Boundary::fill || fills_with_zero);
  const bool merges = taps == 1 || (can_merge && std::min(taps, size) <= max_merged_taps);
  return merges ? merged(c, size, real) : unfolded(c, size, size, real);
}

int64_t transposed_outputs(const Convolution& convolution, int64_t size) {
  const int64_t taps = std::ssize(shortened(convolution, size).weights);
  const bool is_direct =
      transposes_by_reversal(convolution) || std::min(taps, size) <= max_merged_taps;
  return is_direct ? size : size + taps - 1;
}

TapTable transposed_table_for(const Convolution& convolution, int64_t size, DType real) {
  if (transposes_by_reversal(convolution)) {
    Convolution reversed = convolution;
    std::ranges::reverse(reversed.weights);
    return table_for(reversed, size, true, real);
  }
  Convolution c = shortened(convolution, size);
  const int64_t outputs = transposed_outputs(convolution, size);
  if (outputs == size) return merged(c, size, real).transposed();
  std::ranges::reverse(c.weights);
  return unfolded({size - outputs, std::move(c.weights), Boundary::fill}, size, outputs, real);
}

TapTable folding_table(const Convolution& convolution, int64_t size, DType real) {
  const int64_t taps = transposed_outputs(convolution, size);
  if (taps == size) return {};
  const int64_t first = shortened(convolution, size).first;
  const std::vector<int32_t> element_of =
      folded_taps({first, first + taps}, convolution.boundary, size);
  std::vector<int32_t> by_element(taps);
  std::iota(by_element.begin(), by_element.end(), 0);
  std::ranges::stable_sort(by_element, {}, [&](int32_t tap) { return element_of[tap]; });

  TapTable table(taps, size, real);
  const std::vector<double> ones(taps - size + 1, 1);
  for (int64_t element = 0, end = 0; element < size; ++element) {
    const int64_t begin = end;
    while (end < taps && element_of[by_element[end]] == element) ++end;
    table.append(begin, std::span(ones).first(end - begin));
  }
  table.unfold(std::move(by_element));
  return table;
}

}  // namespace voxlane::resizing
