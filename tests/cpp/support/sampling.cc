#include "support/sampling.h"

#include <cmath>

#include "reference/reference.h"

namespace voxlane::testing {

GridSampleOptions random_options(Random& random) {
  GridSampleOptions options{
      .mode = random.pick({Mode::nearest, Mode::linear, Mode::linear, Mode::cubic}),
      .padding = random.pick(
          {Padding::zeros, Padding::border, Padding::reflection, Padding::wrap, Padding::constant}),
      .align_corners = random.chance(0.5),
      .coords = random.pick(
          {Coords::normalized, Coords::normalized, Coords::pixel, Coords::displacement}),
      .indexing = random.pick({Indexing::xy, Indexing::ij})};
  if (options.padding == Padding::constant ||
      (options.padding != Padding::zeros && random.chance(0.3)))
    options.fill = 1;
  return options;
}

Tensor random_grid(Random& random, DType dtype, const Dims& shape, const Dims& spatial,
                   const GridSampleOptions& options) {
  const int rank = spatial.size();
  const double reach = random.pick({0.6, 1.1, 1.1, 4.0});
  const double pace = random.pick({0.02, 0.1, 2.0});
  const double faults = random.pick({0.0, 0.0, 0.02});
  const double grain = random.pick({2.0, 256.0, 256.0, 256.0});
  std::array<double, 3> walk{};
  int next = 0;
  Tensor grid = random.output(dtype, shape);
  grid.generate([&] {
    const int component = next++ % rank;
    double& at = walk[component];
    at = std::remainder(at + random.real(-pace, pace), 2 * reach);
    if (random.chance(faults)) return random.pick<double>({NAN, INFINITY, -INFINITY});
    const auto size = static_cast<double>(
        spatial[options.indexing == Indexing::ij ? component : rank - 1 - component]);
    const double value = options.coords == Coords::pixel
                             ? (at + 1) * size / 2
                             : (options.coords == Coords::displacement ? 2 * at : at);
    return std::round(value * grain) / grain;
  });
  return grid;
}

void check_gradients(const Tensor& x, const Tensor& grid, const Tensor& dy,
                     const GridSampleOptions& options, double rate) {
  const auto expected = reference::grid_sample(x.values(), grid.values(), dy.values(), options);
  const Tensor dx(TensorDesc::dense(x.desc().dtype, x.desc().shape));
  const Tensor dgrid(TensorDesc::dense(grid.desc().dtype, grid.desc().shape));
  std::vector<Expected> gradients{{dx, expected.grad_input, 128}};
  if (rate > 0) gradients.push_back({dgrid, expected.grad_grid, 64 * rate});
  check(
      [&](const Tuning& tuning) {
        return planned(
            GridSampleBackward(dy.desc(), x.desc(), grid.desc(), options, {}, {rate > 0}, tuning),
            dy.data(), x.data(), grid.data(), dx.data(), dgrid.data());
      },
      gradients);
}

}  // namespace voxlane::testing
