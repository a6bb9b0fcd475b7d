#include "voxlane/gaussian_filter.h"

#include <cmath>

#include "core/per_axis.h"
#include "resize/convolution.h"
#include "resize/pipeline.h"

namespace voxlane {
namespace resizing {
namespace {

/// SciPy's.
constexpr double negligible_sigma = 1e-15;
constexpr int64_t max_order = 64;
constexpr int64_t max_radius = 1 << 24;
/// Tiles that overlap on three axes repeat much of each other's work. On 181x217x181 float32, two
/// steps take 1.3 times as long as one with a radius of 2, 0.9 times with 8, and 0.35 with 40.
constexpr int64_t max_radius_in_one_step = 4;
/// Lifts a sum that should be whole above the rounding errors of its terms, before truncation.
constexpr double lift = 1 + 0x1p-46;

class GaussianFilterer final : public Pipeline {
 public:
  GaussianFilterer(bool backward, const TensorDesc& source_desc,
                   const GaussianFilterOptions& options, const OutputDesc& target_desc,
                   const Tuning& tuning)
      : Pipeline(backward ? "gaussian_filter_backward" : "gaussian_filter", tuning),
        backward_(backward),
        options_(options) {
    expect_cpu("a filter that has no CUDA kernels");
    const auto expect_type = [&](const char* operand, DType dtype) {
      backward ? expect_gradient_type(operand, dtype) : expect_real_type(operand, dtype);
    };
    const char* source_name = backward ? "grad_output" : "input";
    const char* target_name = backward ? "grad_input" : "output";
    const TensorDesc from = add_input(source_name, source_desc);
    expect_spatial(source_name, from.shape, size_bits);
    expect_type(source_name, from.dtype);
    const DType dtype = target_desc ? target_desc->dtype : from.dtype;
    const TensorDesc to = add_output(target_name, dense_like(dtype, from.shape, from), target_desc);
    expect_type(target_name, to.dtype);
    read_options(from.rank() - 2);
    if (to.elements() > 0)
      making_tables(std::ranges::max(tail(to.shape, 2)), [&] { plan(from, to); });
  }

 private:
  void read_options(int rank) {
    const GaussianFilterOptions& o = options_;
    expect_rounding(o.rounding);
    if (o.sigma.empty()) refuse("sigma is (), expected at least one value");
    for (int axis = 0; axis < rank; ++axis) {
      const AxisOptions own{name(), axis, rank};
      const auto sigma = own.value<double>("sigma", o.sigma);
      const auto order = own.value<int64_t>("order", o.order, 0);
      const auto given = static_cast<double>(own.value<int64_t>("radius", o.radius, 0));
      const double radius = o.radius.empty() ? std::floor(o.truncate * sigma + 0.5) : given;
      const Boundary boundary = own.boundary(o.boundary);
      if (!(sigma >= 0 && std::isfinite(sigma)))
        refuse("sigma is ", sigma, ", expected a finite value of at least 0");
      if (order < 0 || order > max_order) refuse("order is ", order, ", expected 0 to ", max_order);
      if (!(radius >= 0 && radius <= max_radius)) {
        refuse(o.radius.empty() ? "truncate times sigma" : "radius", " is ", radius,
               ", expected 0 to 2^24");
      }
      if (sigma <= negligible_sigma || (radius == 0 && order == 0)) continue;
      axes_.push_back(axis);
      differentiates_ |= order > 0;
      convolutions_[axis] =
          gaussian(sigma, static_cast<int>(order), static_cast<int64_t>(radius), boundary);
      if (!std::ranges::all_of(convolutions_[axis].weights,
                               [](double w) { return std::isfinite(w); }))
        refuse("order is ", order, " and sigma ", sigma, ", expected a derivative that is finite");
    }
  }

  void plan(const TensorDesc& from, const TensorDesc& to) {
    const DType real = working_type(from.dtype, to.dtype, options_.rounding);
    Dims shape = to.shape;
    for (const int axis : backward_ ? axes_ : Dims{})
      shape[2 + axis] = transposed_outputs(convolutions_[axis], shape[2 + axis]);
    if (shape == to.shape) return plan_convolutions(from, to, {Place::target}, real);

    const TensorDesc extended = share(dense_like(real, shape, from));
    plan_convolutions(from, extended, {Place::shared}, real);
    const BoxOrder order(extended, axes_);
    Problem folding(order, Box::of(extended, order), Box::of(to, order));
    for (const int axis : axes_) {
      folding.tables[order.spatial_axis(axis)] =
          folding_table(convolutions_[axis], to.shape[2 + axis], real);
    }
    folding.passes = order_passes(folding);
    add_step(std::move(folding), {Place::shared});
  }

