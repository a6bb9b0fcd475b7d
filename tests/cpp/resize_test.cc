#include <cmath>
#include <utility>

#include "core/dtype.h"
#include "reference/reference.h"
#include "support/orders.h"

namespace voxlane::testing {
namespace {

/// Modes that choose elements get steps that float32 holds exactly; the tests against PyTorch cover
/// how the others round.
ResizeOptions random_options(Random& random, Dims& spatial) {
  ResizeOptions options{.mode = random.pick({Mode::nearest, Mode::nearest_exact, Mode::linear,
                                             Mode::linear, Mode::linear, Mode::cubic, Mode::cubic,
                                             Mode::area, Mode::inter_area, Mode::lanczos})};
  const bool interpolates = options.mode == Mode::linear || options.mode == Mode::cubic;
  if (interpolates) options.align_corners = random.chance(0.4);
  if (interpolates || options.mode == Mode::lanczos)
    options.antialias = options.align_corners != true && random.chance(0.4);
  const bool chooses = !interpolates && options.mode != Mode::area && options.mode != Mode::lanczos;
  const bool by_size = chooses || random.chance(0.5);
  for (const int64_t inputs : std::exchange(spatial, {})) {
    const auto size = static_cast<double>(inputs);
    const double scale = std::max(
        random.pick({1.0, 1.02, 2.0, 0.5, random.real(0, 0.2), random.real(0.2, 3)}), 1.01 / size);
    int64_t outputs = std::lround(size * scale);
    if (chooses) outputs = int64_t{1} << std::ilogb(outputs);
    spatial.push_back(options.mode == Mode::inter_area ? std::max(inputs, outputs) : inputs);
    if (by_size) {
      options.size.push_back(outputs);
    } else {
      options.scale.push_back(scale);
    }
  }
  options.recompute_scale = !by_size && random.chance(0.3);
  return options;
}

bool copies(const ResizeOptions& options) {
  return options.mode == Mode::nearest || options.mode == Mode::nearest_exact;
}

using MakeTensor = std::function<Tensor(const Dims& shape)>;

/// Checks the result, and the gradient if the type has one.
void check_both_ways(DType dtype, const Dims& shape, const ResizeOptions& options,
                     const MakeTensor& make_input, const MakeTensor& make_output) {
  const Dims spatial = slice(shape, 2);
  const Tensor x = make_input(shape);

  std::vector<Values> matrices;
  Values output = x.values();
  for (int axis = 0; axis < spatial.size(); ++axis) {
    const double scale = options.size.empty() ? options.scale[axis] : 0;
    const int64_t outputs = scale > 0
                                ? static_cast<int64_t>(static_cast<double>(spatial[axis]) * scale)
                                : options.size[axis];
    matrices.push_back(reference::resize_matrix(spatial[axis], outputs,
                                                options.recompute_scale ? 0 : scale, options));
    output = reference::multiply_axis(output, 2 + axis, matrices[axis], false);
  }
  // Positions are found in float64, so only there does their rounding show.
  const double roundings =
      32 * static_cast<double>(dtype == DType::float64 ? std::ranges::max(spatial) : 1);
  const Tensor y = make_output(output.shape);
  check(
      [&](const Tuning& tuning) {
        return planned(Resize(x.desc(), options, y.desc(), tuning), x.data(), y.data());
      },
      {{y, output, copies(options) ? 0 : roundings}});
  if (!is_float(dtype)) return;

  const Tensor dy = make_input(output.shape);
  Values gradient = dy.values();
  for (int axis = 0; axis < spatial.size(); ++axis)
    gradient = reference::multiply_axis(gradient, 2 + axis, matrices[axis], true);
  const Tensor dx = make_output(shape);
  check(
      [&](const Tuning& tuning) {
        return planned(ResizeBackward(dy.desc(), shape, options, dx.desc(), tuning), dy.data(),
                       dx.data());
      },
      {{dx, gradient, roundings}});
}

TEST(Resize, MatchesTheReference) {
  for_each_seed(400, [](Random& random) {
    Dims spatial = random.spatial(static_cast<int>(random.between(1, 3)));
    const ResizeOptions options = random_options(random, spatial);
    const bool integer = random.chance(0.25);
    DType dtype = integer ? random.small_integer_type() : random.float_type();
    if (integer && copies(options) && random.chance(0.6))
      dtype = random.pick({DType::boolean, DType::int32, DType::int64});
    const Dims shape = join(random.batch_and_channels(), spatial);
    check_both_ways(
        dtype, shape, options, [&](const Dims& own) { return random.input(dtype, own); },
        [&](const Dims& own) { return random.output(dtype, own); });
  });
}

// These have ways of their own: to read taps that are near or evenly spaced, to sum the five taps
// at the ends of a doubling's gradient, and to stream whole cache lines.
TEST(Resize, DenseImagesMatchTheReferenceAtRoundScales) {
  for_each_seed(60, [](Random& random) {
    const DType dtype = random.chance(0.5) ? DType::float32 : random.float_type();
    const Layout layout = random.pick({Layout::channels_first, Layout::channels_last});
    const Dims shape{1, layout == Layout::channels_last ? random.pick({16, 80}) : 2,
                     random.between(3, 12), random.between(17, 70)};
    const double scale = random.pick({0.5, 1.5, 2.0, 2.0, 3.0});
    ResizeOptions options{.scale = {scale, scale}};
    if ((scale == 0.5 || scale == 2) && random.chance(0.3)) {
      options.mode = Mode::nearest;
    } else {
      options.align_corners = random.chance(0.3);
    }
    const auto poisoned = [&](const Dims& own) {
      return Tensor(TensorDesc::dense(dtype, own, layout));
    };
    const auto filled = [&](const Dims& own) {
      Tensor tensor = poisoned(own);
      tensor.generate([&] { return random.real(-1, 1); });
      return tensor;
    };
    check_both_ways(dtype, shape, options, filled, poisoned);
  });
}

TEST(Resize, PicksBetweenAnyTwoOrders) {
  for_each_seed(60, [](Random& random) {
    const DType dtype = random.pick({DType::uint8, DType::int16, DType::float32, DType::int64});
    Dims shape{random.pick({1, 1, 5}), random.pick({1, 1, 3, 9})};
    ResizeOptions options{.mode = Mode::nearest};
    for (const int64_t longest : {20, 3, 20}) {
      shape.push_back(2 * random.between(1, random.chance(0.3) ? 2 : longest));
      options.scale.push_back(random.pick({0.5, 1.0, 2.0}));
    }
    const auto poisoned = [&](const Dims& own) {
      return in_order(dtype, own, random_order(random, 5));
    };
    const auto filled = [&](const Dims& own) {
      Tensor tensor = poisoned(own);
      tensor.generate([&] { return random.real(0, 255); });
      return tensor;
    };
    check_both_ways(dtype, shape, options, filled, poisoned);
  });
}

// With these sizes, the copy of a transposed tensor is padded.
TEST(Resize, StagesSizesThatArePowersOfTwo) {
  for_each_seed(24, [](Random& random) {
    const DType dtype = random.float_type();
    Dims shape{1, random.pick({1, 1, 4})};
    ResizeOptions options{.mode = random.pick({Mode::nearest, Mode::linear, Mode::area})};
    for (const int64_t size : {8, 4, 16}) {
      shape.push_back(size * random.between(1, 2));
      options.scale.push_back(random.pick({0.5, 1.0, 2.0}));
    }
    const auto poisoned = [&](const Dims& own) {
      return in_order(dtype, own, random_order(random, 5));
    };
    const auto filled = [&](const Dims& own) {
      Tensor tensor = poisoned(own);
      tensor.generate([&] { return random.real(-1, 1); });
      return tensor;
    };
    check_both_ways(dtype, shape, options, filled, poisoned);
  });
}

// One way has few outputs with any tap, and the other has wide ones with few lanes to fill.
TEST(Resize, LongThinLinesMatchTheReferenceAtExtremeRatios) {
  for_each_seed(40, [](Random& random) {
    const DType dtype = random.float_type();
    Dims sizes{random.between(1000, 4000), random.between(5, 60)};
    if (random.chance(0.5)) std::swap(sizes[0], sizes[1]);
    const Dims shape{1, random.between(1, 3), sizes[0]};
    check_both_ways(
        dtype, shape,
        {.size = {sizes[1]}, .mode = random.pick({Mode::linear, Mode::cubic, Mode::area})},
        [&](const Dims& own) { return random.input(dtype, own); },
        [&](const Dims& own) { return random.output(dtype, own); });
  });
}

TEST(Resize, EveryTieOfALongRowRoundsToEven) {
  on_each_isa([](const Tuning& tuning) {
    for (const DType half : {DType::float16, DType::bfloat16}) {
      // Each bit pattern above the next.
      constexpr int count = 65535;
      const Tensor x(half, {1, 1, 2, count}, {0});
      for (int i = 0; i < 2 * count; ++i)
        static_cast<std::uint16_t*>(x.data())[i] = i % count + i / count;
      const std::vector<double> values = x.values().data;
      Values expected({1, 1, 1, count});
      for (int i = 0; i < count; ++i) expected.data[i] = (values[i] + values[count + i]) / 2;
      const Resize plan(x.desc(), {.size = {1, count}}, {}, tuning);
      const Tensor y(plan.output_desc());
      plan.run(x.data(), y.data());
      expect_close({y, expected});
    }
  });
}

TEST(Resize, RefusesBadArguments) {
  const auto plan = [](const ResizeOptions& options, DType dtype = DType::float32) {
    return [=] { Resize(TensorDesc::dense(dtype, {1, 2, 3, 4}), options); };
  };
  EXPECT_THAT(plan({}), refuses("resize: neither size nor scale_factor"));
  EXPECT_THAT(plan({.size = {2}, .scale = {2}}), refuses("both size and scale_factor"));
  EXPECT_THAT(plan({.size = {2, 2, 2}}), refuses("size has 3 values, expected 1 or 2"));
  EXPECT_THAT(plan({.size = {2, 0}}), refuses("size is (2, 0)", "at least 1"));
  EXPECT_THAT(plan({.size = {int64_t{1} << 31}}), refuses("size", "below 2^31"));
  EXPECT_THAT(plan({.size = {1 << 30}}), refuses("output", "2^56"));
  for (const double scale : {0.1, -2.0, 1e300, double{NAN}})
    EXPECT_THAT(plan({.scale = {scale}}), refuses("scale_factor is"));
  EXPECT_THAT(plan({.size = {2}, .mode = Mode::nearest, .align_corners = false}),
              refuses("align_corners is false", "nearest"));
  EXPECT_THAT(plan({.size = {2}, .mode = Mode::area, .antialias = true}),
              refuses("antialias", "area"));
  EXPECT_THAT(plan({.size = {2}, .recompute_scale = true}), refuses("recompute_scale_factor"));
  EXPECT_THAT(plan({.size = {2}}, DType::complex64), refuses("input has type complex64", "real"));
  EXPECT_THAT(
      [] {
        ResizeBackward(TensorDesc::dense(DType::float32, {1, 2, 7}), {1, 2, 3}, {.scale = {2}});
      },
      refuses("resize_backward: grad_output has shape (1, 2, 7), expected (1, 2, 6)"));
  EXPECT_THAT(
      [] {
        ResizeBackward(TensorDesc::dense(DType::uint8, {1, 2, 6}), {1, 2, 3}, {.scale = {2}});
      },
      refuses("uint8", "gradients"));
}

TEST(Resize, StagesShortAxesThatArePermuted) {
  const Tensor x(TensorDesc{DType::float32, {2, 13, 2, 2}, {52, 1, 13, 26}});
  const Tensor dense(TensorDesc::dense(DType::float32, x.desc().shape));
  Random random(0);
  x.generate([&] { return random.real(-1, 1); });
  dense.assign(x.values());
  const Tensor y(TensorDesc::dense(DType::float32, {2, 13, 6, 6}));
  const ResizeOptions options{.size = {6}, .mode = Mode::cubic};
  resize(dense, y, options);
  check(
      [&](const Tuning& tuning) {
        return planned(Resize(x.desc(), options, y.desc(), tuning), x.data(), y.data());
      },
      {{y, y.values(), 32}});
}

TEST(Resize, AnAlignedCornerIsTheLastElementAlone) {
  // 47 times 96 / 47 comes to just under 96.
  const Tensor x(TensorDesc::dense(DType::float64, {1, 1, 97}));
  x.generate([at = 0]() mutable { return at++ == 95 ? INFINITY : 1; });
  const Tensor y(TensorDesc::dense(DType::float64, {1, 1, 48}));
  resize(x, y, {.size = {48}, .align_corners = true});
  EXPECT_EQ(y.values().data.back(), 1);
}

TEST(Resize, AnInfinityReachesOnlyTheOutputsThatTapIt) {
  for (const Mode mode : {Mode::linear, Mode::cubic}) {
    for (const int64_t outputs : {17, 64}) {
      // Lanes load a whole window at each end, where the last outputs have fewer taps.
      const Tensor x(TensorDesc::dense(DType::float32, {1, 1, 20}));
      const int hidden = mode == Mode::linear ? 18 : 16;
      x.generate([at = 0, hidden]() mutable { return at++ == hidden ? INFINITY : 1; });
      const Tensor y(TensorDesc::dense(DType::float32, {1, 1, outputs}));
      resize(x, y, {.size = {outputs}, .mode = mode, .align_corners = true});
      EXPECT_EQ(y.values().data.back(), 1);
      EXPECT_TRUE(
          std::ranges::any_of(y.values().data, [](double value) { return std::isinf(value); }));
    }
  }
}

}  // namespace
}  // namespace voxlane::testing
