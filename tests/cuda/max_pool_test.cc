#include <cmath>

#include "reference/reference.h"
#include "trials.h"

namespace voxlane::testing {
namespace {

void run_backward(const Tensor& dy, const Tensor& indices, const Tensor& dx,
                  const MaxPoolOptions& options) {
  const MaxPoolBackward plan(dy.desc(), indices.desc(), dx.desc().shape, options, dx.desc(),
                             on_cuda);
  run_emulated(planned(plan, dy.data(), indices.data(), dx.data()));
}

TEST(MaxPool, MatchesTheReference) {
  for_each_seed(400, [](Random& random) {
    Drawer draw(random);
    MaxPoolOptions options{.ceil_mode = random.chance(0.5),
                           .rank = static_cast<int>(random.between(1, 3))};
    for (int axis = 0; axis < options.rank; ++axis) {
      options.kernel.push_back(random.pick({1, 2, 2, 3, 3, axis + 1 == options.rank ? 5 : 4}));
      options.stride.push_back(random.between(1, 3));
      options.dilation.push_back(random.pick({1, 1, 1, 2}));
      options.padding.push_back(random.between(0, options.kernel[axis] / 2));
      options.padding_end.push_back(random.between(0, options.kernel[axis] * 2 / 3));
    }
    const Tensor x = draw.input(join(draw.batch_and_channels(), draw.spatial(options.rank)));
    if (random.chance(0.5)) {
      const auto tie = random.pick<double>({NAN, -INFINITY, -0.0});
      x.generate([&] { return random.chance(0.4) ? tie : std::floor(random.real(-2, 1)); });
    }
    const auto pooled = reference::max_pool(x.values(), options);
    if (!pooled) return;

    const Dims& shape = pooled->output.shape;
    const Tensor y = draw.output(draw.dtype(), shape);
    const Tensor indices = draw.output(random.pick({DType::int32, DType::int64}), shape);
    std::vector<Expected> results{{y, pooled->output}};
    OutputDesc indices_desc;
    if (random.chance(0.8)) {
      indices_desc = indices.desc();
      options.index_dtype = indices.desc().dtype;
      results.push_back({indices, pooled->indices});
    }
    check_emulated(
        [&] {
          return planned(MaxPool(x.desc(), options, y.desc(), indices_desc, on_cuda), x.data(),
                         y.data(), indices.data());
        },
        results);

    indices.assign(pooled->indices);
    const Tensor dy = draw.input(shape);
    const Tensor dx = draw.output(draw.dtype(), x.desc().shape);
    check_emulated(
        [&] {
          const MaxPoolBackward plan(dy.desc(), indices.desc(), x.desc().shape, options, dx.desc(),
                                     on_cuda);
          return planned(plan, dy.data(), indices.data(), dx.data());
        },
        {{dx, reference::max_pool_backward(dy.values(), pooled->indices, x.desc().shape), 32}});
  });
}

TEST(MaxPool, ABadIndexMakesItsWindowsCornerNan) {
  const Tensor dy(DType::float32, {1, 2, 2, 2}, {1});
  // The last window spans 10, 11, 14 and 15.
  for (const double bad : {-1.0, 16.0, 9.0, 6.0, 0x1p32 + 15, -0x1p63, 0x1p62}) {
    for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
      SCOPED_TRACE(bad);
      const Tensor indices(DType::int64, {1, 2, 2, 2}, {0, 2, 8, 15, 0, 2, 8, bad});
      const Tensor dx(TensorDesc::dense(DType::float32, {1, 2, 4, 4}, layout));
      dx.generate([] { return 5; });
      run_backward(dy, indices, dx, {.kernel = {2}});
      Values expected(dx.desc().shape);
      for (const int cell : {0, 2, 8, 15, 16, 18, 24}) expected.data[cell] = 1;
      expected.data[26] = NAN;
      expect_close({dx, expected});
    }
  }
}

TEST(MaxPool, CountsPast32Bits) {
  // All rows are one row, so 2.5 billion elements take no memory.
  const Tensor x(TensorDesc{DType::float32, {1, 1, 50000, 50000}, {0, 0, 0, 1}});
  std::fill_n(static_cast<float*>(x.data()), 50000, 0.0F);
  static_cast<float*>(x.data())[49999] = 3;
  const MaxPool plan(x.desc(), {.kernel = {2}, .stride = {49998}, .index_dtype = DType::int64}, {},
                     {}, on_cuda);
  const Tensor y(plan.output_desc());
  const Tensor indices(plan.indices_desc());
  run_emulated(planned(plan, x.data(), y.data(), indices.data()));
  EXPECT_THAT(y.values().data, ::testing::ElementsAre(0, 3, 0, 3));
  EXPECT_THAT(indices.values().data, ::testing::ElementsAre(0, 49999, 2499900000, 2499949999));
}

}  // namespace
}  // namespace voxlane::testing
