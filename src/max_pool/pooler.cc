#include "max_pool/pooler.h"

#include <limits>

#include "max_pool/cuda/problem.h"

namespace voxlane::pooling {
namespace {

constexpr int64_t int32_max = std::numeric_limits<int32_t>::max();

Dims with_front(int64_t value, const Dims& dims) {
  Dims result{value};
  for (const int64_t next : dims) result.push_back(next);
  return result;
}

}  // namespace

Pooler::Pooler(const char* name, const Dims& input_shape, const MaxPoolOptions& options,
               const Tuning& tuning)
    : Operation(name, tuning), options_(options), output_shape_(input_shape) {
  check_shape("input", input_shape);
  find_rank(input_shape);
  int64_t index_step = 1;
  for (int index = rank_ - 1; index >= 0; --index) {
    read_axis(index, input_shape);
    axes_[index].index_step = index_step;
    index_step *= axes_[index].size;
  }
}

void Pooler::find_rank(const Dims& input_shape) {
  const MaxPoolOptions& o = options_;
  if (o.kernel.empty()) refuse("kernel_size is (), expected at least one value");
  const int longest = std::max({o.kernel.size(), o.stride.size(), o.padding.size(),
                                o.dilation.size(), o.padding_end.size()});
  rank_ = o.rank != 0 ? o.rank : (longest > 1 ? longest : input_shape.size() - 2);
  if (rank_ < 1 || rank_ > 3) {
    refuse("input has shape ", input_shape, " and kernel_size is ", o.kernel, ", which makes ",
           rank_, " spatial axes, expected 1 to 3");
  }
  if (input_shape.size() != rank_ + 1 && input_shape.size() != rank_ + 2) {
    refuse("input has shape ", input_shape, ", expected (N, C) or (C) and ", rank_,
           " spatial axes");
  }
}

int64_t Pooler::option(const char* name, const Dims& values, int index, int64_t missing,
                       int64_t least) const {
  if (values.size() > 1 && values.size() != rank_) {
    refuse(name, " is ", values, ", expected 1 or ", rank_, " values");
  }
  const int64_t value = values.empty() ? missing : values[values.size() == 1 ? 0 : index];
  if (value < least || value > int32_max) {
    refuse(name, " is ", values, ", expected values of at least ", least, " and below 2^31");
  }
  return value;
}

void Pooler::read_axis(int index, const Dims& input_shape) {
  const MaxPoolOptions& o = options_;
  const int place = input_shape.size() - rank_ + index;
  Axis& axis = axes_[index];
  axis.size = input_shape[place];
  if (axis.size == 0)
    refuse("input has shape ", input_shape, ", expected spatial sizes of at least 1");
  axis.kernel = option("kernel_size", o.kernel, index, 1, 1);
  axis.stride = option("stride", o.stride, index, axis.kernel, 1);
  axis.dilation = option("dilation", o.dilation, index, 1, 1);
  axis.padding = option("padding", o.padding, index, 0, 0);
  const int64_t padding_end = option("padding_end", o.padding_end, index, axis.padding, 0);
  if (o.padding_end.empty() && axis.padding > axis.extent() / 2) {
    refuse("padding is ", o.padding, ", expected at most half the window's extent of ",
           axis.extent());
  }

  const int64_t outputs = axis.outputs(padding_end, o.ceil_mode);
  if (outputs < 1) {
    refuse("kernel_size is ", o.kernel, ", whose window spans ", axis.extent(),
           " elements, expected it to fit the padded input of shape ", input_shape);
  }
  // Only the ends can miss the input, unless taps are far enough apart to straddle it.
  const int64_t step =
      axis.dilation > axis.size && axis.kernel > 1 ? 1 : std::max<int64_t>(outputs - 1, 1);
  for (int64_t output = 0; output < outputs; output += step) {
    if (!axis.taps(output).empty()) continue;
    refuse("window ", output, " on axis ", place, " is empty with ", options(),
           ", expected each to hold an element of the input of shape ", input_shape);
  }
  if (axis.kernel == 1) axis.dilation = 1;
  output_shape_[place] = outputs;
}

TensorDesc Pooler::batched(const TensorDesc& desc) const {
  if (desc.rank() == rank_ + 2) return desc;
  return {desc.dtype, with_front(1, desc.shape), with_front(0, desc.strides)};
}

TensorDesc Pooler::dense_like(const TensorDesc& like, DType dtype, const Dims& shape,
                              bool follows_1d) const {
  if (like.rank() == rank_ + 2) {
    const bool follows = rank_ > 1 || follows_1d;
    return TensorDesc::dense(dtype, shape,
                             follows ? suggested_layout(like) : Layout::channels_first);
  }
  if (rank_ < 3 || is_dense(like) || !is_dense(batched(like), Layout::channels_last)) {
    return TensorDesc::dense(dtype, shape);
  }
  return {dtype, shape,
          tail(TensorDesc::dense(dtype, with_front(1, shape), Layout::channels_last).strides, 1)};
}

void Pooler::expect_index_type(const char* name, DType dtype) const {
  if (dtype != DType::int32 && dtype != DType::int64) {
    refuse(name, " is ", dtype, ", expected int32 or int64");
  }
  if (dtype == DType::int32 && plane_size() - 1 > int32_max) {
    refuse(name, " is int32, expected int64 for a plane of ", plane_size(), " elements");
  }
}

void Pooler::plan_for_cuda(bool backward, const TensorDesc& input, const TensorDesc& output,
                           const std::optional<TensorDesc>& indices) {
  expect_cuda_type("input", input.dtype);
  cuda::Pooling pooling{backward, {}, input, output, indices};
  std::copy_n(axes_.begin(), rank_, pooling.axes.end() - rank_);
  offload(pooling);
}

std::string Pooler::options() const {
  const MaxPoolOptions& o = options_;
  std::string line = text("kernel_size=", o.kernel);
  if (!o.stride.empty()) line += text(" stride=", o.stride);
  if (!o.padding.empty()) line += text(" padding=", o.padding);
  if (!o.padding_end.empty()) line += text(" padding_end=", o.padding_end);
  if (!o.dilation.empty()) line += text(" dilation=", o.dilation);
  return o.ceil_mode ? line + " ceil_mode=true" : line;
}

}  // namespace voxlane::pooling
