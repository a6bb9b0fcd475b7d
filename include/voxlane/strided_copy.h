#pragma once

#include "voxlane/plan.h"

namespace voxlane {

/// Element (i, j, ...) of the view is element `offset + i * stride[0] + j * stride[1] + ...` of the
/// storage. Strides may be zero or negative, and elements may repeat.
struct StridedView {
  Dims size{};
  Dims stride{};
  std::int64_t offset = 0;
};

/// Makes a view dense. The storage is the memory that `storage` spans, counted from its element
/// zero; a view that leaves it is refused. Takes every type.
class StridedCopy : public Plan {
 public:
  StridedCopy(const TensorDesc& storage, const StridedView& view, const OutputDesc& output = {},
              const Tuning& tuning = {});

  const TensorDesc& output_desc() const;
  void run(const void* storage, void* output, const RunContext& context = {}) const;
};

/// The gradient of StridedCopy for a contiguous storage of float or complex type: each element gets
/// the sum over the places where the view shows it, or zero.
class StridedCopyBackward : public Plan {
 public:
  StridedCopyBackward(const TensorDesc& grad_output, const Dims& storage_shape,
                      const StridedView& view, const OutputDesc& grad_storage = {},
                      const Tuning& tuning = {});

  const TensorDesc& grad_storage_desc() const;
  void run(const void* grad_output, void* grad_storage, const RunContext& context = {}) const;
};

/// Plans and runs in one call.
void strided_copy(const ConstTensorView& storage, const TensorView& output, const StridedView& view,
                  const RunContext& context = {});

void strided_copy_backward(const ConstTensorView& grad_output, const TensorView& grad_storage,
                           const StridedView& view, const RunContext& context = {});

}  // namespace voxlane
