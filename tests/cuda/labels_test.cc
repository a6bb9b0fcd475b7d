// The label mode, whose answers are the CPU's, and the fused argmax.

#include <cmath>

#include "core/dtype.h"
#include "trials.h"

namespace voxlane::testing {
namespace {

/// Runs of a few labels of any type, so that stencils hold one, two or many.
Tensor label_map(Random& random, const Dims& space) {
  using enum DType;
  const DType dtype = random.pick(
      {random.float_type(), random.small_integer_type(), boolean, int32, uint32, int64, uint64});
  const Tensor labels =
      random.output(dtype, join({random.between(1, 2), random.pick({1, 1, 3})}, space));
  const double change = random.pick({0.05, 0.3, 1.0});
  labels.generate([&, label = 0.0]() mutable {
    if (random.chance(change)) label = random.pick({-40.0, -0.0, 0.0, 1.0, 20.0, 200.0, 3e9});
    return label;
  });
  return labels;
}

/// `make(tuning)` plans a problem that writes `y`.
void expect_as_on_cpu(const std::function<Planned(const Tuning&)>& make, const Tensor& y) {
  make({}).run({});
  const Values expected = y.values();
  ASSERT_TRUE(y.wipe());
  check_emulated([&] { return make(on_cuda); }, {{y, expected}});
}

TEST(Labels, AResizeVotesAsOnTheCpu) {
  for_each_seed(150, [](Random& random) {
    Drawer draw(random);
    const Dims space = draw.spatial(static_cast<int>(random.between(1, 3)));
    const Tensor x = label_map(random, space);
    ResizeOptions options{.align_corners = random.chance(0.2)};
    for (const int64_t size : space) {
      // Nearest, which each device rounds in its own way, gets steps that float32 holds.
      const bool votes = options.modes.empty() || random.chance(0.8);
      const int64_t any = random.between(1, 2 * size);
      options.size.push_back(votes ? random.pick({any, any, size, 2 * size, (size + 1) / 2})
                                   : int64_t{1} << std::ilogb(any));
      options.modes.push_back(votes ? Mode::label : Mode::nearest_exact);
    }
    const Tensor y = random.output(x.desc().dtype, join(slice(x.desc().shape, 0, 2), options.size));
    expect_as_on_cpu(
        [&](const Tuning& tuning) {
          return planned(Resize(x.desc(), options, y.desc(), tuning), x.data(), y.data());
        },
        y);
  });
}

TEST(Labels, SamplingVotesAsOnTheCpu) {
  for_each_seed(150, [](Random& random) {
    Drawer draw(random);
    const auto rank = static_cast<int>(random.between(1, 3));
    const Dims space = draw.spatial(rank);
    const Tensor x = label_map(random, space);
    const auto padding = static_cast<Padding>(random.between(0, 4));
    const GridSampleOptions options{.mode = Mode::label,
                                    .padding = padding,
                                    .align_corners = random.chance(0.5),
                                    .coords = static_cast<Coords>(random.between(0, 2)),
                                    .indexing = static_cast<Indexing>(random.between(0, 1)),
                                    .fill = padding == Padding::constant ? 1.0 : 0};
    const Dims points = draw.spatial(rank);
    const Tensor grid =
        random.output(real_for(x.desc().dtype), join(join({x.desc().shape[0]}, points), {rank}));
    const double reach = options.coords == Coords::normalized ? 1.3 : 5;
    const double grain = random.pick({0.25, 0.25, 1e-4});
    grid.generate([&] {
      if (random.chance(0.01)) return random.pick<double>({NAN, INFINITY, -3e38});
      return std::round(random.real(-std::min(reach, 2.0), reach) / grain) * grain;
    });
    const Tensor y = random.output(x.desc().dtype, join(slice(x.desc().shape, 0, 2), points));
    expect_as_on_cpu(
        [&](const Tuning& tuning) {
          return planned(GridSample(x.desc(), grid.desc(), options, y.desc(), tuning), x.data(),
                         grid.data(), y.data());
        },
        y);
  });
}

TEST(Labels, AnAffineMapVotesAsOnTheCpu) {
  for_each_seed(30, [](Random& random) {
    // Sizes and entries that float32 holds exactly, since each device sums a position its own way.
    const Tensor x = label_map(random, {4, 8, 4});
    const Tensor theta(real_for(x.desc().dtype), {1, 3, 4}, {0});
    theta.generate([&] { return static_cast<double>(random.between(-6, 6)) / 8; });
    const Tensor y = random.output(x.desc().dtype, x.desc().shape);
    expect_as_on_cpu(
        [&](const Tuning& tuning) {
          const AffineSample plan(x.desc(), theta.desc(), x.desc().shape, {.mode = Mode::label},
                                  y.desc(), tuning);
          return planned(plan, x.data(), theta.data(), y.data());
        },
        y);
  });
}

/// The first of the largest channels, where a NaN is largest.
Values argmax_over_channels(const Values& scores) {
  Values best(join({scores.shape[0]}, slice(scores.shape, 2)));
  for_each_index(best.shape, [&](const Dims& index) {
    const auto at = [&](int64_t c) { return scores[join({index[0], c}, slice(index, 1))]; };
    int64_t leader = 0;
    for (int64_t c = 1; c < scores.shape[1] && !std::isnan(at(leader)); ++c) {
      if (!(at(c) <= at(leader))) leader = c;
    }
    best[index] = static_cast<double>(leader);
  });
  return best;
}

TEST(ResizeArgmax, IsTheArgmaxOfTheDevicesResize) {
  for_each_seed(100, [](Random& random) {
    Drawer draw(random);
    const auto rank = static_cast<int>(random.between(1, 3));
    const Tensor x =
        draw.input(join({random.between(1, 2), random.pick({1, 2, 3, 8})}, draw.spatial(rank)));
    // Close scores tie once they are rounded.
    const double spread = random.pick({0.0, 0x1p-22, 0x1p-8, 4.0});
    const double odd = random.pick({0.0, 0.03});
    x.generate([&] {
      return random.chance(odd) ? random.pick<double>({NAN, INFINITY, -INFINITY})
                                : random.real(0, 1) * spread - 1;
    });
    ResizeOptions options{.size = draw.spatial(rank)};
    for (int axis = 0; axis < rank; ++axis) {
      options.modes.push_back(random.chance(0.8) ? Mode::linear : Mode::nearest_exact);
    }
    const Resize resize(x.desc(), options, {}, on_cuda);
    const Tensor scores(resize.output_desc());
    run_emulated(planned(resize, x.data(), scores.data()));

    const Values expected = argmax_over_channels(scores.values());
    const Tensor y = random.output(
        random.pick({DType::uint8, DType::int16, DType::int32, DType::int64}), expected.shape);
    check_emulated(
        [&] {
          return planned(ResizeArgmax(x.desc(), options, y.desc(), on_cuda), x.data(), y.data());
        },
        {{y, expected}});
  });
}

}  // namespace
}  // namespace voxlane::testing
