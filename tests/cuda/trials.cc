#include "trials.h"

#include <dlfcn.h>

#include <cstdlib>

namespace voxlane::testing {
namespace {

class Emulated final : public ::testing::Environment {
  void SetUp() override {
    setenv("VOXLANE_CUDA_LIBRARY", VOXLANE_EMULATOR, 1);
    ASSERT_EQ(describe_cuda(), "the tests' emulator");
  }

  void TearDown() override {
    if (GTEST_FLAG_GET(filter) != "*") return;
    EXPECT_THAT(emulation().idle, ::testing::IsEmpty()) << "no test ran these kernels";
  }
};

[[maybe_unused]] const auto* const environment = ::testing::AddGlobalTestEnvironment(new Emulated);

}  // namespace

cuda::Emulation& emulation() {
  static auto* const find = reinterpret_cast<decltype(&cuda::voxlane_emulation)>(
      dlsym(dlopen(VOXLANE_EMULATOR, RTLD_NOW), "voxlane_emulation"));
  return *find();
}

void run_emulated(const Planned& planned) {
  std::vector<std::byte> workspace(planned.plan.workspace_bytes(), std::byte{0xff});
  planned.run({.workspace = workspace});
}

void check_emulated(const std::function<Planned()>& make, const std::vector<Expected>& results) {
  // A cache holds a few of the smaller planes, and a part of the others.
  const std::array<cuda::Limits, 3> splits{
      {{},
       {.blocks_per_launch = 2, .cached_bytes = 2048, .busy_blocks = 3, .brick_points = 24},
       {.narrow_index = 0, .cached_bytes = 4096}}};
  std::vector<std::vector<std::byte>> first_bits;
  for (const cuda::Limits& limits : splits) {
    emulation().limits = limits;
    const Planned planned = make();
    SCOPED_TRACE(planned.plan.describe());
    run_emulated(planned);
    emulation().limits = {};
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Tensor& result = results[i].tensor;
      if (first_bits.size() == i) {
        expect_close(results[i]);
        first_bits.push_back(result.bits());
      }
      ASSERT_TRUE(result.bits() == first_bits[i]) << "the order or split changed result " << i;
      ASSERT_TRUE(result.wipe()) << "a gap in result " << i << " was written";
    }
  }
}

Drawer::Drawer(Random& random)
    : random_(random),
      dtype_(random.pick({DType::float16, DType::bfloat16, DType::float32, DType::float64})),
      tidy_(random.chance(0.5)),
      layout_(random.pick({Layout::channels_first, Layout::channels_last})) {}

Dims Drawer::batch_and_channels() {
  if (!tidy_) return random_.batch_and_channels();
  if (layout_ == Layout::channels_first) return {random_.between(1, 2), random_.between(1, 3)};
  return {random_.between(1, 2), random_.pick<int64_t>({8, 8, 8, 8, 16, 72})};
}

Dims Drawer::spatial(int rank) {
  Dims sizes;
  for (int axis = 0; axis < rank; ++axis) {
    sizes.push_back(random_.between(1, std::array{90, 11, 5}[rank - 1]));
  }
  if (tidy_ && layout_ == Layout::channels_first) sizes[rank - 1] = 8 * random_.between(1, 3);
  return sizes;
}

Tensor Drawer::output(DType dtype, const Dims& shape) {
  if (!tidy_) return random_.output(dtype, shape);
  return Tensor(TensorDesc::dense(dtype, shape, layout_), random_.chance(0.5));
}

Tensor Drawer::input(const Dims& shape) {
  if (!tidy_) return random_.input(dtype_, shape);
  Tensor tensor = output(dtype_, shape);
  tensor.generate([&] { return random_.real(-1, 1); });
  return tensor;
}

}  // namespace voxlane::testing
