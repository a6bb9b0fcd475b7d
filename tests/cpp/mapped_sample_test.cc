#include <cmath>

#include "core/dtype.h"
#include "reference/reference.h"
#include "support/trials.h"

namespace voxlane::testing {
namespace {

/// Each point in pixels: whole for nearest, and NaN where it is to get the fill alone.
Values points_of(const PointMap& map, const Values& field, const Dims& input,
                 const MappedSampleOptions& options) {
  const int rank = input.size() - 2;
  const int64_t components = field.shape[rank + 1];
  Values grid(join(slice(field.shape, 0, rank + 1), {rank}));
  for_each_index(grid.shape, [&](const Dims& at) {
    const int64_t axis = at[rank + 1];
    const PointMap::Row& row = map.rows[axis];
    double x = row.start;
    for (int64_t k = 0; k < components; ++k)
      x += row.per_component[k] * field[join(slice(at, 0, rank + 1), {k})];
    for (int along = 0; along < rank; ++along)
      x += row.per_index[along] * static_cast<double>(at[1 + along]);
    const auto size = static_cast<double>(input[2 + static_cast<int>(axis)]);
    if (options.boundary == Boundary::fill_past_edge && (x < -0.5 || x >= size - 0.5)) x = NAN;
    grid[at] = options.mode == Mode::nearest ? std::floor(x + 0.5) : x;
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
    MappedSampleOptions options{.mode = random.pick({Mode::nearest, Mode::linear, Mode::cubic}),
                                .fill = random.pick({0.0, 1.0})};
    if (padding == Padding::border) options.boundary = Boundary::clamp;
    if (padding == Padding::reflection) options.boundary = Boundary::mirror_edge;
    if (padding == Padding::wrap) options.boundary = Boundary::wrap;
    const bool clamps_inside = padding == Padding::constant && random.chance(0.7);
    if (clamps_inside) options.boundary = Boundary::fill_past_edge;

    // Eighths, which every type locates exactly, and which often lie on an edge or a tie.
    const auto eighths = [&] { return static_cast<double>(random.between(-3, 9)) / 8; };
    const Tensor x = random.output(dtype, join(planes, random.spatial(rank)));
    x.generate([&] { return random.real(0, dtype == DType::boolean ? 1 : 100); });
    const Tensor field = random.output(random.float_type(), join(join({1}, space), {components}));
    field.generate(eighths);
    PointMap map;
    for (PointMap::Row& row : std::span(map.rows).first(rank)) {
      std::generate_n(row.per_component.begin(), components, eighths);
      std::generate_n(row.per_index.begin(), rank, eighths);
      row.start = eighths();
      row.tolerance = 0x1p-10;
    }

    const Tensor y = random.output(dtype, join(planes, space));
    const auto expected = reference::grid_sample(
        x.values(), points_of(map, field.values(), x.desc().shape, options), Values(y.desc().shape),
        {.mode = options.mode,
         .padding = clamps_inside ? Padding::border : padding,
         .coords = Coords::pixel,
         .indexing = Indexing::ij,
         .fill = options.fill});
    // Sums of such weights and small integers are exact in float64.
    const bool exact = options.mode == Mode::nearest || !is_blendable(dtype);
    check(
        [&](const Tuning& tuning) {
          return planned(MappedSample(x.desc(), field.desc(), map, options, y.desc(), tuning),
                         x.data(), field.data(), y.data());
        },
        {{y, expected.output, exact ? 0.0 : 16}});
  });
}

}  // namespace
}  // namespace voxlane::testing
