#include <cmath>

#include "core/dtype.h"
#include "reference/reference.h"
#include "support/trials.h"

namespace voxlane::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;
using enum DType;

/// A grid for an input of `rank` axes, which has all the points along its first.
Values points_of(const PointMap& map, const Values& field, int rank) {
  const int axes = field.shape.size() - 2;
  std::vector<double> points;
  for_each_index(slice(field.shape, 0, axes + 1), [&](const Dims& at) {
    for (const PointMap::Row& row : std::span(map.rows).first(rank)) {
      double& x = points.emplace_back(row.start);
      for (int64_t k = 0; k < field.shape[axes + 1]; ++k)
        x += row.per_component[k] * field[join(at, {k})];
      for (int along = 0; along < axes; ++along)
        x += row.per_index[along] * static_cast<double>(at[1 + along]);
    }
  });
  Dims shape{1, std::ssize(points) / rank};
  while (shape.size() <= rank) shape.push_back(1);
  Values grid(join(shape, {rank}));
  grid.data = points;
  return grid;
}

TEST(MappedSample, MatchesTheReference) {
  for_each_seed(250, [](Random& random) {
    const int rank = static_cast<int>(random.between(1, 3));
    const int64_t components = random.between(0, 3);
    const MappedSampleOptions options{
        .mode = random.pick({Mode::nearest, Mode::linear, Mode::cubic, random.spline()}),
        .boundary = static_cast<Boundary>(random.between(0, 7)),
        .fill = random.pick({0.0, 1.0}),
        .prefilter = random.chance(0.7),
        .skip_zero_weights = random.chance(0.5)};
    const bool spline = options.mode >= Mode::spline2;
    const Dims planes = spline && rank == 3 ? Dims{1, 1} : random.batch_and_channels();
    const Dims space = random.spatial(static_cast<int>(random.between(1, 3)));
    const DType dtype =
        random.pick({random.float_type(), random.small_integer_type(), boolean, int32, int64});
    const DType result = spline || random.chance(0.4) ? random.float_type() : dtype;

    // Eighths, which every type locates exactly, and which often lie on an edge or a tie.
    const auto eighths = [&] { return static_cast<double>(random.between(-3, 9)) / 8; };
    const Tensor x = random.output(dtype, join(planes, random.spatial(rank)));
    x.generate([&] { return random.real(0, dtype == boolean ? 1 : 100); });
    const Tensor field = random.output(random.float_type(), join(join({1}, space), {components}));
    field.generate(eighths);
    // The reference knows nothing of ties in a mirror image.
    const bool mirrors =
        options.boundary == Boundary::mirror_centre || options.boundary == Boundary::mirror_edge;
    PointMap map;
    for (PointMap::Row& row : map.rows) {
      std::ranges::generate(row.per_component, [&] { return mirrors ? 0 : eighths(); });
      std::ranges::generate(row.per_index, eighths);
      row.start = eighths() + (mirrors ? 0x1p-4 : 0);
    }

    const Tensor y = random.output(result, join(planes, space));
    Values expected(y.desc().shape);
    expected.data =
        reference::mapped_sample(x.values(), points_of(map, field.values(), rank), options).data;
    // Sums of such weights and small integers are exact in float64.
    const bool exact = options.mode == Mode::nearest || !is_blendable(result);
    const double gain = spline && options.prefilter ? std::pow(4, rank) : 1;
    check(
        [&](const Tuning& tuning) {
          return planned(MappedSample(x.desc(), field.desc(), map, options, y.desc(), tuning),
                         x.data(), field.data(), y.data());
        },
        {{y, expected, exact ? 0.0 : 16 * gain}});
  });
}

/// Samples a line at `start`, `start + step` and so on.
std::vector<double> along(const Tensor& line, double start, double step, int64_t count,
                          const MappedSampleOptions& options, DType dtype, double tolerance = 0) {
  const PointMap map{{{{.per_index = {step}, .start = start, .tolerance = tolerance}}}};
  const Tensor y(TensorDesc::dense(dtype, {1, 1, count}));
  MappedSample(line.desc(), TensorDesc::dense(float64, {1, count, 0}), map, options, y.desc())
      .run(line.data(), nullptr, y.data());
  return y.values().data;
}

