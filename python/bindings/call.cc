#include "call.h"

#include <cstring>

namespace voxlane::python {
namespace {

std::string name_of_device(int device) {
  return device == cpu_device ? "cpu" : text("cuda:", device);
}

/// A message starts with its operator, two of which Python knows by PyTorch's names.
std::string in_python_names(std::string message) {
  if (message.starts_with("resize")) message.replace(0, std::strlen("resize"), "interpolate");
  return message.starts_with("strided_copy") ? "as_" + message : message;
}

}  // namespace

nb::handle error_type() {
  static PyObject* const type = PyErr_NewExceptionWithDoc(
      "voxlane.Error", "Bad arguments, or bad data met during a run.",
      nb::make_tuple(nb::handle(PyExc_ValueError), nb::handle(PyExc_RuntimeError)).ptr(), nullptr);
  return type;
}

void raise_in_python() {
  try {
    throw;
  } catch (const Error& error) {
    PyErr_SetString(error_type().ptr(), in_python_names(error.what()).c_str());
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

Call::Call(const Host& host, const char* subject, PyObject* const* values, Py_ssize_t inputs,
           PyObject* names)
    : host_(host), subject_(subject), inputs_(values, inputs) {
  Argument{subject, "names", names}.for_each([&](const Argument& name) {
    options_.at(option_count_) = {name.string(), values[inputs + option_count_]};
    ++option_count_;
  });
  unread_ = option_count_;
}

Argument Call::operator[](const char* name) {
  const std::string_view wanted = name;
  for (int i = 0; i < option_count_; ++i) {
    if (options_[i].name != wanted) continue;
    const nb::handle value = options_[i].value;
    if (i < unread_) std::swap(options_[i], options_[--unread_]);
    return {subject_, name, value};
  }
  return {subject_, name, {}};
}

std::optional<DType> Call::dtype(const char* name) {
  const Argument type = (*this)[name];
  return type.given() ? std::optional(host_.dtype(type)) : std::nullopt;
}

OutputDesc& Call::add(const char* name, nb::handle array, bool is_output) {
  Operand& operand = operands_.at(operand_count_++);
  operand.name = name;
  if (is_output && array.is_none()) return operand.array.desc;
  operand.array = host_.describe(subject_, name, array, is_output);
  if (const Operand& first = operands_[0]; operand.array.device != first.array.device) {
    fail(subject_, name, " is on ", name_of_device(operand.array.device), ", expected it on ",
         name_of_device(first.array.device), " with ", first.name);
  }
  return operand.array.desc;
}

const TensorDesc& Call::input(const char* name) {
  if (operand_count_ >= std::ssize(inputs_)) fail(subject_, name, " is missing");
  return add(name, inputs_[operand_count_], false).value();
}

const OutputDesc& Call::output() {
  const Argument out = (*this)["out"];
  OutputDesc& desc = add("out", out.given() ? out.value : Py_None, true);
  if (const std::optional<DType> type = dtype("dtype"); type && !desc) {
    desc = output_of_type(*type);
  } else if (type && desc && *type != desc->dtype) {
    fail(subject_, "out has type ", desc->dtype, ", expected ", *type, " as dtype says");
  }
  return desc;
}

const OutputDesc& Call::output_of_pair() {
  const Argument out = (*this)["out"];
  if (!out.given()) return add("out", Py_None, true);
  if (!(PyTuple_Check(out.value.ptr()) || PyList_Check(out.value.ptr())) ||
      nb::len(out.value) != 2) {
    fail(subject_, "out is a ", nb::str(out.value.type().attr("__name__")).c_str(),
         ", expected a pair of arrays or None");
  }
  return add("out", out.value[operand_count_ - inputs_.size()], true);
}

Tuning Call::tuning() const {
  return operand(0).device == cpu_device ? host_.tuning() : Tuning{.device = Device::cuda};
}

nb::object Call::run(const Plan& plan) {
  if (unread_ > 0) fail(subject_, "there is no option ", options_[0].name);
  const int inputs = static_cast<int>(inputs_.size());
  const int device = operand(0).device;
  std::array<const void*, max_operands> data{};
  std::array<nb::handle, max_operands> objects{};
  for (int place = 0; place < operand_count_; ++place) {
    auto& [name, array] = operands_[place];
    const int index = place < inputs ? plan.operand_index(name) : place;
    if (const TensorDesc* planned = plan.operand_desc(index); planned == nullptr) {
      array.object = nb::none();
    } else if (place >= inputs && array.object.is_none()) {
      host_.allocate(array, *planned, device);
    }
    data[index] = array.data;
    objects[index] = array.object;
  }
  if (Witness::innermost != nullptr) {
    Witness::Run& seen = Witness::innermost->emplace_back(Witness::Run{plan, {}, inputs});
    for (int index = 0; index < operand_count_; ++index)
      seen.operands.push_back(nb::borrow(objects[index]));
  }
  host_.run(plan, std::span(data).first(operand_count_), device);
  if (operand_count_ == inputs + 1) return operand(inputs).object;
  return nb::make_tuple(operand(inputs).object, operand(inputs + 1).object);
}

}  // namespace voxlane::python
