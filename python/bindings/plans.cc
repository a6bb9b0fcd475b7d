// Each operator is a function from a call to its plan. The plans are constructed with braces, which
// evaluate their arguments in order.

#include "plans.h"

#include <deque>

#include "call.h"
#include "gil.h"

namespace voxlane::python {
namespace {

/// A plan's tables can take longer to fill than to apply. So each thread keeps its last few plans
/// of a kind, but only the last of those whose tables are large.
template <class Kind, class... Key>
Kind recent_plan(const Tuning& tuning, const Key&... key) {
  constexpr std::size_t most_plans = 16;
  constexpr std::size_t large_bytes = 1 << 20;  // So the small plans hold 16 MiB at most.
  constexpr std::size_t most_bytes = 256 << 20;
  struct Entry {
    std::tuple<int, Device, Key...> key;
    Kind plan;
    bool is_large;
  };
  thread_local std::deque<Entry> recent;
  const auto found = std::ranges::find_if(recent, [&](const Entry& entry) {
    return entry.key == std::tie(tuning.threads, tuning.device, key...);
  });
  if (found != recent.end()) return found->plan;

  std::erase_if(recent, [](const Entry& entry) { return entry.is_large; });
  if (recent.size() == most_plans) recent.pop_front();
  const Unlocked unlocked;
  Kind plan(key..., tuning);
  if (const std::size_t bytes = plan.table_bytes(); bytes <= most_bytes)
    recent.push_back({{tuning.threads, tuning.device, key...}, plan, bytes > large_bytes});
  return plan;
}

constexpr std::array sampling_modes{Mode::nearest, Mode::linear,  Mode::cubic,   Mode::spline2,
                                    Mode::spline3, Mode::spline4, Mode::spline5, Mode::label};

/// PyTorch's names, which say the rank too.
std::optional<Mode> mode_alias(std::string_view name) {
  if (name == "bilinear" || name == "trilinear") return Mode::linear;
  if (name == "bicubic" || name == "tricubic") return Mode::cubic;
  return std::nullopt;
}

/// Among the first `count` of those.
Mode sampling_mode(Call& c, int count = sampling_modes.size()) {
  const Argument mode = c["mode"];
  if (const std::optional<Mode> alias = mode_alias(mode.string())) return *alias;
  return sampling_modes[mode.position_among(count,
                                            [](int i) { return name_of(sampling_modes[i]); })];
}

Boundary boundary(Call& c) { return c["boundary"].named(Boundary::wrap_centre); }
Rounding rounding(Call& c) { return c["rounding"].named(Rounding::toward_zero); }

/// The smoothing filters have one for each axis, and none of those that are rules for points.
std::vector<Boundary> boundaries(Call& c) {
  std::vector<Boundary> list;
  c["boundary"].for_each([&](const Argument& item) { list.push_back(item.named(Boundary::wrap)); });
  return list;
}

AffineSampleOptions affine_options(Call& c) {
  return {.mode = sampling_mode(c),
          .padding = c["padding_mode"].named(Padding::constant),
          .align_corners = c["align_corners"].flag(),
          .fill = c["fill"].real(),
          .prefilter = c["prefilter"].flag_or_true(),
          .coords = c["coords"].named(Coords::displacement),
          .indexing = c["indexing"].named(Indexing::ij)};
}

GridSampleOptions grid_options(Call& c) {
  const AffineSampleOptions shared = affine_options(c);
  GridSampleOptions options{.mode = shared.mode,
                            .padding = shared.padding,
                            .align_corners = shared.align_corners,
                            .coords = shared.coords,
                            .indexing = shared.indexing,
                            .fill = shared.fill,
                            .prefilter = shared.prefilter};
  const Argument derivative = c["derivative"];
  derivative.for_each([&, axis = 0](const Argument& order) mutable {
    if (axis == 3) derivative.refuse("at most 3 values");
    options.derivative[axis++] = order.small_integer();
  });
  return options;
}

/// `rank` counts the spatial axes.
Mode resize_mode(const Argument& name, int rank) {
  const int named_rank =
      name.string() == "bilinear" ? 2 : (name.string() == "trilinear" ? 3 : rank);
  if (named_rank != rank && rank >= 1 && rank <= 3) {
    name.refuse(text("'linear' for input of ", rank, " spatial axes"));
  }
  const std::optional<Mode> alias = mode_alias(name.string());
  return alias ? *alias : name.named(Mode::label);
}

ResizeOptions resize_options(Call& c, int rank) {
  const Argument align_corners = c["align_corners"];
  ResizeOptions options{.size = c["size"].integers(),
                        .scale = c["scale_factor"].reals(),
                        .recompute_scale = c["recompute_scale_factor"].flag(),
                        .antialias = c["antialias"].flag(),
                        .prefilter = c["prefilter"].flag_or_true()};
  if (align_corners.given()) options.align_corners = align_corners.flag();
  Argument mode = c["mode"];
  // PyTorch's schemas have room for one string, so there a mode for each axis comes with commas.
  nb::object names;
  if (mode.string().find(',') != std::string_view::npos)
    mode.value = names = mode.value.attr("split")(",");
  if (mode.string().empty())
    mode.for_each([&](const Argument& name) { options.modes.push_back(resize_mode(name, rank)); });
  if (options.modes.empty()) options.mode = resize_mode(mode, rank);
  return options;
}

SplineFilterOptions spline_options(Call& c) {
  const int rank = c.operand(0).desc.value().rank() - 2;
  const Argument listed = c["axes"];
  Dims axes = listed.integers();
  if (listed.given() && axes.empty()) listed.refuse("at least one axis, or None for all");
  // NOLINTNEXTLINE(modernize-loop-convert): Dims has only constant iterators.
  for (int i = 0; i < axes.size(); ++i) {
    if (axes[i] < 0 && axes[i] >= -rank) axes[i] += rank;
  }
  return {.order = c["order"].small_integer(),
          .boundary = boundary(c),
          .axes = axes,
          .margin = c["margin"].small_integer(),
          .crop = c["crop"].small_integer(),
          .fill = c["fill"].real(),
          .rounding = rounding(c)};
}

GaussianFilterOptions gaussian_options(Call& c) {
  return {.sigma = c["sigma"].reals(),
          .order = c["order"].integers(),
          .radius = c["radius"].integers(),
          .truncate = c["truncate"].real(),
          .boundary = boundaries(c),
          .fill = c["fill"].real(),
          .rounding = rounding(c)};
}

BoxFilterOptions box_options(Call& c) {
  return {.size = c["size"].integers(),
          .origin = c["origin"].integers(),
          .boundary = boundaries(c),
          .fill = c["fill"].real(),
          .rounding = rounding(c)};
}

MaxPoolOptions pool_options(Call& c) {
  MaxPoolOptions options{.kernel = c["kernel_size"].integers(),
                         .stride = c["stride"].integers(),
                         .dilation = c["dilation"].integers(),
                         .ceil_mode = c["ceil_mode"].flag(),
                         .rank = c["rank"].small_integer()};
  const Argument padding = c["padding"];
  bool paired = false;
  padding.for_each([&](const Argument& item) {
    const Dims ends = item.integers();
    if (ends.empty() || ends.size() > 2 || options.padding.size() == 3) {
      padding.refuse("a number, or a pair (before, after), for up to 3 axes");
    }
    paired |= ends.size() == 2;
    options.padding.push_back(ends[0]);
    options.padding_end.push_back(ends[ends.size() - 1]);
  });
  if (!paired) options.padding_end = {};
  return options;
}

StridedView strided_view(Call& c) {
  const Argument offset = c["storage_offset"];
  return {c["size"].integers(), c["stride"].integers(), offset.given() ? offset.integer() : 0};
}

/// Left out, the map leads to the field's values, or without a field to the output's own indices.
PointMap point_map(Call& c, const TensorDesc& input, const TensorDesc& field) {
  const int rank = input.rank() - 2;
  const int indices = field.rank() - 2;
  const auto components = indices < 0 ? 0 : field.shape[field.rank() - 1];
  PointMap map;
  if (rank < 1 || rank > 3 || indices < 1 || indices > 3 || components > 3)
    return map;  // The plan refuses.

  const auto read_matrix = [&](const Argument& matrix, int columns, bool is_default, auto member) {
    std::vector<std::vector<double>> rows;
    matrix.for_each([&](const Argument& row) { rows.push_back(row.reals()); });
    if (!matrix.given() && is_default && columns == rank) {
      for (int axis = 0; axis < rank; ++axis) (map.rows[axis].*member)[axis] = 1;
    } else if (matrix.given() || is_default) {
      const auto fits = [&](const auto& row) { return std::ssize(row) == columns; };
      if (std::ssize(rows) != rank || !std::ranges::all_of(rows, fits)) {
        matrix.refuse(text("a matrix of shape (", rank, ", ", columns, ")"));
      }
      for (int axis = 0; axis < rank; ++axis)
        std::ranges::copy(rows[axis], (map.rows[axis].*member).begin());
    }
  };
  read_matrix(c["per_component"], static_cast<int>(components), components > 0,
              &PointMap::Row::per_component);
  read_matrix(c["per_index"], indices, components == 0, &PointMap::Row::per_index);
  const std::array starts = c["start"].per_axis(rank);
  const std::array tolerances = c["tolerance"].per_axis(rank);
  for (int axis = 0; axis < rank; ++axis) {
    map.rows[axis].start = starts[axis];
    map.rows[axis].tolerance = tolerances[axis];
  }
  return map;
}

Gradient gradient(Call& c, const char* wanted) { return {c[wanted].flag(), c.output_of_pair()}; }

Plan grid_sample(Call& c) {
  return GridSample{c.input("input"), c.input("grid"), grid_options(c), c.output(), c.tuning()};
}

Plan grid_sample_backward(Call& c) {
  return GridSampleBackward{
      c.input("grad_output"),    c.input("input"),         c.input("grid"), grid_options(c),
      gradient(c, "input_grad"), gradient(c, "grid_grad"), c.tuning()};
}

Plan affine_sample(Call& c) {
  return AffineSample{c.input("input"),  c.input("theta"), c["size"].integers(),
                      affine_options(c), c.output(),       c.tuning()};
}

Plan affine_sample_backward(Call& c) {
  return AffineSampleBackward{
      c.input("grad_output"),    c.input("input"),          c.input("theta"), affine_options(c),
      gradient(c, "input_grad"), gradient(c, "theta_grad"), c.tuning()};
}

Plan mapped_sample(Call& c) {
  const TensorDesc& input = c.input("input");
  const TensorDesc& field = c.input("field");
  const MappedSampleOptions options{.mode = sampling_mode(c),
                                    .boundary = boundary(c),
                                    .fill = c["fill"].real(),
                                    .prefilter = c["prefilter"].flag_or_true(),
                                    .rounding = rounding(c),
                                    .skip_zero_weights = c["skip_zero_weights"].flag_or_true(),
                                    .cropped_margin = c["cropped_margin"].flag()};
  return MappedSample{input, field, point_map(c, input, field), options, c.output(), c.tuning()};
}

Plan axis_sample(Call& c) {
  const TensorDesc& input = c.input("input");
  const int rank = std::clamp(input.rank() - 2, 1, 3);  // The plan refuses any other.
  const Dims size = c["size"].integers();
  if (size.size() != 1 && size.size() != rank)
    c["size"].refuse(text("one size, or one for each of ", rank, " axes"));
  const std::array step = c["step"].per_axis(rank);
  const std::array start = c["start"].per_axis(rank);
  const std::array before = c["before"].per_axis(rank);
  AxisSampleOptions options{.mode = sampling_mode(c, sampling_modes.size() - 1),
                            .boundary = boundary(c),
                            .fill = c["fill"].real(),
                            .prefilter = c["prefilter"].flag_or_true(),
                            .rounding = rounding(c),
                            .cropped_margin = c["cropped_margin"].flag()};
  for (int axis = 0; axis < rank; ++axis) {
    options.axes.push_back({size[axis % size.size()], step[axis], start[axis], before[axis]});
  }
  return recent_plan<AxisSample>(c.tuning(), input, options, c.output());
}

Plan exact_nearest(Call& c) {
  return ExactNearest{c.input("input"), c.output().value(), c["inputs"].integers(),
                      c["outputs"].integers(), c.tuning()};
}

Plan interpolate(Call& c) {
  const TensorDesc& input = c.input("input");
  return recent_plan<Resize>(c.tuning(), input, resize_options(c, input.rank() - 2), c.output());
}

Plan interpolate_argmax(Call& c) {
  const TensorDesc& input = c.input("input");
  return recent_plan<ResizeArgmax>(c.tuning(), input, resize_options(c, input.rank() - 2),
                                   c.output());
}

Plan interpolate_backward(Call& c) {
  const TensorDesc& grad = c.input("grad_output");
  const Dims shape = c["input_shape"].integers();
  const Argument channels_last = c["channels_last"];
  OutputDesc output = c.output();
  if (channels_last.given()) {
    output =
        TensorDesc::dense(output.value_or(grad).dtype, shape,
                          channels_last.flag() ? Layout::channels_last : Layout::channels_first);
    if (!c.operand(1).object.is_none()) channels_last.refuse("None beside out");
  }
  return recent_plan<ResizeBackward>(c.tuning(), grad, shape, resize_options(c, grad.rank() - 2),
                                     output);
}

template <class Filter, auto Options>
Plan filter(Call& c) {
  const TensorDesc& input = c.input("input");
  return recent_plan<Filter>(c.tuning(), input, Options(c), c.output());
}

template <class Filter, auto Options>
Plan filter_backward(Call& c) {
  const TensorDesc& grad = c.input("grad_output");
  return recent_plan<Filter>(c.tuning(), grad, Options(c), c.output());
}

Plan max_pool(Call& c) {
  return MaxPool{c.input("input"), pool_options(c), c.output(), {}, c.tuning()};
}

Plan max_pool_with_indices(Call& c) {
  const TensorDesc& input = c.input("input");
  MaxPoolOptions options = pool_options(c);
  options.index_dtype = c.dtype("index_dtype").value_or(DType::int64);
  return MaxPool{input, options, c.output_of_pair(), c.output_of_pair(), c.tuning()};
}

Plan max_pool_backward(Call& c) {
  return MaxPoolBackward{c.input("grad_output"), c.input("indices"), c["input_shape"].integers(),
                         pool_options(c),        c.output(),         c.tuning()};
}

Plan as_strided_copy(Call& c) {
  return StridedCopy{c.input("input"), strided_view(c), c.output(), c.tuning()};
}

Plan as_strided_copy_backward(Call& c) {
  return StridedCopyBackward{c.input("grad_output"), c["input_shape"].integers(), strided_view(c),
                             c.output(), c.tuning()};
}

/// Whoever cuts a tensor into windows runs one on each core.
constexpr Tuning one_thread{.threads = 1};

Window window(Call& c) { return {c["window_start"].integers(), c["window_size"].integers()}; }

template <class Kind>
nb::object resize_window(Call& c) {
  const Dims shape = c["input_shape"].integers();
  return nb::cast<WindowPlan>(Kind{c.dtype("input_dtype").value(), shape,
                                   resize_options(c, shape.size() - 2), window(c), one_thread,
                                   c.dtype("dtype")});
}

nb::object affine_window(Call& c) {
  const TensorDesc& theta = c.input("theta");
  return nb::cast<WindowPlan>(AffineSampleWindow{c.dtype("input_dtype").value(),
                                                 c["input_shape"].integers(),
                                                 {c.operand(0).data, theta},
                                                 c["size"].integers(),
                                                 affine_options(c),
                                                 window(c),
                                                 one_thread,
                                                 c.dtype("dtype")});
}

/// `source` is in C order.
nb::object run_window(const Host& host, const WindowPlan& plan, nb::handle source) {
  const Array input = host.describe("window", "source", source, false);
  const TensorDesc& given = input.desc.value();
  if (given.dtype != plan.input_desc().dtype || given.shape != plan.input_desc().shape) {
    fail("window", "source is ", given, ", expected ", plan.input_desc());
  }
  Array output;
  host.allocate(output, plan.output_desc(), cpu_device);
  {
    const Unlocked unlocked;
    plan.run(input.data, output.data);
  }
  return output.object;
}

nb::list source_of(const WindowPlan& plan) {
  const auto& [start, size] = plan.source();
  nb::list slices;
  for (int axis = 0; axis < start.size(); ++axis)
    slices.append(nb::slice(start[axis], start[axis] + size[axis]));
  return slices;
}

template <Plan (*Make)(Call&)>
nb::object plan_and_run(Call& c) {
  return c.run(Make(c));
}

template <Plan (*Make)(Call&)>
void define(nb::handle host, const char* name, const char* subject = nullptr) {
  define_method<plan_and_run<Make>>(host, name, subject != nullptr ? subject : name);
}

}  // namespace

void define_plans(nb::module_& module, nb::class_<Host>& host) {
  define<grid_sample>(host, "grid_sample");
  define<grid_sample_backward>(host, "grid_sample_backward");
  define<affine_sample>(host, "affine_sample");
  define<affine_sample_backward>(host, "affine_sample_backward");
  define<mapped_sample>(host, "mapped_sample");
  define<axis_sample>(host, "axis_sample");
  define<exact_nearest>(host, "exact_nearest");
  define<interpolate>(host, "interpolate");
  define<interpolate_argmax>(host, "interpolate_argmax");
  define<interpolate_backward>(host, "interpolate_backward");
  define<filter<SplineFilter, spline_options>>(host, "spline_filter");
  define<filter_backward<SplineFilterBackward, spline_options>>(host, "spline_filter_backward");
  define<filter<GaussianFilter, gaussian_options>>(host, "gaussian_filter");
  define<filter_backward<GaussianFilterBackward, gaussian_options>>(host,
                                                                    "gaussian_filter_backward");
  define<filter<BoxFilter, box_options>>(host, "box_filter");
  define<filter_backward<BoxFilterBackward, box_options>>(host, "box_filter_backward");
  define<max_pool>(host, "max_pool");
  define<max_pool_with_indices>(host, "max_pool_with_indices", "max_pool");
  define<max_pool_backward>(host, "max_pool_backward");
  define<as_strided_copy>(host, "as_strided_copy");
  define<as_strided_copy_backward>(host, "as_strided_copy_backward");

  nb::class_<WindowPlan>(module, "WindowPlan").def_prop_ro("source", source_of);
  define_method<resize_window<ResizeWindow>>(host, "resize_window", "interpolate");
  define_method<resize_window<ResizeArgmaxWindow>>(host, "argmax_window", "interpolate_argmax");
  define_method<affine_window>(host, "affine_window", "affine_sample");
  host.def("run_window", run_window);
}

}  // namespace voxlane::python
