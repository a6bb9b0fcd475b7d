// The plans that share Resize's engine, and what Resize gains with them.

#include <cmath>

#include "core/dtype.h"
#include "reference/reference.h"
#include "support/trials.h"

namespace voxlane::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using enum Boundary;
using enum DType;

/// One for each spatial axis. The last column of each is the fill's.
using Matrices = std::vector<Values>;

Values forward(Values values, const Matrices& matrices, double fill_value) {
  for (int axis = 2; const Values& matrix : matrices) {
    values = reference::with_length(values, axis, matrix.shape[1], fill_value);
    values = reference::multiply_axis(values, axis++, matrix, false);
  }
  return values;
}

Values backward(Values values, const Matrices& matrices) {
  for (int axis = 2; const Values& matrix : matrices) {
    values = reference::multiply_axis(values, axis, matrix, true);
    values = reference::with_length(values, axis++, matrix.shape[1] - 1, 0);
  }
  return values;
}

Dims random_shape(Random& random) {
  const Dims leading = random.batch_and_channels();
  Dims shape = join(leading, random.spatial(static_cast<int>(random.between(1, 3))));
  if (shape[1] > 5) shape[0] = std::min<int64_t>(shape[0], 1);
  return shape;
}

/// Mostly of `dtype`, and else of any real type.
Tensor random_input(Random& random, DType dtype, const Dims& shape) {
  const DType any = random.pick({boolean, uint8, int16, uint32, int64, float16, float32, float64});
  Tensor x = random.input(random.chance(0.6) ? dtype : any, shape);
  if (is_integer(x.desc().dtype))
    x.generate([&] { return double(random.between(0, x.desc().dtype == boolean ? 1 : 3)); });
  return x;
}

DType random_output_type(Random& random) {
  return random.chance(0.15) ? random.pick({uint8, int16}) : random.float_type();
}

/// In float64, the references' own error is the larger.
double roundings_of(DType dtype) { return dtype == float64 ? 2048 : 32; }

template <class Operator, class... Arguments>
void check_plan(const Tensor& from, const Tensor& to, const Values& expected,
                const Arguments&... arguments) {
  check(
      [&](const Tuning& tuning) {
        return planned(Operator(from.desc(), arguments..., to.desc(), tuning), from.data(),
                       to.data());
      },
      {{to, expected, roundings_of(to.desc().dtype)}});
}

template <class Operator, class Options>
std::vector<double> result_of(const Tensor& x, const Options& options, DType dtype) {
  const Operator plan(x.desc(), options);
  const Tensor y(TensorDesc::dense(dtype, plan.output_desc().shape));
  Operator(x.desc(), options, y.desc()).run(x.data(), y.data());
  return y.values().data;
}

AxisPoints random_points(Random& random, int64_t inputs) {
  const auto n = static_cast<double>(inputs);
  const int64_t size = random.between(1, inputs * 3 / 2 + 1);
  const double step = n / static_cast<double>(size);
  return random.pick<AxisPoints>({{inputs},
                                  {size, step, -0.5 + 1e-4, 0.5},
                                  {size, step * 0.99},
                                  {inputs, 1, random.real(-4, 4)},
                                  {inputs, 1, random.real(-3, 3) * n},
                                  {size, random.real(-3, 3), random.real(-1, 2) * n},
                                  {size, random.real(-30, 30), random.real(0, n)}});
}

TEST(AxisSample, MatchesTheReference) {
  for_each_seed(200, [](Random& random) {
    const Dims shape = random_shape(random);
    AxisSampleOptions options{
        .mode = random.pick({Mode::nearest, Mode::linear, Mode::linear, Mode::cubic, Mode::spline2,
                             Mode::spline3, Mode::spline4, Mode::spline5}),
        .boundary = static_cast<Boundary>(random.between(0, int(wrap_centre))),
        .fill = random.pick({0.0, random.real(-1, 1)}),
        .prefilter = random.chance(0.8)};
    Matrices matrices;
    for (const int64_t size : slice(shape, 2)) {
      options.axes.push_back(random_points(random, size));
      matrices.push_back(reference::points_matrix(size, options.axes.back(), options));
    }
    const DType dtype = random_output_type(random);
    const Tensor x = random_input(random, dtype, shape);
    const Values expected = forward(x.values(), matrices, options.fill);
    check_plan<AxisSample>(x, random.output(dtype, expected.shape), expected, options);
  });
}

