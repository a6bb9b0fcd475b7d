#include "arguments.h"

#include "core/text.h"

namespace voxlane::python {
namespace {

/// Empty for anything but a string with a UTF-8 form.
std::string_view string_of(nb::handle value) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (data != nullptr) return {data, static_cast<std::size_t>(size)};
  PyErr_Clear();
  return {};
}

/// Arrays of rank 0 claim to be sequences, but have no length.
bool is_sequence(nb::handle value) {
  if (PySequence_Check(value.ptr()) == 0 || nb::isinstance<nb::str>(value)) return false;
  if (PySequence_Size(value.ptr()) >= 0) return true;
  PyErr_Clear();
  return false;
}

template <class Visit>
void for_each_item(nb::handle value, const Visit& visit) {
  if (value.is_none()) return;
  // Shapes and strides come as tuples, and an iterator would cost more than reading them.
  if (PyTuple_Check(value.ptr())) {
    for (const nb::handle item : nb::borrow<nb::tuple>(value)) visit(item);
    return;
  }
  if (!is_sequence(value)) return visit(value);
  for (const nb::handle item : value) visit(item);
}

int saturated(std::int64_t value) {
  return static_cast<int>(std::clamp<std::int64_t>(value, -1, 1024));
}

}  // namespace

void Arguments::refuse(const char* name, nb::handle value, std::string_view expected) const {
  PyErr_Clear();
  fail(subject_, name, " is ", string_of(nb::repr(value)), ", expected ", expected);
}

std::int64_t Arguments::integer(const char* name, nb::handle value) const {
  const std::int64_t result = PyLong_AsLongLong(value.ptr());
  if (result == -1 && PyErr_Occurred() != nullptr) refuse(name, value, "an integer of 64 bits");
  return result;
}

double Arguments::real(const char* name, nb::handle value) const {
  const double result = PyFloat_AsDouble(value.ptr());
  if (result == -1 && PyErr_Occurred() != nullptr) refuse(name, value, "a number");
  return result;
}

bool Arguments::flag(const char* name, nb::handle value) const {
  if (value.is_none()) return false;
  const double number = PyFloat_AsDouble(value.ptr());
  if (number != 0 && number != 1) refuse(name, value, "True or False");
  return number == 1;
}

Dims Arguments::integers(const char* name, nb::handle value) const {
  Dims dims;
  for_each_item(value, [&](nb::handle item) {
    if (dims.size() == max_rank) refuse(name, value, text("at most ", max_rank, " values"));
    dims.push_back(integer(name, item));
  });
  return dims;
}

template <class Enum>
Enum Arguments::named(const char* name, nb::handle value, Enum last) const {
  const std::string_view given = string_of(value);
  const int count = static_cast<int>(last) + 1;
  for (int i = 0; i < count; ++i) {
    if (given == name_of(static_cast<Enum>(i))) return static_cast<Enum>(i);
  }
  std::string names;
  for (int i = 0; i < count; ++i) {
    names += text(i == 0 ? "" : (i + 1 < count ? ", " : " or "), '\'',
                  name_of(static_cast<Enum>(i)), '\'');
  }
  refuse(name, value, names);
}

Mode Arguments::mode(nb::handle value, Mode last) const {
  const std::string_view given = string_of(value);
  if (given == "bilinear" || given == "trilinear") return Mode::linear;
  if (given == "bicubic" || given == "tricubic") return Mode::cubic;
  return named("mode", value, last);
}

AffineSampleOptions Arguments::affine_sample(const nb::tuple& options) const {
  return {.mode = mode(options[0], Mode::cubic),
          .padding = named("padding_mode", options[1], Padding::constant),
          .align_corners = flag("align_corners", options[2]),
          .fill = real("fill", options[3])};
}

GridSampleOptions Arguments::grid_sample(const nb::tuple& options) const {
  const AffineSampleOptions shared = affine_sample(options);
  GridSampleOptions result{.mode = shared.mode,
                           .padding = shared.padding,
                           .align_corners = shared.align_corners,
                           .coords = named("coords", options[4], Coords::displacement),
                           .indexing = named("indexing", options[5], Indexing::ij),
                           .fill = shared.fill};
  const Dims derivative = integers("derivative", options[6]);
  if (derivative.size() > 3) refuse("derivative", options[6], "at most 3 values");
  std::ranges::transform(derivative, result.derivative.begin(), saturated);
  return result;
}

ResizeOptions Arguments::resize(const nb::tuple& options, int rank) const {
  ResizeOptions result{.size = integers("size", options[0]),
                       .mode = mode(options[2], Mode::lanczos),
                       .recompute_scale = flag("recompute_scale_factor", options[4]),
                       .antialias = flag("antialias", options[5])};
  for_each_item(options[1],
                [&](nb::handle item) { result.scale.push_back(real("scale_factor", item)); });
  if (!options[3].is_none()) result.align_corners = flag("align_corners", options[3]);
  const std::string_view name = string_of(options[2]);
  const int named_rank = name == "bilinear" ? 2 : (name == "trilinear" ? 3 : rank);
  if (named_rank != rank && rank >= 1 && rank <= 3) {
    refuse("mode", options[2], text("'linear' for input of ", rank, " spatial axes"));
  }
  return result;
}

MaxPoolOptions Arguments::max_pool(const nb::tuple& options) const {
  MaxPoolOptions result{.kernel = integers("kernel_size", options[0]),
                        .stride = integers("stride", options[1]),
                        .dilation = integers("dilation", options[3]),
                        .ceil_mode = flag("ceil_mode", options[4]),
                        .rank = options[5].is_none() ? 0 : saturated(integer("rank", options[5]))};
  bool paired = false;
  for_each_item(options[2], [&](nb::handle item) {
    const Dims ends = integers("padding", item);
    if (ends.empty() || ends.size() > 2 || result.padding.size() == 3) {
      refuse("padding", options[2], "a number, or a pair (before, after), for up to 3 axes");
    }
    paired |= ends.size() == 2;
    result.padding.push_back(ends[0]);
    result.padding_end.push_back(ends[ends.size() - 1]);
  });
  if (!paired) result.padding_end = {};
  return result;
}

StridedView Arguments::strided_view(const nb::tuple& options) const {
  return {.size = integers("size", options[0]),
          .stride = integers("stride", options[1]),
          .offset = options[2].is_none() ? 0 : integer("storage_offset", options[2])};
}

}  // namespace voxlane::python
