#include "resize/points.h"

#include <limits>
#include <new>
#include <numeric>

#include "core/point_boundary.h"
#include "core/prefilter.h"

namespace voxlane::resizing {
namespace {

/// The taps of one point, after the boundary has folded them.
struct Stencil {
  /// Where the point itself lies by then.
  double x = 0;
  std::array<int32_t, max_taps> inputs{};
  std::array<double, max_taps> weights{};
};

class AxisSampler {
 public:
  AxisSampler(const AxisPoints& points, int64_t inputs, const Sampling& sampling)
      : points_(points),
        sampling_(sampling),
        taps_(sampling.filter.taps),
        to_cell_(sampling.filter.cell == Cell::below ? 0 : 0.5),
        inputs_(inputs),
        boundary_(point_boundary(sampling.boundary, inputs, sampling.filter)),
        margin_(sampling.has_margin ? Margin(sampling.filter, sampling.boundary, inputs)
                                    : Margin()),
        inside_{0, points.size} {
    // Points move one way, so those outside lie at the ends.
    while (!inside_.empty() && is_outside(inside_.begin)) ++inside_.begin;
    while (!inside_.empty() && is_outside(inside_.end - 1)) --inside_.end;
  }

  Range inside() const { return inside_; }

  /// Sums the weights of taps that fold onto one element. That gives a table of the axis itself
  /// unless the taps wrap, turn back or read a fill.
  std::optional<TapTable> merged() const {
    TapTable table = start_table(inputs_);
    Range before;
    for (int64_t output = inside_.begin; output < inside_.end; ++output) {
      // Most points are far from the ends, and have nothing to fold or merge.
      const double x = position_of(output);
      if (x >= taps_ && x <= boundary_.last - taps_) {
        const auto cell = static_cast<int64_t>(x + to_cell_);
        const int64_t first = cell - sampling_.filter.lead();
        if (first < before.begin || first + taps_ < before.end) return std::nullopt;
        const auto weights = sampling_.filter.weights_at(x - static_cast<double>(cell));
        table.append(first, std::span(weights).first(taps_));
        before = {first, first + taps_};
        continue;
      }
      const Stencil stencil = stencil_of(output);
      Range span{inputs_, 0};
      for (const int64_t input : std::span(stencil.inputs).first(taps_)) {
        if (input == reads_fill && !sampling_.fills_with_zero) return std::nullopt;
        if (input != reads_fill)
          span = {std::min(span.begin, input), std::max(span.end, input + 1)};
      }
      if (span.size() > taps_ || span.begin < before.begin || span.end < before.end)
        return std::nullopt;
      std::array<double, max_taps> weights{};
      for (int tap = 0; tap < taps_; ++tap) {
        if (stencil.inputs[tap] != reads_fill)
          weights[stencil.inputs[tap] - span.begin] += stencil.weights[tap];
      }
      table.append(span.begin, std::span(weights).first(span.size()));
      before = span;
    }
    return table;
  }

  /// Lists the elements in the order in which the points pass them, and gives a table of that list.
  TapTable unfolded() const {
    std::vector<int32_t> list;
    std::vector<std::pair<int32_t, bool>> places;
    places.reserve(inside_.size());
    int64_t first = 0;
    double last_x = -std::numeric_limits<double>::infinity();
    bool descends = false;
    for (int64_t output = inside_.begin; output < inside_.end; ++output) {
      Stencil stencil = stencil_of(output);
      if (stencil.x != last_x) descends = stencil.x < std::exchange(last_x, stencil.x);
      const auto inputs = std::span(stencil.inputs).first(taps_);
      if (descends) std::ranges::reverse(inputs);
      first = extend(list, first, inputs, descends ? -1 : 1);
      if (std::ssize(list) > std::numeric_limits<int32_t>::max()) throw std::bad_alloc();
      places.emplace_back(first, descends);
    }

    TapTable table = start_table(std::ssize(list));
    for (int64_t output = inside_.begin; const auto& [place, reversed] : places) {
      Stencil stencil = taps_ == 1 ? Stencil{.weights = {1}} : stencil_of(output++);
      const auto weights = std::span(stencil.weights).first(taps_);
      if (reversed) std::ranges::reverse(weights);
      table.append(place, weights);
    }
    table.unfold(std::move(list));
    return table;
  }

