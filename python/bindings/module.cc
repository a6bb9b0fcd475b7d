#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "call.h"
#include "plans.h"
#include "replay.h"

namespace voxlane::python {
namespace {

using nb::handle;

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

}  // namespace

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // PyTorch's dispatcher holds our functions until the process ends.
  module.attr("Error") = error_type();
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error&) {
      raise_in_python();
    }
  });
  module.attr("version") = VOXLANE_VERSION;
  nb::list dtypes;
  for (int code = 0; size_of(static_cast<DType>(code)) > 0; ++code)
    dtypes.append(name_of(static_cast<DType>(code)));
  module.attr("dtypes") = nb::tuple(dtypes);

  module.def("get_num_threads", get_num_threads);
  module.def(
      "set_num_threads",
      [](handle threads) {
        const std::int64_t count = Argument{"set_num_threads", "threads", threads}.integer();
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

  nb::class_<Tensors>(module, "Tensors")
      .def(nb::init<nb::object, nb::tuple, nb::callable, std::int64_t>());
  nb::class_<Host> host(module, "Host");
  host.def(nb::init<nb::callable, nb::callable, std::uintptr_t, std::uintptr_t, nb::object,
                    nb::object, nb::object, std::optional<Tensors>>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg("enter") = nb::none(),
           nb::arg("code_of") = nb::none(), nb::arg("ndarray") = nb::none(),
           nb::arg("tensors") = nb::none());
  define_plans(module, host);
  define_replayer(module);
}

}  // namespace voxlane::python
