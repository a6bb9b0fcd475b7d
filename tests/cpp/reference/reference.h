#pragma once

// Each operator as plainly as it can be written, in float64. Nothing here is shared with a kernel.
// Each function goes forward and, with `grad_output`, backward.

#include "support/tensor.h"

namespace voxlane::testing::reference {

struct Sampled {
  Values output;
  Values grad_input;
  Values grad_grid;
};

Sampled grid_sample(const Values& input, const Values& grid, const Values& grad_output,
                    const GridSampleOptions& options);

/// Forward alone. `grid` holds pixels in `ij` order, with as many axes as the input has.
Values mapped_sample(const Values& input, const Values& grid, const MappedSampleOptions& options);

/// `grad_grid` is theta's gradient. The output has the shape of `grad_output`.
Sampled affine_sample(const Values& input, const Values& theta, const Values& grad_output,
                      const AffineSampleOptions& options);

/// How much each input (column) adds to each output (row) of one axis. `scale` is 0 if not given.
Values resize_matrix(int64_t inputs, int64_t outputs, double scale, const ResizeOptions& options);

/// Multiplies one axis by a matrix, or by its transpose.
Values multiply_axis(const Values& values, int axis, const Values& matrix, bool transposed);

/// Cuts an axis, or extends it by the fill.
Values with_length(const Values& values, int axis, int64_t length, double fill_value);

/// Like `resize_matrix`, for one axis of a filter. A last column holds the share of the fill.
Values spline_matrix(int64_t inputs, const SplineFilterOptions& options);
Values box_matrix(int64_t inputs, int64_t size, int64_t origin, Boundary boundary);
Values gaussian_matrix(int64_t inputs, double sigma, int64_t order, int64_t radius,
                       Boundary boundary);
/// With the prefilter, if there is one.
Values points_matrix(int64_t inputs, const AxisPoints& points, const AxisSampleOptions& options);
/// `multiply_axis` for those.
Values filter_axis(const Values& values, int axis, const Values& matrix, double fill,
                   bool transposed);

struct Pooled {
  Values output;
  Values indices;
};

/// For (N, C, spatial...) and one value per axis in each list. Nothing if a window is empty or
/// there is no window.
std::optional<Pooled> max_pool(const Values& input, const MaxPoolOptions& options);
Values max_pool_backward(const Values& grad_output, const Values& indices, const Dims& input_shape);

/// Keys' cubic convolution kernel.
double cubic_kernel(double x, double a);

}  // namespace voxlane::testing::reference