TEST(AxisSample, TakesALargeSplineSliceBySlice) {
  struct Case {
    Dims sizes;
    DType dtype;
    Boundary boundary;
  };
  // A stack; lines and then planes; and the reverse, by way of the output and of the workspace.
  const Case cases[]{{{64, 20, 30}, float32, clamp},
                     {{50, 20, 30}, int16, fill},
                     {{66, 68, 70}, float32, fill_past_centre},
                     {{63, 20, 64}, float64, wrap}};
  Random random(0);
  const Tensor x(TensorDesc::dense(float32, {1, 1, 64, 65, 66}));
  x.generate([&] { return random.real(-1, 1); });
  for (const auto& [sizes, dtype, boundary] : cases) {
    AxisSampleOptions options{.mode = Mode::spline3, .boundary = boundary, .fill = 0.5};
    Matrices matrices;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t inputs = x.desc().shape[2 + axis];
      const double step = static_cast<double>(inputs) / static_cast<double>(sizes[axis]);
      options.axes.push_back({sizes[axis], step, sizes[axis] == inputs ? 0 : -0.3});
      matrices.push_back(reference::points_matrix(inputs, options.axes.back(), options));
    }
    const Values expected = forward(x.values(), matrices, options.fill);
    const Tensor y(TensorDesc::dense(dtype, expected.shape));
    EXPECT_THAT(AxisSample(x.desc(), options, y.desc()).describe(), HasSubstr("slices="));
    check_plan<AxisSample>(x, y, expected, options);
  }
}

TEST(AxisSample, SendsTiesUpBeforeAMirrorAndDownBehindIt) {
  const Tensor x(int64, {1, 1, 3}, {1, 2, 4});
  const auto halves = [&](Boundary boundary) {
    const AxisSampleOptions options{{{6, 1, -1.5}}, Mode::nearest, boundary, 9};
    return result_of<AxisSample>(x, options, int64);
  };
  EXPECT_THAT(halves(fill), ElementsAre(9, 1, 2, 4, 9, 9));
  EXPECT_THAT(halves(fill_past_centre), ElementsAre(9, 9, 2, 4, 9, 9));
  EXPECT_THAT(halves(mirror_edge), ElementsAre(2, 1, 2, 4, 4, 4));
  EXPECT_THAT(halves(wrap), ElementsAre(4, 1, 2, 4, 1, 2));
}

TEST(AxisSample, RoundsAsAskedAndSaturates) {
  const Tensor x(int16, {1, 1, 5}, {-3, -2, 3, 2, 500});
  const auto midpoints = [&](Rounding rounding, DType dtype) {
    const AxisSampleOptions options{.axes = {{4, 1, 0.5}}, .rounding = rounding};
    return result_of<AxisSample>(x, options, dtype);
  };
  EXPECT_THAT(midpoints(Rounding::half_even, int16), ElementsAre(-2, 0, 2, 251));
  EXPECT_THAT(midpoints(Rounding::half_away, int16), ElementsAre(-3, 1, 3, 251));
  EXPECT_THAT(midpoints(Rounding::toward_zero, int8), ElementsAre(-2, 0, 2, 127));
}

TEST(AxisSample, AFillOfNanStaysOutside) {
  const Tensor x(float32, {1, 1, 4, 4}, {1});
  const AxisSampleOptions options{
      {{4, 1, 0.5}, {4, 1, -0.5}}, Mode::spline3, fill_past_centre, NAN};
  const std::vector<double> y = result_of<AxisSample>(x, options, float32);
  for (int i = 0; i < 16; ++i) EXPECT_EQ(std::isnan(y[i]), i / 4 == 3 || i % 4 == 0) << i;
}

