// The public classes of max-pooling.

#include "max_pool/pooler.h"

namespace voxlane {

using pooling::Backward;
using pooling::Forward;

MaxPool::MaxPool(const TensorDesc& input, const MaxPoolOptions& options, const OutputDesc& output,
                 const OutputDesc& indices, const Tuning& tuning)
    : Plan(std::make_shared<Forward>(input, options, output, indices, tuning)) {}

const TensorDesc& MaxPool::output_desc() const { return operation().desc(Forward::output); }
const TensorDesc& MaxPool::indices_desc() const { return operation().desc(Forward::indices); }

void MaxPool::run(const void* input, void* output, void* indices, const RunContext& context) const {
  operation().run({input, output, indices}, context);
}

MaxPoolBackward::MaxPoolBackward(const TensorDesc& grad_output, const TensorDesc& indices,
                                 const Dims& input_shape, const MaxPoolOptions& options,
                                 const OutputDesc& grad_input, const Tuning& tuning)
    : Plan(std::make_shared<Backward>(grad_output, indices, input_shape, options, grad_input,
                                      tuning)) {}

const TensorDesc& MaxPoolBackward::grad_input_desc() const {
  return operation().desc(Backward::grad_input);
}

void MaxPoolBackward::run(const void* grad_output, const void* indices, void* grad_input,
                          const RunContext& context) const {
  operation().run({grad_output, indices, grad_input}, context);
}

void max_pool(const ConstTensorView& input, const TensorView& output,
              const std::optional<TensorView>& indices, const MaxPoolOptions& options,
              const RunContext& context) {
  MaxPoolOptions typed = options;
  typed.index_dtype = indices ? std::optional(indices->desc.dtype) : std::nullopt;
  MaxPool(input.desc, typed, output.desc, indices ? OutputDesc(indices->desc) : std::nullopt,
          tuning_for(context))
      .run(input.data, output.data, indices ? indices->data : nullptr, context);
}

void max_pool_backward(const ConstTensorView& grad_output, const ConstTensorView& indices,
                       const TensorView& grad_input, const MaxPoolOptions& options,
                       const RunContext& context) {
  MaxPoolBackward(grad_output.desc, indices.desc, grad_input.desc.shape, options, grad_input.desc,
                  tuning_for(context))
      .run(grad_output.data, indices.data, grad_input.data, context);
}

}  // namespace voxlane
