#include "voxlane/tensor.h"

#include <ostream>

#include "core/arithmetic.h"
#include "core/text.h"
#include "voxlane/boundary.h"
#include "voxlane/mode.h"

namespace voxlane {

std::string_view name_of(DType dtype) {
  return name_in(
      std::array{"bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64",
                 "float16", "bfloat16", "float32", "float64", "complex64", "complex128"},
      dtype);
}

std::string_view name_of(Mode mode) {
  return name_in(std::array{"nearest", "linear", "cubic", "nearest-exact", "area", "inter-area",
                            "lanczos", "spline2", "spline3", "spline4", "spline5", "label"},
                 mode);
}

std::string_view name_of(Boundary boundary) {
  return name_in(std::array{"fill", "clamp", "mirror_centre", "mirror_edge", "wrap",
                            "fill_past_edge", "fill_past_centre", "wrap_centre"},
                 boundary);
}

std::string_view name_of(Rounding rounding) {
  return name_in(std::array{"half_even", "half_away", "toward_zero"}, rounding);
}

Dims::Dims(std::span<const int64_t> values) {
  for (const int64_t value : values) push_back(value);
}

void Dims::push_back(int64_t value) {
  if (size_ == max_rank) fail("Dims", "got axis ", size_ + 1, ", expected at most ", max_rank);
  values_[size_++] = value;
}

TensorDesc TensorDesc::dense(DType dtype, const Dims& shape, Layout layout) {
  TensorDesc desc{dtype, shape, shape};
  int64_t stride = 1;
  const auto place = [&](int axis) {
    desc.strides[axis] = stride;
    // An overflow is left for the plan to report, which can name the argument.
    stride = checked_mul_add(stride, std::max<int64_t>(shape[axis], 1)).value_or(0);
  };
  const bool last = layout == Layout::channels_last && shape.size() > 2;
  if (last) place(1);
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (!last || axis != 1) place(axis);
  }
  return desc;
}

int64_t TensorDesc::elements() const {
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t count = 1;
  for (const int64_t size : shape) {
    const auto product = checked_mul_add(count, size);
    if (!product) fail("TensorDesc", "shape is ", shape, ", expected fewer than 2^63 elements");
    count = *product;
  }
  return count;
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

std::ostream& operator<<(std::ostream& out, const Dims& dims) {
  out << '(';
  for (int axis = 0; axis < dims.size(); ++axis) out << (axis > 0 ? ", " : "") << dims[axis];
  return out << ')';
}

std::ostream& operator<<(std::ostream& out, const TensorDesc& desc) {
  out << desc.dtype << desc.shape;
  if (desc == TensorDesc::dense(desc.dtype, desc.shape)) return out;
  if (desc == TensorDesc::dense(desc.dtype, desc.shape, Layout::channels_last)) {
    return out << " channels-last";
  }
  return out << " strides " << desc.strides;
}

}  // namespace voxlane