  // Outer axes come first, since a tile's first pass repeats no work of its neighbours. But each
  // pass reads the fill anew, so with a derivative the order of the axes shows in the result.
  void plan_convolutions(const TensorDesc& from, const TensorDesc& to, Place result, DType real) {
    const BoxOrder order(from, axes_);
    const bool commutes = !differentiates_ || fill() == 0;
    std::vector<int> axes(axes_.begin(), axes_.end());
    if (commutes) std::ranges::sort(axes, {}, [&](int axis) { return order.spatial_axis(axis); });
    const auto is_wide = [&](int axis) {
      return -convolutions_[axis].first > max_radius_in_one_step;
    };
    if (axes.size() < 3 || std::ranges::none_of(axes, is_wide))
      return add_step(problem_for(from, to, axes, real), {Place::source}, result);

    // Planes, and then whole lines through them, which can be filtered in place.
    // NOLINTNEXTLINE(modernize-use-ranges): Clang 14 cannot compile that one with libstdc++ 12.
    if (commutes) std::rotate(axes.begin(), axes.begin() + 1, axes.end());
    const bool in_place = to.dtype == real;
    TensorDesc between = in_place ? to : share(dense_like(real, from.shape, from));
    between.shape[2 + axes.back()] = from.shape[2 + axes.back()];
    const Place place = in_place ? result : Place{Place::shared};
    add_step(problem_for(from, between, std::span(axes).first(2), real), {Place::source}, place);
    Problem lines = problem_for(between, to, std::span(axes).last(1), real);
    if (in_place) {
      const int axis = lines.order.spatial_axis(axes.back());
      lines.least_tile[axis] = lines.output.extents[axis];
      lines.stages_input = true;
    }
    add_step(std::move(lines), place, result);
  }

  Problem problem_for(const TensorDesc& from, const TensorDesc& to, std::span<const int> axes,
                      DType real) const {
    const BoxOrder order(from, axes_);
    Problem problem(order, Box::of(from, order), Box::of(to, order));
    problem.real = real;
    problem.fill = fill();
    problem.rounding = options_.rounding;
    for (const int axis : axes) {
      Convolution convolution = convolutions_[axis];
      if (is_integer(to.dtype) && options_.rounding == Rounding::toward_zero) {
        for (double& weight : convolution.weights) weight *= lift;
      }
      const int64_t size = from.shape[2 + axis];
      const int place = order.spatial_axis(axis);
      TapTable& table = problem.tables[place];
      table = backward_ ? transposed_table_for(convolution, size, real)
                        : table_for(convolution, size, fill() == 0, real);
      if (!table.is_identity()) problem.passes.push_back({place});
      problem.least_tile[place] = table.widest() / 2;
    }
    return problem;
  }

  double fill() const { return backward_ ? 0 : options_.fill; }

  std::string options() const override {
    std::string line = "sigma=";
    for (const double& sigma : options_.sigma)
      line += text(&sigma == options_.sigma.data() ? "" : ",", sigma);
    line += text(" order=", options_.order, " radius=", options_.radius,
                 " truncate=", options_.truncate);
    return text(line, " boundary=", names_of(options_.boundary, "mirror_edge"),
                " fill=", options_.fill, " rounding=", name_of(options_.rounding));
  }

  bool backward_;
  GaussianFilterOptions options_;
  /// The spatial axes that are filtered.
  Dims axes_;
  std::array<Convolution, 3> convolutions_;
  bool differentiates_ = false;
};

}  // namespace
}  // namespace resizing

using resizing::GaussianFilterer;

GaussianFilter::GaussianFilter(const TensorDesc& input, const GaussianFilterOptions& options,
                               const OutputDesc& output, const Tuning& tuning)
    : Plan(std::make_shared<GaussianFilterer>(false, input, options, output, tuning)) {}

const TensorDesc& GaussianFilter::output_desc() const {
  return operation().desc(GaussianFilterer::target);
}

void GaussianFilter::run(const void* input, void* output, const RunContext& context) const {
  operation().run({input, output}, context);
}

GaussianFilterBackward::GaussianFilterBackward(const TensorDesc& grad_output,
                                               const GaussianFilterOptions& options,
                                               const OutputDesc& grad_input, const Tuning& tuning)
    : Plan(std::make_shared<GaussianFilterer>(true, grad_output, options, grad_input, tuning)) {}

const TensorDesc& GaussianFilterBackward::grad_input_desc() const {
  return operation().desc(GaussianFilterer::target);
}

void GaussianFilterBackward::run(const void* grad_output, void* grad_input,
                                 const RunContext& context) const {
  operation().run({grad_output, grad_input}, context);
}

}  // namespace voxlane
