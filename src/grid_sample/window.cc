// A window of affine sampling. Points keep their coordinates in the whole input, so all that is new
// is to bound the elements that they read.

#include "core/window.h"

#include <cmath>

#include "grid_sample/sampler.h"

namespace voxlane {
namespace sampling {
namespace {

/// The taps of a window's points on one axis, before they are folded. Not finite if the points are
/// not.
Interval taps_reached(const Problem& problem, const AffineRow& row, const Window& window) {
  Interval reach{row.start, row.start};
  double magnitude = std::abs(row.start);
  for (int along = 0; along < problem.rank; ++along) {
    const double first =
        static_cast<double>(window.start[along]) - centre(problem.whole_size[along]);
    const double last = first + static_cast<double>(window.size[along] - 1);
    const double a = first * row.factors[along];
    const double b = last * row.factors[along];
    reach = {reach.least + std::min(a, b), reach.most + std::max(a, b)};
    magnitude += std::max(std::abs(a), std::abs(b));
  }
  // The kernel's rounding, which reflection adds to, may move a point into the next cell.
  const double slack = (magnitude + 1) * 0x1p-20;
  const double lead = problem.filter.lead();
  return {std::floor(reach.least - slack) - lead, std::floor(reach.most + slack) + 1 + lead};
}

/// The elements that the boundary sends those taps to.
Range elements_read(const Problem& problem, int64_t size, Interval taps) {
  const auto last = static_cast<double>(size - 1);
  if (!std::isfinite(taps.most - taps.least)) return {0, size};
  const AxisBoundary boundary = boundary_of(problem.boundary, size);
  if (boundary.taps == Fold::mirror || boundary.taps == Fold::wrap) {
    if (taps.most - taps.least >= boundary.period || std::abs(taps.least) > 0x1p22)
      return {0, size};
    Interval folded{last, 0};
    for (auto tap = static_cast<int64_t>(taps.least); tap <= static_cast<int64_t>(taps.most);
         ++tap) {
      const auto index = static_cast<double>(*fold_tap(boundary, tap));
      folded = {std::min(folded.least, index), std::max(folded.most, index)};
    }
    taps = folded;
  }
  // At an edge, a whole stencil's worth is loaded even where some of it is masked.
  const int64_t stencil = std::min<int64_t>(problem.filter.taps, size);
  return {std::min(static_cast<int64_t>(std::clamp(taps.least, 0.0, last)), size - stencil),
          std::max(static_cast<int64_t>(std::clamp(taps.most, 0.0, last)) + 1, stencil)};
}

class WindowSampler final : public Forward, public Windowed {
 public:
  WindowSampler(const TensorDesc& whole, const ConstTensorView& theta, const Dims& size,
                const AffineSampleOptions& options, const Window& window, const Tuning& tuning,
                DType output_dtype)
      : Forward("affine_sample", whole, {.desc = theta.desc, .affine_size = size},
                as_grid_options(options), output_dtype, tuning) {
    expect_cpu("a window");
    copy_theta(theta);
    const TensorDesc whole_output = TensorDesc::dense(output_dtype, output_shape());
    set_window(name(), whole_output, window);
    arrange(whole_output, whole_output);
    std::vector<Range> ranges(problem().rank);
    for (const Axis& axis : std::span(problem().axes.data(), problem().rank))
      ranges[axis.index] = find_source(axis, window);
    set_source(whole, ranges);
    crop(window, source(), source_desc());
    plan(add_result({}));
  }

  void run_window(const void* from, void* to, const RunContext& context) const override {
    run({from, theta_.data(), to}, context);
  }

 private:
  void copy_theta(const ConstTensorView& theta) {
    expect_dtype("theta", theta.desc.dtype, DType::float64);
    if (theta.desc.elements() == 0) return;
    if (!is_dense(theta.desc, Layout::channels_first))
      refuse("theta has strides ", theta.desc.strides, ", expected it dense");
    if (theta.data == nullptr) refuse("theta is null, expected the data of ", theta.desc);
    const auto* entries = static_cast<const double*>(theta.data);
    theta_.assign(entries, entries + theta.desc.elements());
  }

  Range find_source(const Axis& axis, const Window& window) const {
    const Problem& p = problem();
    const int64_t size = axis.size;
    const int64_t horizon = prefilters() ? horizon_of(p.filter.degree, p.real) : 0;
    Range all{0, 1};
    for (int64_t item = 0; item < p.grid_batch; ++item) {
      const AffineRow row(p, axis, &theta_[(item * p.rank + axis.component) * (p.rank + 1)]);
      const auto [least, most] = taps_reached(p, row, window);
      const Range own = elements_read(p, size, {least - horizon, most + horizon});
      all = item == 0 ? own : Range{std::min(all.begin, own.begin), std::max(all.end, own.end)};
    }
    // The coefficients beyond an end depend on the data within the horizon of it.
    return {std::max<int64_t>(std::min(all.begin, size - 1 - horizon), 0),
            std::min(std::max(all.end, horizon + 1), size)};
  }

  std::vector<double> theta_;
};

}  // namespace
}  // namespace sampling

AffineSampleWindow::AffineSampleWindow(DType dtype, const Dims& input_shape,
                                       const ConstTensorView& theta, const Dims& size,
                                       const AffineSampleOptions& options, const Window& window,
                                       const Tuning& tuning, std::optional<DType> output_dtype)
    : WindowPlan(std::make_shared<sampling::WindowSampler>(TensorDesc::dense(dtype, input_shape),
                                                           theta, size, options, window, tuning,
                                                           output_dtype.value_or(dtype))) {}

}  // namespace voxlane
