// Each function plans, has the host allocate what the caller did not bring, and runs without the
// GIL.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <cstring>
#include <deque>

#include "arguments.h"
#include "core/machine.h"
#include "core/operation.h"
#include "gil.h"
#include "host.h"

namespace voxlane::python {
namespace {

using nb::handle;

std::string name_of_device(int device) {
  return device == cpu_device ? "cpu" : text("cuda:", device);
}

/// One call of one operator, on the device of its first array.
class Call : public Arguments {
 public:
  Call(const Host& host, const char* subject)
      : Arguments(subject), host_(host), subject_(subject) {}

  Array input(const char* name, handle array) {
    return placed(name, host_.input(subject_, name, array));
  }
  Array output(handle array) { return placed("out", host_.output(subject_, "out", array)); }
  Tuning tuning() const {
    return device_ == cpu_device ? tuning_for(host_.context()) : Tuning{.device = Device::cuda};
  }
  void* provide(Array& array, const TensorDesc& desc, bool wanted = true) const {
    if (wanted) host_.provide(array, desc, device_);
    return array.data;
  }

  template <class Plan, class... Pointers>
  void run(const Plan& plan, Pointers... data) const {
    const auto run_in = [&](const RunContext& context) {
      const Unlocked unlocked;
      plan.run(data..., context);
    };
    if (device_ == cpu_device) return run_in(host_.context());
    host_.run_on(device_, plan.workspace_bytes(), run_in);
  }

 private:
  Array placed(const char* name, Array array) {
    if (first_ == nullptr) {
      first_ = name;
      device_ = array.device;
    } else if (array.given && array.device != device_) {
      fail(subject_, name, " is on ", name_of_device(array.device), ", expected it on ",
           name_of_device(device_), " with ", first_);
    }
    return array;
  }

