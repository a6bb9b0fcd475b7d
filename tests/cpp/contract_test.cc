// Promises that random problems would rarely test.

#include <cmath>

#include "reference/reference.h"
#include "support/trials.h"
#include "support/variants.h"

namespace voxlane::testing {
namespace {

using ::testing::Each;

TEST(Contract, EveryHalfValueAndEveryTieRoundsToEven) {
  on_each_isa([](const Tuning& tuning) {
    for (const DType half : {DType::float16, DType::bfloat16}) {
      // Each bit pattern and the point halfway to the next.
      const Tensor x(half, {1, 1, 65536}, {0});
      for (int bits = 0; bits < 65536; ++bits) static_cast<std::uint16_t*>(x.data())[bits] = bits;
      const Numbers values = x.values().data;
      Numbers points;
      Values expected({1, 1, 2 * 65535 + 1});
      for (std::size_t i = 0; i < expected.data.size(); ++i) {
        points.push_back(static_cast<double>(i) / 2);
        expected.data[i] = (values[i / 2] + values[(i + 1) / 2]) / 2;
      }
      const Tensor grid(f32, {1, std::ssize(points), 1}, points);
      const GridSample plan(x.desc(), grid.desc(), {.coords = Coords::pixel}, {}, tuning);
      const Tensor y(plan.output_desc());
      plan.run(x.data(), grid.data(), y.data());
      expect_close({y, expected});
    }
  });
}

TEST(Contract, TapsOutsideAreMaskedNotMultiplied) {
  on_each_isa([](const Tuning& tuning) {
    for (const Mode mode : sampling_modes) {
      // Left of the first column, a window inside the input holds more than the stencil.
      const Tensor x(f32, {1, 1, 6, 6}, {1, 1, INFINITY, NAN, 1, 1});
      for (const Padding padding : {Padding::zeros, Padding::border}) {
        const Sampled result =
            run_sampling(x, {f32, {1, 1, 1, 2}, {mode == Mode::cubic ? -0.75 : -0.25, 2.5}},
                         {.mode = mode, .padding = padding, .coords = Coords::pixel}, tuning);
        EXPECT_TRUE(std::isfinite(result.output[0] + result.grad_grid[0] + result.grad_grid[1]));
      }
    }
  });
}

TEST(Contract, AnInfinityReachesOnlyTheResizedElementsThatTapIt) {
  for_each_variant([](const Variant& variant) {
    // At these scales, and this far from the first row and column, no tap has a weight of zero.
    Numbers values(6 * 22, 1);
    values[3 * 22 + 19] = INFINITY;
    const Tensor x = variant.image(6, 22, values);
    for (const Mode mode : {Mode::nearest, Mode::linear, Mode::cubic, Mode::area}) {
      for (const double scale : {0.5, 2.0}) {
        const ResizeOptions options{.scale = {scale}, .mode = mode};
        const Resize plan(x.desc(), options, {}, variant.tuning);
        const Tensor y(plan.output_desc());
        plan.run(x.data(), y.data());
        Values expected = x.values();
        for (int axis = 2; axis < x.desc().rank(); ++axis) {
          const Values matrix =
              reference::resize_matrix(x.desc().shape[axis], y.desc().shape[axis], scale, options);
          expected = reference::multiply_axis(expected, axis, matrix, false);
        }
        const auto finite = [](double value) { return std::isfinite(value); };
        EXPECT_TRUE(std::ranges::equal(y.values().data, expected.data, {}, finite, finite))
            << plan.describe();
      }
    }
  });
}

TEST(Contract, WhereNansMeetNoSplitChangesWhichSurvives) {
  const ResizeOptions options{.scale = {5.1}, .antialias = true};
  const Tensor dy(TensorDesc::dense(DType::float16, {1, 2, 81, 96}));
  Random random(0);
  dy.generate([&] {
    return random.chance(0.01) ? random.pick<double>({NAN, INFINITY, -INFINITY})
                               : random.real(-1, 1);
  });
  const Tensor dx(TensorDesc::dense(DType::float16, {1, 2, 16, 19}, Layout::channels_last));
  Values expected = dy.values();
  for (const int axis : {2, 3}) {
    const Values matrix =
        reference::resize_matrix(dx.desc().shape[axis], expected.shape[axis], 5.1, options);
    expected = reference::multiply_axis(expected, axis, matrix, true);
  }
  check(
      [&](const Tuning& tuning) {
        return planned(ResizeBackward(dy.desc(), dx.desc().shape, options, dx.desc(), tuning),
                       dy.data(), dx.data());
      },
      {{dx, expected, 32, true}});
}

TEST(Contract, ATileThatNoGradientReachesHasTheZerosOfTheWhole) {
  // Cubic weights are negative, so some of those zeros are too.
  for_each_seed(40, [](Random& random) {
    const Dims shape = join(random.batch_and_channels(), {9, 14, random.between(9, 40)});
    const ResizeOptions options{.size = {random.between(1, 2)}, .mode = Mode::cubic};
    const Tensor dy = random.input(
        DType::float32,
        join(slice(shape, 0, 2), join(options.size, join(options.size, options.size))));
    Values expected = dy.values();
    for (const int axis : {2, 3, 4}) {
      const Values matrix = reference::resize_matrix(shape[axis], options.size[0], 0, options);
      expected = reference::multiply_axis(expected, axis, matrix, true);
    }
    const Tensor dx = random.output(DType::float32, shape);
    check(
        [&](const Tuning& tuning) {
          return planned(ResizeBackward(dy.desc(), shape, options, dx.desc(), tuning), dy.data(),
                         dx.data());
        },
        {{dx, expected, 32}});
  });
}

TEST(Contract, NoOperatorsNansDependOnTheSplit) {
  for_each_seed(40, [](Random& random) {
    const DType dtype = random.float_type();
    const auto flawed = [&](const Dims& shape) {
      Tensor tensor = random.input(dtype, shape);
      tensor.generate([&] {
        return random.chance(0.2) ? random.pick<double>({NAN, -NAN, INFINITY, -INFINITY}) : 1;
      });
      return tensor;
    };
    // Only the bits are compared.
    const auto any = [](const Tensor& result) {
      Values open(result.desc().shape);
      std::ranges::fill(open.data, NAN);
      return Expected{result, open, 0, true};
    };
    const Dims shape{2, random.pick({1, 3, 16}), 40, random.between(20, 50)};
    const Dims halved{shape[0], shape[1], shape[2] / 2, (shape[3] + 1) / 2};
    const Tensor x = flawed(shape);
    const Tensor small = flawed(halved);
    const Tensor dx = random.output(dtype, shape);

    const ResizeOptions resizing{.size = slice(shape, 2),
                                 .mode = random.pick({Mode::linear, Mode::cubic})};
    check(
        [&](const Tuning& tuning) {
          return planned(Resize(small.desc(), resizing, dx.desc(), tuning), small.data(),
                         dx.data());
        },
        {any(dx)});

    const MaxPoolOptions pooling{
        .kernel = {3}, .stride = {2}, .padding = {1}, .index_dtype = DType::int64};
    const Tensor pooled = random.output(dtype, halved);
    const Tensor indices(TensorDesc::dense(DType::int64, halved));
    MaxPool(x.desc(), pooling, pooled.desc(), indices.desc())
        .run(x.data(), pooled.data(), indices.data());
    check(
        [&](const Tuning& tuning) {
          return planned(
              MaxPoolBackward(small.desc(), indices.desc(), shape, pooling, dx.desc(), tuning),
              small.data(), indices.data(), dx.data());
        },
        {any(dx)});

    const Tensor grid = random.input(dtype, {2, halved[2], halved[3], 2});
    const Tensor dgrid = random.output(dtype, grid.desc().shape);
    check(
        [&](const Tuning& tuning) {
          return planned(GridSampleBackward(small.desc(), x.desc(), grid.desc(), {resizing.mode},
                                            {.desc = dx.desc()}, {.desc = dgrid.desc()}, tuning),
                         small.data(), x.data(), grid.data(), dx.data(), dgrid.data());
        },
        {any(dx), any(dgrid)});

    const Tensor storage(TensorDesc::dense(dtype, {2200}));
    check(
        [&](const Tuning& tuning) {
          return planned(
              StridedCopyBackward(x.desc(), {2200}, {shape, {0, 3, 51, 1}}, storage.desc(), tuning),
              x.data(), storage.data());
        },
        {any(storage)});
  });
}

TEST(Contract, AWholeGridReturnsTheInputExactly) {
  on_each_isa([](const Tuning& tuning) {
    const Tensor x(f32, {1, 2, 5, 6, 21}, {0.1, INFINITY, -3.7, 1e-30, NAN, 5, 1e30});
    const Tensor zero(f32, {1, 5, 6, 21, 3}, {0});
    for (const Mode mode : sampling_modes) {
      for (const Padding padding : paddings) {
        const double fill = padding == Padding::constant ? NAN : 0;
        const GridSampleOptions options{
            .mode = mode, .padding = padding, .coords = Coords::displacement, .fill = fill};
        EXPECT_THAT(run_sampling(x, zero, options, tuning).output,
                    ::testing::Pointwise(::testing::NanSensitiveDoubleEq(), x.values().data));
      }
    }
  });
}

TEST(Contract, AnIdentityOrAFlipReturnsTheElementsExactly) {
  for_each_seed(150, [](Random& random) {
    const int rank = static_cast<int>(random.between(1, 3));
    const DType dtype = random.float_type();
    const Dims shape = join({2, random.pick({1, 3, 9})}, random.spatial(rank));
    const Tensor x = random.input(dtype, shape);
    x.generate([&] { return random.pick<double>({0.1, -3.7, 5, 900, INFINITY, NAN}); });
    const Padding padding = paddings[random.between(0, std::ssize(paddings) - 1)];
    const AffineSampleOptions options{random.pick({Mode::linear, Mode::cubic}), padding,
                                      random.chance(0.5), padding == Padding::constant ? NAN : 0};

    const Values input = x.values();
    Values signs({2, rank, rank + 1});
    for_each_index({2, rank}, [&](const Dims& at) {
      signs[{at[0], at[1], at[1]}] = random.pick({1, -1});
    });
    Values expected(shape);
    for_each_index(shape, [&](const Dims& at) {
      Dims from = at;
      for (int axis = 0; axis < rank; ++axis) {
        if (signs[{at[0], rank - 1 - axis, rank - 1 - axis}] < 0)
          from[2 + axis] = shape[2 + axis] - 1 - at[2 + axis];
      }
      expected[at] = input[from];
    });

    const Tensor theta(TensorDesc::dense(dtype, signs.shape));
    theta.assign(signs);
    const Tensor y = random.output(dtype, shape);
    check(
        [&](const Tuning& tuning) {
          return planned(AffineSample(x.desc(), theta.desc(), shape, options, y.desc(), tuning),
                         x.data(), theta.data(), y.data());
        },
        {{y, expected, 0}});
  });
}

TEST(Contract, BadBuffersAreRefusedBeforeAnythingIsWritten) {
  const Tensor memory(f32, {256}, {5});
  auto* data = static_cast<float*>(memory.data());
  const TensorDesc input = TensorDesc::dense(f32, {1, 1, 4, 4});
  const Resize plan(input, {.size = {8}});
  std::vector<std::byte> workspace(plan.workspace_bytes() - 1);
  EXPECT_THAT([&] { plan.run(data, data + 15); }, refuses("resize: output overlaps input"));
  EXPECT_THAT([&] { plan.run(data + 63, data); }, refuses("output overlaps input"));
  EXPECT_THAT([&] { plan.run(nullptr, data); }, refuses("input is null"));
  EXPECT_THAT([&] { plan.run(data, reinterpret_cast<std::byte*>(data + 32) + 1); },
              refuses("output is at", "multiple of 4"));
  EXPECT_THAT([&] { plan.run(data, data + 32, {.workspace = workspace}); },
              refuses("workspace has"));
  EXPECT_THAT(
      [&] {
        Resize(input, {.size = {8}}, TensorDesc{f32, {1, 1, 8, 8}, {0, 0, 7, 1}});
      },
      refuses("output", "overlap"));
  EXPECT_THAT([&] { Resize(input, {.size = {8}}, input); },
              refuses("output has shape (1, 1, 4, 4), expected (1, 1, 8, 8)"));
  EXPECT_THAT(
      [&] {
        Resize({f32, {1, 1, 4, 4}, {0, 0, INT64_MAX / 2, 1}}, {.size = {8}});
      },
      refuses("input has strides"));
  EXPECT_THAT(memory.values().data, Each(5));

  // The even and the odd elements of one buffer do not overlap.
  const TensorDesc alternate{f32, {1, 1, 64}, {0, 0, 2}};
  EXPECT_NO_THROW(resize({data, alternate}, {data + 1, alternate}, {.size = {64}}));
}

TEST(Contract, ComplexNumbersNeedOnlyTheAlignmentOfTheirParts) {
  on_each_isa([](const Tuning& tuning) {
    for (const DType complex : {DType::complex64, DType::complex128}) {
      // An odd number of parts, against the end of a page. The last is spare.
      const Tensor x(complex == DType::complex64 ? f32 : DType::float64, {2 * 35 * 35 + 1}, {1, 2});
      const Tensor y(x.desc());
      const auto expect_copied = [&] {
        y.set({2 * 35 * 35}, 1);
        EXPECT_TRUE(y.bits() == x.bits());
        y.wipe();
      };
      const TensorDesc square = TensorDesc::dense(complex, {1, 1, 35, 35});
      const StridedView transposed{square.shape, {0, 0, 1, 35}};
      StridedCopy(square, transposed, {}, tuning).run(x.data(), y.data());
      expect_copied();
      StridedCopyBackward(square, square.shape, transposed, {}, tuning).run(x.data(), y.data());
      expect_copied();
      Resize(TensorDesc::dense(complex, {1, 1, 20, 20}), {.size = {35}, .mode = Mode::nearest}, {},
             tuning)
          .run(x.data(), y.data());
      expect_copied();
    }
  });
}

TEST(Contract, TheLongestAxisToSampleHasEveryHalfElement) {
  for (const DType dtype : {f32, DType::float64}) {
    const int64_t size = (1 << (dtype == f32 ? 23 : 30)) - 1;
    const auto last = static_cast<double>(size - 1);
    const Tensor x(TensorDesc::dense(dtype, {1, 1, size}), true, true);
    for (const int back : {1, 2, 3}) x.set({0, 0, size - back}, 16 >> back);
    const Tensor grid(dtype, {1, 4, 1}, {last - 1.5, last - 0.5, last, last + 0.5});
    const Tensor y(TensorDesc::dense(dtype, {1, 1, 4}));
    const auto sampled = [&](Mode mode, Padding padding, const Tuning& tuning) {
      GridSample(x.desc(), grid.desc(), {.mode = mode, .padding = padding, .coords = Coords::pixel},
                 {}, tuning)
          .run(x.data(), grid.data(), y.data());
      return y.values().data;
    };
    on_each_isa([&](const Tuning& tuning) {
      for (const Padding padding : paddings) {
        const bool repeats = padding == Padding::border || padding == Padding::reflection;
        SCOPED_TRACE(name_of(padding));
        EXPECT_EQ(sampled(Mode::linear, padding, tuning), (Numbers{3, 6, 8, repeats ? 8.0 : 4}));
        EXPECT_EQ(sampled(Mode::nearest, padding, tuning), (Numbers{2, 8, 8, 8}));
      }
    });
  }
}

// None of these could be planned, or even held in memory, if the checks came later.
TEST(Contract, WhatIsBeyondALimitIsRefused) {
  constexpr int64_t one = 1;
  const auto row = [](int64_t size, DType dtype = f32) {
    return TensorDesc::dense(dtype, {1, 1, size});
  };
  EXPECT_THAT([&] { GridSample(row(one << 23), row(1)); }, refuses("input", "below 2^23"));
  EXPECT_THAT([&] { GridSample(row(one << 30, DType::float64), row(1, DType::float64)); },
              refuses("input", "below 2^30"));
  EXPECT_THAT([&] { AffineSample(row(1), row(2), {one << 23}); }, refuses("output", "below 2^23"));
  EXPECT_THAT([&] { Resize(row(one << 31), {.size = {1}}); }, refuses("input", "below 2^31"));
  EXPECT_THAT([&] { Resize(row(1), {.size = {one << 31}}); }, refuses("size", "below 2^31"));
  EXPECT_THAT([&] { MaxPool(row(one << 40), {.kernel = {one << 31}}); },
              refuses("kernel_size", "below 2^31"));
  EXPECT_THAT([&] { MaxPool(row((one << 56) + 1), {.kernel = {1}}); }, refuses("input", "2^56"));
  EXPECT_THAT([&] { StridedCopy(row(1), {{(one << 56) + 1}, {0}}); }, refuses("size", "2^56"));

  const TensorDesc four_axes = TensorDesc::dense(f32, {1, 1, 4, 4, 4, 4});
  EXPECT_THAT([&] { GridSample(four_axes, four_axes); }, refuses("1 to 3 spatial axes"));
  EXPECT_THAT([&] { Resize(four_axes, {.size = {2}}); }, refuses("1 to 3 spatial axes"));
  EXPECT_THAT([&] { MaxPool(four_axes, {.kernel = {2}}); }, refuses("4 spatial axes", "1 to 3"));
  const Dims deepest(std::vector<int64_t>(max_rank, 1));
  EXPECT_NO_THROW(StridedCopy(row(1), {deepest, deepest}));
  EXPECT_THAT([&] { join(deepest, {1}); }, refuses("axis 17", "at most 16"));
}

TEST(Contract, OnePlaneKeepsEveryThreadBusyInLittleMemory) {
  const TensorDesc volume = TensorDesc::dense(DType::float16, {1, 1, 160, 192, 224});
  const TensorDesc grid = TensorDesc::dense(f32, {1, 160, 192, 224, 3});
  const TensorDesc half = TensorDesc::dense(DType::float16, {1, 1, 80, 96, 112});
  const TensorDesc indices = TensorDesc::dense(DType::int64, half.shape);
  const StridedView transposed{{224, 192, 160}, {1, 224, 224 * 192}};
  for (const int threads : {2, 16, 64}) {
    const Tuning tuning{.threads = threads, .cache_bytes = 1 << 20};
    for (const Plan& plan : std::vector<Plan>{
             GridSample(volume, grid, {}, {}, tuning),
             GridSampleBackward(volume, volume, grid, {}, {}, {.wanted = false}, tuning),
             Resize(half, {.scale = {2}}, {}, tuning),
             ResizeBackward(volume, half.shape, {.scale = {2}}, {}, tuning),
             MaxPool(volume, {.kernel = {2}, .index_dtype = DType::int64}, {}, {}, tuning),
             MaxPoolBackward(half, indices, volume.shape, {.kernel = {2}}, {}, tuning),
             MaxPoolBackward(TensorDesc::dense(DType::float16, {1, 1, 1, 2048, 2048}),
                             TensorDesc::dense(DType::int64, {1, 1, 1, 2048, 2048}),
                             {1, 1, 2, 4096, 4096}, {.kernel = {2}}, {}, tuning),
             StridedCopy(volume, transposed, {}, tuning),
         }) {
      EXPECT_THAT(plan.describe(),
                  ::testing::HasSubstr(" threads=" + std::to_string(threads) + " "));
      const bool keyed = plan.describe().find("slabs") != std::string::npos;
      EXPECT_LE(plan.workspace_bytes(),
                threads * 3 * tuning.cache_bytes + (keyed ? 3 * volume.elements() : 0))
          << plan.describe();
    }
  }
}

}  // namespace
}  // namespace voxlane::testing
