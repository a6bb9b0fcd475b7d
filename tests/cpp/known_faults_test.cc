// Inputs that other libraries have got wrong, on every instruction set.

#include <cmath>
#include <numeric>

#include "support/variants.h"

namespace voxlane::testing {
namespace {

using ::testing::Each;

constexpr std::array half_types{DType::float16, DType::bfloat16};

TEST(KnownFaults, HalfCoordinatesReachTheLastRow) {
  for (const DType half : half_types) {
    const Tensor x(half, {1, 1, 160, 256}, {1});
    on_each_isa([&](const Tuning& tuning) {
      EXPECT_EQ(
          run_sampling(x, {half, {1, 1, 1, 2}, {0.5, 1}}, {.align_corners = true}, tuning).output,
          Numbers{1});
    });
  }
}

TEST(KnownFaults, HalfGradientsAreSummedInFloat32) {
  on_each_isa([](const Tuning& tuning) {
    for (const DType half : half_types) {
      EXPECT_EQ(
          run_sampling({half, {1, 1, 1, 1, 1}, {1}}, {half, {1, 16, 16, 16, 3}, {0}}, {}, tuning)
              .grad_input,
          Numbers{4096});
      EXPECT_EQ(run_sampling({half, {1, 1, 1, 1}, {1}}, {half, {1, 64, 64, 2}, {0}}, {}, tuning)
                    .grad_input,
                Numbers{4096});

      const Tensor dy(half, {1, 1, 128, 128}, {1});
      const Tensor dx(TensorDesc::dense(half, {1, 1, 1, 1}));
      ResizeBackward(dy.desc(), {1, 1, 1, 1}, {.size = {128}, .mode = Mode::cubic}, {}, tuning)
          .run(dy.data(), dx.data());
      EXPECT_EQ(dx.values().data, Numbers{16384});
    }
  });
}

TEST(KnownFaults, AHalfResultIsTheFloat32OneRoundedOnce) {
  Numbers identity;
  for_each_index({112, 112, 2}, [&](const Dims& at) {
    identity.push_back(static_cast<double>(2 * at[at[2] == 0 ? 1 : 0] + 1) / 112 - 1);
  });
  const auto widened = [](const Tensor& t) { return Tensor(f32, t.desc().shape, t.values().data); };
  for (const DType half : half_types) {
    Random random(0);
    const Tensor x(TensorDesc::dense(half, {1, 1, 192, 192}));
    x.generate([&] { return random.real(-1, 1); });
    const Tensor grid(half, {1, 112, 112, 2}, identity);
    on_each_isa([&](const Tuning& tuning) {
      for (const Mode mode : sampling_modes) {
        const Sampled narrow = run_sampling(x, grid, {.mode = mode}, tuning);
        Sampled wide = run_sampling(widened(x), widened(grid), {.mode = mode}, tuning);
        for (Numbers* result : {&wide.output, &wide.grad_input, &wide.grad_grid}) {
          for (double& value : *result) value = rounded(value, half);
        }
        EXPECT_TRUE(narrow == wide) << half << ' ' << name_of(mode);
      }
    });
  }
}

TEST(KnownFaults, HugeCoordinatesAreFarOutside) {
  const Numbers points{3e38, -3.2e38, -1e7, 6.8e7, 2.5e38, 0, 0, -4e9};
  const Tensor frame(f32, {1, 1, 480, 640}, {7});
  on_each_isa([&](const Tuning& tuning) {
    EXPECT_TRUE(run_sampling(frame, {f32, {1, 1, 4, 2}, points}, {}, tuning).is_nothing());
  });
  for_each_variant([&](const Variant& variant) {
    const Tensor x = variant.image(6, 8, {7});
    const Tensor grid = variant.grid(points);
    for (const Mode mode : sampling_modes) {
      EXPECT_TRUE(run_sampling(x, grid, {.mode = mode}, variant.tuning).is_nothing());
      for (const Padding padding : {Padding::border, Padding::reflection, Padding::wrap}) {
        EXPECT_THAT(
            run_sampling(x, grid, {.mode = mode, .padding = padding}, variant.tuning).output,
            Each(::testing::DoubleNear(7, 1e-5)));
      }
    }
  });
}

/// Expects the result of a clean grid, but at the point that is given a `bad` component.
void expect_alone(const Variant& variant, const Tensor& x, const GridSampleOptions& options,
                  double bad, Random& random) {
  const Tensor grid = variant.grid({0, 0});
  const int64_t points = grid.desc().elements() / variant.rank;
  const int64_t point = random.between(0, points - 1);
  const int64_t component = point * variant.rank + random.between(0, variant.rank - 1);
  Values coordinates = grid.values();
  for (double& value : coordinates.data) value = random.real(-1.1, 1.1);
  Numbers gradients(points, 1);

  const bool clamped = options.padding == Padding::border && std::isinf(bad);
  coordinates.data[component] = std::copysign(1e30, bad);
  gradients[point] = clamped ? 1 : 0;
  grid.assign(coordinates);
  Sampled expected = run_sampling(x, grid, options, variant.tuning, gradients);
  for (int64_t c = 0; c < variant.channels && !clamped; ++c) {
    expected.output[c * points + point] = options.fill;
  }

  coordinates.data[component] = bad;
  gradients[point] = 1;
  grid.assign(coordinates);
  const Sampled actual = run_sampling(x, grid, options, variant.tuning, gradients);
  SCOPED_TRACE(::testing::Message() << name_of(options.mode) << ' ' << name_of(options.padding)
                                    << ' ' << bad << " at " << component);
  EXPECT_EQ(actual.output, expected.output);
  EXPECT_EQ(actual.grad_input, expected.grad_input);
  EXPECT_EQ(actual.grad_grid, expected.grad_grid);
}

TEST(KnownFaults, APointThatIsNotFiniteGivesTheFillAndTouchesNoOther) {
  Random random(0);
  for_each_variant([&](const Variant& variant) {
    const Tensor x = variant.image(4, 5, {0.5, -2, 3, 1.25, 7, -1, 4});
    for (const Mode mode : sampling_modes) {
      for (const Padding padding : paddings) {
        const double fill = padding == Padding::zeros ? 0 : random.pick({0, 5});
        for (const double bad : {NAN, INFINITY, -INFINITY}) {
          expect_alone(variant, x, {.mode = mode, .padding = padding, .fill = fill}, bad, random);
        }
      }
    }
  });
}

TEST(KnownFaults, AnInfiniteCornerDoesNotReachAPointFarOutside) {
  for_each_variant([](const Variant& variant) {
    Numbers corners(36, 1);
    corners[0] = corners[5] = corners[30] = corners[35] = INFINITY;
    const Tensor x = variant.image(6, 6, corners);
    const Tensor grid = variant.grid({-9, -9, 9, 9, -1, 9, NAN, -1});
    for (const Mode mode : sampling_modes) {
      for (const double gradient : {1.0F, INFINITY}) {
        EXPECT_TRUE(run_sampling(x, grid, {.mode = mode}, variant.tuning, {gradient}).is_nothing())
            << name_of(mode) << " with gradients of " << gradient;
      }
    }
  });
}

TEST(KnownFaults, ABorderHasNoSlope) {
  Numbers identity;
  for_each_index({5, 5, 2}, [&](const Dims& at) {
    identity.push_back(static_cast<double>(at[at[2] == 0 ? 1 : 0]) / 2 - 1);
  });
  for_each_variant([&](const Variant& variant) {
    const Numbers slopes =
        run_sampling(variant.image(5, 5, {0, 1, 2, 3, 4}), variant.grid(identity),
                     {.padding = Padding::border, .align_corners = true}, variant.tuning)
            .grad_grid;
    for (int64_t i = 0; i < std::ssize(slopes); ++i) {
      const int64_t column = i / variant.rank % 5;
      const bool sloped = i % variant.rank == 0 && column > 0 && column < 4;
      ASSERT_EQ(slopes[i], sloped ? 2 * variant.channels : 0) << i;
    }
  });
}

TEST(KnownFaults, NearestTiesGoToEven) {
  for_each_variant([](const Variant& variant) {
    const Tensor x = variant.image(3, 5, {0, 1, 2, 3, 4});
    const auto expect_even = [&](const Numbers& points, Coords coords, bool align_corners) {
      const GridSampleOptions options{
          .mode = Mode::nearest, .align_corners = align_corners, .coords = coords};
      const Numbers output = run_sampling(x, variant.grid(points), options, variant.tuning).output;
      for (std::size_t i = 0; i < output.size(); ++i)
        ASSERT_EQ(output[i], (std::array{0, 2, 2, 4}[i % 4])) << i;
    };
    expect_even({-0.75, 0, -0.25, 0, 0.25, 0, 0.75, 0}, Coords::normalized, true);
    expect_even({0.5, 0, 1.5, 0, 2.5, 0, 3.5, 0}, Coords::pixel, false);
  });
}

TEST(KnownFaults, ABatchMayHave65536Images) {
  // Image n holds n everywhere, and each operator keeps that, or its mean over the image.
  constexpr int64_t batch = 65536;
  const auto numbered = [](const Dims& shape) {
    Tensor tensor(TensorDesc::dense(f32, join({batch, 1}, shape)));
    const int64_t size = tensor.desc().elements() / batch;
    for (int64_t n = 0; n < batch; ++n)
      std::fill_n(static_cast<float*>(tensor.data()) + n * size, size, n);
    return tensor;
  };
  const Tensor x = numbered({16, 16});
  const Tensor dy = numbered({1, 1});
  const Tensor grid(f32, {batch, 1, 1, 2}, {0});
  const Tensor y(dy.desc());
  const Tensor dx(x.desc());
  const Tensor indices(TensorDesc::dense(DType::int32, y.desc().shape));
  const auto expect_sums_to_n = [](const Tensor& result) {
    const int64_t size = result.desc().elements() / batch;
    auto* image = static_cast<float*>(result.data());
    for (int64_t n = 0; n < batch; ++n, image += size) {
      ASSERT_EQ(std::reduce(image, image + size), n);
    }
    std::fill_n(static_cast<float*>(result.data()), batch * size, NAN);
  };
  on_each_isa([&](const Tuning& tuning) {
    GridSample(x.desc(), grid.desc(), {}, {}, tuning).run(x.data(), grid.data(), y.data());
    expect_sums_to_n(y);
    GridSampleBackward(y.desc(), x.desc(), grid.desc(), {}, {}, {.wanted = false}, tuning)
        .run(dy.data(), x.data(), grid.data(), dx.data(), nullptr);
    expect_sums_to_n(dx);

    Resize(x.desc(), {.size = {1}}, {}, tuning).run(x.data(), y.data());
    expect_sums_to_n(y);
    ResizeBackward(y.desc(), x.desc().shape, {.size = {1}}, {}, tuning).run(dy.data(), dx.data());
    expect_sums_to_n(dx);

    const MaxPoolOptions pooling{.kernel = {2}, .stride = {16}, .index_dtype = DType::int32};
    MaxPool(x.desc(), pooling, {}, {}, tuning).run(x.data(), y.data(), indices.data());
    expect_sums_to_n(y);
    MaxPoolBackward(y.desc(), indices.desc(), x.desc().shape, pooling, {}, tuning)
        .run(dy.data(), indices.data(), dx.data());
    expect_sums_to_n(dx);
  });
}

TEST(KnownFaults, TheLastNanAndTheFirstMinusInfinityWin) {
  for_each_variant([](const Variant& variant) {
    const Dims window = slice({2, 2, 2}, 0, variant.rank);
    for (const double value : {NAN, -INFINITY}) {
      const Tensor x = variant.tensor(window, {value});
      const MaxPool plan(x.desc(), {.kernel = window, .index_dtype = DType::int64}, {}, {},
                         variant.tuning);
      const Tensor y(plan.output_desc());
      const Tensor index(plan.indices_desc());
      y.generate([] { return 0; });
      plan.run(x.data(), y.data(), index.data());
      EXPECT_THAT(y.values().data, Each(::testing::NanSensitiveDoubleEq(value)));
      EXPECT_THAT(index.values().data, Each(std::isnan(value) ? (1 << variant.rank) - 1 : 0));
    }
  });
}

TEST(KnownFaults, EmptyWindowsAndBadIndicesAreErrors) {
  for_each_variant([](const Variant& variant) {
    const Tensor dy = variant.tensor(slice({2, 2, 2}, 0, variant.rank), {1});
    const MaxPoolOptions straddling{.kernel = {2}, .padding = {1}, .dilation = {3}};
    EXPECT_THAT([&] { MaxPool(dy.desc(), straddling, {}, {}, variant.tuning); },
                refuses("max_pool: window 0", "empty"));

    const Tensor dx = variant.tensor(slice({4, 4, 4}, 0, variant.rank), {0});
    const auto backward = [&](const Tensor& indices) {
      return [&, indices] {
        MaxPoolBackward(dy.desc(), indices.desc(), dx.desc().shape, {.kernel = {2}}, dx.desc(),
                        variant.tuning)
            .run(dy.data(), indices.data(), dx.data());
      };
    };
    const Dims shape = dy.desc().shape;
    for (const DType dtype : {DType::int32, DType::int64}) {
      for (const int index : {-1, 1 << 2 * variant.rank}) {
        EXPECT_THAT(backward({dtype, shape, {0, 2, 8, double(index)}}),
                    refuses("indices holds " + std::to_string(index)));
      }
      EXPECT_THAT(backward({dtype, join({2}, slice(shape, 1)), {0}}), refuses("indices has shape"));
    }
  });
}

TEST(KnownFaults, AViewMayNotLeaveItsStorage) {
  const TensorDesc storage = TensorDesc::dense(f32, {100});
  for (const StridedView& view : {StridedView{{1}, {1}, INT64_MAX - 9999}, {{5, 2}, {50, 10}}}) {
    EXPECT_THAT([&] { StridedCopy(storage, view); }, refuses("strided_copy: the view"));
    EXPECT_THAT([&] { StridedCopyBackward(TensorDesc::dense(f32, view.size), {100}, view); },
                refuses("strided_copy_backward: the view"));
  }
}

}  // namespace
}  // namespace voxlane::testing
