// The private plans that serve the command line.

#include <cmath>

#include "core/dtype.h"
#include "reference/reference.h"
#include "support/trials.h"

namespace voxlane::testing {
namespace {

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
