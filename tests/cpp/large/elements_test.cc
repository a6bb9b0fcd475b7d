// Each operator, forward and backward, on more than 2^31 elements.

#include <numeric>

#include "core/layout.h"
#include "large/sparse.h"
#include "support/trials.h"

namespace voxlane::testing {
namespace {

constexpr DType bf16 = DType::bfloat16;
using Index = std::vector<int64_t>;

/// The input, whose spatial sizes are multiples of 12.
struct Large {
  const char* name;
  TensorDesc desc;
};

void PrintTo(const Large& large, std::ostream* out) {  // NOLINT(readability-identifier-naming)
  *out << large.desc;
}

class Elements : public ::testing::TestWithParam<Large> {
 protected:
  Elements() {
    EXPECT_GT(large.elements(), int64_t{1} << 31);
    // Near each end, and on each side of where offsets of 32 bits give out for bytes and elements.
    // Each is moved to place 5 of 12 on every spatial axis, so that no two stencils meet.
    double value = 0;
    for (const int64_t offset : {int64_t{0}, int64_t{1} << 30, (int64_t{1} << 31) - (1 << 25),
                                 (int64_t{1} << 31) + 1, large.elements() - 1}) {
      Index index = index_of(large, offset);
      for (int axis = 2; axis < large.rank(); ++axis) index[axis] += 5 - index[axis] % 12;
      probes[index] = value += 1;
    }
    EXPECT_GT(std::inner_product(probes.rbegin()->first.begin(), probes.rbegin()->first.end(),
                                 large.strides.begin(), int64_t{0}),
              int64_t{1} << 31);
  }

  /// The input's layout, with the spatial axes shrunk.
  TensorDesc shrunk(int64_t by, DType dtype = bf16) const {
    Dims shape = large.shape;
    for (int axis = 2; axis < shape.size(); ++axis) shape[axis] /= by;
    return TensorDesc::dense(dtype, shape, suggested_layout(large));
  }

  /// Applies a separable filter: on each spatial axis, place p goes to `first(axis, p)` and on.
  Entries spread(const Entries& entries, const std::function<int64_t(int, int64_t)>& first,
                 const std::vector<double>& weights) const {
    Entries result;
    const Dims stencil(Index(rank, std::ssize(weights)));
    for (const auto& entry : entries) {
      for_each_index(stencil, [&](const Dims& tap) {
        auto [index, value] = std::pair<Index, double>(entry);
        for (int axis = 2; axis < large.rank(); ++axis) {
          index[axis] = first(axis, index[axis]) + tap[axis - 2];
          value *= weights[tap[axis - 2]];
        }
        result[index] += value;
      });
    }
    return result;
  }

  Entries divided(int64_t by) const {
    return spread(probes, [=](int, int64_t p) { return p / by; }, {1});
  }