  const Host& host_;
  const char* subject_;
  const char* first_ = nullptr;
  int device_ = cpu_device;
};

/// A resize plan holds a table per axis, which can take longer to fill than to apply. So each
/// thread keeps its last few plans, but only the last of those whose tables are large.
template <class Resizer, class... Key>
Resizer recent_plan(const Tuning& tuning, const Key&... key) {
  struct Entry {
    std::tuple<int, Device, Key...> key;
    Resizer plan;
  };
  thread_local std::deque<Entry> recent;
  const auto found = std::ranges::find_if(recent, [&](const Entry& entry) {
    return entry.key == std::tie(tuning.threads, tuning.device, key...);
  });
  if (found != recent.end()) return found->plan;

  std::erase_if(recent, [](const Entry& entry) { return entry.plan.table_bytes() > (1 << 20); });
  if (recent.size() == 16) recent.pop_front();
  const Unlocked unlocked;
  Resizer plan(key..., tuning);
  if (plan.table_bytes() <= (256 << 20))
    recent.push_back({{tuning.threads, tuning.device, key...}, plan});
  return plan;
}

nb::object grid_sample(const Host& host, handle input, handle grid, const nb::tuple& options,
                       handle out) {
  Call call(host, "grid_sample");
  const Array x = call.input("input", input);
  const Array points = call.input("grid", grid);
  Array y = call.output(out);
  const GridSample plan(x.desc(), points.desc(), call.grid_sample(options), y.given, call.tuning());
  call.run(plan, x.data, points.data, call.provide(y, plan.output_desc()));
  return y.object;
}

nb::object affine_sample(const Host& host, handle input, handle theta, handle size,
                         const nb::tuple& options, handle out) {
  Call call(host, "affine_sample");
  const Array x = call.input("input", input);
  const Array matrix = call.input("theta", theta);
  Array y = call.output(out);
  const AffineSample plan(x.desc(), matrix.desc(), call.integers("size", size),
                          call.affine_sample(options), y.given, call.tuning());
  call.run(plan, x.data, matrix.data, call.provide(y, plan.output_desc()));
  return y.object;
}

/// `options` are affine_sample's, and then `clamps_inside`.
nb::object mapped_sample(const Host& host, handle input, handle field, handle matrix,
                         const nb::tuple& options, handle out) {
  Call call(host, "mapped_sample");
  const Array x = call.input("input", input);
  const Array vectors = call.input("field", field);
  const Array map = call.input("matrix", matrix);
  Array y = call.output(out);
  PointMap points;
  const auto* entry = static_cast<const double*>(map.data);
  const int64_t rank = map.desc().shape[0];
  for (PointMap::Row& row : std::span(points.rows).first(rank)) {
    const auto next = [&] { return *entry++; };
    std::generate_n(row.per_component.begin(), map.desc().shape[1] - rank - 2, next);
    std::generate_n(row.per_index.begin(), rank, next);
    row.start = next();
    row.tolerance = next();
  }
  const AffineSampleOptions given = call.affine_sample(options);
  const std::array boundaries{Boundary::fill, Boundary::clamp, Boundary::mirror_edge,
                              Boundary::wrap, Boundary::fill};
  const Boundary boundary = call.flag("clamps_inside", options[4])
                                ? Boundary::fill_past_edge
                                : boundaries[static_cast<int>(given.padding)];
  const MappedSample plan(x.desc(), vectors.desc(), points, {given.mode, boundary, given.fill},
                          y.given, call.tuning());
  call.run(plan, x.data, vectors.data, call.provide(y, plan.output_desc()));
  return y.object;
}

/// `wanted` and `out` are pairs: for the input, and for the grid or theta.
template <bool Affine>
nb::tuple sample_backward(const Host& host, handle grad_output, handle input, handle grid,
                          const nb::tuple& options, const nb::tuple& wanted, const nb::tuple& out) {
  Call call(host, Affine ? "affine_sample_backward" : "grid_sample_backward");
  const Array dy = call.input("grad_output", grad_output);
  const Array x = call.input("input", input);
  const Array points = call.input(Affine ? "theta" : "grid", grid);
  Array dx = call.output(out[0]);
  Array dpoints = call.output(out[1]);
  const Gradient of_input{call.flag("input_grad", wanted[0]), dx.given};
  const Gradient of_points{call.flag(Affine ? "theta_grad" : "grid_grad", wanted[1]),
                           dpoints.given};
  const auto run = [&](const auto& plan, const TensorDesc& dpoints_desc) {
    call.run(plan, dy.data, x.data, points.data,
             call.provide(dx, plan.grad_input_desc(), of_input.wanted),
             call.provide(dpoints, dpoints_desc, of_points.wanted));
  };
  if constexpr (Affine) {
    const AffineSampleBackward plan(dy.desc(), x.desc(), points.desc(), call.affine_sample(options),
                                    of_input, of_points, call.tuning());
    run(plan, plan.grad_theta_desc());
  } else {
    const GridSampleBackward plan(dy.desc(), x.desc(), points.desc(), call.grid_sample(options),
                                  of_input, of_points, call.tuning());
    run(plan, plan.grad_grid_desc());
  }
  return nb::make_tuple(of_input.wanted ? dx.object : nb::none(),
                        of_points.wanted ? dpoints.object : nb::none());
}

nb::object interpolate(const Host& host, handle input, const nb::tuple& options, handle out) {
  Call call(host, "interpolate");
  const Array x = call.input("input", input);
  Array y = call.output(out);
  const auto plan = recent_plan<Resize>(call.tuning(), x.desc(),
                                        call.resize(options, x.desc().rank() - 2), y.given);
  call.run(plan, x.data, call.provide(y, plan.output_desc()));
  return y.object;
}

nb::object exact_nearest(const Host& host, handle input, handle inputs, handle outputs,
                         handle out) {
  Call call(host, "exact_nearest");
  const Array x = call.input("input", input);
  const Array y = call.output(out);
  if (!y.given) fail("exact_nearest", "out is None, expected an array");
  const ExactNearest plan(x.desc(), y.desc(), call.integers("inputs", inputs),
                          call.integers("outputs", outputs), call.tuning());
  call.run(plan, x.data, y.data);
  return y.object;
}

nb::object interpolate_backward(const Host& host, handle grad_output, handle input_shape,
                                const nb::tuple& options, handle out) {
  Call call(host, "interpolate_backward");
  const Array dy = call.input("grad_output", grad_output);
  Array dx = call.output(out);
  const auto plan = recent_plan<ResizeBackward>(
      call.tuning(), dy.desc(), call.integers("input_shape", input_shape),
      call.resize(options, dy.desc().rank() - 2), dx.given);
  call.run(plan, dy.data, call.provide(dx, plan.grad_input_desc()));
  return dx.object;
}

/// `index_dtype` is a type code, or None for no indices. `out` and the result are pairs.
nb::tuple max_pool(const Host& host, handle input, const nb::tuple& options, handle index_dtype,
                   const nb::tuple& out) {
  Call call(host, "max_pool");
  const Array x = call.input("input", input);
  Array y = call.output(out[0]);
  Array indices = call.output(out[1]);
  MaxPoolOptions typed = call.max_pool(options);
  if (!index_dtype.is_none()) typed.index_dtype = static_cast<DType>(nb::cast<int>(index_dtype));
  const MaxPool plan(x.desc(), typed, y.given, indices.given, call.tuning());
  call.run(plan, x.data, call.provide(y, plan.output_desc()),
           call.provide(indices, plan.indices_desc(), typed.index_dtype.has_value()));
  return nb::make_tuple(y.object, indices.object);
}

nb::object max_pool_backward(const Host& host, handle grad_output, handle indices,
                             handle input_shape, const nb::tuple& options, handle out) {
  Call call(host, "max_pool_backward");
  const Array dy = call.input("grad_output", grad_output);
  const Array argmax = call.input("indices", indices);
  Array dx = call.output(out);
  const MaxPoolBackward plan(dy.desc(), argmax.desc(), call.integers("input_shape", input_shape),
                             call.max_pool(options), dx.given, call.tuning());
  call.run(plan, dy.data, argmax.data, call.provide(dx, plan.grad_input_desc()));
  return dx.object;
}

nb::object as_strided_copy(const Host& host, handle input, const nb::tuple& options, handle out) {
  Call call(host, "as_strided_copy");
  const Array x = call.input("input", input);
  Array y = call.output(out);
  const StridedCopy plan(x.desc(), call.strided_view(options), y.given, call.tuning());
  call.run(plan, x.data, call.provide(y, plan.output_desc()));
  return y.object;
}

nb::object as_strided_copy_backward(const Host& host, handle grad_output, handle input_shape,
                                    const nb::tuple& options, handle out) {
  Call call(host, "as_strided_copy_backward");
  const Array dy = call.input("grad_output", grad_output);
  Array dx = call.output(out);
  const StridedCopyBackward plan(dy.desc(), call.integers("input_shape", input_shape),
                                 call.strided_view(options), dx.given, call.tuning());
  call.run(plan, dy.data, call.provide(dx, plan.grad_storage_desc()));
  return dx.object;
}

/// Whoever cuts a tensor into windows runs one on each core.
constexpr Tuning one_thread{.threads = 1};

/// `dtype` is a type code, and `window` a pair of start and size.
WindowPlan resize_window(const Host& host, handle dtype, handle input_shape,
                         const nb::tuple& options, const nb::tuple& window) {
  Call call(host, "interpolate");
  const Dims shape = call.integers("input_shape", input_shape);
  return ResizeWindow(
      static_cast<DType>(nb::cast<int>(dtype)), shape, call.resize(options, shape.size() - 2),
      {call.integers("start", window[0]), call.integers("size", window[1])}, one_thread);
}

WindowPlan affine_window(const Host& host, handle dtype, handle input_shape, handle theta,
                         handle size, const nb::tuple& options, const nb::tuple& window) {
  Call call(host, "affine_sample");
  const Array matrix = call.input("theta", theta);
  return AffineSampleWindow(
      static_cast<DType>(nb::cast<int>(dtype)), call.integers("input_shape", input_shape),
      {matrix.data, matrix.desc()}, call.integers("size", size), call.affine_sample(options),
      {call.integers("start", window[0]), call.integers("size", window[1])}, one_thread);
}

nb::object run_window(const Host& host, const WindowPlan& plan, handle source) {
  Call call(host, "window");
  const Array x = call.input("source", source);
  const TensorDesc& expected = plan.input_desc();
  if (x.desc().dtype != expected.dtype || x.desc().shape != expected.shape ||
      (expected.elements() > 0 && !is_dense(x.desc(), Layout::channels_first))) {
    fail("window", "source is ", x.desc(), ", expected ", expected);
  }
  Array y;
  call.run(plan, x.data, call.provide(y, plan.output_desc()));
  return y.object;
}

nb::list source_of(const WindowPlan& plan) {
  const auto& [start, size] = plan.source();
  nb::list slices;
  for (int axis = 0; axis < start.size(); ++axis)
    slices.append(nb::slice(start[axis], start[axis] + size[axis]));
  return slices;
}

/// NumPy cannot import bfloat16 through DLPack, so this hands it the same memory as uint16.
nb::object bfloat16_bits(handle source) {
  using Imported = nb::ndarray<nb::ro, nb::device::cpu>;
  Imported array;
  const nb::dlpack::dtype bfloat16{static_cast<std::uint8_t>(nb::dlpack::dtype_code::Bfloat), 16,
                                   1};
  if (!nb::try_cast(source, array, false) || array.dtype() != bfloat16) return nb::none();
  const std::vector<std::size_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  // The export owns the memory. Its source need not, since it may have exported a temporary.
  const nb::capsule owner(new Imported(array),
                          [](void* held) noexcept { delete static_cast<Imported*>(held); });
  return nb::ndarray<nb::numpy, const std::uint16_t>(
             static_cast<const std::uint16_t*>(array.data()), shape.size(), shape.data(), owner,
             array.stride_ptr())
      .cast();
}

/// A message starts with its operator, two of which Python knows by PyTorch's names.
std::string in_python_names(std::string message) {
  if (message.starts_with("resize")) message.replace(0, std::strlen("resize"), "interpolate");
  return message.starts_with("strided_copy") ? "as_" + message : message;
}

void define_error(nb::module_& module) {
  const nb::tuple bases = nb::make_tuple(handle(PyExc_ValueError), handle(PyExc_RuntimeError));
  PyObject* error = PyErr_NewExceptionWithDoc(
      "voxlane.Error", "Bad arguments, or bad data met during a run.", bases.ptr(), nullptr);
  module.attr("Error") = handle(error);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& e) {
          PyErr_SetString(static_cast<PyObject*>(type), in_python_names(e.what()).c_str());
        }
      },
      error);
}

