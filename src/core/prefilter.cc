#include "core/prefilter.h"

namespace voxlane {
namespace {

bool has_margin(Boundary boundary) {
  return boundary == Boundary::fill || boundary == Boundary::clamp;
}

/// Gauss and Jordan's elimination, for `count` equations whose right-hand sides follow their
/// unknowns. The pivots of a spline's equations are large enough as they stand.
template <class Matrix>
void solve(Matrix& rows, int count) {
  for (int pivot = 0; pivot < count; ++pivot) {
    const double scale = 1 / rows[pivot][pivot];
    for (double& entry : rows[pivot]) entry *= scale;
    for (int row = 0; row < count; ++row) {
      const double factor = rows[row][pivot];
      if (row == pivot || factor == 0) continue;
      for (size_t i = pivot; i < rows[row].size(); ++i) rows[row][i] -= factor * rows[pivot][i];
    }
  }
}

constexpr int max_reach = max_taps / 2;
/// By the depth in a margin, and then by the distance from that end of the axis: one coefficient's
/// share of the other. The last row is for all that lies beyond the margin.
using Shares = std::array<std::array<double, max_reach>, spline_margin + 1>;

// In the margins of an axis of `own` elements, the spline equals its value at the nearer end, or
// else the fill, taken as 0. Those equations give the margins' coefficients from the axis's own.
Shares shares_of(const Filter& filter, Boundary boundary, int own) {
  const bool clamps = boundary != Boundary::fill;
  constexpr int most = 2 * spline_margin + max_reach;
  const int count = 2 * spline_margin + own;
  const AxisBoundary rule = boundary_of(periodic(boundary), count);
  const auto weights = filter.weights_at(0);
  std::array<std::array<double, most + max_reach>, most> rows{};
  for (int row = 0; row < count; ++row) {
    const auto add_value_at = [&](int element, double sign) {
      for (int tap = 0; tap <= 2 * filter.lead(); ++tap)
        rows[row][fold_tap(rule, element + tap - filter.lead()).value_or(0)] += sign * weights[tap];
    };
    const int end = std::clamp(row, spline_margin, spline_margin + own - 1);
    if (row == end) {
      rows[row][row] = rows[row][most + row - spline_margin] = 1;
      continue;
    }
    add_value_at(row, 1);
    if (clamps) add_value_at(end, -1);
  }
  solve(rows, count);
  Shares shares{};
  for (int depth = 0; depth < spline_margin; ++depth)
    std::copy_n(&rows[spline_margin - 1 - depth][most], max_reach, shares[depth].begin());
  if (clamps) shares.back() = shares[spline_margin - 1];
  return shares;
}

}  // namespace

Boundary periodic(Boundary boundary) {
  switch (boundary) {
    case Boundary::wrap: return boundary;
    case Boundary::clamp:
    case Boundary::mirror_edge: return Boundary::mirror_edge;
    default: return Boundary::mirror_centre;
  }
}

SplineFilterOptions prefilter_options(int degree, Boundary boundary, double fill) {
  const int margin = has_margin(boundary) ? spline_margin : 0;
  return {.order = degree, .boundary = boundary, .margin = margin, .crop = margin, .fill = fill};
}

Margin::Margin(const Filter& filter, Boundary boundary, int64_t size) {
  if (filter.degree == 0 || !has_margin(boundary)) return;
  size_ = size;
  taps_ = filter.taps;
  reach_ = filter.lead() + 1;
  clamps_ = boundary != Boundary::fill;

  const auto own = static_cast<int>(std::min<int64_t>(size, reach_));
  const Shares shares = shares_of(filter, boundary, own);
  const auto folded = [&](int64_t first) {
    const double start = std::clamp(static_cast<double>(first), starts().least, starts().most);
    Folded result{static_cast<int64_t>(start), {}};
    for (int tap = 0; tap < taps_; ++tap) {
      const int64_t index = first + tap;
      const int64_t depth = std::max(-1 - index, index - size);
      if (depth < 0) result.shares[index - result.first][tap] = 1;
      for (int i = 0; depth >= 0 && i < own; ++i) {
        result.shares[(index < 0 ? i : size - 1 - i) - result.first][tap] =
            shares[std::min<int64_t>(depth, spline_margin)][i];
      }
    }
    return result;
  };
  before_.reserve(spline_margin + taps_);
  after_.reserve(spline_margin + taps_);
  for (int i = 0; i < spline_margin + taps_; ++i) {
    before_.push_back(folded(-1 - i));
    after_.push_back(folded(size + spline_margin - i));
  }
}

}  // namespace voxlane
