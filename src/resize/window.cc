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
    const TensorDesc result = read_input(whole);
    set_window(name(), result, window);
    const int rank = window.size.size();
    const BoxOrder order(rank, Layout::channels_first);
    resizing::Tables tables = make_tables(order, method_for(whole), false);
    auto passes = resizing::order_passes(tables, order, whole.shape, result.shape);

    std::vector<Range> ranges(rank);
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t start = window.start[axis];
      ranges[axis] = tables[order.spatial_axis(axis)].crop({start, start + window.size[axis]});
    }
    set_source(whole, ranges);
    const TensorDesc from = add_input("input", source_desc());
    const TensorDesc to = add_output("output", window_desc(), {});
    if (to.elements() > 0) use({std::move(tables), std::move(passes), order, from, to, machine()});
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
