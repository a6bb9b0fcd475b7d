#include <cmath>

#include "reference/reference.h"
#include "support/orders.h"

namespace voxlane::testing {
namespace {

void check_gradient(const Tensor& dy, const Tensor& indices, const MaxPoolOptions& options,
                    const Tensor& dx) {
  const Dims& shape = dx.desc().shape;
  check(
      [&](const Tuning& tuning) {
        return planned(
            MaxPoolBackward(dy.desc(), indices.desc(), shape, options, dx.desc(), tuning),
            dy.data(), indices.data(), dx.data());
      },
      {{dx, reference::max_pool_backward(dy.values(), indices.values(), shape), 32}});
}

MaxPoolOptions random_options(Random& random, const Dims& spatial) {
  MaxPoolOptions options{.ceil_mode = random.chance(0.5), .rank = spatial.size()};
  for (const int64_t size : spatial) {
    const int64_t kernel = std::min(random.pick<int64_t>({1, 2, 2, 3, 3, 4, size}), size + 1);
    options.kernel.push_back(kernel);
    options.stride.push_back(random.pick<int64_t>({1, 2, 2, 3, kernel}));
    options.dilation.push_back(kernel > 4 ? 1 : random.pick({1, 1, 1, 2, 3}));
    options.padding.push_back(random.between(0, kernel / 2));
    options.padding_end.push_back(random.between(0, kernel * 2 / 3));
  }
  return options;
}

TEST(MaxPool, MatchesTheReference) {
  for_each_seed(400, [](Random& random) {
    const Dims spatial = random.spatial(static_cast<int>(random.between(1, 3)));
    MaxPoolOptions options = random_options(random, spatial);
    const bool integer = random.chance(0.2);
    const DType dtype = integer ? random.small_integer_type() : random.float_type();
    const Dims shape = join(random.batch_and_channels(), spatial);
    const Tensor x = random.input(dtype, shape);
    if (!integer && random.chance(0.5)) {
      const auto special = random.pick<double>({NAN, -INFINITY, INFINITY, -0.0});
      x.generate([&] { return random.chance(0.3) ? special : std::round(random.real(-2, 1)); });
    }
    const auto expected = reference::max_pool(x.values(), options);
    if (!expected) {
      EXPECT_THAT([&] { MaxPool(x.desc(), options); }, refuses("max_pool: ", "window"));
      return;
    }

    const Tensor y = random.output(dtype, expected->output.shape);
    const Tensor indices = random.output(random.pick({DType::int32, DType::int64}), y.desc().shape);
    const auto forward = [&](const Tuning& tuning) {
      const OutputDesc wanted = options.index_dtype ? OutputDesc(indices.desc()) : std::nullopt;
      return planned(MaxPool(x.desc(), options, y.desc(), wanted, tuning), x.data(), y.data(),
                     indices.data());
    };
    check(forward, {{y, expected->output}});
    options.index_dtype = indices.desc().dtype;
    check(forward, {{y, expected->output}, {indices, expected->indices}});
    if (integer) return;

    indices.assign(expected->indices);
    if (random.chance(0.2)) {  // Any index in the plane is taken, even outside its window.
      const int64_t plane = std::ssize(Values(spatial).data);
      indices.generate([&] { return static_cast<double>(random.between(0, plane - 1)); });
    }
    const Tensor dy = random.input(dtype, y.desc().shape);
    const Tensor dx = random.output(dtype, shape);
    check_gradient(dy, indices, options, dx);
  });
}

TEST(MaxPool, SettlesTiesInSmallDenseWindows) {
  int scanned = 0;
  for_each_seed(80, [&](Random& random) {
    const bool last = random.chance(0.5);
    Dims spatial{random.between(3, 7), last ? random.between(3, 7) : random.between(20, 90)};
    if (random.chance(0.5)) spatial = join({random.between(3, 5)}, spatial);
    MaxPoolOptions options{.ceil_mode = random.chance(0.5),
                           .index_dtype = random.pick({DType::int32, DType::int64})};
    for (int axis = 0; axis < spatial.size(); ++axis) {
      options.kernel.push_back(random.between(2, 3));
      options.stride.push_back(random.pick({1, 2, 2}));
      options.dilation.push_back(1);
      options.padding.push_back(random.between(0, 1));
      options.padding_end.push_back(random.between(0, 1));
    }
    const Tensor x(TensorDesc::dense(random.float_type(),
                                     join({2, last ? random.between(8, 70) : 2}, spatial),
                                     last ? Layout::channels_last : Layout::channels_first));
    const auto special = random.pick<double>({NAN, -INFINITY, -0.0});
    const double share = random.pick({0.1, 0.9});
    x.generate([&] { return random.chance(share) ? special : std::round(random.real(-2, 1)); });
    const auto expected = reference::max_pool(x.values(), options);
    if (!expected) FAIL();
    const MaxPool plan(x.desc(), options);
    scanned += static_cast<int>(plan.describe().find("kernel=scan") != std::string::npos);
    const Tensor y(plan.output_desc());
    const Tensor indices(plan.indices_desc());
    check(
        [&](const Tuning& tuning) {
          return planned(MaxPool(x.desc(), options, {}, {}, tuning), x.data(), y.data(),
                         indices.data());
        },
        {{y, expected->output}, {indices, expected->indices}});
  });
  EXPECT_GT(scanned, 40);
}

/// Both passes of cubic windows, on data full of ties. Returns whether the indices were scanned.
bool check_in_random_orders(Random& random, const Dims& shape, int64_t kernel, int64_t stride,
                            int64_t padding) {
  const auto each = [](int64_t value) { return Dims{value, value, value}; };
  MaxPoolOptions options{.kernel = each(kernel),
                         .stride = each(stride),
                         .padding = each(padding),
                         .dilation = each(1),
                         .padding_end = each(padding)};
  const DType dtype = random.float_type();
  const Dims order = random_order(random, 5);
  const auto tensor = [&](DType type, const Dims& own) {
    return in_order(type, own, random.chance(0.5) ? order : random_order(random, 5));
  };
  const Tensor x = in_order(dtype, shape, order);
  const auto special = random.pick<double>({NAN, -INFINITY, -0.0});
  x.generate([&] { return random.chance(0.2) ? special : std::round(random.real(-2, 1)); });
  const auto expected = reference::max_pool(x.values(), options);
  EXPECT_TRUE(expected);
  if (!expected) return false;
  const Tensor y = tensor(dtype, expected->output.shape);
  const Tensor indices = tensor(random.pick({DType::int32, DType::int64}), y.desc().shape);
  const auto plan = [&](const Tuning& tuning) {
    const OutputDesc wanted = options.index_dtype ? OutputDesc(indices.desc()) : std::nullopt;
    return planned(MaxPool(x.desc(), options, y.desc(), wanted, tuning), x.data(), y.data(),
                   indices.data());
  };
  check(plan, {{y, expected->output}});
  options.index_dtype = indices.desc().dtype;
  check(plan, {{y, expected->output}, {indices, expected->indices}});

  indices.assign(expected->indices);
  const Tensor dy = tensor(dtype, y.desc().shape);
  dy.generate([&] { return random.real(-1, 1); });
  check_gradient(dy, indices, options, tensor(dtype, shape));
  return plan({}).plan.describe().find("kernel=scan") != std::string::npos;
}

TEST(MaxPool, TakesEachTensorInAnOrderOfItsOwn) {
  int scanned = 0;
  for_each_seed(60, [&](Random& random) {
    const Dims shape{random.pick({1, 1, 2}), random.pick({1, 1, 3}), random.between(16, 20),
                     random.between(3, 19), random.between(16, 23)};
    const int64_t kernel = random.between(2, 3);
    const int64_t stride = random.pick({1, 2, 2});
    scanned += static_cast<int>(
        check_in_random_orders(random, shape, kernel, stride, random.between(0, 1)));
  });
  EXPECT_GT(scanned, 10);
}

// These are scanned in pairs and summed in groups. With such sizes, transposed copies are padded.
TEST(MaxPool, TakesWindowsThatDoNotOverlap) {
  for_each_seed(24, [](Random& random) {
    const Dims shape{1, random.pick({1, 1, 2}), 16, random.pick({8, 16}), random.pick({16, 80})};
    const int64_t kernel = random.pick({1, 2, 2, 2, 4});
    check_in_random_orders(random, shape, kernel, std::max<int64_t>(kernel, 2), kernel / 4);
  });
}

TEST(MaxPool, CutsAThinSlabAcrossItsChannels) {
  for_each_seed(4, [](Random& random) {
    const Dims shape{1, random.between(64, 140), 9, 10};
    const MaxPoolOptions options{.kernel = {3}, .stride = {1}, .padding = {1}};
    const auto tensor = [&](DType dtype) {
      return Tensor(TensorDesc::dense(dtype, shape, Layout::channels_last));
    };
    const Tensor dy = tensor(random.float_type());
    dy.generate([&] { return random.real(-1, 1); });
    const Tensor indices = tensor(DType::int64);
    const Tensor dx = tensor(dy.desc().dtype);
    max_pool(dy, tensor(dy.desc().dtype), indices, options);
    const MaxPoolBackward plan(dy.desc(), indices.desc(), shape, options, {},
                               {.threads = 2, .cache_bytes = 32768});
    EXPECT_THAT(plan.describe(), ::testing::ContainsRegex("tile=.1, [3-7][0-9], 9, 10"));
    check_gradient(dy, indices, options, dx);
  });
}

TEST(MaxPool, CountsPast32BitsInAWidePlane) {
  // One row stands for all 70,000, so the plane has 2.8 billion elements and takes no memory.
  const Tensor x(TensorDesc{DType::float32, {1, 1, 70000, 40000}, {0, 0, 0, 1}});
  std::fill_n(static_cast<float*>(x.data()), 40000, 1.0F);
  static_cast<float*>(x.data())[39991] = 2;
  const Tensor y(DType::float32, {1, 1, 2, 2}, {0});
  const Tensor indices(DType::int64, {1, 1, 2, 2}, {0});
  const MaxPoolOptions options{.kernel = {2}, .stride = {69000, 39990}};
  max_pool(x, y, indices, options);
  EXPECT_EQ(y.values().data, (std::vector<double>{1, 2, 1, 2}));
  EXPECT_EQ(indices.values().data, (std::vector<double>{0, 39991, 2760000000, 2760039991}));
  EXPECT_THAT(
      [&] {
        max_pool(x, y, Tensor(DType::int32, {1, 1, 2, 2}, {0}), options);
      },
      refuses("int32, expected int64"));
}

TEST(MaxPool, RefusesBadArguments) {
  const auto plan = [](const MaxPoolOptions& options, DType dtype = DType::float32) {
    return [=] { MaxPool(TensorDesc::dense(dtype, {1, 1, 2, 2}), options); };
  };
  EXPECT_THAT(plan({}), refuses("max_pool: kernel_size"));
  EXPECT_THAT(plan({.kernel = {0}}), refuses("kernel_size is (0)", "at least 1"));
  EXPECT_THAT(plan({.kernel = {2}, .stride = {-1}}), refuses("stride is (-1)"));
  EXPECT_THAT(plan({.kernel = {2, 2}, .dilation = {1, 1, 1}}), refuses("kernel_size is (2, 2)"));
  EXPECT_THAT(plan({.kernel = {2}, .padding = {2}}), refuses("padding is (2)", "half"));
  EXPECT_THAT(plan({.kernel = {3}}), refuses("kernel_size is (3)", "fit"));
  EXPECT_THAT(plan({.kernel = {2}, .padding = {1}, .dilation = {3}}), refuses("window 0", "empty"));
  EXPECT_THAT(plan({.kernel = {2}, .index_dtype = DType::int16}), refuses("index_dtype is int16"));
  EXPECT_THAT(plan({.kernel = {2}}, DType::complex64), refuses("input has type complex64"));
}

TEST(MaxPool, RoutesNansAmongShortRows) {
  for_each_seed(10, [](Random& random) {
    const Dims shape{3, 5, random.between(2, 12), random.between(2, 12)};
    const MaxPoolOptions options{.kernel = {3}, .stride = {1}, .padding = {1}};
    const Tensor indices(TensorDesc::dense(DType::int64, shape));
    const int64_t plane = shape[2] * shape[3];
    int64_t next = 0;  // Neighbours share a cell.
    indices.generate([&] { return static_cast<double>(next++ % plane & ~int64_t{1}); });
    const Tensor dy(TensorDesc::dense(random.float_type(), shape));
    dy.generate([&] {
      return random.chance(0.05) ? random.pick({NAN, -NAN}) : random.real(-1, 1);
    });
    const Tensor dx(dy.desc());
    check_gradient(dy, indices, options, dx);
  });
}

TEST(MaxPool, RefusesBadIndices) {
  const Tensor dy(DType::float32, {2, 1, 2, 2}, {1});
  const Tensor dx(DType::float32, {2, 1, 4, 4}, {0});
  const auto backward = [&](const Tensor& indices) {
    return [&, indices] { max_pool_backward(dy, indices, dx, {.kernel = {2}}); };
  };
  EXPECT_THAT(backward({DType::int32, {2, 1, 2, 2}, {0, 2, -1}}),
              refuses("max_pool_backward: indices holds -1", "0 to 15"));
  EXPECT_THAT(backward({DType::int64, {2, 1, 2, 2}, {0, 2, 8, 16}}), refuses("indices holds 16"));
  EXPECT_THAT(backward({DType::int64, {2, 1, 2, 2}, {0x1p32}}),
              refuses("indices holds 4294967296"));
  // For a permuted gradient they are decoded as doubles, where these would be 0, inf or NaN.
  for (const double index : {0x1p52, 0x4338p48, -0x4338p48, 0x3cc0p48, -0x1p63}) {
    const Tensor permuted = in_order(DType::float32, {2, 1, 4, 4}, {1, 2, 3, 4});
    const Tensor indices(DType::int64, {2, 1, 2, 2}, {0, 2, 8, index});
    EXPECT_THAT([&] { max_pool_backward(dy, indices, permuted, {.kernel = {2}}); },
                refuses("indices holds"));
  }
  EXPECT_THAT(backward({DType::int64, {1, 1, 2, 2}, {0}}),
              refuses("indices has shape (1, 1, 2, 2)"));
}

}  // namespace
}  // namespace voxlane::testing
