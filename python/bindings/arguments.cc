#include "arguments.h"

namespace voxlane::python {

nb::tuple tuple_of(const Dims& dims) {
  auto values = nb::steal<nb::tuple>(PyTuple_New(dims.size()));
  if (!values.is_valid()) throw nb::python_error();
  for (int axis = 0; axis < dims.size(); ++axis)
    PyTuple_SetItem(values.ptr(), axis, nb::int_(dims[axis]).release().ptr());
  return values;
}

void Argument::refuse(const std::string& expected) const {
  PyErr_Clear();
  fail(subject, name, " is ", Argument{subject, name, nb::repr(value)}.string(), ", expected ",
       expected);
}

std::string_view Argument::string() const {
  if (!given()) return {};
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (data != nullptr) return {data, static_cast<std::size_t>(size)};
  PyErr_Clear();
  return {};
}

std::int64_t Argument::integer() const {
  const std::int64_t result = value.is_valid() ? PyLong_AsLongLong(value.ptr()) : 0;
  if (result == -1 && PyErr_Occurred() != nullptr) refuse("an integer of 64 bits");
  return result;
}

int Argument::small_integer() const {
  const std::int64_t result = integer();
  if (!std::in_range<int>(result)) refuse("an integer of 32 bits");
  return static_cast<int>(result);
}

double Argument::real() const {
  const double result = value.is_valid() ? PyFloat_AsDouble(value.ptr()) : 0;
  if (result == -1 && PyErr_Occurred() != nullptr) refuse("a number");
  return result;
}

bool Argument::flag() const {
  if (!given() || value.is(Py_False)) return false;
  const double number = PyFloat_AsDouble(value.ptr());
  if (number != 0 && number != 1) refuse("True or False");
  return number == 1;
}

bool Argument::flag_or_true() const {
  if (value.is_none()) refuse("True or False");
  return !value.is_valid() || flag();
}

Dims Argument::integers() const {
  Dims dims;
  for_each([&](const Argument& item) {
    if (dims.size() == max_rank) refuse(text("at most ", max_rank, " values"));
    dims.push_back(item.integer());
  });
  return dims;
}

std::vector<double> Argument::reals() const {
  std::vector<double> numbers;
  for_each([&](const Argument& item) { numbers.push_back(item.real()); });
  return numbers;
}

std::array<double, 3> Argument::per_axis(int rank) const {
  const std::vector<double> numbers = value.is_valid() ? reals() : std::vector{0.0};
  if (numbers.size() == 1) return {numbers[0], numbers[0], numbers[0]};
  if (std::ssize(numbers) != rank || rank > 3)
    refuse(text("one number, or one for each of ", rank, " axes"));
  std::array<double, 3> result{};
  std::ranges::copy(numbers, result.begin());
  return result;
}

bool Argument::is_sequence() const {
  if (PySequence_Check(value.ptr()) == 0 || nb::isinstance<nb::str>(value)) return false;
  if (PySequence_Size(value.ptr()) >= 0) return true;
  PyErr_Clear();  // Arrays of rank 0 claim to be sequences, but have no length.
  return false;
}

int Argument::position_among(int count, std::string_view (*name_at)(int)) const {
  if (!value.is_valid()) return 0;
  const std::string_view wanted = string();
  for (int i = 0; i < count; ++i) {
    if (wanted == name_at(i)) return i;
  }
  std::string names;
  for (int i = 0; i < count; ++i) {
    names += text(i == 0 ? "" : (i + 1 < count ? ", " : " or "), '\'', name_at(i), '\'');
  }
  refuse(names);
}

}  // namespace voxlane::python