 private:
  /// Makes the list end with `inputs`, from `first` or later on, and returns where they start.
  static int64_t extend(std::vector<int32_t>& list, int64_t first, std::span<const int32_t> inputs,
                        int direction) {
    // To skip the elements between two stencils costs a call, or as much as copying a cache line.
    constexpr int max_bridged = cache_line / sizeof(float);
    while (!std::equal(list.begin() + first, list.end(), inputs.begin())) ++first;
    if (first == std::ssize(list) && first > 0 && std::min(list.back(), inputs[0]) != reads_fill) {
      const int gap = (inputs[0] - list.back()) * direction - 1;
      for (int i = 0; i < gap && gap <= max_bridged; ++i, ++first)
        list.push_back(list.back() + direction);
    }
    list.insert(list.end(), inputs.begin() + (std::ssize(list) - first), inputs.end());
    return first;
  }

  TapTable start_table(int64_t inputs) const {
    TapTable table(inputs, inside_.size(), sampling_.real, !sampling_.filter.blends());
    table.reserve(inside_.size(), inside_.size() * taps_);
    return table;
  }

  /// SciPy counts from the start of a margin, and on a long axis that rounding shows.
  double position_of(int64_t output) const {
    const double x = position(points_, output);
    return margin_.exists() ? (x + spline_margin) - spline_margin : x;
  }

  bool is_outside(int64_t output) const {
    const Stencil stencil = stencil_of(output);
    return std::ranges::count(std::span(stencil.inputs).first(taps_), reads_fill) == taps_;
  }

  Stencil stencil_of(int64_t output) const {
    Stencil stencil{position_of(output)};
    // Folding takes longer than all the rest, and leaves alone what lies inside.
    if (stencil.x < 0 || stencil.x > boundary_.last) {
      const std::optional<double> folded = fold_point(boundary_, stencil.x);
      stencil.inputs.fill(reads_fill);
      if (!folded) return stencil;
      stencil.x = *folded;
    }
    const auto cell = static_cast<int64_t>(std::floor(stencil.x + to_cell_));
    stencil.weights = sampling_.filter.weights_at(stencil.x - static_cast<double>(cell));
    int64_t first = cell - sampling_.filter.lead();
    if (margin_.is_read(first)) {
      const Margin::Folded& folded = margin_.fold(first);
      const std::array given = stencil.weights;
      for (int tap = 0; tap < taps_; ++tap)
        stencil.weights[tap] =
            std::inner_product(given.begin(), given.end(), folded.shares[tap].begin(), 0.0);
      first = folded.first;
      const double rest = 1 - std::reduce(stencil.weights.begin(), stencil.weights.end());
      if (boundary_.masks()) stencil.weights[first < 0 ? 0 : taps_ - 1] = rest;
    }
    for (int tap = 0; tap < taps_; ++tap) {
      const int64_t input = first + tap;
      stencil.inputs[tap] = Range{0, inputs_}.contains(input)
                                ? input
                                : fold_tap(boundary_, input).value_or(reads_fill);
    }
    return stencil;
  }

  AxisPoints points_;
  const Sampling& sampling_;
  int taps_;
  /// Added to a point before it is rounded down.
  double to_cell_;
  int64_t inputs_;
  AxisBoundary boundary_;
  Margin margin_;
  Range inside_;
};

}  // namespace

bool keeps_elements(const AxisPoints& points, int64_t inputs) {
  const int64_t last = inputs - 1;
  return points.size == inputs && position(points, 0) == 0 &&
         position(points, last) == static_cast<double>(last);
}

SampledAxis sample_axis(const AxisPoints& points, int64_t inputs, const Sampling& sampling) {
  const AxisSampler sampler(points, inputs, sampling);
  std::optional<TapTable> table = sampler.merged();
  return {sampler.inside(), table ? std::move(*table) : sampler.unfolded()};
}

}  // namespace voxlane::resizing
