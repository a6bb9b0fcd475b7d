#include <numeric>

#include "trials.h"

namespace voxlane::testing {
namespace {

/// A permuted box, some of whose axes are reversed, broadcast, spread out or overlapping.
struct View : StridedView {
  explicit View(Random& random) {
    const int rank = random.pick({0, 1, 2, 2, 2, 3, 3, 7});
    for (int axis = 0; axis < rank; ++axis) {
      const bool is_long = rank <= 2 || (rank == 3 && axis > 0);
      size.push_back(is_long ? random.pick({1, 5, 16, 32, 35, 48, 67}) : random.between(1, 3));
    }
    stride = size;
    const int64_t innermost = random.between(0, std::max(rank - 1, 0));
    const bool plain = random.chance(0.5);
    for (int step = 0; step < rank; ++step) {
      const auto axis = static_cast<int>((innermost + rank - step) % rank);
      stride[axis] = plain ? storage : random.pick<int64_t>({storage, -storage, 0, 1, -2, 3});
      storage += (size[axis] - 1) * std::abs(stride[axis]);
      offset -= (size[axis] - 1) * std::min<int64_t>(stride[axis], 0);
    }
    const int64_t margin = random.pick({0, 0, 1, 16});
    offset += margin;
    storage += 2 * margin;
  }

  /// Where each element of the view lies, in row-major order.
  std::vector<int64_t> places() const {
    std::vector<int64_t> all;
    for_each_index(size, [&](const Dims& index) {
      all.push_back(std::inner_product(index.begin(), index.end(), stride.begin(), offset));
    });
    return all;
  }

  int64_t storage = 1;
};

TEST(StridedCopy, MovesWordsOfEverySize) {
  for_each_seed(500, [](Random& random) {
    View view(random);
    const DType dtype = random.pick(
        {DType::int8, DType::bfloat16, DType::uint32, DType::complex64, DType::complex128});
    const Tensor storage(TensorDesc::dense(dtype, {view.storage}), random.chance(0.5));
    const std::span bytes(static_cast<std::byte*>(storage.data()), view.storage * size_of(dtype));
    for (std::byte& value : bytes) value = static_cast<std::byte>(random.between(0, 254));
    std::vector<std::byte> expected;
    for (const int64_t place : view.places()) {
      const auto element = bytes.subspan(place * size_of(dtype), size_of(dtype));
      expected.insert(expected.end(), element.begin(), element.end());
    }
    const Tensor y = random.output(dtype, view.size);
    check_emulated(
        [&] {
          const StridedCopy plan(storage.desc(), view, y.desc(), on_cuda);
          return Planned{plan, [&, plan](const RunContext& context) {
                           plan.run(storage.data(), y.data(), context);
                           EXPECT_TRUE(y.bits() == expected && y.wipe());
                         }};
        },
        {});
  });
}

TEST(StridedCopy, BackwardMatchesTheReference) {
  for_each_seed(400, [](Random& random) {
    const View view(random);
    const Tensor dy = random.input(random.float_type(), view.size);
    const Values terms = dy.values();
    Values expected({view.storage});
    auto term = terms.data.begin();
    for (const int64_t place : view.places()) expected.data[place] += *term++;
    const Tensor dx(TensorDesc::dense(dy.desc().dtype, expected.shape), random.chance(0.5));
    check_emulated(
        [&] {
          const StridedCopyBackward plan(dy.desc(), expected.shape, view, dx.desc(), on_cuda);
          return planned(plan, dy.data(), dx.data());
        },
        {{dx, expected, 256}});
  });
}

TEST(StridedCopy, SumsBothPartsOfComplexNumbers) {
  const Tensor dy(DType::float32, {3, 2, 2, 2}, {1, 10, 2, 20});
  const Tensor dx(TensorDesc::dense(DType::float32, {4, 2}));
  const StridedCopyBackward plan(TensorDesc::dense(DType::complex64, {3, 2, 2}), {4},
                                 {{3, 2, 2}, {0, 1, 1}, 1}, {}, on_cuda);
  run_emulated(planned(plan, dy.data(), dx.data()));
  EXPECT_THAT(dx.values().data, ::testing::ElementsAre(0, 0, 3, 30, 9, 90, 6, 60));
}

}  // namespace
}  // namespace voxlane::testing
