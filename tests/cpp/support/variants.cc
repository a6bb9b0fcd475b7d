#include "support/variants.h"

#include "core/dtype.h"

namespace voxlane::testing {

bool Sampled::is_nothing() const {
  const auto zero = [](const Numbers& values) {
    return std::ranges::count(values, 0) == std::ssize(values);
  };
  return zero(output) && zero(grad_input) && zero(grad_grid);
}

Sampled run_sampling(const Tensor& x, const Tensor& grid, const GridSampleOptions& options,
                     const Tuning& tuning, const Numbers& grad_output) {
  const GridSample forward(x.desc(), grid.desc(), options, {}, tuning);
  const Tensor y(forward.output_desc());
  forward.run(x.data(), grid.data(), y.data());
  const Tensor dy(x.desc().dtype, y.desc().shape, grad_output);
  const GridSampleBackward backward(dy.desc(), x.desc(), grid.desc(), options, {}, {}, tuning);
  const Tensor dx(backward.grad_input_desc());
  const Tensor dgrid(backward.grad_grid_desc());
  backward.run(dy.data(), x.data(), grid.data(), dx.data(), dgrid.data());
  return {y.values().data, dx.values().data, dgrid.values().data};
}

Tensor Variant::tensor(const Dims& spatial, const Numbers& values) const {
  return {dtype, join({1, channels}, spatial), values, layout};
}

Tensor Variant::image(int64_t height, int64_t width, const Numbers& values) const {
  return tensor(slice({4, height, width}, 3 - rank), values);
}

Tensor Variant::grid(const Numbers& points) const {
  Numbers components;
  for (std::size_t i = 0; i < points.size(); ++i) {
    components.push_back(points[i]);
    if (rank == 3 && i % 2 == 1) components.push_back(0);
  }
  const int64_t count = std::ssize(points) / 2;
  return {real_for(dtype), slice({1, 1, 1, round_up(35, count), rank}, 3 - rank), components};
}

void for_each_variant(const std::function<void(const Variant&)>& test) {
  using enum DType;
  using enum Layout;
  on_each_isa([&](const Tuning& tuning) {
    for (const int rank : {2, 3}) {
      for (const DType dtype : {float32, float64, float16, bfloat16}) {
        for (const auto& [channels, layout] : {std::pair{1, channels_first},
                                               {3, channels_last},
                                               {9, channels_last},
                                               {16, channels_first}}) {
          SCOPED_TRACE(::testing::Message() << rank << "D " << dtype << " C=" << channels);
          if (!::testing::Test::HasFailure()) test({rank, dtype, channels, layout, tuning});
        }
      }
    }
  });
}

}  // namespace voxlane::testing
