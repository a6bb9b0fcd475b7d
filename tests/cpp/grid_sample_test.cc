#include <cmath>

#include "core/dtype.h"
#include "reference/reference.h"
#include "support/sampling.h"

namespace voxlane::testing {
namespace {

/// The input's, and the batch of the grid or theta. Either may be shared by the batch.
struct Shapes {
  explicit Shapes(Random& random)
      : rank(static_cast<int>(random.between(1, 3))),
        output(random.batch_and_channels()),
        input(join(output, random.spatial(rank))),
        grid_batch(output[0]) {
    output = join(output, random.spatial(rank));
    if (random.chance(0.3)) (random.chance(0.5) ? grid_batch : input[0]) = 1;
  }

  Dims grid() const { return join(join({grid_batch}, slice(output, 2)), {rank}); }

  int rank;
  Dims output;
  Dims input;
  int64_t grid_batch;
};

void check_both_passes(Random& random, const Shapes& shapes, const GridSampleOptions& options) {
  const DType dtype = random.float_type();
  const DType grid_dtype = size_of(dtype) == 2 && random.chance(0.5) ? DType::float32 : dtype;
  const Tensor x = random.input(dtype, shapes.input);
  const Tensor grid =
      random_grid(random, grid_dtype, shapes.grid(), slice(shapes.input, 2), options);
  const Tensor dy = random.input(dtype, shapes.output);
  const auto expected = reference::grid_sample(x.values(), grid.values(), dy.values(), options);

  // A prefilter amplifies noise, and so its rounding, up to 7.5 times on each axis.
  const bool filters = options.mode >= Mode::spline2 && options.prefilter;
  const double gain = filters ? std::pow(7.5, shapes.rank) : 1;
  const Tensor y = random.output(dtype, shapes.output);
  check(
      [&](const Tuning& tuning) {
        return planned(GridSample(x.desc(), grid.desc(), options, y.desc(), tuning), x.data(),
                       grid.data(), y.data());
      },
      {{y, expected.output, options.mode == Mode::nearest ? 0.0 : 16 * gain}});

  const Tensor dx = random.output(dtype, shapes.input);
  const Tensor dgrid = random.output(grid_dtype, shapes.grid());
  const Gradient of_input{random.chance(0.85), dx.desc()};
  const Gradient of_grid{random.chance(0.85), dgrid.desc()};
  // A slope is a difference of values, times the elements in one unit of the grid.
  const auto rate = static_cast<double>(
      options.coords == Coords::normalized ? std::ranges::max(slice(shapes.input, 2)) : 1);
  std::vector<Expected> gradients;
  if (of_input.wanted) gradients.push_back({dx, expected.grad_input, 128 * gain});
  if (of_grid.wanted) gradients.push_back({dgrid, expected.grad_grid, 64 * rate * gain});
  check(
      [&](const Tuning& tuning) {
        return planned(GridSampleBackward(dy.desc(), x.desc(), grid.desc(), options, of_input,
                                          of_grid, tuning),
                       dy.data(), x.data(), grid.data(), of_input.wanted ? dx.data() : nullptr,
                       of_grid.wanted ? dgrid.data() : nullptr);
      },
      gradients);
}

TEST(GridSample, MatchesTheReference) {
  for_each_seed(300, [](Random& random) {
    const Shapes shapes(random);
    check_both_passes(random, shapes, random_options(random));
  });
}

TEST(GridSample, DifferentiatesAResultOfAnotherType) {
  using enum DType;
  for_each_seed(40, [](Random& random) {
    const Shapes shapes(random);
    const GridSampleOptions options = random_options(random);
    const DType dtype = random.pick({boolean, uint8, int16, int32, float16, float32});
    const DType result = dtype == int32 || random.chance(0.4) ? float64 : float32;
    const Tensor x = random.input(dtype, shapes.input);
    x.generate([&] { return double(random.between(0, 1)); });
    const Tensor grid =
        random_grid(random, float32, shapes.grid(), slice(shapes.input, 2), options);
    const Tensor dy = random.input(result, shapes.output);
    const auto expected = reference::grid_sample(x.values(), grid.values(), dy.values(), options);

    const Tensor dx = random.output(dtype, shapes.input);
    const Tensor dgrid = random.output(float32, shapes.grid());
    const auto rate = static_cast<double>(std::ranges::max(slice(shapes.input, 2)));
    std::vector<Expected> gradients{{dgrid, expected.grad_grid, 64 * rate}};
    if (is_float(dtype)) gradients.push_back({dx, expected.grad_input, 128});
    check(
        [&](const Tuning& tuning) {
          return planned(
              GridSampleBackward(dy.desc(), x.desc(), grid.desc(), options,
                                 {is_float(dtype), dx.desc()}, {true, dgrid.desc()}, tuning),
              dy.data(), x.data(), grid.data(), dx.data(), dgrid.data());
        },
        gradients);
  });
}

TEST(GridSample, MatchesTheReferenceWithSplines) {
  for_each_seed(100, [](Random& random) {
    Shapes shapes(random);
    // The reference is slow on the margins of many volumes, and on 216 taps.
    if (shapes.rank == 3)
      shapes.input[1] = shapes.output[1] = std::min<int64_t>(shapes.input[1], 2);
    shapes.output[2] = std::min<int64_t>(shapes.output[2], 300 >> (3 * shapes.rank - 3));
    GridSampleOptions options = random_options(random);
    options.mode = random.spline();
    options.prefilter = random.chance(0.7);
    check_both_passes(random, shapes, options);
  });
}

TEST(GridSample, KeepsAnInfiniteGradientFromMaskedTaps) {
  for (const Mode mode : {Mode::linear, Mode::cubic}) {
    for (const int64_t channels : {1, 3, 8, 16}) {
      Random random(0);
      const Tensor x = random.input(DType::float32, {1, channels, 40, 9});
      // Each point lies beyond the first column, so that one slot of its window is masked.
      const Tensor grid(TensorDesc::dense(DType::float32, {1, 1, 600, 2}));
      int next = 0;
      grid.generate([&] {
        return next++ % 2 == 0 ? -0.75 : static_cast<double>(random.between(0, 38)) + 0.25;
      });
      const Tensor dy(TensorDesc::dense(DType::float32, {1, channels, 1, 600}));
      dy.generate([&] {
        return random.chance(0.01) ? random.pick<double>({INFINITY, -INFINITY, NAN}) : 1;
      });
      check_gradients(x, grid, dy, {.mode = mode, .coords = Coords::pixel}, 0);
    }
  }
}

TEST(GridSample, KeepsAnOverflowFromMaskedTaps) {
  // Beyond the corner, border padding gives one element every weight, and on the way more than 1.
  const Tensor x(TensorDesc::dense(DType::float32, {1, 1, 5, 5}));
  const Tensor grid(TensorDesc::dense(DType::float32, {1, 1, 1, 2}));
  const Tensor dy(TensorDesc::dense(DType::float32, {1, 1, 1, 1}));
  const Tensor dx(x.desc());
  x.generate([] { return 0; });
  grid.generate([next = 0]() mutable { return next++ == 0 ? -0.95 : -1.6; });
  dy.generate([] { return 3.3e38; });
  grid_sample_backward(dy, x, grid, dx, std::nullopt,
                       {.mode = Mode::cubic, .padding = Padding::border});
  const std::vector<double> sums = dx.values().data;
  EXPECT_THAT(std::vector(sums.begin() + 5, sums.end()), ::testing::Each(0));
}

TEST(GridSample, CopiesOrRoundsIntegers) {
  for_each_seed(100, [](Random& random) {
    const Shapes shapes(random);
    const GridSampleOptions options = random_options(random);
    const bool copies = options.mode == Mode::nearest;
    const DType dtype = copies && random.chance(0.7)
                            ? random.pick({DType::boolean, DType::int32, DType::int64})
                            : random.small_integer_type();
    const Tensor x = random.input(dtype, shapes.input);
    const Tensor grid =
        random_grid(random, random.float_type(), shapes.grid(), slice(shapes.input, 2), options);
    const Tensor y = random.output(dtype, shapes.output);
    const auto expected =
        reference::grid_sample(x.values(), grid.values(), Values(shapes.output), options);
    check(
        [&](const Tuning& tuning) {
          return planned(GridSample(x.desc(), grid.desc(), options, y.desc(), tuning), x.data(),
                         grid.data(), y.data());
        },
        {{y, expected.output, copies ? 0.0 : 16}});
  });
}

TEST(GridSample, AffineMatchesTheReference) {
  for_each_seed(100, [](Random& random) {
    const Shapes shapes(random);
    const GridSampleOptions drawn = random_options(random);
    // Positions are rounded here. Only cubic has no jump in its value or slope for that to cross.
    const DType dtype =
        drawn.mode == Mode::cubic ? random.pick({DType::float32, DType::float16}) : DType::float64;
    const AffineSampleOptions options{drawn.mode, drawn.padding, drawn.align_corners, drawn.fill};
    const Tensor x = random.input(dtype, shapes.input);
    const Tensor theta = random.input(dtype, {shapes.grid_batch, shapes.rank, shapes.rank + 1});
    const Tensor dy = random.input(dtype, shapes.output);
    const auto expected =
        reference::affine_sample(x.values(), theta.values(), dy.values(), options);

    const double roundings = 32 * static_cast<double>(std::ranges::max(slice(shapes.input, 2)) + 4);
    const Tensor y = random.output(dtype, shapes.output);
    check(
        [&](const Tuning& tuning) {
          return planned(
              AffineSample(x.desc(), theta.desc(), shapes.output, options, y.desc(), tuning),
              x.data(), theta.data(), y.data());
        },
        {{y, expected.output, roundings}});

    const Tensor dx = random.output(dtype, shapes.input);
    const Tensor dtheta = random.output(dtype, theta.desc().shape);
    check(
        [&](const Tuning& tuning) {
          return planned(AffineSampleBackward(dy.desc(), x.desc(), theta.desc(), options,
                                              {.desc = dx.desc()}, {.desc = dtheta.desc()}, tuning),
                         dy.data(), x.data(), theta.data(), dx.data(), dtheta.data());
        },
        {{dx, expected.grad_input, roundings}, {dtheta, expected.grad_grid, 16 * roundings}});
  });
}

TEST(GridSample, IndexesWidePlanesIn64Bits) {
  for_each_seed(12, [](Random& random) {
    const GridSampleOptions options = random_options(random);
    const int64_t channels = random.pick({1, 9});
    // It has too few points to be copied.
    const Tensor x({DType::float16, {1, channels, 5, 96}, {0, 1, int64_t{3} << 28, channels}}, true,
                   true);
    x.generate([&] { return random.real(-1, 1); });
    const Tensor grid = random_grid(random, DType::float32, {1, 9, 11, 2}, {5, 96}, options);
    const Tensor dy = random.input(DType::float16, {1, channels, 9, 11});
    const auto expected = reference::grid_sample(x.values(), grid.values(), dy.values(), options);
    const Tensor y = random.output(DType::float16, dy.desc().shape);
    const Tensor dgrid = random.output(DType::float32, grid.desc().shape);

    EXPECT_THAT(GridSample(x.desc(), grid.desc(), options).describe(),
                ::testing::HasSubstr("index=64"));
    grid_sample(x, grid, y, options);
    grid_sample_backward(dy, x, grid, std::nullopt, dgrid, options);
    expect_close({y, expected.output, 16});
    expect_close({dgrid, expected.grad_grid, 256});
  });
}

TEST(GridSample, RefusesBadArguments) {
  const auto plan = [](const Dims& input, const Dims& grid, GridSampleOptions options = {},
                       DType dtype = DType::float32, DType grid_dtype = DType::float32) {
    return [=] {
      GridSample(TensorDesc::dense(dtype, input), TensorDesc::dense(grid_dtype, grid), options);
    };
  };
  const Dims input{2, 3, 4, 5};
  const Dims grid{2, 6, 7, 2};
  EXPECT_THAT(plan({4, 5}, grid), refuses("grid_sample: input has shape (4, 5)", "expected"));
  EXPECT_THAT(plan({2, 3, 0, 5}, grid), refuses("input", "at least 1"));
  EXPECT_THAT(plan({2, 3, 4, 1 << 23}, grid), refuses("input", "below 2^23"));
  EXPECT_THAT(plan({2, -3, 4, 5}, grid), refuses("input", "negative"));
  EXPECT_THAT(plan(input, {2, 6, 7, 3}), refuses("grid has shape (2, 6, 7, 3)", "size 2"));
  EXPECT_THAT(plan(input, {3, 6, 7, 2}), refuses("grid has a batch of 3", "2"));
  EXPECT_THAT(plan({1, 1 << 30, 4, 5}, {1, 1 << 20, 1 << 20, 2}), refuses("output", "2^56"));
  EXPECT_THAT(plan(input, grid, {.mode = Mode::area}), refuses("mode is area"));
  EXPECT_THAT(plan(input, grid, {.padding = Padding{9}}), refuses("padding is 9"));
  EXPECT_THAT(plan(input, grid, {.fill = 3}), refuses("fill is 3", "constant"));
  EXPECT_THAT(plan(input, grid, {.derivative = {0, 0, 1}}), refuses("derivative[2] is 1"));
  EXPECT_THAT(plan(input, {2, 6, 2}, {.coords = Coords::displacement}), refuses("expected 4 axes"));
  EXPECT_THAT(plan(input, grid, {}, DType::complex64), refuses("input has type complex64", "real"));
  EXPECT_THAT(plan(input, grid, {}, DType::uint8, DType::uint8), refuses("grid has type uint8"));
  EXPECT_THAT(plan(input, grid, {.padding = Padding::constant, .fill = -1}, DType::uint8),
              refuses("fill is -1", "uint8"));

  const TensorDesc x = TensorDesc::dense(DType::float32, input);
  const TensorDesc points = TensorDesc::dense(DType::float32, grid);
  EXPECT_THAT([&] { GridSampleBackward(x, x, points); },
              refuses("grid_sample_backward: grad_output", "expected (2, 3, 6, 7)"));
  EXPECT_THAT(
      [&] {
        AffineSample(x, points, {6, 7});
      },
      refuses("affine_sample: theta", "(N, 2, 3)"));
}

}  // namespace
}  // namespace voxlane::testing