/// Lets None through to every argument, where it means "no array" or gets our own error.
template <class Result, class... Parameters>
void define(nb::class_<Host>& host, const char* name,
            Result (*function)(const Host&, Parameters...)) {
  host.def(name, function, (static_cast<void>(sizeof(Parameters)), nb::arg().none())...);
}

}  // namespace

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // PyTorch's dispatcher holds our functions until the process ends.
  define_error(module);
  module.attr("version") = VOXLANE_VERSION;
  nb::list dtypes;
  for (int code = 0; size_of(static_cast<DType>(code)) > 0; ++code)
    dtypes.append(name_of(static_cast<DType>(code)));
  module.attr("dtypes") = nb::tuple(dtypes);

  module.def("get_num_threads", get_num_threads);
  module.def(
      "set_num_threads",
      [](handle threads) {
        const std::int64_t count = Arguments("set_num_threads").integer("threads", threads);
        if (!std::in_range<int>(count))
          fail("set_num_threads", "threads is ", count, ", expected 1 to ", max_threads);
        set_num_threads(static_cast<int>(count));
      },
      nb::arg().none());
  module.def("available_isas", [] {
    nb::list names;
    for (const Isa isa : available_isas()) names.append(name_of(isa));
    return names;
  });
  module.def("describe_cuda", describe_cuda);
  module.def("bfloat16_bits", bfloat16_bits);
  module.def("advise_huge_pages", [](handle address, std::size_t bytes) {
    advise_huge_pages(PyLong_AsVoidPtr(address.ptr()), bytes);
  });

  nb::class_<WindowPlan>(module, "WindowPlan").def_prop_ro("source", source_of);
  nb::class_<Host> host(module, "Host");
  host.def(nb::init<nb::callable, nb::callable, std::uintptr_t, std::uintptr_t, nb::object>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg("enter") = nb::none());
  define(host, "grid_sample", grid_sample);
  define(host, "grid_sample_backward", sample_backward<false>);
  define(host, "affine_sample", affine_sample);
  define(host, "affine_sample_backward", sample_backward<true>);
  define(host, "mapped_sample", mapped_sample);
  define(host, "interpolate", interpolate);
  define(host, "exact_nearest", exact_nearest);
  define(host, "interpolate_backward", interpolate_backward);
  define(host, "resize_window", resize_window);
  define(host, "affine_window", affine_window);
  define(host, "run_window", run_window);
  define(host, "max_pool", max_pool);
  define(host, "max_pool_backward", max_pool_backward);
  define(host, "as_strided_copy", as_strided_copy);
  define(host, "as_strided_copy_backward", as_strided_copy_backward);
}

}  // namespace voxlane::python
