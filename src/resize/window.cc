// A window of a resize: the whole problem's tables and order of passes, cut down.

#include "core/window.h"

#include "resize/resizer.h"

namespace voxlane {
namespace {

class WindowResizer final : public resizing::Resizer, public Windowed {
 public:
  WindowResizer(DType dtype, const Dims& input_shape, const ResizeOptions& options,
                const Window& window, const Tuning& tuning)
      : Resizer(options, tuning) {
    expect_cpu("a window");
    check_shape("input", input_shape);
    const TensorDesc whole = TensorDesc::dense(dtype, input_shape);
    set_window(name(), read_input(whole), window);
    const int rank = window.size.size();
    plan_passes(BoxOrder(rank, Layout::channels_first), input_shape[1], filter_for(whole), false);

    std::vector<Range> ranges(rank);
    for (int axis = 0; axis < rank; ++axis)
      ranges[axis] = crop(axis, {window.start[axis], window.start[axis] + window.size[axis]});
    set_source(whole, ranges);
    const TensorDesc from = add_input("input", source_desc());
    const TensorDesc to = add_output("output", window_desc(), {});
    if (to.elements() > 0) plan_tiles(from, to);
  }

  void run_window(const void* input, void* output, const RunContext& context) const override {
    run({input, output}, context);
  }
};

}  // namespace

ResizeWindow::ResizeWindow(DType dtype, const Dims& input_shape, const ResizeOptions& options,
                           const Window& window, const Tuning& tuning)
    : WindowPlan(std::make_shared<WindowResizer>(dtype, input_shape, options, window, tuning)) {}

}  // namespace voxlane
