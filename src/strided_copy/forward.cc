#include "strided_copy/cuda/problem.h"
#include "strided_copy/view_operation.h"

namespace voxlane::striding {

Forward::Forward(const TensorDesc& storage_desc, const StridedView& view,
                 const OutputDesc& output_desc, const Tuning& tuning)
    : ViewOperation("strided_copy", view, tuning) {
  const TensorDesc from = add_input("input", storage_desc);
  check_view(span_of(from.shape, from.strides).value_or(Range{}));
  const TensorDesc to = add_output("output", TensorDesc::dense(from.dtype, view.size), output_desc);
  // The view may show the gaps between the input's own elements.
  if (to.elements() > 0) touches(storage, {from.dtype, view.size, strides()}, view.offset);
  if (on_cuda()) {
    offload(cuda::Copying{false, view, to});
    return;
  }
  copy_ = Copy(view.size, strides(), to.strides, from.dtype, machine());
  reserve(copy_.tasks(), 0);
}

void Forward::execute(const Pointers& data, const Team& team) const {
  copy_.run(advance(data[storage], desc(storage).dtype, view().offset), data[output], team);
}

}  // namespace voxlane::striding
