#include <cmath>

#include "core/dtype.h"
#include "reference/reference.h"
#include "trials.h"

namespace voxlane::testing {
namespace {

/// One random problem, but for its grid or theta.
struct Problem {
  explicit Problem(Random& random)
      : draw(random),
        rank(random.pick({1, 2, 2, 3, 3})),
        options{.mode = static_cast<Mode>(random.between(0, 2)),
                .padding = static_cast<Padding>(random.between(0, 4)),
                .align_corners = random.chance(0.5),
                .coords = static_cast<Coords>(random.between(0, 2)),
                .indexing = static_cast<Indexing>(random.between(0, 1))},
        dy(draw.input(join(draw.batch_and_channels(), draw.spatial(rank)))),
        x(draw.input(join({random.chance(0.2) ? 1 : shape()[0], shape()[1]}, draw.spatial(rank)))),
        grid_batch(x.desc().shape[0] == shape()[0] && random.chance(0.2) ? 1 : shape()[0]),
        y(draw.output(draw.dtype(), shape())),
        dx(draw.output(draw.dtype(), x.desc().shape)) {
    if (options.padding != Padding::zeros && random.chance(0.6)) options.fill = -0.75;
  }

  const Dims& shape() const { return dy.desc().shape; }
  double longest() const { return static_cast<double>(std::ranges::max(slice(x.desc().shape, 2))); }

  /// Multiples of a power of two, which float32 locates exactly, and a few that are not finite.
  Tensor grid(Random& random) const {
    const DType dtype = random.pick({draw.dtype(), real_for(draw.dtype()), DType::float64});
    const double grain = random.pick({0.5, 0x1p-6, 0x1p-6});
    const double reach =
        random.pick({1.1, 1.1, 5.0}) * (options.coords == Coords::normalized ? 1 : longest());
    const double least = options.coords == Coords::pixel ? -reach / 4 : -reach;
    Tensor points = random.output(dtype, join(join({grid_batch}, slice(shape(), 2)), {rank}));
    points.generate([&] {
      if (random.chance(0.01)) return random.pick<double>({NAN, INFINITY, -INFINITY});
      return std::round(random.real(least, reach) / grain) * grain;
    });
    return points;
  }