TEST(AxisSample, AZoomNeedsLittleMoreThanOneFloatCopy) {
  const TensorDesc x = TensorDesc::dense(int16, {1, 1, 200, 200, 200});
  const AxisPoints doubled{400, 0.5, -0.5, 0.5};
  const AxisSample plan(x, {{doubled, doubled, doubled}, Mode::spline3, clamp}, {},
                        {.threads = 2, .cache_bytes = 1 << 20});
  EXPECT_LT(plan.workspace_bytes(), (200 * 200 * 200 * sizeof(float)) + (2 << 20));
}

TEST(AxisSample, AQuinticOfACheckerboardKeepsItsPrecision) {
  Values board({1, 1, 12, 12, 12});
  for_each_index(board.shape,
                 [&](const Dims& at) { board[at] = (at[2] + at[3] + at[4]) % 2 * 2 - 1.0; });
  const AxisPoints shifted{12, 1, 0.01};
  const AxisSampleOptions options{{shifted, shifted, shifted}, Mode::spline5, wrap};
  const Tensor x(float32, board.shape, board.data);
  const Tensor y(x.desc());
  AxisSample(x.desc(), options).run(x.data(), y.data());
  expect_close(
      {y, forward(board, Matrices(3, reference::points_matrix(12, shifted, options)), 0), 4});
}

TEST(AxisSample, PlansAHugeBatchAtOnce) {
  const TensorDesc x = TensorDesc::dense(float32, {int64_t{1} << 40, 5, 21, 34});
  const AxisSample plan(x, {{{17, 1.14}, {12, 1.26}}, Mode::cubic, mirror_edge});
  EXPECT_EQ(plan.output_desc().shape, (Dims{int64_t{1} << 40, 5, 17, 12}));
}

TEST(AxisSample, RefusesBadArguments) {
  const auto plan = [](const AxisSampleOptions& options, DType dtype = float32) {
    return [=] { AxisSample(TensorDesc::dense(dtype, {1, 2, 3}), options); };
  };
  EXPECT_THAT(plan({}), refuses("axis_sample: there are points for 0 axes, expected 1"));
  EXPECT_THAT(plan({{{0}}}), refuses("size is 0"));
  EXPECT_THAT(plan({{{9, 1e308}}}), refuses("step is 1e+308", "finite"));
  EXPECT_THAT(plan({{{9, 1, NAN}}}), refuses("start nan", "finite"));
  EXPECT_THAT(plan({{{9}}, Mode::area}), refuses("mode is area"));
  EXPECT_THAT(plan({{{9}}, Mode::linear, Boundary{99}}), refuses("boundary is 99"));
  EXPECT_THAT(plan({{{9}}}, complex64), refuses("complex64", "real type"));
}

TEST(Resize, SplinesMatchTheReference) {
  for_each_seed(100, [](Random& random) {
    const Dims shape = random_shape(random);
    ResizeOptions options{
        .mode = random.pick({Mode::spline2, Mode::spline3, Mode::spline4, Mode::spline5}),
        .align_corners = random.chance(0.5),
        .prefilter = random.chance(0.8)};
    Matrices matrices;
    for (const int64_t inputs : slice(shape, 2)) {
      const int64_t outputs = random.chance(0.2) ? inputs : random.between(1, inputs * 3 / 2 + 1);
      const auto n = static_cast<double>(inputs);
      const auto m = static_cast<double>(outputs);
      const AxisPoints points = *options.align_corners
                                    ? AxisPoints{outputs, (n - 1) / std::max(m - 1, 1.0)}
                                    : AxisPoints{outputs, n / m, -0.5, 0.5};
      options.size.push_back(outputs);
      matrices.push_back(reference::points_matrix(
          inputs, points,
          {.mode = options.mode, .boundary = clamp, .prefilter = options.prefilter}));
    }
    const DType dtype = random.float_type();
    const Tensor x = random_input(random, dtype, shape);
    const Values expected = forward(x.values(), matrices, 0);
    check_plan<Resize>(x, random.output(dtype, expected.shape), expected, options);
    const Tensor dy = random.input(dtype, expected.shape);
    check_plan<ResizeBackward>(dy, random.output(dtype, shape), backward(dy.values(), matrices),
                               shape, options);
  });
}

