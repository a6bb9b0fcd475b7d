#include "resize/resizer.h"

namespace voxlane {
namespace {

class ExactResizer final : public resizing::Resizer {
 public:
  ExactResizer(const TensorDesc& input, const TensorDesc& output, const Dims& inputs,
               const Dims& outputs, const Tuning& tuning)
      : Resizer({.size = tail(output.shape, 2), .mode = Mode::nearest_exact}, tuning) {
    const TensorDesc from = add_input("input", input);
    const TensorDesc to = add_output("output", read_input(input, from.dtype), output);
    const int rank = to.rank() - 2;
    if (inputs.size() != rank || outputs.size() != rank)
      refuse("the steps are ", inputs, " over ", outputs, ", expected ", rank, " of each");
    constexpr int64_t limit = int64_t{1} << 61;
    for (int axis = 0; axis < rank; ++axis) {
      if (std::min(inputs[axis], outputs[axis]) < 1 || outputs[axis] > limit ||
          inputs[axis] > limit / to.shape[2 + axis]) {
        refuse("the steps are ", inputs, " over ", outputs, ", expected 1 to 2^61 / the size");
      }
      set_exact_step(axis, {inputs[axis], outputs[axis]});
    }
    plan(from, to, method_for(from, to.dtype), false);
  }
};

}  // namespace

ExactNearest::ExactNearest(const TensorDesc& input, const TensorDesc& output, const Dims& inputs,
                           const Dims& outputs, const Tuning& tuning)
    : Plan(std::make_shared<ExactResizer>(input, output, inputs, outputs, tuning)) {}

void ExactNearest::run(const void* input, void* output, const RunContext& context) const {
  operation().run({input, output}, context);
}

}  // namespace voxlane
