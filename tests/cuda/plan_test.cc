// What CUDA plans promise beyond their results.

#include "cuda/indexing.cuh"
#include "trials.h"

namespace voxlane::testing {
namespace {

using ::testing::HasSubstr;

template <class Index>
void check_divider(Random& random) {
  constexpr int64_t most = std::numeric_limits<Index>::max();
  const auto near_power = [&] {
    const int64_t power = most >> random.between(0, 8 * sizeof(Index) - 2);
    return std::max<int64_t>(power - random.pick<int64_t>({0, 1, random.between(0, power / 2)}), 1);
  };
  const int64_t divisor = std::min(near_power(), most - 2) + random.between(0, 2);
  const int64_t multiple = near_power() / divisor * divisor;
  for (const int64_t value : {int64_t{0}, most, multiple, std::max<int64_t>(multiple - 1, 0)}) {
    ASSERT_EQ(cuda::Divider<Index>(divisor).divide(static_cast<Index>(value)), value / divisor)
        << value << " by " << divisor;
  }
}

TEST(Plan, MultipliersDivideExactly) {
  for_each_seed(3000, check_divider<int32_t>);
  for_each_seed(3000, check_divider<int64_t>);
}

TEST(Plan, OffsetsPast32BitsTakeWideIndices) {
  // Untouched pages cost nothing, so tensors can span more than 2^31 elements.
  const auto spread = [](const Dims& shape) {
    TensorDesc desc = TensorDesc::dense(DType::float16, shape);
    desc.strides[2] = int64_t{3} << 29;
    return Tensor(desc, true, true);
  };
  const auto run_wide = [](const Planned& wide) {
    EXPECT_THAT(wide.plan.describe(), HasSubstr("index=64"));
    run_emulated(wide);
  };
  const Dims shape{1, 1, 3, 2};
  const Tensor x = spread(shape);
  const Values values = Tensor(f32, shape, {1, 2, 3, 4, 5, 6}).values();
  x.assign(values);
  const Tensor still(f32, {1, 3, 2, 2}, {0});
  const GridSampleOptions options{.coords = Coords::displacement};

  // Each of these copies its input.
  std::vector<Tensor> copies;
  const auto next = [&] { return copies.emplace_back(spread(shape)).data(); };
  run_wide(planned(GridSample(x.desc(), still.desc(), options, x.desc(), on_cuda), x.data(),
                   still.data(), next()));
  run_wide(planned(GridSampleBackward(x.desc(), x.desc(), still.desc(), options, {.desc = x.desc()},
                                      {.wanted = false}, on_cuda),
                   x.data(), x.data(), still.data(), next(), nullptr));
  run_wide(planned(Resize(x.desc(), {.size = {3, 2}}, x.desc(), on_cuda), x.data(), next()));
  run_wide(planned(MaxPool(x.desc(), {.kernel = {1}}, x.desc(), {}, on_cuda), x.data(), next(),
                   nullptr));
  run_wide(planned(StridedCopy(x.desc(), {shape, x.desc().strides}, x.desc(), on_cuda), x.data(),
                   next()));
  for (const Tensor& copy : copies) expect_close({copy, values});
}

TEST(Plan, RunsOnTheCallersStreamAndWorkspace) {
  const Tensor x(f32, {1, 1, 2}, {0, 4});
  const Tensor y(f32, {1, 1, 4}, {0});
  const Resize plan(x.desc(), {.size = {4}}, {}, on_cuda);
  EXPECT_THAT(plan.describe(), HasSubstr("kernel=blend index=32"));
  EXPECT_THAT([&] { plan.run(x.data(), y.data()); }, refuses("resize: workspace has 0 bytes"));

  std::vector<std::byte> memory(plan.workspace_bytes() + 1);
  int stream = 0;
  plan.run(x.data(), y.data(), {.workspace = std::span(memory).subspan(1), .stream = &stream});
  EXPECT_EQ(emulation().stream, &stream);
  EXPECT_THAT(y.values().data, ::testing::ElementsAre(0, 1, 3, 4));
}

TEST(Plan, NamesAGpuThatItHasNoCodeFor) {
  EXPECT_EQ(cuda::describe_gpu("Tesla T4", 75, 75), "Tesla T4 (sm_75)");
  EXPECT_EQ(cuda::describe_gpu("Tesla V100", 70, 75),
            "unsupported (Tesla V100 is sm_70, expected sm_75 or later)");
}

TEST(Plan, RefusesWhatTheCpuDoesAndWhatOnlyTheCpuHas) {
  const TensorDesc x = TensorDesc::dense(f32, {1, 1, 4});
  const TensorDesc bytes = TensorDesc::dense(DType::uint8, {1, 1, 4});
  const TensorDesc grid = TensorDesc::dense(DType::int32, {1, 4, 1});
  const auto only_floats = refuses("input has type uint8, expected a float type on cuda");
  EXPECT_THAT([&] { Resize(x, {}, {}, on_cuda); },
              refuses("resize: neither size nor scale_factor"));
  const auto only_cpu = refuses("the device is cuda, expected cpu");
  EXPECT_THAT([&] { Resize(x, {.size = {2}, .mode = Mode::spline3}, {}, on_cuda); }, only_cpu);
  EXPECT_THAT([&] { Resize(bytes, {.scale = {1}}, x, on_cuda); }, only_cpu);
  EXPECT_THAT([&] { ResizeArgmax(bytes, {.size = {2}}, {}, on_cuda); }, only_floats);
  EXPECT_THAT([&] { AxisSample(x, {.axes = {{}}}, {}, on_cuda); }, only_cpu);
  EXPECT_THAT([&] { GaussianFilter(x, {.sigma = {1}}, {}, on_cuda); }, only_cpu);
  EXPECT_THAT([&] { Resize(bytes, {.size = {2}}, {}, on_cuda); }, only_floats);
  EXPECT_THAT([&] { MaxPool(bytes, {.kernel = {2}}, {}, {}, on_cuda); }, only_floats);
  EXPECT_THAT([&] { GridSample(bytes, grid, {.coords = Coords::pixel}, {}, on_cuda); },
              only_floats);
  EXPECT_THAT([&] { GridSample(x, grid, {.coords = Coords::pixel}, {}, on_cuda); },
              refuses("grid_sample: grid has type int32", "on cuda"));
  EXPECT_THAT(
      [&] {
        ResizeWindow(f32, x.shape, {.size = {2}}, {{0}, {1}}, on_cuda);
      },
      refuses("the device is cuda, expected cpu for a window"));
  EXPECT_THAT([&] { SplineFilter(x, {}, {}, on_cuda); }, refuses("spline_filter", "no CUDA"));
  EXPECT_THAT([&] { BoxFilterBackward(x, {}, {}, on_cuda); }, refuses("box_filter", "no CUDA"));
  EXPECT_THAT([&] { Resize(x, {.size = {2}}, {}, {.device = Device{7}}); },
              refuses("tuning.device is 7"));
}

}  // namespace
}  // namespace voxlane::testing
