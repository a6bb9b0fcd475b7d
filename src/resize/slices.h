#pragma once

// A spline's prefilter commutes with the tables of the other axes. So a plane can be filtered and
// resampled in one go, and its coefficients need never leave the cache.

#include <optional>

#include "resize/resampler.h"
#include "voxlane/spline_filter.h"

namespace voxlane::resizing {

/// A prefilter and the tables that follow it. The problem's input is the data.
struct SplineProblem {
  Problem problem;
  SplineFilterOptions prefilter;
};

/// Whether the axes that it leaves alone cut it into enough slices of a good size.
bool can_slice(const SplineProblem& spline);

/// The same work in two parts, each of which can be sliced or has no prefilter.
struct Halves {
  SplineProblem first;
  SplineProblem second;
  /// Whether what lies between them is kept in the output. Otherwise it is dense, and has no more
  /// elements than the input.
  bool in_output;
};

std::optional<Halves> halves_of(const SplineProblem& spline);

/// The plans for one slice, on one thread.
struct SlicedSpline {
  LoopNest slices;
  DType data_type;
  DType output_type;
  SplineFilter prefilter;
  Resampler resampler;
  /// They start the scratch memory, and that of the plans follows.
  int64_t coefficient_bytes;

  int64_t scratch_bytes() const;
  size_t table_bytes() const { return prefilter.table_bytes() + resampler.table_bytes(); }
};

SlicedSpline slice(SplineProblem spline, Tuning tuning, Machine machine);

/// A dense box with the stride 0 on each axis of one element, as an operand has.
Box dense_box(DType dtype, const Extents& extents);
TensorDesc desc_of(const Box& box, const BoxOrder& order);

}  // namespace voxlane::resizing
