#include "line_filter/geometry.h"

#include <cmath>

#include "core/prefilter.h"

namespace voxlane::filtering {
namespace {

/// Nothing but the margins.
LineFilter extension(int64_t length, int64_t before, int64_t after, Boundary boundary,
                     double fill) {
  LineFilter filter{.inputs = {before, before + length}, .outputs = {}, .fill = fill};
  const AxisBoundary rule = boundary_of(boundary, length);
  for (const Range margin : {Range{-before, 0}, Range{length, length + after}}) {
    for (int64_t tap = margin.begin; tap < margin.end; ++tap) {
      const std::optional<int64_t> source = fold_tap(rule, tap);
      filter.margins.push_back({before + tap, source ? before + *source : LineFilter::from_fill});
    }
  }
  return filter;
}

/// The start of a recursion at `first` that had come from far outside, in steps of `direction`:
/// (1 - pole) times the sum of pole^k x[first - k direction]. The smallest terms come first.
std::vector<Term> run_up(const AxisBoundary& rule, int64_t first, int direction, double pole,
                         double negligible) {
  std::vector<Term> terms;
  double power = 1;
  for (int64_t tap = first; std::abs(power) > negligible; tap -= direction, power *= pole) {
    const int64_t index = fold_tap(rule, tap).value_or(0);
    auto term = std::ranges::find(terms, index, &Term::index);
    if (term == terms.end()) term = terms.insert(terms.begin(), {index, 0});
    term->weight += (1 - pole) * power;
  }
  return terms;
}

}  // namespace

size_t LineFilter::table_bytes() const {
  size_t terms = mean.excess.size();
  for (const Recursion& recursion : recursions) terms += recursion.start.size();
  return margins.size() * sizeof(Margin) + terms * sizeof(Term);
}

LineFilter identity(int64_t length) { return {{0, length}, {0, length}}; }

LineFilter spline_prefilter(int64_t length, const Spline& spline, DType real) {
  LineFilter filter = extension(length, spline.margin, spline.margin, spline.boundary, spline.fill);
  const int64_t last = filter.extended() - 1;
  filter.outputs = {spline.crop, last + 1 - spline.crop};
  if (last == 0) return filter;

  const Boundary boundary = periodic(spline.boundary);
  const AxisBoundary rule = boundary_of(boundary, last + 1);
  const double negligible = real == DType::float64 ? 0x1p-55 : 0x1p-26;
  for (const double pole : poles_of(spline.order)) {
    filter.recursions.push_back({pole, false, run_up(rule, 0, 1, pole, negligible)});
    // Under a mirror, what the first recursion leaves is not symmetric, but the result is. The
    // start follows from y[last + 1] = y[last] about an edge, or y[last - 1] about a centre.
    std::vector<Term> start{{last, 1}};
    if (boundary == Boundary::mirror_centre) {
      start = {{last - 1, pole / (1 + pole)}, {last, 1 / (1 + pole)}};
    } else if (boundary == Boundary::wrap) {
      start = run_up(rule, last, -1, pole, negligible);
    }
    filter.recursions.push_back({pole, true, std::move(start)});
  }
  return filter;
}

LineFilter box_mean(int64_t length, int64_t size, int64_t lead, Boundary boundary, double fill) {
  // The excess is whole periods, or else copies of what lies at each end of the extended line.
  const bool repeats = boundary != Boundary::fill && boundary != Boundary::clamp;
  const AxisBoundary rule = boundary_of(boundary, length);
  const auto period = static_cast<int64_t>(rule.period);
  const auto bounded = [&](int64_t reach) {
    return repeats ? reach % period : std::min(reach, length);
  };
  const int64_t trail = size - 1 - lead;
  const int64_t before = bounded(lead);
  const int64_t after = bounded(trail);

  LineFilter filter = extension(length, before, after, boundary, fill);
  filter.outputs = {0, length};
  filter.mean = {size, before + 1 + after};
  const auto add_excess = [&](int64_t index, int64_t count) {
    if (count > 0) filter.mean.excess.push_back({index, static_cast<double>(count)});
  };
  if (!repeats) {
    add_excess(0, lead - before);
    add_excess(filter.extended() - 1, trail - after);
  } else if (const int64_t periods = (size - filter.mean.width) / period; periods > 0) {
    for (int64_t tap = 0; tap < period; ++tap) {
      add_excess(before + fold_tap(rule, tap).value_or(0), periods);
    }
  }
  return filter;
}

}  // namespace voxlane::filtering