TEST(Resize, WritesAnotherTypeAsIfTheInputHadBeenConverted) {
  for_each_seed(60, [](Random& random) {
    const Dims shape = random_shape(random);
    const ResizeOptions options{.scale = {random.pick({1.0, 1.5, 2.0})},
                                .mode = random.pick({Mode::nearest, Mode::linear, Mode::cubic})};
    const Tensor x = random_input(random, int16, shape);
    const Tensor converted(TensorDesc::dense(float64, shape));
    converted.assign(x.values());
    const Tensor expected(Resize(converted.desc(), options).output_desc());
    resize(converted, expected, options);
    check_plan<Resize>(x, random.output(random_output_type(random), expected.desc().shape),
                       expected.values(), options);
  });
}

TEST(Resize, BlendsWideIntegersInFloat64) {
  constexpr double large = 0x1p40;
  const Tensor x(int64, {1, 1, 2}, {large, large + 4});
  EXPECT_THAT(result_of<Resize>(x, ResizeOptions{.size = {4}}, int64),
              ElementsAre(large, large + 1, large + 3, large + 4));
}

TEST(GaussianFilter, MatchesTheReference) {
  int in_two_steps = 0;
  for_each_seed(200, [&](Random& random) {
    // The long line has more taps than are merged.
    const bool is_long = random.chance(0.05);
    const Dims shape = is_long ? Dims{1, 2, 300} : random_shape(random);
    GaussianFilterOptions options{.fill = random.pick({0.0, random.real(-1, 1)})};
    const bool by_radius = random.chance(0.3);
    Matrices matrices;
    for (const int64_t size : slice(shape, 2)) {
      const double sigma =
          is_long ? random.real(40, 200) : random.pick({0.0, 1.0, 2.0, random.real(0.8, 12)});
      const int64_t order = random.pick({0, 0, 0, 1, 2, 3});
      const int64_t radius = by_radius ? random.between(0, 9) : std::lround(4 * sigma);
      const auto boundary = static_cast<Boundary>(random.between(0, int(wrap)));
      options.sigma.push_back(sigma);
      options.order.push_back(order);
      options.boundary.push_back(boundary);
      if (by_radius) options.radius.push_back(radius);
      matrices.push_back(sigma > 0
                             ? reference::gaussian_matrix(size, sigma, order, radius, boundary)
                             : reference::gaussian_matrix(size, 1, 0, 0, boundary));
    }
    const DType dtype = random_output_type(random);
    const Tensor x = random_input(random, dtype, shape);
    in_two_steps +=
        GaussianFilter(x.desc(), options).describe().find(" then ") != std::string::npos;
    check_plan<GaussianFilter>(x, random.output(dtype, shape),
                               forward(x.values(), matrices, options.fill), options);
    if (!is_float(dtype)) return;
    const Tensor dy = random.input(dtype, shape);
    check_plan<GaussianFilterBackward>(dy, random.output(dtype, shape),
                                       backward(dy.values(), matrices), options);
  });
  EXPECT_GT(in_two_steps, 5);
}

TEST(GaussianFilter, TruncationKeepsAFlatImage) {
  for (int level = -128; level < 128; ++level) {
    const Tensor x(int8, {1, 1, 20, 20}, {static_cast<double>(level)});
    const GaussianFilterOptions options{.sigma = {1.5, 7}, .rounding = Rounding::toward_zero};
    EXPECT_THAT(result_of<GaussianFilter>(x, options, int8), Each(level));
  }
}

