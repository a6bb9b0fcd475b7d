// The public classes of resizing.

#include "resize/resizer.h"

namespace voxlane {

using resizing::Resizer;

Resize::Resize(const TensorDesc& input, const ResizeOptions& options, const OutputDesc& output,
               const Tuning& tuning)
    : Plan(std::make_shared<Resizer>(input, options, output, tuning)) {}

const TensorDesc& Resize::output_desc() const { return operation().desc(Resizer::target); }

void Resize::run(const void* input, void* output, const RunContext& context) const {
  operation().run({input, output}, context);
}

ResizeBackward::ResizeBackward(const TensorDesc& grad_output, const Dims& input_shape,
                               const ResizeOptions& options, const OutputDesc& grad_input,
                               const Tuning& tuning)
    : Plan(std::make_shared<Resizer>(grad_output, input_shape, options, grad_input, tuning)) {}

const TensorDesc& ResizeBackward::grad_input_desc() const {
  return operation().desc(Resizer::target);
}

void ResizeBackward::run(const void* grad_output, void* grad_input,
                         const RunContext& context) const {
  operation().run({grad_output, grad_input}, context);
}

void resize(const ConstTensorView& input, const TensorView& output, const ResizeOptions& options,
            const RunContext& context) {
  Resize(input.desc, options, output.desc, tuning_for(context))
      .run(input.data, output.data, context);
}

void resize_backward(const ConstTensorView& grad_output, const TensorView& grad_input,
                     const ResizeOptions& options, const RunContext& context) {
  ResizeBackward(grad_output.desc, grad_input.desc.shape, options, grad_input.desc,
                 tuning_for(context))
      .run(grad_output.data, grad_input.data, context);
}

}  // namespace voxlane
