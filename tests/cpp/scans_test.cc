// The private plans that serve the command line.

#include <cmath>

#include "core/dtype.h"
#include "grid_sample/mapped.h"
#include "reference/reference.h"
#include "support/trials.h"

namespace voxlane::testing {
namespace {

using sampling::MappedSample;
using sampling::MappedSampleOptions;

/// Each point in pixels: whole for nearest, and NaN where it is to get the fill alone.
Values points_of(const Values& matrix, const Values& field, const Dims& input,
                 const MappedSampleOptions& options) {
  const int rank = input.size() - 2;
  const int64_t components = field.shape[rank + 1];
  Values grid(join(slice(field.shape, 0, rank + 1), {rank}));
  for_each_index(grid.shape, [&](const Dims& at) {
    const int64_t axis = at[rank + 1];
    double x = matrix[{axis, components + rank}];
    for (int64_t k = 0; k < components; ++k)
      x += matrix[{axis, k}] * field[join(slice(at, 0, rank + 1), {k})];
    for (int along = 0; along < rank; ++along)
      x += matrix[{axis, components + along}] * static_cast<double>(at[1 + along]);
    const auto size = static_cast<double>(input[2 + static_cast<int>(axis)]);
    if (options.clamps_inside && (x < -0.5 || x >= size - 0.5)) x = NAN;
    grid[at] = options.sampling.mode == Mode::nearest ? std::floor(x + 0.5) : x;
  });
  return grid;
}

TEST(MappedSample, MatchesTheReference) {
  for_each_seed(150, [](Random& random) {
    const int rank = static_cast<int>(random.between(1, 3));
    const int64_t components = random.between(0, 3);
    const Dims planes = random.batch_and_channels();
    const Dims space = random.spatial(rank);
    const DType dtype = random.pick({random.float_type(), random.small_integer_type(),
                                     DType::boolean, DType::int32, DType::int64});
    const Padding padding = random.pick({Padding::constant, Padding::constant, Padding::border,
                                         Padding::reflection, Padding::wrap});
    const MappedSampleOptions options{
        {.mode = random.pick({Mode::nearest, Mode::linear, Mode::cubic}),
         .padding = padding,
         .fill = random.pick({0.0, 1.0})},
        padding == Padding::constant && random.chance(0.7)};

    // Eighths, which every type locates exactly, and which often lie on an edge or a tie.
    const auto eighths = [&] { return static_cast<double>(random.between(-3, 9)) / 8; };
    const Tensor x = random.output(dtype, join(planes, random.spatial(rank)));
    x.generate([&] { return random.real(0, dtype == DType::boolean ? 1 : 100); });
    const Tensor field = random.output(random.float_type(), join(join({1}, space), {components}));
    field.generate(eighths);
    const Tensor matrix(TensorDesc::dense(DType::float64, {rank, components + rank + 2}));
    matrix.generate(eighths);
    for (int axis = 0; axis < rank; ++axis) matrix.set({axis, components + rank + 1}, 0x1p-10);

    const Tensor y = random.output(dtype, join(planes, space));
    const auto expected = reference::grid_sample(
        x.values(), points_of(matrix.values(), field.values(), x.desc().shape, options),
        Values(y.desc().shape),
        {.mode = options.sampling.mode,
         .padding = options.clamps_inside ? Padding::border : padding,
         .coords = Coords::pixel,
         .indexing = Indexing::ij,
         .fill = options.sampling.fill});
    // Sums of such weights and small integers are exact in float64.
    const bool exact = options.sampling.mode == Mode::nearest || !is_blendable(dtype);
    check(
        [&](const Tuning& tuning) {
          return planned(MappedSample(x.desc(), field.desc(), matrix, options, y.desc(), tuning),
                         x.data(), field.data(), y.data());
        },
        {{y, expected.output, exact ? 0.0 : 16}});
  });
}

TEST(ExactNearest, TakesTheElementUnderEachCentre) {
  for_each_seed(60, [](Random& random) {
    const int rank = static_cast<int>(random.between(1, 3));
    const Dims planes = random.batch_and_channels();
    const Dims inputs = random.spatial(rank);
    const Dims outputs = random.spatial(rank);
    const Tensor x =
        random.input(random.pick({DType::uint8, DType::float32}), join(planes, inputs));
    const Tensor y = random.output(x.desc().dtype, join(planes, outputs));
    Values expected(y.desc().shape);
    for_each_index(expected.shape, [&](const Dims& at) {
      Dims from = at;
      for (int axis = 0; axis < rank; ++axis)
        from[2 + axis] = (2 * at[2 + axis] + 1) * inputs[axis] / (2 * outputs[axis]);
      expected[at] = x.get(from);
    });
    check(
        [&](const Tuning& tuning) {
          return planned(ExactNearest(x.desc(), y.desc(), inputs, outputs, tuning), x.data(),
                         y.data());
        },
        {{y, expected, 0}});
  });
}

}  // namespace
}  // namespace voxlane::testing