TEST(GaussianFilter, TheWeightsOfALongLineAreKeptOnce) {
  const TensorDesc x = TensorDesc::dense(float32, {1, 1, 100000});
  const GaussianFilterOptions options{.sigma = {5}, .boundary = {clamp}};
  EXPECT_LT(GaussianFilter(x, options).table_bytes(), 17 * 100000);
  EXPECT_LT(GaussianFilterBackward(x, options).table_bytes(), 17 * 100000);
}

TEST(GaussianFilter, AWideGradientIsRightInLinearMemory) {
  Random random(0);
  for (const Boundary boundary : {clamp, mirror_centre, mirror_edge}) {
    for (const Dims& shape : {Dims{1, 2, 300}, Dims{1, 1, 300, 2, 3}, Dims{1, 1, 3, 2, 300}}) {
      const double sigma = random.pick({40.0, 200.0});
      Matrices matrices;
      for (const int64_t size : slice(shape, 2))
        matrices.push_back(
            reference::gaussian_matrix(size, sigma, size == 300, std::lround(4 * sigma), boundary));
      GaussianFilterOptions options{.sigma = {sigma}, .boundary = {boundary}};
      for (const int64_t size : slice(shape, 2)) options.order.push_back(size == 300 ? 1 : 0);
      const Tensor dy = random.input(float64, shape);
      check_plan<GaussianFilterBackward>(dy, random.output(float64, shape),
                                         backward(dy.values(), matrices), options);
    }
    const GaussianFilterBackward plan(TensorDesc::dense(float64, {1, 1, 8000}),
                                      {.sigma = {1000}, .order = {1}, .boundary = {boundary}}, {},
                                      {.threads = 2});
    EXPECT_LT(plan.table_bytes() + plan.workspace_bytes(), 4 << 20);
  }
}

TEST(GaussianFilter, FiltersFortranOrderWhereItLies) {
  const TensorDesc fortran{float32, {1, 1, 30, 40, 50}, {1, 1, 1, 30, 1200}};
  const GaussianFilter plan(fortran, {.sigma = {1, 0, 0}});
  EXPECT_EQ(slice(plan.output_desc().strides, 2), slice(fortran.strides, 2));
  EXPECT_THAT(plan.describe(), HasSubstr("kernel=blend-W "));
}

TEST(GaussianFilter, RefusesBadArguments) {
  const auto plan = [](const GaussianFilterOptions& options) {
    return [=] { GaussianFilter(TensorDesc::dense(float32, {1, 2, 3, 4}), options); };
  };
  EXPECT_THAT(plan({}), refuses("gaussian_filter: sigma is ()"));
  EXPECT_THAT(plan({{1, 2, 3}}), refuses("sigma has 3 values, expected 1 or 2"));
  for (const double sigma : {-1.0, double{NAN}, double{INFINITY}})
    EXPECT_THAT(plan({{sigma}}), refuses("sigma is", "finite"));
  EXPECT_THAT(plan({{1e9}}), refuses("truncate times sigma is", "2^24"));
  EXPECT_THAT(plan({{1}, {-1}}), refuses("order is -1"));
  EXPECT_THAT(plan({{1e-14}, {60}}), refuses("order is 60", "finite"));
  EXPECT_THAT(plan({.sigma = {1}, .radius = {-1}}), refuses("radius is -1"));
  EXPECT_THAT(plan({.sigma = {1}, .boundary = {wrap_centre}}), refuses("boundary is wrap_centre"));
  EXPECT_THAT(
      [] {
        GaussianFilterBackward(TensorDesc::dense(int16, {1, 1, 3}), {{1}});
      },
      refuses("gaussian_filter_backward: grad_output has type int16"));
}

}  // namespace
}  // namespace voxlane::testing
