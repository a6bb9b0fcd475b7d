#include "support/examples.h"

#include "support/trials.h"

namespace voxlane::testing {
namespace {

template <class Operator, class... Inputs>
Runnable with_one_result(const Operator& plan, const TensorDesc& desc, const Inputs&... inputs) {
  return {plan, {desc}, [=](const Results& results, const RunContext& context) {
            plan.run(inputs.data()..., results[0].data(), context);
          }};
}

template <class Operator, class... Inputs>
Runnable with_two_results(const Operator& plan, const TensorDesc& first, const TensorDesc& second,
                          const Inputs&... inputs) {
  return {plan, {first, second}, [=](const Results& results, const RunContext& context) {
            plan.run(inputs.data()..., results[0].data(), results[1].data(), context);
          }};
}

}  // namespace

Results Runnable::fresh_results() const { return {result_descs.begin(), result_descs.end()}; }

Bits Runnable::bits(const RunContext& context) const {
  const Results results = fresh_results();
  run(results, context);
  return bits_of(results);
}

Bits bits_of(const Results& results) {
  Bits bits;
  for (const Tensor& result : results) bits.push_back(result.bits());
  return bits;
}

std::vector<Example> examples(int64_t side) {
  Random random(0);
  const auto filled = [&](DType dtype, const Dims& shape, double low = -1, double high = 1) {
    Tensor tensor(TensorDesc::dense(dtype, shape));
    tensor.generate([&] { return random.real(low, high); });
    return tensor;
  };
  const int64_t half = side / 2;
  const Tensor x = filled(DType::float32, {1, 2, side, side, side});
  const Tensor grid = filled(DType::float32, {1, side, side, side, 3});
  const Tensor theta = filled(DType::float32, {1, 3, 4});
  const Tensor small = filled(DType::float32, {1, 2, half, half, half});
  const Tensor indices = filled(DType::int64, small.desc().shape, 0, double(side * side));
  const Dims shape = x.desc().shape;
  const ResizeOptions halving{.size = {half}, .mode = Mode::cubic};
  const MaxPoolOptions pooling{.kernel = {2}, .index_dtype = DType::int64};
  const StridedView view{small.desc().shape, {0, 1, 1, side, 2}};

  return {
      [=](const Tuning& tuning) {
        return with_one_result(GridSample(x.desc(), grid.desc(), {}, {}, tuning), x.desc(), x,
                               grid);
      },
      [=](const Tuning& tuning) {
        const GridSampleBackward plan(x.desc(), x.desc(), grid.desc(), {}, {}, {}, tuning);
        return with_two_results(plan, x.desc(), grid.desc(), x, x, grid);
      },
      [=](const Tuning& tuning) {
        const AffineSample plan(x.desc(), theta.desc(), shape, {}, {}, tuning);
        return with_one_result(plan, x.desc(), x, theta);
      },
      [=](const Tuning& tuning) {
        const AffineSampleBackward plan(x.desc(), x.desc(), theta.desc(), {}, {}, {}, tuning);
        return with_two_results(plan, x.desc(), theta.desc(), x, x, theta);
      },
      [=](const Tuning& tuning) {
        return with_one_result(Resize(x.desc(), halving, {}, tuning), small.desc(), x);
      },
      [=](const Tuning& tuning) {
        const ResizeBackward plan(small.desc(), shape, halving, {}, tuning);
        return with_one_result(plan, x.desc(), small);
      },
      [=](const Tuning& tuning) {
        const MaxPool plan(x.desc(), pooling, {}, {}, tuning);
        return with_two_results(plan, small.desc(), indices.desc(), x);
      },
      [=](const Tuning& tuning) {
        const MaxPoolBackward plan(small.desc(), indices.desc(), shape, pooling, {}, tuning);
        return with_one_result(plan, x.desc(), small, indices);
      },
      [=](const Tuning& tuning) {
        return with_one_result(StridedCopy(x.desc(), view, {}, tuning), small.desc(), x);
      },
      [=](const Tuning& tuning) {
        const StridedCopyBackward plan(small.desc(), shape, view, {}, tuning);
        return with_one_result(plan, x.desc(), small);
      },
      [=](const Tuning& tuning) {
        return with_one_result(SplineFilter(x.desc(), {}, {}, tuning), x.desc(), x);
      },
      [=](const Tuning& tuning) {
        const BoxFilterBackward plan(x.desc(), {.size = {3}}, {}, tuning);
        return with_one_result(plan, x.desc(), x);
      },
  };
}

}  // namespace voxlane::testing
