#include "resize/slices.h"

namespace voxlane::resizing {
namespace {

// Halves round differently from the whole, so these depend on no machine.

/// In elements. With fewer, starting the passes takes as long as running them.
constexpr int64_t min_slice = 1 << 12;
/// Two planes of a CT scan, which the last-level cache holds for each of its cores.
constexpr int64_t max_slice = 1 << 19;
/// With fewer, threads would wait for the last one.
constexpr int64_t min_slices = 16;

bool works_along(const SplineProblem& spline, int axis) {
  const auto is_there = [&](int64_t own) { return spline.problem.order.spatial_axis(own) == axis; };
  return !spline.problem.tables[axis].is_identity() ||
         std::ranges::any_of(spline.prefilter.axes, is_there);
}

/// A slice keeps the innermost axes of both tensors, or it would use a part of each cache line.
Extents slice_extents(const SplineProblem& spline) {
  const Problem& problem = spline.problem;
  Extents slice = problem.input.extents;
  for (int axis = 0; axis < box_rank; ++axis) {
    const bool is_kept = works_along(spline, axis) || axis == problem.input.innermost() ||
                         axis == problem.output.innermost();
    if (!is_kept && volume(slice) / slice[axis] >= min_slice) slice[axis] = 1;
  }
  return slice;
}

/// The work along the box axes that are `chosen`.
template <class Chosen>
SplineProblem part_of(const SplineProblem& whole, const Chosen& chosen, const Box& from,
                      const Box& to) {
  SplineProblem part = whole;
  Problem& problem = part.problem;
  problem.input = from;
  problem.output = to;
  for (int axis = 0; axis < box_rank; ++axis) {
    if (!chosen(axis)) problem.tables[axis] = {};
  }
  problem.passes = order_passes(problem);
  part.prefilter.axes = {};
  for (const int64_t axis : whole.prefilter.axes) {
    if (chosen(problem.order.spatial_axis(axis))) part.prefilter.axes.push_back(axis);
  }
  return part;
}

/// One half is the lines along `line_axis`, and the other the planes across them.
std::optional<Halves> halves_of(const SplineProblem& whole, int line_axis, bool lines_first) {
  const Box& from = whole.problem.input;
  const Box& to = whole.problem.output;
  const auto is_first = [=](int axis) { return (axis == line_axis) == lines_first; };
  // It holds values and no coefficients, so it needs no more precision than the tensors have.
  const DType dtype = real_for(from.dtype, to.dtype);
  Extents extents{};
  bool fits = to.dtype == dtype;
  for (int axis = 0; axis < box_rank; ++axis) {
    extents[axis] = (is_first(axis) ? to : from).extents[axis];
    fits &= extents[axis] <= to.extents[axis];
  }
  const auto prefilters_later = [&](int64_t axis) {
    return !is_first(whole.problem.order.spatial_axis(axis));
  };
  // A prefilter reads its whole slice before any of that is written.
  const bool in_output = fits && std::ranges::any_of(whole.prefilter.axes, prefilters_later);
  if (!in_output && volume(extents) > volume(from.extents)) return std::nullopt;

  const Box between =
      in_output ? Box{nullptr, dtype, extents, to.strides} : dense_box(dtype, extents);
  Halves halves{part_of(whole, is_first, from, between),
                part_of(whole, std::not_fn(is_first), between, to), in_output};
  for (const SplineProblem* half : {&halves.first, &halves.second}) {
    if (!half->prefilter.axes.empty() && !can_slice(*half)) return std::nullopt;
  }
  return halves;
}

}  // namespace

bool can_slice(const SplineProblem& spline) {
  const int64_t elements = volume(slice_extents(spline));
  return elements <= max_slice && volume(spline.problem.input.extents) >= min_slices * elements;
}

std::optional<Halves> halves_of(const SplineProblem& spline) {
  const Extents& inputs = spline.problem.input.extents;
  const Extents& outputs = spline.problem.output.extents;
  int axes = 0;
  for (int axis = 0; axis < box_rank; ++axis) axes += works_along(spline, axis) ? 1 : 0;
  if (axes < 3 || volume(inputs) < min_slices * min_slice) return std::nullopt;

  const double growth = static_cast<double>(volume(outputs)) / static_cast<double>(volume(inputs));
  for (int axis = 0; axis < box_rank; ++axis) {
    if (!works_along(spline, axis)) continue;
    // Planes cost more for each element than lines do, and they fault in pages of their own.
    const double own = static_cast<double>(outputs[axis]) / static_cast<double>(inputs[axis]);
    const bool lines_first = own < std::min(1.0, growth / own);
    for (const bool choice : {lines_first, !lines_first}) {
      if (std::optional<Halves> halves = halves_of(spline, axis, choice)) return halves;
    }
  }
  return std::nullopt;
}

SlicedSpline slice(SplineProblem spline, Tuning tuning, Machine machine) {
  const Extents extents = slice_extents(spline);
  Box data = spline.problem.input;
  Box& output = spline.problem.output;
  LoopNest slices;
  for (int axis = 0; axis < box_rank; ++axis) {
    if (extents[axis] == data.extents[axis]) continue;
    slices.push({data.extents[axis], data.strides[axis], output.strides[axis]});
    data.extents[axis] = output.extents[axis] = 1;
    data.strides[axis] = output.strides[axis] = 0;
  }
  const BoxOrder order = spline.problem.order;
  const Box coefficients = spline.problem.input = dense_box(spline.problem.real, extents);
  tuning.threads = machine.threads = 1;
  // Strips of the whole cache mostly span the slice, and so read it in order. That saves 5 to 10%.
  tuning.cache_bytes = 8 * machine.cache_bytes;
  return {
      slices,
      data.dtype,
      output.dtype,
      SplineFilter(desc_of(data, order), spline.prefilter, desc_of(coefficients, order), tuning),
      Resampler(std::move(spline.problem), machine),
      round_up(volume(extents) * size_of(coefficients.dtype), cache_line)};
}

int64_t SlicedSpline::scratch_bytes() const {
  return coefficient_bytes +
         std::max(static_cast<int64_t>(prefilter.workspace_bytes()), resampler.scratch_bytes());
}

Box dense_box(DType dtype, const Extents& extents) {
  Box box = Box::dense(nullptr, dtype, extents);
  for (int axis = 0; axis < box_rank; ++axis) {
    if (extents[axis] == 1) box.strides[axis] = 0;
  }
  return box;
}

TensorDesc desc_of(const Box& box, const BoxOrder& order) {
  return {box.dtype, order.restore(box.extents), order.restore(box.strides)};
}

}  // namespace voxlane::resizing
