#include "core/window.h"

namespace voxlane {
namespace {

TensorDesc dense_part(const TensorDesc& whole, const Window& window) {
  Dims shape{whole.shape[0], whole.shape[1]};
  for (const int64_t size : window.size) shape.push_back(size);
  return TensorDesc::dense(whole.dtype, shape);
}

const Windowed& windowed(const Operation& operation) {
  return dynamic_cast<const Windowed&>(operation);
}

}  // namespace

void Windowed::set_window(const char* subject, const TensorDesc& whole, const Window& window) {
  const Dims sizes = tail(whole.shape, 2);
  bool inside = window.start.size() == sizes.size() && window.size.size() == sizes.size();
  for (int axis = 0; inside && axis < sizes.size(); ++axis) {
    inside = window.start[axis] >= 0 && window.size[axis] > 0 &&
             window.size[axis] <= sizes[axis] - window.start[axis];
  }
  if (!inside) {
    fail(subject, "window has start ", window.start, " and size ", window.size,
         ", expected some elements inside the output's ", sizes);
  }
  window_desc_ = dense_part(whole, window);
}

void Windowed::set_source(const TensorDesc& whole, std::span<const Range> ranges) {
  for (const Range range : ranges) {
    source_.start.push_back(range.begin);
    source_.size.push_back(range.size());
  }
  source_desc_ = dense_part(whole, source_);
}

const Window& WindowPlan::source() const { return windowed(operation()).source(); }
const TensorDesc& WindowPlan::input_desc() const { return windowed(operation()).source_desc(); }
const TensorDesc& WindowPlan::output_desc() const { return windowed(operation()).window_desc(); }

void WindowPlan::run(const void* input, void* output, const RunContext& context) const {
  windowed(operation()).run_window(input, output, context);
}

}  // namespace voxlane