  const TensorDesc& large = GetParam().desc;
  const int rank = large.rank() - 2;
  Entries probes;
};

// Billions of points take minutes, so the tests with one per element have fewer inputs.
class Grids : public Elements {};
class Maps : public Elements {};

const Large plane{"OnePlane", TensorDesc::dense(bf16, {1, 1, 46404, 46404})};
const Large volume{"OneVolume", TensorDesc::dense(bf16, {1, 1, 1296, 1296, 1296})};
const Large planes{"ManyPlanes", TensorDesc::dense(bf16, {1560, 24, 240, 240})};
const Large last{"ChannelsLast",
                 TensorDesc::dense(bf16, {1, 32, 8208, 8208}, Layout::channels_last)};
const auto named = [](const auto& instance) { return instance.param.name; };

INSTANTIATE_TEST_SUITE_P(, Elements, ::testing::Values(plane, volume, planes, last), named);
INSTANTIATE_TEST_SUITE_P(, Grids, ::testing::Values(plane, planes, last), named);
INSTANTIATE_TEST_SUITE_P(, Maps, ::testing::Values(planes, last), named);

TEST_P(Grids, GridSample) {
  // Every point stays where it is, but that before each probe, which moves halfway to it.
  const Dims shape = join(join({large.shape[0]}, slice(large.shape, 2)), {rank});
  Entries moves;
  Entries moved = probes;
  Entries gradients;
  Entries grad_input;
  Entries grad_grid;
  for (const auto& [index, value] : probes) {
    Index before = index;
    --before.back();
    moved[before] = value / 2;
    gradients[before] = 4;
    grad_input[before] = grad_input[index] = 2;
    for (int component = 0; component < rank; ++component) {
      Index point = before;
      point.erase(point.begin() + 1);
      point.push_back(component);
      if (component == 0) moves[point] = 0.5;
      grad_grid[point] = component == 0 ? 4 * value : -2 * value;
    }
  }
  const GridSampleOptions options{.coords = Coords::displacement};
  const Sparse x(large, probes);
  const Sparse grid(TensorDesc::dense(bf16, shape), moves);
  const Sparse dy(large, gradients);
  {
    const Sparse y(large);
    grid_sample(x, grid, y, options);
    EXPECT_EQ(y.entries(), moved);
  }
  {
    const Sparse dx(large);
    grid_sample_backward(dy, x, grid, dx, {}, options);
    EXPECT_EQ(dx.entries(), grad_input);
  }
  const Sparse dgrid(grid.desc());
  grid_sample_backward(dy, x, grid, {}, dgrid, options);
  EXPECT_EQ(dgrid.entries(), grad_grid);
}

TEST_P(Elements, GridSampleAtAFewPoints) {
  // Point i of each item is at probe i, and so finds it in that probe's plane.
  const int64_t count = std::ssize(probes);
  const Dims points = slice({1, 1, count}, 3 - rank);
  std::vector<double> places;
  for (const auto& [index, value] : probes)
    places.insert(places.end(), index.begin() + 2, index.end());
  const Tensor grid(DType::float32, join(join({1}, points), {rank}), places);
  const TensorDesc output = TensorDesc::dense(bf16, join(slice(large.shape, 0, 2), points));
  Entries found;
  for (int64_t i = 0; const auto& [index, value] : probes) {
    Index at(index.size());
    at[0] = index[0];
    at[1] = index[1];
    at.back() = i++;
    found[at] = value;
  }
  const Sparse x(large, probes);
  const Sparse dy(output, found);
  for (const Mode mode : {Mode::nearest, Mode::linear, Mode::cubic}) {
    const GridSampleOptions options{
        .mode = mode, .coords = Coords::pixel, .indexing = Indexing::ij};
    const Sparse y(output);
    grid_sample(x, grid, y, options);
    EXPECT_THAT(y.entries(), ::testing::IsSupersetOf(found)) << name_of(mode);
    const Sparse dx(large);
    grid_sample_backward(dy, x, grid, dx, {}, options);
    EXPECT_EQ(dx.entries(), probes) << name_of(mode);
  }
}

TEST_P(Maps, AffineSample) {
  const Tensor flip(TensorDesc::dense(DType::float32, {1, rank, rank + 1}));
  flip.generate([&, i = 0]() mutable { return i++ % (rank + 2) == 0 ? -1 : 0; });
  const Entries flipped =
      spread(probes, [&](int axis, int64_t p) { return large.shape[axis] - 1 - p; }, {1});
  const Sparse x(large, probes);
  {
    const Sparse y(large);
    affine_sample(x, flip, y);
    EXPECT_EQ(y.entries(), flipped);
  }
  const Sparse dx(large);
  const Tensor dtheta(flip.desc());
  affine_sample_backward(Sparse(large, flipped), x, flip, dx, dtheta);
  EXPECT_EQ(dx.entries(), probes);
  // From each probe, the input falls to zero over one element.
  double squares = 0;
  for (const auto& [index, value] : probes) squares += value * value;
  EXPECT_EQ(dtheta.get({0, 0, rank}), -squares * static_cast<double>(large.shape[rank + 1]) / 2);
}

// Along one axis, since a second would need a copy in float32.
TEST_P(Elements, BoxFilter) {
  const BoxFilterOptions options{.size = slice({2, 1, 1}, 0, large.rank() - 2)};
  const auto expect = [&](const auto& plan, int64_t neighbour) {
    Entries expected;
    for (const auto& [index, value] : probes) {
      Index next = index;
      next[2] += neighbour;
      expected[index] = expected[next] = value / 2;
    }
    const Sparse result(large);
    plan.run(Sparse(large, probes).data(), result.data());
    EXPECT_EQ(result.entries(), expected);
  };
  expect(BoxFilter(large, options, large), 1);
  expect(BoxFilterBackward(large, options, large), -1);
}

TEST_P(Elements, Resize) {
  const Entries halved = divided(2);
  const auto expect = [&](auto operation, const ResizeOptions& options, const Sparse& from,
                          const TensorDesc& to, const Entries& expected) {
    const Sparse result(to);
    operation(from, result, options, RunContext{});
    EXPECT_EQ(result.entries(), expected) << name_of(options.mode) << " by " << options.scale[0];
  };
  const Sparse x(large, probes);
  const Sparse small(shrunk(2), halved);
  const auto half = [](int, int64_t p) { return p / 2; };
  const auto twice = [](int, int64_t p) { return 2 * p; };
  expect(resize, {.scale = {0.5}}, x, small.desc(), spread(probes, half, {0.5}));
  expect(resize_backward, {.scale = {0.5}}, small, large, spread(halved, twice, {0.5, 0.5}));
  expect(resize, {.scale = {2}}, small, large,
         spread(halved, [](int, int64_t p) { return 2 * p - 1; }, {0.25, 0.75, 0.75, 0.25}));
  expect(resize_backward, {.scale = {2}}, x, small.desc(), spread(probes, half, {0.75, 0.25}));
  expect(resize, {.scale = {2}, .mode = Mode::nearest}, small, large,
         spread(halved, twice, {1, 1}));
  expect(resize, {.scale = {0.5}, .mode = Mode::nearest_exact}, x, small.desc(), halved);
}

TEST_P(Elements, MaxPool) {
  const Sparse x(large, probes);
  for (const int64_t kernel : {3, 6}) {
    const MaxPoolOptions options{.kernel = {kernel}};
    const Sparse y(shrunk(kernel));
    const Sparse indices(shrunk(kernel, DType::int64));
    max_pool(x, y, indices, options);
    EXPECT_EQ(y.entries(), divided(kernel));
    const Sparse dx(large);
    max_pool_backward(y, indices, dx, options);
    EXPECT_EQ(dx.entries(), probes);
  }
  const Sparse y(large);
  max_pool(x, y, {}, {.kernel = {3}, .stride = {1}, .padding = {1}});
  EXPECT_EQ(y.entries(), spread(probes, [](int, int64_t p) { return p - 1; }, {1, 1, 1}));
}

TEST_P(Elements, StridedCopy) {
  // The last two axes, which are equally long, change places.
  StridedView view{large.shape, large.strides};
  std::swap(view.stride[rank], view.stride[rank + 1]);
  const TensorDesc storage = TensorDesc::dense(bf16, {large.elements()});
  Entries transposed;
  Entries flat;
  for (auto [index, value] : std::vector<std::pair<Index, double>>(probes.begin(), probes.end())) {
    flat[{std::inner_product(index.begin(), index.end(), large.strides.begin(), int64_t{0})}] =
        value;
    std::swap(index[rank], index[rank + 1]);
    transposed[index] = value;
  }
  {
    const Sparse y(TensorDesc::dense(bf16, large.shape));
    strided_copy(Sparse(storage, flat), y, view);
    EXPECT_EQ(y.entries(), transposed);
  }
  const Sparse dy(TensorDesc::dense(bf16, large.shape), transposed);
  const Sparse dx(storage);
  strided_copy_backward(dy, dx, view);
  EXPECT_EQ(dx.entries(), flat);

  // A view that shows each element twice.
  const Sparse once(storage, flat);
  const Dims twice{2, large.elements()};
  strided_copy_backward({once.data(), {bf16, twice, {0, 1}}}, dx, {twice, {0, 1}});
  for (auto& [index, value] : flat) value *= 2;
  EXPECT_EQ(dx.entries(), flat);
}

}  // namespace
}  // namespace voxlane::testing
