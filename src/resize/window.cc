// A window of a resize: the whole problem's tables and order of passes, cut down.

#include "core/window.h"

#include "resize/resizer.h"

namespace voxlane {
namespace {

using resizing::Place;
using resizing::Sink;

class WindowResizer final : public resizing::Resizer, public Windowed {
 public:
  WindowResizer(DType dtype, const Dims& input_shape, const ResizeOptions& options,
                const Window& window, const Tuning& tuning, DType output_dtype,
                Sink sink = Sink::blend)
      : Resizer(options, tuning, sink == Sink::argmax ? "resize_argmax" : "resize") {
    expect_cpu("a window");
    check_shape("input", input_shape);
    const TensorDesc whole = TensorDesc::dense(dtype, input_shape);
    const TensorDesc result = read_input(whole, sink == Sink::argmax ? dtype : output_dtype);
    if (sink == Sink::argmax) check_argmax(whole, output_dtype);
    Dims shape = result.shape;
    if (sink == Sink::argmax) shape[1] = 1;
    set_window(name(), TensorDesc::dense(output_dtype, shape), window);
    const int rank = window.size.size();
    const BoxOrder order = order_for(whole, result);
    const resizing::Method method = method_for(whole, result.dtype);
    const resizing::Prefilter prefilter = prefilter_for(input_shape);
    const auto coefficients_of = [&](const TensorDesc& input) {
      return prefilter.is_needed() ? TensorDesc::dense(method.real, input.shape) : input;
    };
    resizing::Problem problem =
        problem_for(order, coefficients_of(whole), result, method, prefilter, false);

    std::vector<Range> ranges(rank);
    // The coefficients that the window reads, among those of its source.
    Region read{};
    for (int axis = 0; axis < rank; ++axis) {
      const int place = order.spatial_axis(axis);
      const int64_t start = window.start[axis];
      const Range taps = problem.tables[place].crop({start, start + window.size[axis]});
      ranges[axis] = prefilter.data_under(axis, taps, input_shape[2 + axis], method.real);
      read[place].begin = taps.begin - ranges[axis].begin;
    }
    set_source(whole, ranges);
    TensorDesc from = add_input("input", source_desc());
    const TensorDesc to = add_output("output", window_desc(), {});
    if (to.elements() == 0) return;
    if (sink == Sink::argmax) {
      add_step(argmax_of(std::move(problem), from, to));
      return;
    }
    if (prefilter.is_needed()) {
      const TensorDesc coefficients = share(coefficients_of(from));
      add_step(SplineFilter(from, prefilter.options(), coefficients, this->tuning()));
      from = coefficients;
    }
    problem.input = Box::of(from, order);
    problem.output = Box::of(to, order);
    const Place place{prefilter.is_needed() ? Place::shared : Place::source,
                      problem.input.offset_of(read)};
    add_step(std::move(problem), place);
  }

  void run_window(const void* input, void* output, const RunContext& context) const override {
    run({input, output}, context);
  }
};

}  // namespace

ResizeWindow::ResizeWindow(DType dtype, const Dims& input_shape, const ResizeOptions& options,
                           const Window& window, const Tuning& tuning,
                           std::optional<DType> output_dtype)
    : WindowPlan(std::make_shared<WindowResizer>(dtype, input_shape, options, window, tuning,
                                                 output_dtype.value_or(dtype))) {}

ResizeArgmaxWindow::ResizeArgmaxWindow(DType dtype, const Dims& input_shape,
                                       const ResizeOptions& options, const Window& window,
                                       const Tuning& tuning, std::optional<DType> output_dtype)
    : WindowPlan(std::make_shared<WindowResizer>(dtype, input_shape, options, window, tuning,
                                                 output_dtype.value_or(DType::int64),
                                                 Sink::argmax)) {}

}  // namespace voxlane
