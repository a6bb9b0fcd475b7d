#pragma once

// Where the taps of each of Resize's modes lie. A mode is only a way to fill a table.

#include "resize/tap_table.h"
#include "voxlane/mode.h"

namespace voxlane::resizing {

constexpr bool is_nearest(Mode mode) {
  return mode == Mode::nearest || mode == Mode::nearest_exact;
}

/// So many inputs for so many outputs.
struct Ratio {
  int64_t inputs = 0;
  int64_t outputs = 0;
};

struct Axis {
  int64_t inputs = 1;
  int64_t outputs = 1;
  /// The scale that the caller gave, which then sets the step; otherwise 0.
  double scale = 0;
  /// If it is given, nearest finds the input under each centre from it, with no rounding.
  Ratio exact_step{};

  /// The inputs between one output and the next.
  template <class Real>
  Real step(bool align_corners) const {
    if (align_corners) return outputs > 1 ? Real(inputs - 1) / Real(outputs - 1) : 0;
    return scale > 0 ? Real(1 / scale) : Real(inputs) / Real(outputs);
  }
};

struct Method {
  Mode mode = Mode::linear;
  bool align_corners = false;
  bool antialias = false;
  /// OpenCV's area filter keeps to two taps on every axis unless all of them shrink.
  bool two_tap_area = false;
  /// PyTorch has two kernels for nearest, and picks one by shape and layout. The vectorised one
  /// finds indices in float32 whatever the data, and ignores the scale when an axis keeps or
  /// doubles its size.
  bool vectorised_nearest = false;
  /// Its CUDA kernels find them as the vectorised one does, but follow the scale, except on an axis
  /// of an image that keeps its size.
  bool cuda_nearest = false;
  bool is_image = false;
  /// In which the other kernel finds them.
  DType index_type = DType::float32;
  DType real = DType::float32;
};

/// For a mode that is not a spline.
TapTable table_for(const Axis& axis, const Method& method);

}  // namespace voxlane::resizing
