// The public classes of strided copy.

#include "strided_copy/view_operation.h"

namespace voxlane {

using striding::Backward;
using striding::Forward;

StridedCopy::StridedCopy(const TensorDesc& storage, const StridedView& view,
                         const OutputDesc& output, const Tuning& tuning)
    : Plan(std::make_shared<Forward>(storage, view, output, tuning)) {}

const TensorDesc& StridedCopy::output_desc() const { return operation().desc(Forward::output); }

void StridedCopy::run(const void* storage, void* output, const RunContext& context) const {
  operation().run({storage, output}, context);
}

StridedCopyBackward::StridedCopyBackward(const TensorDesc& grad_output, const Dims& storage_shape,
                                         const StridedView& view, const OutputDesc& grad_storage,
                                         const Tuning& tuning)
    : Plan(std::make_shared<Backward>(grad_output, storage_shape, view, grad_storage, tuning)) {}

const TensorDesc& StridedCopyBackward::grad_storage_desc() const {
  return operation().desc(Backward::grad_storage);
}

void StridedCopyBackward::run(const void* grad_output, void* grad_storage,
                              const RunContext& context) const {
  operation().run({grad_output, grad_storage}, context);
}

void strided_copy(const ConstTensorView& storage, const TensorView& output, const StridedView& view,
                  const RunContext& context) {
  StridedCopy(storage.desc, view, output.desc, tuning_for(context))
      .run(storage.data, output.data, context);
}

void strided_copy_backward(const ConstTensorView& grad_output, const TensorView& grad_storage,
                           const StridedView& view, const RunContext& context) {
  StridedCopyBackward(grad_output.desc, grad_storage.desc.shape, view, grad_storage.desc,
                      tuning_for(context))
      .run(grad_output.data, grad_storage.data, context);
}

}  // namespace voxlane
