#pragma once

#include "strided_copy/copy.h"
#include "strided_copy/sums.h"
#include "voxlane/strided_copy.h"

namespace voxlane::striding {

/// What the forward and backward plans share: a view that is known to lie inside its storage.
class ViewOperation : public Operation {
 protected:
  ViewOperation(const char* name, const StridedView& view, const Tuning& tuning)
      : Operation(name, tuning), view_(view) {}

  /// `storage` is the range of offsets that exist.
  void check_view(Range storage);

  const StridedView& view() const { return view_; }
  const Dims& strides() const { return strides_; }

 private:
  std::string options() const override {
    return text("size=", view_.size, " stride=", view_.stride, " storage_offset=", view_.offset);
  }

  StridedView view_;
  Dims strides_;
};

class Forward final : public ViewOperation {
 public:
  enum Operand : std::uint8_t { storage, output };

  Forward(const TensorDesc& storage_desc, const StridedView& view, const OutputDesc& output_desc,
          const Tuning& tuning);

 private:
  std::string choices() const override { return copy_.describe(); }
  void execute(const Pointers& data, const Team& team) const override;

  Copy copy_;
};

class Backward final : public ViewOperation {
 public:
  enum Operand : std::uint8_t { grad_output, grad_storage };

  Backward(const TensorDesc& grad_output_desc, const Dims& storage_shape, const StridedView& view,
           const OutputDesc& grad_storage_desc, const Tuning& tuning);

 private:
  std::string choices() const override;
  void execute(const Pointers& data, const Team& team) const override;

  /// A dense tensor with an element for each one that the view shows, if they are few and repeat by
  /// broadcasts alone. Summing into that follows the gradient's order, however the view is
  /// permuted.
  std::optional<TensorDesc> without_broadcasts(const TensorDesc& from) const;
  void plan_copy(const TensorDesc& from, const TensorDesc& to);
  void plan_sums_and_copy(const TensorDesc& from, const TensorDesc& to);
  void plan_sums_in_storage(const TensorDesc& from, const TensorDesc& to);
  void plan_sums(const TensorDesc& from, const Dims& to, int64_t offset, int64_t storage_elements);

  // A view without repeats is copied back over zeros.
  Copy zero_;
  Copy copy_;
  // One with repeats is summed: in the storage, or in shared memory that is then copied likewise.
  Sums sums_;
};

}  // namespace voxlane::striding
