#pragma once

// Turns Python values into C++ ones. The plans judge the values; this only judges their types.

#include <nanobind/nanobind.h>

#include <sstream>

#include "voxlane/voxlane.h"

namespace voxlane::python {

namespace nb = nanobind;

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return std::move(out).str();
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail(const char* subject, const Parts&... parts) {
  throw Error(text(subject, ": ", parts...));
}

nb::tuple tuple_of(const Dims& dims);

/// One argument of an operator. If the call left it out, it reads as zero, false, empty or the
/// first enumerator.
struct Argument {
  const char* subject;
  const char* name;
  nb::handle value;

  /// Neither left out nor None.
  bool given() const { return value.is_valid() && !value.is_none(); }
  /// Empty for anything but a string.
  std::string_view string() const;
  std::int64_t integer() const;
  /// For an option of type `int`.
  int small_integer() const;
  double real() const;
  /// None is false.
  bool flag() const;
  /// For an option whose default is true, which None is not to be taken for either way.
  bool flag_or_true() const;

  /// The enumerator of this name, up to `last`.
  template <class Enum>
  Enum named(Enum last) const {
    return static_cast<Enum>(position_among(static_cast<int>(last) + 1,
                                            [](int i) { return name_of(static_cast<Enum>(i)); }));
  }

  /// The i below `count` for which `name_at(i)` is this name.
  int position_among(int count, std::string_view (*name_at)(int)) const;

  /// Visits each item of a sequence, or else the value itself, unless it is None.
  template <class Visit>
  void for_each(Visit visit) const {
    if (!given()) return;
    // Shapes and strides come as tuples, and an iterator would cost more than reading them.
    if (PyTuple_Check(value.ptr())) {
      for (const nb::handle item : nb::borrow<nb::tuple>(value))
        visit(Argument{subject, name, item});
    } else if (is_sequence()) {
      for (const nb::handle item : value) visit(Argument{subject, name, item});
    } else {
      visit(*this);
    }
  }
  Dims integers() const;
  std::vector<double> reals() const;
  /// From one number for each of up to 3 axes, or one for all. None is refused.
  std::array<double, 3> per_axis(int rank) const;

  [[noreturn]] void refuse(const std::string& expected) const;

 private:
  bool is_sequence() const;
};

}  // namespace voxlane::python
