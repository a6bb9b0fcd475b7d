#include <cmath>
#include <limits>
#include <map>

#include "core/dtype.h"
#include "reference/reference.h"
#include "support/trials.h"

namespace voxlane::testing {
namespace {

using ::testing::Each;
using enum Boundary;
using enum DType;

/// By spatial axis.
using MatricesByAxis = std::map<int, Values>;

template <class Forward, class Backward, class Options>
void check_both_ways(Random& random, const Dims& shape, const Options& options,
                     const MatricesByAxis& matrices) {
  const DType dtype = random.float_type();
  const DType any =
      random.pick({boolean, uint8, int8, uint16, int16, uint32, int32, uint64, int64});
  const Tensor x =
      random.input(random.chance(0.3) ? any : random.pick({dtype, dtype, float32}), shape);
  if (is_integer(x.desc().dtype)) {
    x.generate([&] { return double(random.between(0, x.desc().dtype == boolean ? 1 : 9)); });
  }
  Values output = x.values();
  for (const auto& [axis, matrix] : matrices) {
    output = reference::filter_axis(output, 2 + axis, matrix, options.fill, false);
  }
  // In float64, the references' own error is the larger.
  const double roundings = dtype == float64 ? 512 : 16;
  const Tensor y = random.output(dtype, output.shape);
  check(
      [&](const Tuning& tuning) {
        return planned(Forward(x.desc(), options, y.desc(), tuning), x.data(), y.data());
      },
      {{y, output, roundings}});

  const Tensor dy = random.input(dtype, output.shape);
  Values gradient = dy.values();
  for (const auto& [axis, matrix] : matrices) {
    gradient = reference::filter_axis(gradient, 2 + axis, matrix, 0, true);
  }
  const Tensor dx = random.output(dtype, shape);
  check(
      [&](const Tuning& tuning) {
        return planned(Backward(dy.desc(), options, dx.desc(), tuning), dy.data(), dx.data());
      },
      {{dx, gradient, 4 * roundings}});
}

Dims random_filter_shape(Random& random) {
  const Dims leading = random.batch_and_channels();
  Dims shape = join(leading, random.spatial(static_cast<int>(random.between(1, 3))));
  if (shape[1] > 5) shape[0] = std::min<int64_t>(shape[0], 1);
  return shape;
}

Boundary random_boundary(Random& random) {
  return random.pick({fill, clamp, mirror_centre, mirror_edge, wrap});
}

template <class Filter, class Options>
Tensor filtered(const Tensor& x, const Options& options, DType dtype, const Tuning& tuning = {}) {
  Tensor y(TensorDesc::dense(dtype, x.desc().shape));
  Filter(x.desc(), options, y.desc(), tuning).run(x.data(), y.data());
  return y;
}

TEST(SplineFilter, MatchesTheReference) {
  for_each_seed(120, [](Random& random) {
    const Dims shape = random_filter_shape(random);
    SplineFilterOptions options{.order = random.pick({1, 2, 3, 3, 4, 5}),
                                .boundary = random_boundary(random),
                                .margin = random.pick({0, 0, 1, shape.size() < 5 ? 12 : 3}),
                                .fill = random.real(-1, 1)};
    options.crop = static_cast<int>(random.between(0, options.margin));
    const bool all = random.chance(0.6);
    MatricesByAxis matrices;
    for (int axis = shape.size() - 3; axis >= 0; --axis) {
      if (!all && (axis > 0 || !matrices.empty()) && random.chance(0.5)) continue;
      if (!all) options.axes.push_back(axis);
      matrices.emplace(axis, reference::spline_matrix(shape[2 + axis], options));
    }
    check_both_ways<SplineFilter, SplineFilterBackward>(random, shape, options, matrices);
  });
}

TEST(BoxFilter, MatchesTheReference) {
  for_each_seed(120, [](Random& random) {
    const Dims shape = random_filter_shape(random);
    BoxFilterOptions options{.fill = random.real(-1, 1)};
    MatricesByAxis matrices;
    for (int axis = 0; axis + 2 < shape.size(); ++axis) {
      const int64_t length = shape[2 + axis];
      const auto most = random.pick<int64_t>({1, 9, 9, length, length < 30 ? 9 * length : 70});
      const int64_t size = random.between(1, most);
      const int64_t origin = random.chance(0.5) ? 0 : random.between(-(size / 2), (size - 1) / 2);
      options.size.push_back(size);
      options.origin.push_back(origin);
      options.boundary.push_back(random_boundary(random));
      matrices.emplace(axis, reference::box_matrix(length, size, origin, options.boundary.back()));
    }
    check_both_ways<BoxFilter, BoxFilterBackward>(random, shape, options, matrices);
  });
}

TEST(LineFilter, BitsDependNeitherOnStridesNorOnWorkingInPlace) {
  for_each_seed(40, [](Random& random) {
    const Tensor x = random.input(random.float_type(), random_filter_shape(random));
    const bool spoiled = random.chance(0.3);
    x.generate([&] {
      return spoiled && random.chance(0.02) ? random.pick({NAN, -NAN, INFINITY})
                                            : random.real(-1, 1);
    });
    const DType dtype = x.desc().dtype;
    const Tensor same = random.output(dtype, x.desc().shape);
    const auto compare = [&]<class Filter>(const auto& options) {
      same.assign(x.values());
      Filter(same.desc(), options, same.desc(), {.cache_bytes = 4096})
          .run(same.data(), same.data());
      EXPECT_EQ(same.bits(), filtered<Filter>(x, options, dtype).bits());
    };
    const SplineFilterOptions spline{.order = 5, .boundary = random_boundary(random)};
    const BoxFilterOptions box{.size = {4}, .boundary = {random_boundary(random)}};
    compare.operator()<SplineFilter>(spline);
    compare.operator()<SplineFilterBackward>(spline);
    compare.operator()<BoxFilter>(box);
    compare.operator()<BoxFilterBackward>(box);
  });
}

TEST(BoxFilter, ALongLineAloneHasTheBitsThatItHasAmongOthers) {
  for_each_seed(12, [](Random& random) {
    const DType dtype = random.pick({float32, float64});
    const int64_t length = random.between(1000, 3000);
    const Tensor line = random.input(dtype, {1, 1, length});
    const Tensor lines(dtype, {1, 9, length}, line.values().data);
    const BoxFilterOptions options{.size = {random.pick<int64_t>({2, 3, 9, 41, 2 * length + 5})},
                                   .boundary = {random.pick({fill, mirror_edge, wrap})}};
    on_each_isa([&](const Tuning& tuning) {
      const auto compare = [&]<class Filter>() {
        std::vector<std::byte> among = filtered<Filter>(lines, options, dtype, tuning).bits();
        among.resize(among.size() / 9);
        EXPECT_TRUE(filtered<Filter>(line, options, dtype, tuning).bits() == among);
      };
      compare.template operator()<BoxFilter>();
      compare.template operator()<BoxFilterBackward>();
    });
  });
}

TEST(SplineFilter, LeavesNoDenormalsInARunOfZeros) {
  on_each_isa([](const Tuning& tuning) {
    const Tensor x(float32, {1, 20, 300}, {0});
    for (int64_t line = 0; line < 20; ++line) x.set({0, line, 150}, 1);
    const Tensor y = filtered<SplineFilter>(x, SplineFilterOptions{}, float32, tuning);
    EXPECT_NEAR(y.get({0, 0, 150}), std::sqrt(3), 1e-6);
    for (const double value : y.values().data) {
      ASSERT_NE(std::fpclassify(static_cast<float>(value)), FP_SUBNORMAL);
    }
  });
  volatile float least = std::numeric_limits<float>::min();
  EXPECT_GT(least / 2, 0) << "the caller's mode was not restored";
}

TEST(BoxFilter, ForgetsWhatHasLeftTheBox) {
  on_each_isa([](const Tuning& tuning) {
    for (const double spike : {1e30, double{NAN}, double{INFINITY}}) {
      const Tensor x(float32, {1, 1, 100}, {3});
      x.set({0, 0, 40}, spike);
      const Tensor y = filtered<BoxFilter>(x, BoxFilterOptions{.size = {7}}, float32, tuning);
      for (int64_t i = 0; i < 100; ++i) EXPECT_EQ(y.get({0, 0, i}) == 3, std::abs(i - 40) > 3) << i;
    }
  });
}

TEST(BoxFilter, WideBoxesStayAccurateAndTakeNoMoreMemory) {
  const Tensor x(float32, {1, 1, 6000}, {0.1});
  for (const Boundary boundary : {clamp, mirror_edge}) {
    for (const int64_t size : {2001, 50'001, std::numeric_limits<int32_t>::max()}) {
      const BoxFilterOptions options{.size = {size}, .boundary = {boundary}};
      EXPECT_THAT(filtered<BoxFilter>(x, options, float32).values().data,
                  Each(::testing::DoubleNear(0.1, 4e-7)));
      EXPECT_LT(BoxFilter(x.desc(), options).workspace_bytes(), 1 << 20);
    }
  }
}

TEST(BoxFilter, TruncatesTheExactMeanOfIntegers) {
  for (const int64_t size : {3, 7, 49, 1001}) {
    const Tensor x(TensorDesc::dense(uint16, {1, 700, 5}));
    x.generate([next = 0]() mutable { return 65535 - next++ / 5 * 93; });
    const BoxFilterOptions options{.size = {size}, .rounding = Rounding::toward_zero};
    EXPECT_EQ(filtered<BoxFilter>(x, options, uint16).bits(), x.bits());
  }
}

/// A box of one element only converts.
TEST(LineFilter, RoundsAndSaturatesEveryIntegerType) {
  on_each_isa([](const Tuning& tuning) {
    for (const DType from : {float32, float64}) {
      const double under_half = from == float32 ? 0.5 - 0x1p-25 : 0.5 - 0x1p-54;
      const double over_tie = from == float32 ? 2.5 + 0x1p-22 : 2.5 + 0x1p-51;
      const Tensor x(from, {1, 9, 10},
                     {-2.5, -0.9, under_half, 0.5, 1.5, 2.5, over_tie, NAN, -1e30, 1e30});
      for (const auto& [rounding, whole] : std::map<Rounding, std::array<double, 7>>{
               {Rounding::half_even, {-2, -1, 0, 0, 2, 2, 3}},
               {Rounding::half_away, {-3, -1, 0, 1, 2, 3, 3}},
               {Rounding::toward_zero, {-2, 0, 0, 0, 1, 2, 2}}}) {
        for (const DType to : {boolean, uint8, int8, uint16, int16, uint32, int32, uint64, int64}) {
          const bool has_sign = name_of(to).starts_with("int");
          const double count =
              to == boolean ? 2 : std::ldexp(1, 8 * size_of(to) - (has_sign ? 1 : 0));
          const double least = has_sign ? -count : 0;
          std::vector<double> expected(whole.begin(), whole.end());
          expected.insert(expected.end(), {0, least, count});
          for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
            const Tensor y(TensorDesc::dense(to, x.desc().shape, layout));
            BoxFilter(x.desc(), {.size = {1}, .rounding = rounding}, y.desc(), tuning)
                .run(x.data(), y.data());
            const Values values = y.values();
            for (size_t i = 0; i < values.data.size(); ++i) {
              ASSERT_EQ(values.data[i], std::clamp(expected[i % 10], least, count - 1))
                  << from << " to " << y.desc() << ' ' << name_of(rounding) << ' ' << i;
            }
          }
        }
      }
    }
  });
}

TEST(LineFilter, ResultsKeepTheInputsOrderOfAxes) {
  const TensorDesc fortran{int16, {1, 1, 4, 5, 6}, {7, 7, -2, 8, 40}};
  const TensorDesc spline = SplineFilter(fortran, {.margin = 12, .crop = 11}).output_desc();
  EXPECT_EQ(spline.dtype, float32);
  EXPECT_EQ(slice(spline.strides, 2), (Dims{1, 6, 42}));
  const TensorDesc box = BoxFilter(fortran, {.size = {3}}).output_desc();
  EXPECT_EQ(box.dtype, int16);
  EXPECT_EQ(slice(box.strides, 2), (Dims{1, 4, 20}));
}

TEST(LineFilter, RefusesBadArguments) {
  const Tensor x(float32, {1, 1, 4, 4}, {1});
  const TensorDesc& desc = x.desc();
  const TensorDesc complex = TensorDesc::dense(complex64, desc.shape);
  EXPECT_THAT([&] { SplineFilter(desc, {.order = 6}); }, refuses("spline_filter", "order is 6"));
  EXPECT_THAT([&] { SplineFilter(desc, {.boundary = Boundary{99}}); }, refuses("boundary is 99"));
  EXPECT_THAT([&] { SplineFilter(desc, {.axes = {1, 1}}); }, refuses("axes is (1, 1)"));
  EXPECT_THAT([&] { SplineFilter(desc, {.axes = {2}}); }, refuses("axes is (2)"));
  EXPECT_THAT([&] { SplineFilter(desc, {.margin = -1}); }, refuses("margin is -1"));
  EXPECT_THAT([&] { SplineFilter(desc, {.margin = 1, .crop = 2}); }, refuses("crop is 2"));
  EXPECT_THAT([&] { SplineFilter(complex, {}); }, refuses("input has type complex64"));
  EXPECT_THAT([&] { SplineFilter(desc, {}, complex); }, refuses("output has type complex64"));
  EXPECT_THAT([&] { SplineFilterBackward(desc, {.margin = 2}); }, refuses("grad_output has shape"));
  EXPECT_THAT([&] { BoxFilter(desc, {}); }, refuses("box_filter", "size has 0 values"));
  EXPECT_THAT([&] { BoxFilter(desc, {.size = {3, 0}}); }, refuses("size is (3, 0)"));
  EXPECT_THAT([&] { BoxFilter(desc, {.size = {4}, .origin = {2}}); }, refuses("-2 to 1"));
  EXPECT_THAT([&] { BoxFilter(desc, {.size = {3}, .boundary = {fill_past_edge}}); },
              refuses("boundary is fill_past_edge"));
  EXPECT_THAT([&] { BoxFilter(desc, {.size = {3}, .rounding = Rounding{9}}); },
              refuses("rounding is 9"));
  EXPECT_THAT([&] { BoxFilterBackward(TensorDesc::dense(int16, desc.shape), {.size = {3}}); },
              refuses("grad_output has type int16"));
  const TensorDesc transposed{float32, desc.shape, {0, 0, 1, 4}};
  EXPECT_THAT([&] { BoxFilter(desc, {.size = {3}}, transposed).run(x.data(), x.data()); },
              refuses("output overlaps input"));
}

}  // namespace
}  // namespace voxlane::testing
