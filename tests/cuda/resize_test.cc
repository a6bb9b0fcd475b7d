#include <cmath>

#include "reference/reference.h"
#include "trials.h"

namespace voxlane::testing {
namespace {

Values resized(Values values, const Dims& inputs, const ResizeOptions& options, bool transposed) {
  for (int axis = 0; axis < inputs.size(); ++axis) {
    const Values matrix = reference::resize_matrix(inputs[axis], options.size[axis], 0, options);
    values = reference::multiply_axis(values, 2 + axis, matrix, transposed);
  }
  return values;
}

void check_resize(Drawer& draw, const Dims& spatial, const ResizeOptions& options) {
  const Dims planes = draw.batch_and_channels();
  const Tensor x = draw.input(join(planes, spatial));
  const Tensor dy = draw.input(join(planes, options.size));
  const Tensor y = draw.output(draw.dtype(), dy.desc().shape);
  const Tensor dx = draw.output(draw.dtype(), x.desc().shape);
  const bool copies = options.mode == Mode::nearest || options.mode == Mode::nearest_exact;
  // Tables are made in float64, whose own rounding shows only in that type.
  const double roundings = 32.0 * (draw.dtype() == DType::float64 ? std::ranges::max(spatial) : 1);
  check_emulated(
      [&] { return planned(Resize(x.desc(), options, y.desc(), on_cuda), x.data(), y.data()); },
      {{y, resized(x.values(), spatial, options, false), copies ? 0 : roundings}});
  check_emulated(
      [&] {
        return planned(ResizeBackward(dy.desc(), x.desc().shape, options, dx.desc(), on_cuda),
                       dy.data(), dx.data());
      },
      {{dx, resized(dy.values(), spatial, options, true), roundings}});
}

TEST(Resize, MatchesTheReference) {
  for_each_seed(400, [](Random& random) {
    Drawer draw(random);
    const auto rank = static_cast<int>(random.between(1, 3));
    Dims spatial = draw.spatial(rank);
    ResizeOptions options{.size = draw.spatial(rank),
                          .mode = static_cast<Mode>(random.between(0, 6))};
    if (options.mode == Mode::linear || options.mode == Mode::cubic) {
      (random.chance(0.5) ? options.antialias : options.align_corners.emplace()) =
          random.chance(0.6);
    } else if (options.mode == Mode::lanczos) {
      options.antialias = random.chance(0.5);
    } else if (options.mode != Mode::area) {
      // These choose elements, so they get steps that float32 holds.
      for (int axis = 0; axis < rank; ++axis) {
        int64_t& size = options.size[axis];
        size = int64_t{1} << std::ilogb(size);
        if (options.mode == Mode::inter_area) spatial[axis] = std::max(spatial[axis], size);
      }
    }
    check_resize(draw, spatial, options);
  });
}

/// The element that PyTorch's CUDA kernels pick, for data of any type.
double picked_by_pytorch(int64_t output, float step, int64_t inputs, Mode mode) {
  const float place = static_cast<float>(output) + (mode == Mode::nearest_exact ? 0.5F : 0);
  return std::min<double>(std::floor(place * step), static_cast<double>(inputs - 1));
}

TEST(Resize, NearestPicksAsPyTorchsCudaKernels) {
  int unlike_the_cpu = 0;
  for_each_seed(300, [&](Random& random) {
    const int64_t inputs = random.between(2, 60);
    const double scale = random.pick({0.0, 0.0, 1.04, 2.04, 0.7});
    const int64_t outputs = scale > 0 ? static_cast<int64_t>(static_cast<double>(inputs) * scale)
                                      : random.between(1, 200);
    const Dims planes = random.pick<Dims>({{1, 1}, {1, 1, 1}, {1, 1, 1, 1}});
    ResizeOptions options{.mode = random.pick({Mode::nearest, Mode::nearest_exact})};
    if (scale > 0) {
      options.scale.assign(planes.size() - 2, 1);
      options.scale.push_back(scale);
    } else {
      options.size = join(slice(planes, 2), {outputs});
    }
    const Tensor x(TensorDesc::dense(random.float_type(), join(planes, {inputs})));
    x.generate([count = 0]() mutable { return count++; });

    const bool copies = planes.size() == 3 && inputs == outputs;
    const float step = scale > 0 && !copies
                           ? static_cast<float>(1 / scale)
                           : static_cast<float>(inputs) / static_cast<float>(outputs);
    Values expected(join(planes, {outputs}));
    for (int64_t i = 0; i < outputs; ++i) {
      expected.data[i] = picked_by_pytorch(i, step, inputs, options.mode);
    }
    const Tensor y(TensorDesc::dense(x.desc().dtype, expected.shape));
    resize(x, y, options);
    unlike_the_cpu += y.values().data != expected.data ? 1 : 0;
    run_emulated(planned(Resize(x.desc(), options, y.desc(), on_cuda), x.data(), y.data()));
    expect_close({y, expected});
  });
  EXPECT_GT(unlike_the_cpu, 0);
}

TEST(Resize, TakesLongSums) {
  for_each_seed(24, [](Random& random) {
    Drawer draw(random);
    const int64_t size = random.pick({70, 70, 200});
    const bool shrinks = random.chance(0.5);
    check_resize(draw, {shrinks ? size : 3},
                 {.size = {shrinks ? 3 : size}, .mode = Mode::cubic, .antialias = true});
  });
}

TEST(Resize, UploadsTablesOfAnySize) {
  for (const int64_t size : {100, 500, 1500, 2200}) {
    const Tensor x(DType::float32, {1, 1, 3}, {1, -2, 4});
    const Tensor y(TensorDesc::dense(DType::float32, {1, 1, size}));
    const ResizeOptions options{.size = {size}};
    check_emulated(
        [&] { return planned(Resize(x.desc(), options, {}, on_cuda), x.data(), y.data()); },
        {{y, resized(x.values(), {3}, options, false), 8}});
  }
}

TEST(Resize, ALongMeanDoesNotDrift) {
  const Tensor x(DType::float32, {1, 1, 300000}, {0.1});
  const Tensor y(DType::float32, {1, 1, 1}, {0});
  const Resize plan(x.desc(), {.size = {1}, .mode = Mode::area}, {}, on_cuda);
  run_emulated(planned(plan, x.data(), y.data()));
  EXPECT_NEAR(y.values().data[0], 0.1, 2e-8);
}

TEST(Resize, ANanReachesOnlyTheOutputsThatReadIt) {
  for_each_seed(40, [](Random& random) {
    Drawer draw(random);
    const Tensor x = draw.input(join({1, 8}, draw.spatial(2)));
    x.generate([&] { return random.chance(0.05) ? NAN : 0; });
    const auto mode = [&] { return random.pick({Mode::nearest, Mode::linear, Mode::cubic}); };
    const ResizeOptions options{.size = draw.spatial(2), .modes = {mode(), mode()}};
    const Tensor y = draw.output(draw.dtype(), join({1, 8}, options.size));
    resize(x, y, options);
    const Values expected = y.values();
    y.generate([] { return 1; });
    check_emulated(
        [&] { return planned(Resize(x.desc(), options, y.desc(), on_cuda), x.data(), y.data()); },
        {{y, expected}});
  });
}

}  // namespace
}  // namespace voxlane::testing
