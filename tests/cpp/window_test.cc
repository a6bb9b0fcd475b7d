#include <cmath>

#include "support/trials.h"

namespace voxlane::testing {
namespace {

/// A dense copy in guarded memory, so that a read outside the window faults or finds poison.
Tensor part_of(const Tensor& whole, const Window& window, bool flush_with_end) {
  const Values values = whole.values();
  Values part(join(slice(values.shape, 0, 2), window.size));
  for_each_index(part.shape, [&](const Dims& index) {
    Dims moved = index;
    for (int axis = 0; axis < window.start.size(); ++axis) moved[2 + axis] += window.start[axis];
    part[index] = values[moved];
  });
  Tensor tensor(TensorDesc::dense(whole.desc().dtype, part.shape), flush_with_end);
  tensor.assign(part);
  return tensor;
}

Tensor random_whole(Random& random) {
  const DType dtype = random.chance(0.2) ? random.small_integer_type() : random.float_type();
  const Dims shape = join({random.between(1, 2), random.pick({1, 1, 2, 9})},
                          random.spatial(static_cast<int>(random.between(1, 3))));
  Tensor whole(TensorDesc::dense(dtype, shape));
  whole.assign(random.input(dtype, shape).values());
  return whole;
}

void expect_windows_match(Random& random, const Tensor& input, const Tensor& output,
                          const std::function<WindowPlan(const Window&)>& make) {
  for (int trial = 0; trial < 4; ++trial) {
    Window window;
    for (const int64_t size : slice(output.desc().shape, 2)) {
      window.size.push_back(random.between(1, random.chance(0.5) ? size : (size + 3) / 4));
      window.start.push_back(random.between(0, size - window.size[window.start.size()]));
    }
    const WindowPlan plan = make(window);
    SCOPED_TRACE(plan.describe());
    const Tensor result(plan.output_desc());
    plan.run(part_of(input, plan.source(), trial % 2 == 0).data(), result.data());
    ASSERT_EQ(result.bits(), part_of(output, window, true).bits());
  }
}

TEST(Window, OfASplineResizeIsWithinRoundingOfTheWhole) {
  for_each_seed(40, [](Random& random) {
    const Dims shape{1, 2, random.between(1, 9), random.between(150, 300)};
    const Tensor x(TensorDesc::dense(random.pick({DType::float32, DType::float64}), shape));
    x.generate([&] { return random.real(-1, 1); });
    const ResizeOptions options{.size = {random.between(1, 9), random.between(100, 400)},
                                .mode = random.pick({Mode::spline2, Mode::spline3, Mode::spline5}),
                                .align_corners = random.chance(0.5),
                                .prefilter = random.chance(0.8)};
    const Tensor y(TensorDesc::dense(x.desc().dtype, join({1, 2}, options.size)));
    resize(x, y, options);
    const int64_t last = options.size[1] - 10;
    const Window window{{options.size[0] - 1, random.pick({int64_t{0}, last / 2, last})}, {1, 10}};
    const ResizeWindow plan(x.desc().dtype, shape, options, window);
    EXPECT_LT(plan.source().size[1], 130);
    const Tensor result(plan.output_desc());
    plan.run(part_of(x, plan.source(), true).data(), result.data());
    expect_close({result, part_of(y, window, true).values(), 16});
  });
}

TEST(Window, OfAResizeHasTheBitsOfTheWhole) {
  for_each_seed(200, [](Random& random) {
    const Tensor x = random_whole(random);
    ResizeOptions options{.mode = random.pick({Mode::nearest, Mode::nearest_exact, Mode::linear,
                                               Mode::cubic, Mode::area, Mode::inter_area})};
    options.antialias = options.mode == Mode::cubic && random.chance(0.5);
    for (const int64_t size : slice(x.desc().shape, 2))
      options.size.push_back(random.chance(0.2) ? size : random.between(1, 2 * size));
    const Resize whole(x.desc(), options);
    const Tensor y(whole.output_desc());
    whole.run(x.data(), y.data());
    expect_windows_match(random, x, y, [&](const Window& window) {
      return ResizeWindow(x.desc().dtype, x.desc().shape, options, window);
    });
  });
}

TEST(Window, OfAnAffineSampleHasTheBitsOfTheWhole) {
  for_each_seed(400, [](Random& random) {
    const Tensor x = random_whole(random);
    const int rank = x.desc().rank() - 2;
    AffineSampleOptions options{
        .mode = random.pick({Mode::nearest, Mode::linear, Mode::cubic}),
        .padding = random.pick({Padding::zeros, Padding::border, Padding::reflection, Padding::wrap,
                                Padding::constant}),
        .align_corners = random.chance(0.5)};
    options.fill = options.padding == Padding::constant ? 3 : 0;
    const DType type = x.desc().dtype == DType::float64 ? DType::float64 : DType::float32;
    const Tensor theta(TensorDesc::dense(type, {x.desc().shape[0], rank, rank + 1}));
    const double range = random.pick({0.2, 1.0, 3.0});
    theta.generate([&] {
      return random.chance(0.03) ? random.pick<double>({NAN, INFINITY, -1e30, 1e5})
                                 : random.pick({0.0, 1.0, random.real(-range, range)});
    });
    const Tensor held(TensorDesc::dense(DType::float64, theta.desc().shape));
    held.assign(theta.values());

    const Dims size = random.spatial(rank);
    const AffineSample whole(x.desc(), theta.desc(), size, options);
    const Tensor y(whole.output_desc());
    whole.run(x.data(), theta.data(), y.data());
    expect_windows_match(random, x, y, [&](const Window& window) {
      return AffineSampleWindow(x.desc().dtype, x.desc().shape, held, size, options, window);
    });
  });
}

TEST(Window, OfASlightTurnHasTheBitsOfTheWhole) {
  for_each_seed(30, [](Random& random) {
    const Dims size{random.between(5, 30), random.between(60, 120)};
    const Tensor x(TensorDesc::dense(f32, join({1, random.between(1, 3)}, size)));
    x.generate([&] { return random.real(-1, 1); });
    const AffineSampleOptions options{.mode = random.pick({Mode::linear, Mode::cubic})};
    const double turn = random.real(-0.02, 0.02);
    const Tensor theta(DType::float64, {1, 2, 3}, {1, turn, 0.01, -turn, 1, 0});
    const AffineSample whole(x.desc(), theta.desc(), size, options);
    const Tensor y(whole.output_desc());
    whole.run(x.data(), theta.data(), y.data());
    expect_windows_match(random, x, y, [&](const Window& window) {
      return AffineSampleWindow(f32, x.desc().shape, theta, size, options, window);
    });
  });
}

TEST(Window, OfAnAffineSplineIsWithinRoundingOfTheWhole) {
  for_each_seed(60, [](Random& random) {
    const DType dtype = random.pick({DType::float32, DType::float64});
    const Tensor x(TensorDesc::dense(dtype, {1, 1, 90, 130}));
    x.generate([&] { return random.real(-1, 1); });
    // An axis of one element changes the order in which the coefficients lie.
    const Dims size = random.pick<Dims>({{40, 40}, {40, 40}, {40, 1}, {1, 40}});
    const AffineSampleOptions options{.mode = random.spline(),
                                      .padding = random.pick({Padding::zeros, Padding::border,
                                                              Padding::reflection, Padding::wrap}),
                                      .prefilter = random.chance(0.8)};
    const Tensor theta(TensorDesc::dense(dtype, {1, 2, 3}));
    theta.generate([&] { return random.real(-1, 1); });
    const Tensor held(TensorDesc::dense(DType::float64, theta.desc().shape));
    held.assign(theta.values());
    const AffineSample whole(x.desc(), theta.desc(), size, options);
    const Tensor y(whole.output_desc());
    whole.run(x.data(), theta.data(), y.data());

    Window window;
    for (const int64_t outputs : size) {
      const int64_t own = std::min<int64_t>(outputs, 4);
      window.start.push_back(random.between(0, outputs - own));
      window.size.push_back(own);
    }
    const AffineSampleWindow plan(dtype, x.desc().shape, held, size, options, window);
    const Tensor result(plan.output_desc());
    plan.run(part_of(x, plan.source(), true).data(), result.data());
    expect_close({result, part_of(y, window, true).values(), 64});
    if (options.padding != Padding::wrap) {
      EXPECT_LT(plan.source().size[1], 130);
    }
  });
}

TEST(Window, ReadsLittleMoreThanItsTaps) {
  const Window window{{500}, {100}};
  EXPECT_EQ(ResizeWindow(DType::float32, {1, 1, 1000}, {.size = {2000}}, window).source(),
            (Window{{249}, {52}}));
  const Tensor identity(DType::float64, {1, 1, 2}, {1, 0});
  EXPECT_EQ(AffineSampleWindow(DType::float32, {1, 1, 1000}, identity, {1000}, {}, window).source(),
            (Window{{499}, {102}}));
}

TEST(Window, OutsideTheOutputIsRefused) {
  for (const Window& window : {Window{{-1}, {2}}, Window{{7}, {2}}, Window{{0}, {0}}, Window{}}) {
    EXPECT_THAT(
        [&] {
          ResizeWindow(DType::float32, {1, 1, 4}, {.size = {8}}, window);
        },
        refuses("window has start"));
  }
}

}  // namespace
}  // namespace voxlane::testing