  Drawer draw;
  int rank;
  GridSampleOptions options;
  Tensor dy;
  Tensor x;
  int64_t grid_batch;
  Tensor y;
  Tensor dx;
};

void check_grid_sample(const Problem& p, const Tensor& grid, const reference::Sampled& expected,
                       double roundings, Random& random) {
  check_emulated(
      [&] {
        return planned(GridSample(p.x.desc(), grid.desc(), p.options, p.y.desc(), on_cuda),
                       p.x.data(), grid.data(), p.y.data());
      },
      {{p.y, expected.output, p.options.mode == Mode::nearest ? 0 : roundings}});

  const Tensor dgrid = random.output(grid.desc().dtype, grid.desc().shape);
  const Gradient of_input{random.chance(0.9), p.dx.desc()};
  const Gradient of_grid{random.chance(0.9), dgrid.desc()};
  std::vector<Expected> wanted;
  if (of_input.wanted) wanted.push_back({p.dx, expected.grad_input, 8 * roundings});
  // A float64 grid's gradient is computed in the data's type.
  const double widening = real_for(grid.desc().dtype) == real_for(p.draw.dtype()) ? 1 : 0x1p29;
  if (of_grid.wanted)
    wanted.push_back({dgrid, expected.grad_grid, 4 * roundings * p.longest() * widening});
  check_emulated(
      [&] {
        const GridSampleBackward plan(p.dy.desc(), p.x.desc(), grid.desc(), p.options, of_input,
                                      of_grid, on_cuda);
        return planned(plan, p.dy.data(), p.x.data(), grid.data(),
                       of_input.wanted ? p.dx.data() : nullptr,
                       of_grid.wanted ? dgrid.data() : nullptr);
      },
      wanted);
}

/// What the CPU computes, in the same types.
reference::Sampled on_cpu(const Problem& p, const Tensor& grid) {
  const Tensor dgrid(TensorDesc::dense(grid.desc().dtype, grid.desc().shape));
  grid_sample(p.x, grid, p.y, p.options);
  grid_sample_backward(p.dy, p.x, grid, p.dx, dgrid, p.options);
  reference::Sampled result{p.y.values(), p.dx.values(), dgrid.values()};
  EXPECT_TRUE(p.y.wipe() && p.dx.wipe());
  return result;
}

TEST(GridSample, MatchesTheReference) {
  for_each_seed(450, [](Random& random) {
    const Problem p(random);
    const Tensor grid = p.grid(random);
    const auto expected =
        reference::grid_sample(p.x.values(), grid.values(), p.dy.values(), p.options);
    check_grid_sample(p, grid, expected, 16, random);
  });
}

// The reference has no derivatives, and does not round positions.
TEST(GridSample, DerivativesTiesAndHugePointsFallAsOnTheCpu) {
  for_each_seed(300, [](Random& random) {
    Problem p(random);
    if (size_of(p.draw.dtype()) == 2) return;
    for (int axis = 0; axis < p.rank; ++axis)
      p.options.derivative[axis] = random.pick({0, 0, 1, 2});
    // Nearest rounds a normalized position in the device's own way, unless the data is an image.
    if (p.options.mode == Mode::nearest && p.rank != 2) p.options.coords = Coords::pixel;
    const Tensor grid = p.grid(random);
    const double unit = p.options.coords == Coords::normalized ? 1 / p.longest() : 0.5;
    grid.generate([&] {
      if (random.chance(0.03)) return random.pick<double>({3e38, -3e38, 4e9, -1e7, NAN, INFINITY});
      return unit * static_cast<double>(random.between(-20, 20));
    });
    check_grid_sample(p, grid, on_cpu(p, grid), 64, random);
  });
}

/// The element that PyTorch's CUDA kernels pick, without `align_corners`.
double picked_by_pytorch(float coordinate, int64_t size, Padding padding) {
  const auto n = static_cast<float>(size);
  float x = std::fma(coordinate + 1, n, -1.0F) / 2;
  if (padding == Padding::reflection) {
    const float distance = std::abs(x + 0.5F);
    const float rest = std::fmod(distance, n);
    x = (static_cast<int>(distance / n) % 2 == 0 ? rest : n - rest) - 0.5F;
  }
  return std::nearbyint(padding == Padding::zeros ? x : std::clamp(x, 0.0F, n - 1));
}

TEST(GridSample, NearestSettlesTiesAsPyTorchsCudaKernels) {
  int unlike_the_cpu = 0;
  for (int64_t size = 2; size < 24; ++size) {
    const Tensor x(TensorDesc::dense(f32, {1, 1, 1, 1, size}));
    x.generate([count = 0]() mutable { return ++count; });
    // On and just beside each border between two elements, and between their reflections.
    std::vector<double> points;
    for (int64_t i = -2 * size; i < 2 * size; ++i) {
      for (const double off : {-0x1p-24, 0.0, 0x1p-24}) {
        points.insert(points.end(),
                      {static_cast<double>(i) / static_cast<double>(size) * 2 - 1 + off, 0, 0});
      }
    }
    const Tensor grid(f32, {1, 1, 1, 12 * size, 3}, points);
    Values expected({1, 1, 1, 1, 12 * size});
    const Tensor y(TensorDesc::dense(f32, expected.shape));
    for (const Padding padding : {Padding::zeros, Padding::border, Padding::reflection}) {
      for (int64_t i = 0; i < 12 * size; ++i) {
        const double index = picked_by_pytorch(static_cast<float>(points[3 * i]), size, padding);
        expected.data[i] = index >= 0 && index < static_cast<double>(size) ? index + 1 : 0;
      }
      const GridSampleOptions options{.mode = Mode::nearest, .padding = padding};
      grid_sample(x, grid, y, options);
      unlike_the_cpu += y.values().data != expected.data ? 1 : 0;
      run_emulated(planned(GridSample(x.desc(), grid.desc(), options, {}, on_cuda), x.data(),
                           grid.data(), y.data()));
      expect_close({y, expected});
    }
  }
  EXPECT_GT(unlike_the_cpu, 0);
}

TEST(GridSample, AScansGradientIsSummedWithinTheCache) {
  const TensorDesc x = TensorDesc::dense(f32, {1, 4, 256, 256, 256});
  const TensorDesc grid = TensorDesc::dense(f32, {1, 256, 256, 256, 3});
  const GridSampleBackward plan(x, x, grid, {}, {}, {.wanted = false}, on_cuda);
  const int64_t magnitudes = x.elements() / 8;
  EXPECT_LE(plan.workspace_bytes(), cuda::Limits{}.cached_bytes + magnitudes + (1 << 20));
}

// Unlike random points, these leave each box most bricks to skip, and the words hold all 64 marks.
TEST(GridSample, SmoothWarpsReachEveryBoxThatTheyTouch) {
  for_each_seed(6, [](Random& random) {
    const Dims shape{random.between(1, 2), 1, 16, 16, 21};
    const Tensor dy = random.input(f32, shape);
    const Tensor x = random.input(f32, {1, 1, 13, 14, 35});
    const Tensor theta(f32, {shape[0], 3, 4}, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0});
    for_each_index(theta.desc().shape, [&](const Dims& index) {
      theta.set(index, theta.get(index) + random.real(-0.4, 0.4));
    });
    const AffineSampleOptions options{.mode = random.pick({Mode::linear, Mode::cubic}),
                                      .padding = static_cast<Padding>(random.between(0, 3))};
    const Tensor dx = random.output(f32, x.desc().shape);
    check_emulated(
        [&] {
          const AffineSampleBackward plan(dy.desc(), x.desc(), theta.desc(), options,
                                          {.desc = dx.desc()}, {.wanted = false}, on_cuda);
          return planned(plan, dy.data(), x.data(), theta.data(), dx.data(), nullptr);
        },
        {{dx, reference::affine_sample(x.values(), theta.values(), dy.values(), options).grad_input,
          1024}});
  });
}

TEST(GridSample, AffineMatchesTheReference) {
  for_each_seed(150, [](Random& random) {
    Problem p(random);
    // Rounded positions would cross the other modes' jumps.
    const Mode mode = p.draw.dtype() == DType::float64 ? p.options.mode : Mode::cubic;
    const AffineSampleOptions options{mode, p.options.padding, p.options.align_corners,
                                      p.options.fill};
    const Tensor theta = random.output(p.draw.dtype(), {p.grid_batch, p.rank, p.rank + 1});
    theta.generate([&] { return random.real(-1, 1); });
    const Tensor dtheta = random.output(p.draw.dtype(), theta.desc().shape);
    const auto expected =
        reference::affine_sample(p.x.values(), theta.values(), p.dy.values(), options);
    const double roundings = 32 * (p.longest() + 4);
    check_emulated(
        [&] {
          const AffineSample plan(p.x.desc(), theta.desc(), p.shape(), options, p.y.desc(),
                                  on_cuda);
          return planned(plan, p.x.data(), theta.data(), p.y.data());
        },
        {{p.y, expected.output, roundings}});
    check_emulated(
        [&] {
          const AffineSampleBackward plan(p.dy.desc(), p.x.desc(), theta.desc(), options,
                                          {.desc = p.dx.desc()}, {.desc = dtheta.desc()}, on_cuda);
          return planned(plan, p.dy.data(), p.x.data(), theta.data(), p.dx.data(), dtheta.data());
        },
        {{p.dx, expected.grad_input, roundings}, {dtheta, expected.grad_grid, 16 * roundings}});
  });
}

/// The gradient of a row of `size` elements, from gradients at some pixel coordinates.
std::vector<double> scattered(DType dtype, int64_t size, const std::vector<double>& points,
                              const std::vector<double>& gradients) {
  const Tensor x(dtype, {1, 1, size}, {0});
  const Tensor grid(dtype, {1, std::ssize(points), 1}, points);
  const Tensor dy(dtype, {1, 1, std::ssize(points)}, gradients);
  const Tensor dx(x.desc());
  const GridSampleBackward plan(dy.desc(), x.desc(), grid.desc(), {.coords = Coords::pixel}, {},
                                {.wanted = false}, on_cuda);
  run_emulated(planned(plan, dy.data(), x.data(), grid.data(), dx.data(), nullptr));
  return dx.values().data;
}

TEST(GridSample, NonFiniteGradientsReachTheirStencilsAlone) {
  const auto nan = ::testing::IsNan();
  for (const DType dtype : {DType::float16, f32, DType::float64}) {
    EXPECT_THAT(scattered(dtype, 9, {0.5, 1.5, 1.5, 4.5, 7.25, -9, NAN},
                          {INFINITY, -INFINITY, -3, NAN, 4, INFINITY, NAN}),
                ::testing::ElementsAre(INFINITY, nan, -INFINITY, 0, nan, nan, 0, 3, 1));
  }
}

TEST(GridSample, SmallGradientsSurviveBesideAnOutlier) {
  // The bound has 2^-58 of the outlier, where one from the largest term times the count has 2^-46.
  std::vector<double> points(4096, 0.5);
  std::vector<double> gradients(4096, 0);
  points[0] = 2.5;
  gradients[0] = 0x1p30;
  gradients[1] = 1 + 0x1p-23;
  EXPECT_THAT(scattered(f32, 4, points, gradients),
              ::testing::ElementsAre(gradients[1] / 2, gradients[1] / 2, 0x1p29, 0x1p29));
  gradients[0] = 0x1p50;
  gradients[1] = 1 + 0x1p-52;
  EXPECT_THAT(scattered(DType::float64, 4, points, gradients),
              ::testing::ElementsAre(gradients[1] / 2, gradients[1] / 2, 0x1p49, 0x1p49));
}

TEST(GridSample, FixedPointSpansEachTypesRange) {
  const std::vector<double> points(4096, 0.5);
  const auto total = [&](DType dtype, double term) {
    return scattered(dtype, 2, points, {term})[0];
  };
  EXPECT_EQ(total(DType::float16, 1), 2048);
  EXPECT_EQ(total(f32, 0x1p-149), 0x1p-138);
  EXPECT_EQ(total(f32, -0x1p116), -0x1p127);
  EXPECT_EQ(total(f32, 0x1p127), INFINITY);
  EXPECT_EQ(total(DType::float64, 0x1p-1074), 0x1p-1063);
  EXPECT_EQ(total(DType::float64, 0x1p1012), 0x1p1023);
}

TEST(GridSample, APointOnAnElementReturnsItBesideANan) {
  const Tensor x(f32, {1, 1, 5}, {NAN, INFINITY, 7, NAN, -INFINITY});
  const Tensor grid(f32, {1, 2, 1}, {2, 4});
  const Tensor y(f32, {1, 1, 2}, {0});
  for (const Mode mode : {Mode::nearest, Mode::linear, Mode::cubic}) {
    const GridSample plan(x.desc(), grid.desc(), {.mode = mode, .coords = Coords::pixel}, {},
                          on_cuda);
    run_emulated(planned(plan, x.data(), grid.data(), y.data()));
    EXPECT_THAT(y.values().data, ::testing::ElementsAre(7, -INFINITY));
  }
}

TEST(GridSample, AFlipReturnsTheElementsBesideANan) {
  const Tensor x(f32, {1, 1, 4}, {NAN, 7, 5, INFINITY});
  const Tensor theta(f32, {1, 1, 2}, {-1, 0});
  const Tensor y(x.desc());
  for (const Mode mode : {Mode::linear, Mode::cubic}) {
    const AffineSample plan(x.desc(), theta.desc(), {4}, {.mode = mode}, {}, on_cuda);
    run_emulated(planned(plan, x.data(), theta.data(), y.data()));
    EXPECT_THAT(y.values().data, ::testing::ElementsAre(INFINITY, 5, 7, ::testing::IsNan()));
  }
}

}  // namespace
}  // namespace voxlane::testing
