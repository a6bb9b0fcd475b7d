#include <cmath>
#include <numeric>
#include <utility>

#include "core/dtype.h"
#include "reference/reference.h"
#include "support/trials.h"

namespace voxlane::testing {
namespace {

GridSampleOptions random_options(Random& random) {
  GridSampleOptions options{
      .mode = random.pick({Mode::nearest, Mode::linear, Mode::linear, Mode::cubic}),
      .padding = random.pick(
          {Padding::zeros, Padding::border, Padding::reflection, Padding::wrap, Padding::constant}),
      .align_corners = random.chance(0.5),
      .coords = random.pick(
          {Coords::normalized, Coords::normalized, Coords::pixel, Coords::displacement}),
      .indexing = random.pick({Indexing::xy, Indexing::ij})};
  if (options.padding == Padding::constant ||
      (options.padding != Padding::zeros && random.chance(0.3)))
    options.fill = 1;
  return options;
}

/// A walk in multiples of 1/256, which float32 locates exactly. So ties and the edges of cells
/// occur often, and fall as they do in the reference.
Tensor random_grid(Random& random, DType dtype, const Dims& shape, const Dims& spatial,
                   const GridSampleOptions& options) {
  const int rank = spatial.size();
  const double reach = random.pick({0.6, 1.1, 1.1, 4.0});
  const double pace = random.pick({0.02, 0.1, 2.0});
  const double faults = random.pick({0.0, 0.0, 0.02});
  const double grain = random.pick({2.0, 256.0, 256.0, 256.0});
  std::array<double, 3> walk{};
  int next = 0;
  Tensor grid = random.output(dtype, shape);
  grid.generate([&] {
    const int component = next++ % rank;
    double& at = walk[component];
    at = std::remainder(at + random.real(-pace, pace), 2 * reach);
    if (random.chance(faults)) return random.pick<double>({NAN, INFINITY, -INFINITY});
    const auto size = static_cast<double>(
        spatial[options.indexing == Indexing::ij ? component : rank - 1 - component]);
    const double value = options.coords == Coords::pixel
                             ? (at + 1) * size / 2
                             : (options.coords == Coords::displacement ? 2 * at : at);
    return std::round(value * grain) / grain;
  });
  return grid;
}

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

TEST(GridSample, PacksManyChannelsAFewItemsAtATime) {
  // Two items fill the tile, so the third takes a second turn. The grid reads each pixel once.
  const Dims shape{3, 16, 150, 200};
  const Tensor x(TensorDesc::dense(DType::float16, shape));
  Random random(0);
  x.generate([&] { return random.real(-1, 1); });
  const Tensor still(TensorDesc::dense(DType::float32, {3, 150, 200, 2}));
  still.generate([] { return 0; });
  const Tensor y(x.desc());
  const GridSample plan(x.desc(), still.desc(), {.coords = Coords::displacement});
  EXPECT_THAT(plan.describe(), ::testing::HasSubstr("kernel=packed"));
  plan.run(x.data(), still.data(), y.data());
  EXPECT_EQ(y.bits(), x.bits());
}

TEST(GridSample, KeepsNoCopyThatOutweighsTheJob) {
  const auto workspace = [](const TensorDesc& input, const Dims& grid, Mode mode) {
    return GridSample(input, TensorDesc::dense(f32, grid), {.mode = mode}, {}, {.threads = 1})
        .workspace_bytes();
  };
  const TensorDesc volume = TensorDesc::dense(DType::float16, {1, 16, 128, 128, 128});
  EXPECT_LT(workspace(volume, {1, 66000, 3}, Mode::cubic), 1U << 20);
  const TensorDesc swapped{f32, {1, 16, 512, 512}, {0, 1 << 18, 1, 512}};
  EXPECT_LT(workspace(swapped, {1, 512, 512, 2}, Mode::linear), 17U << 20);
}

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

/// Dense, with its axes in any order in memory.
Tensor permuted(Random& random, const Tensor& tensor) {
  TensorDesc desc = tensor.desc();
  std::vector<int> left(desc.rank());
  std::iota(left.begin(), left.end(), 0);
  for (int64_t stride = 1; !left.empty();) {
    std::swap(left[random.between(0, std::ssize(left) - 1)], left.back());
    desc.strides[left.back()] = std::exchange(stride, stride * desc.shape[left.back()]);
    left.pop_back();
  }
  Tensor result(desc);
  result.assign(tensor.values());
  return result;
}

TEST(GridSample, TakesAxesInAnyOrder) {
  std::string plans;
  for_each_seed(30, [&](Random& random) {
    // Several blocks to a slice, and sizes that let no tile end with a row.
    const Dims spatial = random.pick<Dims>({{9, 21, 27}, {37, 53}, {1, 35, 41}});
    const Dims shape = join({random.between(1, 2), random.pick({1, 1, 1, 3, 3, 16})}, spatial);
    const Dims points = join(join({shape[0]}, spatial), {spatial.size()});
    const GridSampleOptions options = random_options(random);
    const Tensor x = permuted(random, random.input(f32, shape));
    const Tensor grid = permuted(random, random_grid(random, f32, points, spatial, options));
    const Tensor dy = permuted(random, random.input(f32, shape));
    const auto expected = reference::grid_sample(x.values(), grid.values(), dy.values(), options);
    const Tensor y = permuted(random, x);
    const Tensor dgrid = permuted(random, grid);
    const auto noted = [&](Planned made) {
      plans += made.plan.describe();
      return made;
    };
    check(
        [&](const Tuning& tuning) {
          return noted(planned(GridSample(x.desc(), grid.desc(), options, y.desc(), tuning),
                               x.data(), grid.data(), y.data()));
        },
        {{y, expected.output, 16}});
    check(
        [&](const Tuning& tuning) {
          return noted(
              planned(GridSampleBackward(dy.desc(), x.desc(), grid.desc(), options,
                                         {.desc = y.desc()}, {.desc = dgrid.desc()}, tuning),
                      dy.data(), x.data(), grid.data(), y.data(), dgrid.data()));
        },
        {{y, expected.grad_input, 128}, {dgrid, expected.grad_grid, 64 * 53}});
  });
  for (const char* way : {"input=copied", "points=tiled", "kernel=interleaved"})
    EXPECT_NE(plans.find(way), std::string::npos) << way;
}

TEST(GridSample, NoOrderOfAxesMovesAPoint) {
  for_each_seed(20, [](Random& random) {
    const Dims shape{1, 1, 19, 23, 29};
    const Tensor x = random.input(DType::int16, shape);
    // Tenths put many points on a tie, to within the rounding of their sums.
    const Tensor theta(TensorDesc::dense(f32, {1, 3, 4}));
    theta.generate([&] { return static_cast<double>(random.between(-2, 7)) / 10; });
    PointMap map;
    for (int64_t axis = 0; axis < 3; ++axis) {
      for (int64_t along = 0; along < 3; ++along)
        map.rows[axis].per_index[along] = std::round(10 * theta.get({0, axis, along})) / 10;
    }
    const Mode mode = random.pick({Mode::nearest, Mode::label});
    const auto sample = [&](const Tensor& input, const Tensor& output) {
      affine_sample(input, theta, output, {.mode = mode, .coords = Coords::pixel});
      const auto by_theta = output.bits();
      MappedSample(input.desc(), TensorDesc::dense(f32, join(slice(shape, 1), {0})), map,
                   {.mode = mode}, output.desc())
          .run(input.data(), nullptr, output.data());
      return std::pair(by_theta, output.bits());
    };
    const TensorDesc dense = TensorDesc::dense(DType::int16, shape);
    const Tensor in_c_order(dense);
    in_c_order.assign(x.values());
    EXPECT_TRUE(sample(permuted(random, x), permuted(random, x)) ==
                sample(in_c_order, Tensor(dense)));
  });
}

TEST(GridSample, AJoinedItemHasTheBitsThatItHasAlone) {
  for_each_seed(20, [](Random& random) {
    GridSampleOptions options = random_options(random);
    options.coords = Coords::normalized;
    const int64_t channels = random.pick({1, 3, 9});
    const Dims spatial = random.spatial(2);
    const Dims points{random.between(1, 9), random.between(1, 9)};
    constexpr int64_t batch = 23;
    const auto dense = [&](const Dims& shape, const Tensor& values) {
      return Tensor(f32, shape, values.values().data);
    };
    const Dims x_shape = join({batch, channels}, spatial);
    const Dims y_shape = join({batch, channels}, points);
    const Dims grid_shape = join(join({batch}, points), {2});
    const Tensor x = dense(x_shape, random.input(f32, x_shape));
    const Tensor dy = dense(y_shape, random.input(f32, y_shape));
    const Tensor grid = dense(grid_shape, random_grid(random, f32, grid_shape, spatial, options));
    EXPECT_THAT(GridSample(x.desc(), grid.desc(), options).describe(),
                ::testing::HasSubstr("items=joined"));

    const auto sample = [&](int64_t at_once) {
      const Tensor y(dy.desc());
      const Tensor dx(x.desc());
      const Tensor dgrid(grid.desc());
      for (int64_t first = 0; first < batch; first += at_once) {
        const auto part = [&](const Tensor& tensor) {
          TensorView view{static_cast<float*>(tensor.data()) + first * tensor.desc().strides[0],
                          tensor.desc()};
          view.desc.shape[0] = at_once;
          return view;
        };
        grid_sample(part(x), part(grid), part(y), options);
        grid_sample_backward(part(dy), part(x), part(grid), part(dx), part(dgrid), options);
      }
      return std::array{y.bits(), dx.bits(), dgrid.bits()};
    };
    EXPECT_TRUE(sample(batch) == sample(1));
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

/// Checks the input's gradient, and the grid's too unless `rate` is 0.
void check_gradients(const Tensor& x, const Tensor& grid, const Tensor& dy,
                     const GridSampleOptions& options, double rate) {
  const auto expected = reference::grid_sample(x.values(), grid.values(), dy.values(), options);
  const Tensor dx(TensorDesc::dense(x.desc().dtype, x.desc().shape));
  const Tensor dgrid(TensorDesc::dense(grid.desc().dtype, grid.desc().shape));
  std::vector<Expected> gradients{{dx, expected.grad_input, 128}};
  if (rate > 0) gradients.push_back({dgrid, expected.grad_grid, 64 * rate});
  check(
      [&](const Tuning& tuning) {
        return planned(
            GridSampleBackward(dy.desc(), x.desc(), grid.desc(), options, {}, {rate > 0}, tuning),
            dy.data(), x.data(), grid.data(), dx.data(), dgrid.data());
      },
      gradients);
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

TEST(GridSample, SumsSlabsBesideTheLastOfSeveralPackedTiles) {
  // One item fills the tile. A still grid hands each gradient back.
  const TensorDesc desc = TensorDesc::dense(DType::float32, {2, 16, 180, 200});
  Random random(0);
  const Tensor dy(desc);
  dy.generate([&] { return random.real(0.5, 1); });
  const Tensor still(TensorDesc::dense(DType::float32, {2, 180, 200, 2}));
  still.generate([] { return 0; });
  const Tensor dx(desc);
  const Tensor dgrid(still.desc());
  const GridSampleBackward plan(desc, desc, still.desc(), {.coords = Coords::displacement}, {}, {},
                                {.threads = 3});
  EXPECT_THAT(plan.describe(), ::testing::HasSubstr("kernel=packed"));
  plan.run(dy.data(), dy.data(), still.data(), dx.data(), dgrid.data());
  EXPECT_EQ(dx.bits(), dy.bits());
}

TEST(GridSample, BinsScatteredPoints) {
  for_each_seed(6, [](Random& random) {
    GridSampleOptions options = random_options(random);
    options.mode = random.pick({Mode::linear, Mode::cubic});
    options.coords = Coords::pixel;
    const Tensor x(TensorDesc::dense(DType::float32, {2, 5, 64, 32}));
    x.generate([&] { return random.real(-1, 1); });
    const Tensor grid = random.output(DType::float32, {random.between(1, 2), 1, 700, 2});
    int next = 0;  // A few whole vectors lie far outside, and have no key.
    grid.generate([&] {
      return next++ % 400 < 50 ? -50.0 : static_cast<double>(random.between(-12, 268)) / 4;
    });
    const Tensor dy = random.input(DType::float32, {2, 5, 1, 700});
    EXPECT_THAT(GridSampleBackward(dy.desc(), x.desc(), grid.desc(), options, {}, {},
                                   {.threads = 3, .cache_bytes = 512})
                    .describe(),
                ::testing::HasSubstr("bins="));
    check_gradients(x, grid, dy, options, 1);
  });
}

TEST(GridSample, ScattersAlongAnAxisWithMoreElementsThanKeys) {
  for_each_seed(6, [](Random& random) {
    GridSampleOptions options = random_options(random);
    options.coords = Coords::pixel;
    const Tensor x = random.input(DType::float32, {1, random.pick({1, 2}), 140'000});
    const Tensor grid(TensorDesc::dense(DType::float32, {1, 9000, 1}));
    grid.generate([&] { return static_cast<double>(random.between(-40, 560'040)) / 4; });
    check_gradients(x, grid, random.input(DType::float32, {1, x.desc().shape[1], 9000}), options,
                    0);
  });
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
