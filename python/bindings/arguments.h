#pragma once

// Turns Python values into options. The plans judge the values; this only judges their types.

#include <nanobind/nanobind.h>

#include "voxlane/voxlane.h"

namespace voxlane::python {

namespace nb = nanobind;

/// Reads the arguments of one operator, whose name heads the errors.
class Arguments {
 public:
  explicit Arguments(const char* subject) : subject_(subject) {}

  std::int64_t integer(const char* name, nb::handle value) const;
  double real(const char* name, nb::handle value) const;
  /// None is false.
  bool flag(const char* name, nb::handle value) const;
  /// An integer, a sequence of them, or None for none.
  Dims integers(const char* name, nb::handle value) const;

  // Each takes a tuple. Sampling's starts with mode, padding_mode, align_corners and fill, to which
  // grid_sample adds coords, indexing and derivative. The others have the Python function's options
  // in its order, and max_pool's ends with the rank.
  GridSampleOptions grid_sample(const nb::tuple& options) const;
  AffineSampleOptions affine_sample(const nb::tuple& options) const;
  ResizeOptions resize(const nb::tuple& options, int rank) const;
  MaxPoolOptions max_pool(const nb::tuple& options) const;
  StridedView strided_view(const nb::tuple& options) const;

 private:
  [[noreturn]] void refuse(const char* name, nb::handle value, std::string_view expected) const;
  template <class Enum>
  Enum named(const char* name, nb::handle value, Enum last) const;
  Mode mode(nb::handle value, Mode last) const;

  const char* subject_;
};

}  // namespace voxlane::python
