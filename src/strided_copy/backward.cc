#include "core/kernel_list.h"
#include "strided_copy/cuda/problem.h"
#include "strided_copy/view_operation.h"

namespace voxlane::striding {
namespace {

/// A bound on the workspace.
constexpr int64_t max_shared_bytes = 4 << 20;

}  // namespace

Backward::Backward(const TensorDesc& grad_output_desc, const Dims& storage_shape,
                   const StridedView& view, const OutputDesc& grad_storage_desc,
                   const Tuning& tuning)
    : ViewOperation("strided_copy_backward", view, tuning) {
  const TensorDesc from = add_input("grad_output", grad_output_desc);
  if (!is_complex(from.dtype)) expect_gradient_type("grad_output", from.dtype);
  const TensorDesc to =
      add_output("grad_input", TensorDesc::dense(from.dtype, storage_shape), grad_storage_desc);
  if (!is_dense(to))
    refuse("grad_input has strides ", to.strides, ", expected it contiguous, as a storage is");
  check_view({0, to.elements()});
  expect_shape("grad_output", from.shape, view.size);

  if (on_cuda()) {
    offload(cuda::Copying{true, view, from, to.elements()});
    return;
  }
  struct Choice {
    bool (*applies)(const Backward&, const TensorDesc& gradient);
    void (Backward::*plan)(const TensorDesc& gradient, const TensorDesc& storage);
  };
  static constexpr Choice kernels[] = {
      {[](const Backward& b, const TensorDesc& g) {
         return !overlaps_itself(g.shape, b.strides());
       },
       &Backward::plan_copy},
      {[](const Backward& b, const TensorDesc& g) { return b.without_broadcasts(g).has_value(); },
       &Backward::plan_sums_and_copy},
      {always, &Backward::plan_sums_in_storage}};
  (this->*first_that_applies(kernels, *this, from).plan)(from, to);
}

void Backward::plan_sums_and_copy(const TensorDesc& from, const TensorDesc& to) {
  const TensorDesc distinct = without_broadcasts(from).value_or(from);
  Dims spread = distinct.strides;
  for (int axis = 0; axis < spread.size(); ++axis) spread[axis] *= distinct.shape[axis] > 1 ? 1 : 0;
  plan_sums(from, spread, 0, distinct.elements());
  plan_copy(distinct, to);
  reserve_shared(sums_.shared_bytes() + distinct.elements() * size_of(from.dtype));
}

void Backward::plan_sums_in_storage(const TensorDesc& from, const TensorDesc& to) {
  plan_sums(from, strides(), view().offset, to.elements());
}

std::optional<TensorDesc> Backward::without_broadcasts(const TensorDesc& from) const {
  Dims shape = from.shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (strides()[axis] == 0) shape[axis] = 1;
  }
  const TensorDesc distinct = TensorDesc::dense(from.dtype, shape);
  if (distinct.elements() > max_shared_bytes / size_of(from.dtype) ||
      overlaps_itself(shape, strides()))
    return std::nullopt;
  return distinct;
}

void Backward::plan_copy(const TensorDesc& from, const TensorDesc& to) {
  if (from.elements() < to.elements()) zero_ = Copy({to.elements()}, {0}, {1}, to.dtype, machine());
  copy_ = Copy(from.shape, from.strides, strides(), to.dtype, machine());
  reserve(std::max(zero_.tasks(), copy_.tasks()), 0);
}

void Backward::plan_sums(const TensorDesc& from, const Dims& to, int64_t offset,
                         int64_t storage_elements) {
  sums_ = Sums(from, to, offset, storage_elements, machine());
  reserve(sums_.tasks(), sums_.scratch_bytes());
  reserve_shared(sums_.shared_bytes());
}

std::string Backward::choices() const {
  if (sums_.tasks() > 0) return sums_.describe();
  return (copy_.tasks() > 0 ? copy_ : zero_).describe();
}

void Backward::execute(const Pointers& data, const Team& team) const {
  void* staged =
      sums_.tasks() > 0 && copy_.tasks() > 0 ? team.shared() + sums_.shared_bytes() : nullptr;
  sums_.run(data[grad_output], staged != nullptr ? staged : data[grad_storage], team);
  alignas(16) static constexpr Bytes<16> zero{};
  zero_.run(&zero, data[grad_storage], team);
  if (copy_.tasks() == 0) return;
  copy_.run(staged != nullptr ? staged : data[grad_output],
            advance(data[grad_storage], desc(grad_storage).dtype, view().offset), team);
}

}  // namespace voxlane::striding
