// Promises that random problems would rarely test, most of which another library has broken.

#include <cmath>

#include "support/trials.h"

namespace voxlane::testing {
namespace {

using Numbers = std::vector<double>;
using ::testing::Each;

constexpr std::array paddings{Padding::zeros, Padding::border, Padding::reflection, Padding::wrap,
                              Padding::constant};
constexpr std::array modes{Mode::nearest, Mode::linear, Mode::cubic};
constexpr DType f32 = DType::float32;

void on_each_isa(const std::function<void(const Tuning&)>& test) {
  for (const Isa isa : available_isas()) {
    SCOPED_TRACE(name_of(isa));
    test({.max_isa = isa});
  }
}

struct Sampled {
  Numbers output;
  Numbers grad_input;
  Numbers grad_grid;
};

/// Forward, and backward from gradients of one.
Sampled sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options,
               const Tuning& tuning) {
  const GridSample forward(x.desc(), grid.desc(), options, {}, tuning);
  const Tensor y(forward.output_desc());
  forward.run(x.data(), grid.data(), y.data());
  const Tensor dy(x.desc().dtype, y.desc().shape, {1});
  const GridSampleBackward backward(dy.desc(), x.desc(), grid.desc(), options, {}, {}, tuning);
  const Tensor dx(backward.grad_input_desc());
  const Tensor dgrid(backward.grad_grid_desc());
  backward.run(dy.data(), x.data(), grid.data(), dx.data(), dgrid.data());
  return {y.values().data, dx.values().data, dgrid.values().data};
}

void expect_nothing(const Sampled& result) {
  EXPECT_THAT(result.output, Each(0));
  EXPECT_THAT(result.grad_input, Each(0));
  EXPECT_THAT(result.grad_grid, Each(0));
}

TEST(Contract, HalfTypesAreStorageOnly) {
  on_each_isa([](const Tuning& tuning) {
    for (const DType half : {DType::float16, DType::bfloat16}) {
      EXPECT_EQ(sample({half, {1, 1, 160, 256}, {1}}, {half, {1, 1, 1, 2}, {0.5, 1}},
                       {.align_corners = true}, tuning)
                    .output,
                Numbers{1});
      EXPECT_EQ(sample({half, {1, 1, 1, 1, 1}, {1}}, {half, {1, 16, 16, 16, 3}, {0}}, {}, tuning)
                    .grad_input,
                Numbers{4096});

      const Tensor dy(half, {1, 1, 128, 128}, {1});
      const Tensor dx(half, {1, 1, 1, 1}, {0});
      ResizeBackward(dy.desc(), {1, 1, 1, 1}, {.size = {128}, .mode = Mode::cubic}, {}, tuning)
          .run(dy.data(), dx.data());
      EXPECT_EQ(dx.values().data, Numbers{16384});
    }
  });
}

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

TEST(Contract, HugeCoordinatesAreFarOutside) {
  on_each_isa([](const Tuning& tuning) {
    const Tensor x(f32, {1, 1, 48, 64}, {7});
    const Tensor grid(f32, {1, 1, 4, 2}, {3e38, -3.2e38, -1e7, 6.8e7, 2.5e38, 0, 0, -4e9});
    for (const Mode mode : modes) {
      expect_nothing(sample(x, grid, {.mode = mode}, tuning));
      for (const Padding padding : {Padding::border, Padding::reflection, Padding::wrap}) {
        EXPECT_THAT(sample(x, grid, {.mode = mode, .padding = padding}, tuning).output, Each(7));
      }
    }
  });
}

TEST(Contract, TapsOutsideAreMaskedNotMultiplied) {
  on_each_isa([](const Tuning& tuning) {
    for (const Mode mode : modes) {
      expect_nothing(sample({f32, {1, 1, 6, 6}, {INFINITY}},
                            {f32, {1, 1, 3, 2}, {-9, -9, 0, 9, NAN, 0}}, {.mode = mode}, tuning));
      // Left of the first column, a window inside the input holds columns that the stencil does
      // not.
      const Tensor x(f32, {1, 1, 6, 6}, {1, 1, INFINITY, NAN, 1, 1});
      for (const Padding padding : {Padding::zeros, Padding::border}) {
        const Sampled result =
            sample(x, {f32, {1, 1, 1, 2}, {mode == Mode::cubic ? -0.75 : -0.25, 2.5}},
                   {.mode = mode, .padding = padding, .coords = Coords::pixel}, tuning);
        EXPECT_TRUE(std::isfinite(result.output[0] + result.grad_grid[0] + result.grad_grid[1]));
      }
    }
  });
}

TEST(Contract, AWholeGridReturnsTheInputExactly) {
  on_each_isa([](const Tuning& tuning) {
    const Tensor x(f32, {1, 2, 5, 6, 21}, {0.1, INFINITY, -3.7, 1e-30, NAN, 5, 1e30});
    const Tensor zero(f32, {1, 5, 6, 21, 3}, {0});
    for (const Mode mode : modes) {
      for (const Padding padding : paddings) {
        const double fill = padding == Padding::constant ? NAN : 0;
        const GridSampleOptions options{
            .mode = mode, .padding = padding, .coords = Coords::displacement, .fill = fill};
        EXPECT_THAT(sample(x, zero, options, tuning).output,
                    ::testing::Pointwise(::testing::NanSensitiveDoubleEq(), x.values().data));
      }
    }
  });
}

TEST(Contract, BordersHaveNoSlopeAndTiesGoToEven) {
  on_each_isa([](const Tuning& tuning) {
    const Tensor x(f32, {1, 1, 5, 5}, {0, 1, 2, 3, 4});
    const Tensor row(f32, {1, 1, 5, 2}, {-1, 0, -0.5, 0, 0, 0, 0.5, 0, 1, 0});
    EXPECT_EQ(sample(x, row, {.padding = Padding::border, .align_corners = true}, tuning).grad_grid,
              (Numbers{0, 0, 2, 0, 2, 0, 2, 0, 0, 0}));
    const Tensor ties(f32, {1, 1, 4, 2}, {-0.75, 0, -0.25, 0, 0.25, 0, 0.75, 0});
    EXPECT_EQ(sample(x, ties, {.mode = Mode::nearest, .align_corners = true}, tuning).output,
              (Numbers{0, 2, 2, 4}));
  });
}

TEST(Contract, TheLastNanAndTheFirstMaximumWin) {
  on_each_isa([](const Tuning& tuning) {
    for (const double value : {double{NAN}, -double{INFINITY}}) {
      const Tensor x(f32, {1, 2, 2, 2}, {value});
      const MaxPool plan(x.desc(), {.kernel = {2, 2, 2}, .index_dtype = DType::int32}, {}, {},
                         tuning);
      const Tensor y(plan.output_desc());
      const Tensor index(plan.indices_desc());
      plan.run(x.data(), y.data(), index.data());
      EXPECT_THAT(y.values().data, Each(::testing::NanSensitiveDoubleEq(value)));
      EXPECT_EQ(index.values().data, Numbers{std::isnan(value) ? 7.0 : 0.0});
    }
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
