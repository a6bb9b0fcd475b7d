// How the sampler arranges its work: copies, orders of axes, joined items, slabs and sorted points.

#include <cmath>
#include <numeric>
#include <utility>

#include "reference/reference.h"
#include "support/sampling.h"

namespace voxlane::testing {
namespace {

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

TEST(GridSample, KeepsNoCopyThatOutweighsTheJob) {
  const auto workspace = [](const TensorDesc& input, const Dims& grid, Mode mode) {
    return GridSample(input, TensorDesc::dense(f32, grid), {.mode = mode}, {}, {.threads = 1})
        .workspace_bytes();
  };
  const TensorDesc volume = TensorDesc::dense(DType::float16, {1, 16, 128, 128, 128});
  EXPECT_LT(workspace(volume, {1, 66000, 3}, Mode::cubic), 1U << 20);
  const TensorDesc photo = TensorDesc::dense(DType::uint8, {1, 3, 1200, 1200});
  EXPECT_LT(workspace(photo, {1, 3'000'000, 2}, Mode::linear), 1U << 20);
  const TensorDesc swapped{f32, {1, 16, 512, 512}, {0, 1 << 18, 1, 512}};
  EXPECT_LT(workspace(swapped, {1, 512, 512, 2}, Mode::linear), 17U << 20);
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

TEST(GridSample, SumsScatteredPointsInThickSlabs) {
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
    check_gradients(x, grid, dy, options, 1);
  });
}

TEST(GridSample, ScattersAlongAnAxisWithMoreElementsThanKeys) {
  for_each_seed(10, [](Random& random) {
    GridSampleOptions options = random_options(random);
    options.coords = Coords::pixel;
    // As a key, the last index of the shorter would be negative.
    const int64_t size = random.pick({40'000, 140'000});
    const Tensor x = random.input(DType::float32, {1, random.pick({1, 1, 2}), size});
    const Tensor grid(TensorDesc::dense(DType::float32, {1, 9000, 1}));
    grid.generate([&] { return static_cast<double>(random.between(-40, 4 * size + 40)) / 4; });
    check_gradients(x, grid, random.input(DType::float32, {1, x.desc().shape[1], 9000}), options,
                    0);
  });
}

TEST(GridSample, SumsAWholeItemInPlace) {
  for_each_seed(12, [](Random& random) {
    GridSampleOptions options = random_options(random);
    if (options.padding == Padding::wrap) options.padding = Padding::reflection;
    const Dims spatial = random.pick<Dims>({{9, 11, 13}, {37, 23}, {1, 17, 21}});
    const Dims shape = join({2, random.pick({1, 4, 8, 16})}, spatial);
    const Dims points = join(join({2}, spatial), {spatial.size()});
    const Tensor x(f32, shape, random.input(f32, shape).values().data);
    const Tensor grid(f32, points,
                      random_grid(random, f32, points, spatial, options).values().data);
    const Tensor dy = random.input(f32, shape);
    const Tensor dx(TensorDesc::dense(f32, shape, Layout::channels_last));
    const auto expected = reference::grid_sample(x.values(), grid.values(), dy.values(), options);
    // More threads than items cut them into slabs, which must give the same bits.
    check(
        [&](const Tuning& tuning) {
          const GridSampleBackward plan(dy.desc(), x.desc(), grid.desc(), options,
                                        {.desc = dx.desc()}, {.wanted = false}, tuning);
          if (tuning.threads <= 2) {
            EXPECT_THAT(plan.describe(), ::testing::HasSubstr("sums=in_place"));
          }
          return planned(plan, dy.data(), x.data(), grid.data(), dx.data(), nullptr);
        },
        {{dx, expected.grad_input, 128}});
  });
}

TEST(GridSample, AddsLargeSlicesInStrips) {
  for_each_seed(3, [](Random& random) {
    const GridSampleOptions options = random_options(random);
    const Dims points{3, 97, 131};
    const Tensor x = random.input(f32, {1, 1, 21, 9, 10});
    const Tensor grid =
        random_grid(random, f32, join(join({1}, points), {3}), {21, 9, 10}, options);
    check_gradients(x, Tensor(f32, grid.desc().shape, grid.values().data),
                    random.input(f32, join({1, 1}, points)), options, 0);
  });
}

TEST(GridSample, SortsScatteredPointsOfALargeInput) {
  // Just large enough to be sorted, and shared by two grids.
  const Dims spatial{40, 57, 62};
  const TensorDesc large = TensorDesc::dense(DType::float64, join({1, 15}, spatial));
  const Tensor x(large);
  Random random(0);
  x.generate([&] { return random.real(-1, 1); });
  const Tensor grid = random.output(f32, {2, 1, 9001, 3});
  grid.generate([&] {
    return random.chance(0.001) ? random.pick<double>({NAN, INFINITY, -1e30})
                                : static_cast<double>(random.between(-8, 240)) / 4;
  });
  const GridSampleOptions options{.padding = Padding::constant, .coords = Coords::pixel, .fill = 1};
  const Tensor dy = random.input(DType::float64, {2, 15, 1, 9001});
  const Tensor y = random.output(DType::float64, dy.desc().shape);
  check(
      [&](const Tuning& tuning) {
        const GridSample plan(large, grid.desc(), options, y.desc(), tuning);
        EXPECT_THAT(plan.describe(), ::testing::HasSubstr("points=sortable"));
        return planned(plan, x.data(), grid.data(), y.data());
      },
      {{y, reference::grid_sample(x.values(), grid.values(), dy.values(), options).output, 16}});
  check_gradients(x, grid, dy, options, 1);
}

}  // namespace
}  // namespace voxlane::testing
