// Smooth maps, whose neighbouring points may share their loads.

#include <cmath>
#include <utility>

#include "reference/reference.h"
#include "support/sampling.h"

namespace voxlane::testing {
namespace {

/// Points in pixels that run along the input's rows, each time from outside to outside, and drift
/// across them. They start at the two corners too, where a wide load could leave the memory.
Values rows_of_points(Random& random, const Dims& spatial, int64_t count) {
  const int rank = spatial.size();
  const double pace = random.pick({0.25, 1.0, 1.0, 1.125, 2.0, 3.0});
  const double drift = random.pick({0.0, 0.0625, 0.125});
  Values points({1, count, rank});
  std::vector<double> at(rank, INFINITY);
  for (int64_t point = 0; point < count; ++point) {
    if (at.back() > static_cast<double>(spatial[rank - 1] + 2)) {
      const double place = random.pick({0.0, 1.0, random.real(0, 1), random.real(0, 1)});
      for (int axis = 0; axis < rank; ++axis)
        at[axis] = std::round(8 * place * static_cast<double>(spatial[axis] - 1)) / 8;
      at.back() = -random.pick({0.0, 2.5, 40.0});
    }
    for (int axis = 0; axis < rank; ++axis) {
      points[{0, point, axis}] = random.chance(0.002) ? NAN : at[axis];
      at[axis] += axis == rank - 1 ? pace : drift * static_cast<double>(random.between(-1, 2));
    }
  }
  return points;
}

struct SmoothProblem {
  SmoothProblem(Random& random, DType dtype)
      : options(random_options(random)),
        spatial(join(random.pick<Dims>({{1}, {4}, {9}, {2, 5}, {5, 4}}),
                     {random.pick({15, 16, 17, 33, 70, 70})})),
        x(random.input(dtype, join({1, random.between(1, 7)}, spatial))),
        grid(TensorDesc::dense(f32, {1, random.between(1, 700), spatial.size()})),
        dy(random.input(dtype, {1, x.desc().shape[1], grid.desc().shape[1]})) {
    options.mode = random.pick({Mode::linear, Mode::linear, Mode::cubic});
    options.coords = Coords::pixel;
    options.indexing = Indexing::ij;
    grid.assign(rows_of_points(random, spatial, grid.desc().shape[1]));
  }

  GridSampleOptions options;
  Dims spatial;
  Tensor x;
  Tensor grid;
  Tensor dy;
};

/// A view in which one axis runs backwards.
TensorView reversed(const Tensor& tensor, int axis) {
  TensorDesc desc = tensor.desc();
  const int64_t last = (desc.shape[axis] - 1) * desc.strides[axis] * size_of(desc.dtype);
  desc.strides[axis] *= -1;
  return {static_cast<std::byte*>(tensor.data()) + last, desc};
}

TEST(GridSample, SmoothMapsMatchTheReference) {
  for_each_seed(80, [](Random& random) {
    const SmoothProblem p(random, random.pick({f32, f32, DType::float16, DType::bfloat16}));
    const auto expected =
        reference::grid_sample(p.x.values(), p.grid.values(), p.dy.values(), p.options);
    const Tensor y = random.output(p.x.desc().dtype, p.dy.desc().shape);
    check(
        [&](const Tuning& tuning) {
          return planned(GridSample(p.x.desc(), p.grid.desc(), p.options, y.desc(), tuning),
                         p.x.data(), p.grid.data(), y.data());
        },
        {{y, expected.output, 16}});
    check_gradients(p.x, p.grid, p.dy, p.options, 1);
  });
}

// Points that go backwards along a row share no loads.
TEST(GridSample, APointHasTheSameBitsAmongAnyNeighbours) {
  for_each_seed(150, [](Random& random) {
    const bool floats = random.chance(0.7);
    const SmoothProblem p(random, floats ? random.float_type() : random.small_integer_type());
    if (floats) p.x.set(join({0, 0}, p.spatial.size() == 2 ? Dims{0, 7} : Dims{1, 1, 7}), INFINITY);
    on_each_isa([&](const Tuning& tuning) {
      const auto run = [&](bool backwards) {
        const auto view = [&](const Tensor& tensor, int axis) {
          return backwards ? reversed(tensor, axis) : TensorView(tensor);
        };
        const Tensor y(TensorDesc::dense(p.dy.desc().dtype, p.dy.desc().shape));
        const Tensor dgrid(p.grid.desc());
        const TensorView grid = view(p.grid, 1);
        const TensorView out = view(y, 2);
        GridSample(p.x.desc(), grid.desc, p.options, out.desc, tuning)
            .run(p.x.data(), grid.data, out.data);
        if (floats) {
          const TensorView dy = view(p.dy, 2);
          const TensorView of_grid = view(dgrid, 1);
          GridSampleBackward(dy.desc, p.x.desc(), grid.desc, p.options, {false},
                             {.desc = of_grid.desc}, tuning)
              .run(dy.data, p.x.data(), grid.data, nullptr, of_grid.data);
        }
        return std::pair(y.bits(), dgrid.bits());
      };
      EXPECT_TRUE(run(false) == run(true));
    });
  });
}

}  // namespace
}  // namespace voxlane::testing
