// Axes too long for float32, or for 32 bits, to index.

#include <cmath>

#include "large/sparse.h"
#include "reference/reference.h"
#include "support/trials.h"

namespace voxlane::testing {
namespace {

TEST(Axes, BeyondFloat32AreResized) {
  // The input repeats every 7 elements, so away from the ends the result repeats too, and is that
  // of a short axis. A position that is off by a fraction of an element shows.
  constexpr int64_t periods = (1 << 24) / 6;
  constexpr int64_t few = 9;
  const auto periodic = [](int64_t period, int64_t count) {
    std::vector<double> values(period);
    std::ranges::generate(values, [random = Random(0)]() mutable { return random.real(-1, 1); });
    return Tensor(DType::float32, {1, 1, period * count}, values);
  };
  const auto expect_periodic = [](const Tensor& result, const Values& brief) {
    const int64_t size = result.desc().shape[2];
    const int64_t period = size / periods;
    const auto* values = static_cast<const float*>(result.data());
    for (int64_t i = 0; i < size; ++i) {
      const int64_t turn = i / period;
      const int64_t like = turn < few / 2 ? turn : std::max(few / 2, turn - periods + few);
      const double expected = brief.data[like * period + i % period];
      if (!(std::abs(values[i] - expected) < 1e-6))
        FAIL() << i << ": " << values[i] << ", expected " << expected;
    }
  };
  const Tensor x = periodic(7, periods);
  for (const int64_t period : {4, 16}) {
    const Tensor dy = periodic(period, periods);
    for (ResizeOptions options : {ResizeOptions{.mode = Mode::nearest},
                                  {.mode = Mode::nearest_exact},
                                  {.mode = Mode::linear},
                                  {.mode = Mode::cubic},
                                  {.mode = Mode::linear, .antialias = true},
                                  {.mode = Mode::area}}) {
      SCOPED_TRACE(::testing::Message() << name_of(options.mode) << " from 7 to " << period);
      const Values matrix = reference::resize_matrix(7 * few, period * few, 0, options);
      options.size = {period * periods};
      const Tensor y(dy.desc());
      resize(x, y, options);
      expect_periodic(y, reference::multiply_axis(periodic(7, few).values(), 2, matrix, false));
      const Tensor dx(x.desc());
      resize_backward(dy, dx, options);
      expect_periodic(dx,
                      reference::multiply_axis(periodic(period, few).values(), 2, matrix, true));
    }
  }
}

TEST(Axes, TheLongestIsResized) {
  const int64_t size = INT32_MAX;
  const Sparse x(TensorDesc::dense(DType::bfloat16, {1, 1, size}),
                 {{{0, 0, 0}, 1}, {{0, 0, size / 2}, 2}, {{0, 0, size - 1}, 3}});
  const Tensor y(TensorDesc::dense(DType::bfloat16, {1, 1, 3}));
  for (const Mode mode : {Mode::linear, Mode::cubic}) {
    resize(x, y, {.size = {3}, .mode = mode, .align_corners = true});
    EXPECT_EQ(y.values().data, (std::vector<double>{1, 2, 3}));
  }
}

TEST(Axes, Beyond32BitsArePooled) {
  const int64_t size = (int64_t{1} << 31) + 4096;
  const Entries probes{{{0, 0, 9}, 1}, {{0, 0, INT32_MAX}, 2}, {{0, 0, size - 3}, 3}};
  const Sparse x(TensorDesc::dense(DType::bfloat16, {1, 1, size}), probes);
  const Sparse y(TensorDesc::dense(DType::bfloat16, {1, 1, size / 16}));
  const Sparse indices(TensorDesc::dense(DType::int64, y.desc().shape));
  max_pool(x, y, indices, {.kernel = {16}});
  const Sparse dx(x.desc());
  max_pool_backward(y, indices, dx, {.kernel = {16}});
  EXPECT_EQ(dx.entries(), probes);
}

}  // namespace
}  // namespace voxlane::testing
