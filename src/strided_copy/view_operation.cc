#include "strided_copy/view_operation.h"

namespace voxlane::striding {

void ViewOperation::check_view(Range storage) {
  check_shape("size", view_.size);
  if (view_.stride.size() != view_.size.size()) {
    refuse("stride is ", view_.stride, ", expected one value for each of size ", view_.size);
  }
  const std::optional<Range> span = span_of(view_.size, view_.stride);
  if (!span || view_.offset > max_elements || view_.offset < -max_elements) {
    refuse("the view with ", options(), " overflows, expected offsets within 2^56");
  }
  const Range used{view_.offset + span->begin, view_.offset + span->end};
  if (!used.empty() && (used.begin < storage.begin || used.end > storage.end)) {
    refuse("the view with ", options(), " reaches elements ", used.begin, " to ", used.end - 1,
           ", expected it to stay within the storage's ", storage.size(), " elements from ",
           storage.begin);
  }
  strides_ = view_.stride;
  for (int axis = 0; axis < strides_.size(); ++axis) {
    if (view_.size[axis] == 1) strides_[axis] = 0;
  }
}

}  // namespace voxlane::striding
