#include <cmath>

#include "reference/reference.h"

namespace voxlane::testing::reference {

std::optional<Pooled> max_pool(const Values& input, const MaxPoolOptions& options) {
  const Dims plane = slice(input.shape, 2);
  Dims windows;
  for (int axis = 0; axis < plane.size(); ++axis) {
    const int64_t padded = plane[axis] + options.padding[axis] + options.padding_end[axis];
    const auto room =
        static_cast<double>(padded - options.dilation[axis] * (options.kernel[axis] - 1) - 1);
    const double steps = room / static_cast<double>(options.stride[axis]);
    auto count = static_cast<int64_t>(options.ceil_mode ? std::ceil(steps) : std::floor(steps)) + 1;
    if (options.ceil_mode &&
        (count - 1) * options.stride[axis] >= plane[axis] + options.padding[axis])
      --count;
    if (count < 1) return std::nullopt;
    windows.push_back(count);
  }

  const Dims planes = slice(input.shape, 0, 2);
  Pooled result{Values(join(planes, windows)), Values(join(planes, windows))};
  const Values one_plane(plane);
  bool empty = false;
  for_each_index(windows, [&](const Dims& window) {
    bool first = true;
    for_each_index(options.kernel, [&](Dims tap) {
      for (int axis = 0; axis < plane.size(); ++axis) {
        tap[axis] = window[axis] * options.stride[axis] - options.padding[axis] +
                    tap[axis] * options.dilation[axis];
        if (tap[axis] < 0 || tap[axis] >= plane[axis]) return;
      }
      for_each_index(planes, [&](const Dims& nc) {
        const double value = input[join(nc, tap)];
        const Dims at = join(nc, window);
        if (!first && !(value > result.output[at]) && !std::isnan(value)) return;
        result.output[at] = value;
        result.indices[at] = static_cast<double>(one_plane.flat(tap));
      });
      first = false;
    });
    empty |= first;
  });
  return empty ? std::nullopt : std::optional(result);
}

Values max_pool_backward(const Values& grad_output, const Values& indices,
                         const Dims& input_shape) {
  Values result(input_shape);
  const int64_t plane = std::ssize(Values(slice(input_shape, 2)).data);
  for_each_index(indices.shape, [&](const Dims& at) {
    result.data[(at[0] * input_shape[1] + at[1]) * plane + static_cast<int64_t>(indices[at])] +=
        grad_output[at];
  });
  return result;
}

}  // namespace voxlane::testing::reference
