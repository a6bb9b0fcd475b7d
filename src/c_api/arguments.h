#pragma once

// Turns C structs into descriptors and options. The plans judge the values; this judges only what
// C++ cannot express: null pointers, sizes of structs, and numbers that name nothing.

#include <cstring>
#include <sstream>

#include "voxlane/c_api.h"
#include "voxlane/voxlane.h"

namespace voxlane::c_api {

/// Points into `desc`.
VoxlaneTensor tensor_of(const TensorDesc& desc, VoxlaneDevice device);

/// Reads the arguments of one call, whose subject heads the errors.
class Arguments {
 public:
  explicit Arguments(const char* subject) : subject_(subject) {}

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    std::ostringstream message;
    message.imbue(std::locale::classic());
    ((message << subject_ << ": ") << ... << parts);
    throw Error(message.str());
  }

  template <class T>
  T& required(const char* name, T* pointer) const {
    if (pointer == nullptr) refuse(name, " is null, expected a pointer");
    return *pointer;
  }

  /// Copies a struct that starts with its size. A newer caller's may be longer, if all that this
  /// library does not know of is zero. An older one's may be as short as `first_size`, which the
  /// struct had when it was first released.
  template <class Struct>
  Struct tagged(const char* name, const Struct* given,
                std::size_t first_size = sizeof(Struct)) const {
    const std::size_t size = required(name, given).struct_size;
    check_size(name, given, size, first_size, sizeof(Struct));
    Struct copy{};
    std::memcpy(&copy, given, std::min(size, sizeof copy));
    return copy;
  }

  TensorDesc desc(const char* name, const VoxlaneTensor* tensor) const;
  Device device(const char* name, VoxlaneDevice device) const;
  Tuning tuning(const VoxlaneTuning* given, Device device) const;

  GridSampleOptions options(const VoxlaneGridSampleOptions* given) const;
  AffineSampleOptions options(const VoxlaneAffineSampleOptions* given) const;
  MappedSampleOptions options(const VoxlaneMappedSampleOptions* given) const;
  PointMap point_map(const VoxlaneMappedSampleOptions* given) const;
  /// `rank` is that of the input.
  ResizeOptions options(const VoxlaneResizeOptions* given, int rank) const;
  AxisSampleOptions options(const VoxlaneAxisSampleOptions* given, int rank) const;
  SplineFilterOptions options(const VoxlaneSplineFilterOptions* given, int rank) const;
  GaussianFilterOptions options(const VoxlaneGaussianFilterOptions* given, int rank) const;
  BoxFilterOptions options(const VoxlaneBoxFilterOptions* given, int rank) const;
  MaxPoolOptions options(const VoxlaneMaxPoolOptions* given) const;
  StridedView options(const VoxlaneStridedCopyOptions* given) const;
  Dims output_size(const VoxlaneAffineSampleOptions* given, int rank) const;

 private:
  void check_size(const char* name, const void* given, std::size_t size, std::size_t least,
                  std::size_t known) const;
  Dims list(const char* name, const char* member, const std::int64_t* values,
            std::int64_t count) const;
  template <class Value>
  Value choice(const char* name, std::int64_t number, std::initializer_list<Value> values) const;
  bool flag(const char* name, std::int64_t number) const;
  Mode mode(std::int32_t number) const;
  Boundary boundary(std::int32_t number) const;
  std::vector<Boundary> boundaries(std::span<const std::int32_t> numbers) const;
  Rounding rounding(std::int32_t number) const;
  /// For an enum that C numbers as C++ does.
  template <class Enum>
  Enum up_to(Enum last, const char* name, std::int64_t number) const;

  const char* subject_;
};

}  // namespace voxlane::c_api