TEST(MappedSample, BreaksTiesAfterFoldingThePoint) {
  const Tensor line(uint8, {1, 1, 3}, {1, 2, 3});
  const auto ties = [&](Boundary boundary) {
    return along(line, -2.5, 1, 8, {Mode::nearest, boundary, 9}, uint8);
  };
  // SciPy's results for mirror, reflect, constant and wrap.
  EXPECT_THAT(ties(Boundary::mirror_centre), ElementsAre(3, 3, 2, 2, 3, 2, 2, 2));
  EXPECT_THAT(ties(Boundary::mirror_edge), ElementsAre(3, 2, 1, 2, 3, 3, 3, 2));
  EXPECT_THAT(ties(Boundary::fill_past_centre), ElementsAre(9, 9, 9, 2, 3, 9, 9, 9));
  EXPECT_THAT(ties(Boundary::wrap_centre), ElementsAre(3, 2, 3, 2, 3, 2, 3, 2));
  EXPECT_THAT(ties(Boundary::fill_past_edge), ElementsAre(9, 9, 1, 2, 3, 9, 9, 9));
}

TEST(MappedSample, SnapsWithinItsTolerance) {
  const Tensor line(float64, {1, 1, 3}, {1, 2, NAN});
  EXPECT_THAT(along(line, 0.499, 0.502, 2, {}, float64, 0.01), ElementsAre(1.5, 2));
  EXPECT_THAT(along(line, 0.499, 0, 1, {Mode::nearest}, float64, 0.01), ElementsAre(2));
  EXPECT_TRUE(std::isnan(along(line, 1, 0, 1, {.skip_zero_weights = false}, float64)[0]));
}

TEST(MappedSample, RoundsAsAsked) {
  const Tensor line(int16, {1, 1, 2}, {-3, 3});
  const auto rounded = [&](Rounding rounding) {
    return along(line, 0.25, 0.5, 2, {.rounding = rounding}, int8);
  };
  EXPECT_THAT(rounded(Rounding::half_away), ElementsAre(-2, 2));
  EXPECT_THAT(rounded(Rounding::toward_zero), ElementsAre(-1, 1));
}

TEST(MappedSample, KeepsItsAccuracyOnACheckerboard) {
  const Tensor board(TensorDesc::dense(float32, {1, 1, 9, 9, 9}));
  board.generate([sign = 1.0]() mutable { return sign = -sign; });
  const Values field({1, 9, 9, 9, 0});
  const PointMap map{{{{{}, {1, 0, 0}, 0.01}, {{}, {0, 1, 0}, 0.01}, {{}, {0, 0, 1}, 0.01}}}};
  for (const Mode mode : {Mode::spline2, Mode::spline3, Mode::spline4, Mode::spline5}) {
    const MappedSampleOptions options{mode, Boundary::mirror_centre};
    const Tensor y(board.desc());
    MappedSample(board.desc(), TensorDesc::dense(float32, field.shape), map, options)
        .run(board.data(), nullptr, y.data());
    const Values expected =
        reference::mapped_sample(board.values(), points_of(map, field, 3), options);
    EXPECT_THAT(y.values().data, Pointwise(DoubleNear(4e-6), expected.data));
  }
}

TEST(MappedSample, PlacesPointsFinerThanFloat32) {
  for (const int64_t size : {int64_t{100'000}, (int64_t{1} << 23) + 2}) {
    const Tensor line(TensorDesc::dense(uint8, {1, 1, size}));
    std::fill_n(static_cast<uint8_t*>(line.data()), size, 0);
    line.set({0, 0, size - 1}, 1);
    EXPECT_NEAR(along(line, static_cast<double>(size) - 1.7, 0, 1, {}, float32)[0], 0.3, 1e-7);
  }
}

}  // namespace
}  // namespace voxlane::testing
