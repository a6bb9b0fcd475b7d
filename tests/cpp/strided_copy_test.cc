#include <limits>
#include <numeric>

#include "support/trials.h"

namespace voxlane::testing {
namespace {

/// A view that uses both ends of its storage.
struct RandomView : StridedView {
  explicit RandomView(Random& random) {
    const auto rank = random.pick<int64_t>({0, 1, 2, 2, 2, 3, 3, 4, 9});
    const int64_t longest = rank > 4 ? 3 : std::array{0, 3000, 90, 35, 12}[rank];
    for (int axis = 0; axis < rank; ++axis)
      size.push_back(random.between(1, random.chance(0.2) ? 3 : longest));
    std::vector<int> order(rank);
    std::iota(order.begin(), order.end(), 0);
    for (int& axis : order) std::swap(axis, order[random.between(0, rank - 1)]);

    stride = size;
    const bool permutes = random.chance(0.5);
    for (const int axis : order) {
      const int64_t step = permutes ? storage : random.pick<int64_t>({0, 1, 1, 2, 7, 100});
      storage += (size[axis] - 1) * step;
      stride[axis] = random.chance(0.15) ? -step : step;
      if (stride[axis] < 0) offset += (size[axis] - 1) * step;
    }
  }

  int64_t storage = 1;
};

int64_t place_in(const StridedView& view, const Dims& index) {
  return std::inner_product(index.begin(), index.end(), view.stride.begin(), view.offset);
}

void check_copy(Random& random, const StridedView& view, int64_t elements, const Tensor& y) {
  const DType dtype = y.desc().dtype;
  const int64_t size = size_of(dtype);
  const Tensor storage(TensorDesc::dense(dtype, {elements}), random.chance(0.5));
  auto* bytes = static_cast<std::byte*>(storage.data());
  std::generate_n(bytes, elements * size,
                  [&] { return static_cast<std::byte>(random.between(0, 255)); });
  std::vector<std::byte> expected;
  for_each_index(view.size, [&](const Dims& index) {
    std::copy_n(bytes + place_in(view, index) * size, size, std::back_inserter(expected));
  });
  check(
      [&](const Tuning& tuning) {
        const StridedCopy plan(storage.desc(), view, y.desc(), tuning);
        return Planned{plan, [&, plan](const RunContext& context) {
                         plan.run(storage.data(), y.data(), context);
                         EXPECT_TRUE(y.bits() == expected);
                         EXPECT_TRUE(y.wipe());
                       }};
      },
      {});
}

TEST(StridedCopy, MovesElementsOfEverySize) {
  for_each_seed(400, [](Random& random) {
    const RandomView view(random);
    const DType dtype = random.pick(
        {DType::uint8, DType::float16, DType::float32, DType::complex64, DType::complex128});
    check_copy(random, view, view.storage, random.output(dtype, view.size));
  });
}

TEST(StridedCopy, JoinsShortRowsToTransposeThem) {
  for_each_seed(30, [](Random& random) {
    const DType dtype = random.pick({DType::uint8, DType::float16, DType::float32});
    const Dims size{random.between(16, 210), random.between(8, 50),
                    random.between(2, 15 / size_of(dtype))};
    const StridedView view{size, {1, size[0], size[0] * size[1]}};
    const Tensor y(TensorDesc::dense(dtype, size));
    const int64_t elements = y.desc().elements();
    EXPECT_THAT(StridedCopy(TensorDesc::dense(dtype, {elements}), view).describe(),
                ::testing::HasSubstr("kernel=transpose-joined"));
    check_copy(random, view, elements, y);
  });
}

TEST(StridedCopy, FillsALongRowOfOddLength) {
  on_each_isa([](const Tuning& tuning) {
    for (const DType dtype : {DType::uint8, DType::float16, DType::float32, DType::float64}) {
      const Tensor value(dtype, {1}, {73});
      const StridedCopy plan(value.desc(), {{20011}, {0}}, {}, tuning);
      const Tensor y(plan.output_desc());
      plan.run(value.data(), y.data());
      EXPECT_THAT(y.values().data, ::testing::Each(73));
    }
  });
}

void check_gradient(const Tensor& dy, const StridedView& view, int64_t elements, bool at_end) {
  const Values terms = dy.values();
  Values expected({elements});
  for_each_index(view.size,
                 [&](const Dims& index) { expected.data[place_in(view, index)] += terms[index]; });
  const Tensor dx(TensorDesc::dense(dy.desc().dtype, expected.shape), at_end);
  check(
      [&](const Tuning& tuning) {
        return planned(StridedCopyBackward(dy.desc(), expected.shape, view, dx.desc(), tuning),
                       dy.data(), dx.data());
      },
      {{dx, expected, 256}});
}

TEST(StridedCopy, BackwardMatchesTheReference) {
  for_each_seed(300, [](Random& random) {
    RandomView view(random);
    view.offset += random.between(0, 3);
    const Tensor dy = random.input(random.float_type(), view.size);
    check_gradient(dy, view, view.storage + 3, random.chance(0.5));
  });
}

TEST(StridedCopy, SumsShortRowsOverABroadcast) {
  for_each_seed(30, [](Random& random) {
    const int64_t length = random.pick({2, 3, 9, 32});
    const StridedView view{{random.between(1, 3), random.between(8, 300), length},
                           {1, 0, random.pick({1, 3})}};
    const Tensor dy(TensorDesc::dense(random.float_type(), view.size));
    dy.generate([&] { return random.real(-1, 1); });
    check_gradient(dy, view, 3 * length + 3, random.chance(0.5));
  });
}

TEST(StridedCopy, SumsALongBroadcastInPieces) {
  const StridedView views[] = {{{200003}, {0}, 5},        {{70001, 3}, {0, -40}, 90},
                               {{3, 70001}, {7, 0}},      {{2003, 100}, {0, 1}},
                               {{7, 5, 6001}, {0, 2, 0}}, {{5001, 20, 2}, {0, 1, 1}}};
  for_each_seed(2, [&](Random& random) {
    for (const StridedView& view : views) {
      const Tensor dy(TensorDesc::dense(random.float_type(), view.size));
      dy.generate([&] { return random.real(-1, 1); });
      EXPECT_THAT(StridedCopyBackward(dy.desc(), {100}, view).describe(),
                  ::testing::HasSubstr("kernel=sum-pieces"));
      check_gradient(dy, view, 100, random.chance(0.5));
    }
  });
}

TEST(StridedCopy, RefusesAViewThatLeavesTheStorage) {
  const auto plan = [](const StridedView& view) {
    return [=] { StridedCopy(TensorDesc::dense(DType::float32, {100}), view); };
  };
  constexpr int64_t most = std::numeric_limits<int64_t>::max();
  EXPECT_NO_THROW(plan({{10, 10}, {10, 1}})());
  EXPECT_NO_THROW(plan({{1, 0}, {most, 500}, 200})());
  EXPECT_THAT(plan({{10, 10}, {10, 1}, 1}), refuses("strided_copy: ", "1 to 100", "100 elements"));
  EXPECT_THAT(plan({{5, 2}, {50, 10}}), refuses("size=(5, 2) stride=(50, 10)", "0 to 210"));
  EXPECT_THAT(plan({{3}, {-1}, 1}), refuses("-1 to 1"));
  EXPECT_THAT(plan({{1}, {1}, most - 9999}), refuses("overflows"));
  EXPECT_THAT(plan({{5}, {most / 2 + 1}}), refuses("overflows"));
  EXPECT_THAT(plan({{most, most}, {0, 0}}), refuses("size", "2^56"));
  EXPECT_THAT(plan({{2, 2}, {1}}), refuses("stride is (1)"));
  EXPECT_THAT(plan({{-1}, {1}}), refuses("size", "negative"));
}

}  // namespace
}  // namespace voxlane::testing
