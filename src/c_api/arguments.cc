#include "c_api/arguments.h"

namespace voxlane::c_api {
namespace {

/// DLPack's code of each DType, in their order.
constexpr std::array<std::uint8_t, 15> type_codes{
    VOXLANE_BOOL,   VOXLANE_UINT,  VOXLANE_INT,   VOXLANE_UINT,    VOXLANE_INT,
    VOXLANE_UINT,   VOXLANE_INT,   VOXLANE_UINT,  VOXLANE_INT,     VOXLANE_FLOAT,
    VOXLANE_BFLOAT, VOXLANE_FLOAT, VOXLANE_FLOAT, VOXLANE_COMPLEX, VOXLANE_COMPLEX};

/// Far above any struct's size, so that an unset `struct_size` is seldom trusted.
constexpr std::size_t max_struct_bytes = 1024;

// The sizes of the structs that have grown since 0.1.0.
constexpr std::size_t first_grid_size = offsetof(VoxlaneGridSampleOptions, prefiltered);
constexpr std::size_t first_affine_size = offsetof(VoxlaneAffineSampleOptions, prefiltered);
constexpr std::size_t first_resize_size = offsetof(VoxlaneResizeOptions, prefiltered);

VoxlaneDataType data_type_of(DType dtype) {
  return {type_codes[static_cast<int>(dtype)], static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

/// The values of the spatial axes of a tensor of `rank` axes. The plan refuses a bad rank.
template <class T>
std::span<const T> spatial(const T (&values)[3], int rank) {
  return {values, static_cast<std::size_t>(std::clamp(rank - 2, 1, 3))};
}

template <class T>
std::span<const T> unless_zero(std::span<const T> values) {
  return std::ranges::all_of(values, [](T value) { return value == 0; }) ? values.first(0) : values;
}

}  // namespace

VoxlaneTensor tensor_of(const TensorDesc& desc, VoxlaneDevice device) {
  return {.data = nullptr,
          .device = device,
          .ndim = desc.rank(),
          .dtype = data_type_of(desc.dtype),
          .shape = desc.shape.begin(),
          .strides = desc.strides.begin(),
          .byte_offset = 0};
}

void Arguments::check_size(const char* name, const void* given, std::size_t size, std::size_t least,
                           std::size_t known) const {
  if (size < least || size > max_struct_bytes) {
    refuse(name, ".struct_size is ", size, ", expected the struct's sizeof, ", known);
  }
  if (size <= known) return;
  const std::span unknown(static_cast<const unsigned char*>(given) + known, size - known);
  if (!unless_zero(unknown).empty()) {
    refuse(name, " sets a member beyond byte ", known, ", expected only those of voxlane ",
           voxlane_version());
  }
}

Dims Arguments::list(const char* name, const char* member, const std::int64_t* values,
                     std::int64_t count) const {
  if (count < 0 || count > max_rank) refuse(name, ".ndim is ", count, ", expected 0 to ", max_rank);
  if (count > 0 && values == nullptr) {
    refuse(name, '.', member, " is null, expected ", count, " values");
  }
  return Dims(std::span(values, count));
}

template <class Enum>
Enum Arguments::up_to(Enum last, const char* name, std::int64_t number) const {
  if (number < 0 || number > static_cast<int>(last)) {
    refuse(name, " is ", number, ", expected 0 to ", static_cast<int>(last));
  }
  return static_cast<Enum>(number);
}

template <class Value>
Value Arguments::choice(const char* name, std::int64_t number,
                        std::initializer_list<Value> values) const {
  return values.begin()[up_to(values.size() - 1, name, number)];
}

bool Arguments::flag(const char* name, std::int64_t number) const {
  return up_to(true, name, number);
}

Mode Arguments::mode(std::int32_t number) const {
  using enum Mode;
  return choice("mode", number,
                {linear, nearest, cubic, nearest_exact, area, inter_area, lanczos, spline2, spline3,
                 spline4, spline5, label});
}

Boundary Arguments::boundary(std::int32_t number) const {
  return up_to(Boundary::wrap_centre, "boundary", number);
}

std::vector<Boundary> Arguments::boundaries(std::span<const std::int32_t> numbers) const {
  std::vector<Boundary> list;
  for (const std::int32_t number : numbers) list.push_back(boundary(number));
  return list;
}

Rounding Arguments::rounding(std::int32_t number) const {
  return up_to(Rounding::toward_zero, "rounding", number);
}

TensorDesc Arguments::desc(const char* name, const VoxlaneTensor* tensor) const {
  const VoxlaneDataType given = required(name, tensor).dtype;
  const Dims shape = list(name, "shape", tensor->shape, tensor->ndim);
  for (int index = 0; index < std::ssize(type_codes); ++index) {
    const auto dtype = static_cast<DType>(index);
    const VoxlaneDataType known = data_type_of(dtype);
    if (given.code != known.code || given.bits != known.bits || given.lanes != 1) continue;
    if (tensor->strides == nullptr) return TensorDesc::dense(dtype, shape);
    return {dtype, shape, list(name, "strides", tensor->strides, tensor->ndim)};
  }
  refuse(name, " has type code ", int{given.code}, " with ", int{given.bits}, " bits and ",
         given.lanes, " lanes, expected one lane of a bool, integer, float or complex type");
}

Device Arguments::device(const char* name, VoxlaneDevice device) const {
  switch (device.device_type) {
    case VOXLANE_CPU:
    case VOXLANE_CUDA_HOST: return Device::cpu;
    case VOXLANE_CUDA:
    case VOXLANE_CUDA_MANAGED: return Device::cuda;
    default:
      refuse(name, " has device type ", device.device_type,
             ", expected VOXLANE_CPU or VOXLANE_CUDA");
  }
}

Tuning Arguments::tuning(const VoxlaneTuning* given, Device device) const {
  if (given == nullptr) return {.device = device};
  const VoxlaneTuning t = tagged("tuning", given);
  return {.threads = t.threads,
          .max_isa = choice("tuning.max_isa", t.max_isa,
                            {Tuning().max_isa, Isa::fallback, Isa::neon, Isa::avx2, Isa::avx512}),
          .cache_bytes = t.cache_bytes,
          .device = device};
}

GridSampleOptions Arguments::options(const VoxlaneGridSampleOptions* given) const {
  const VoxlaneGridSampleOptions o = tagged("options", given, first_grid_size);
  return {.mode = mode(o.mode),
          .padding = up_to(Padding::constant, "padding", o.padding),
          .align_corners = flag("align_corners", o.align_corners),
          .coords = up_to(Coords::displacement, "coords", o.coords),
          .indexing = up_to(Indexing::ij, "indexing", o.indexing),
          .fill = o.fill,
          .derivative = std::to_array(o.derivative),
          .prefilter = !flag("prefiltered", o.prefiltered)};
}

AffineSampleOptions Arguments::options(const VoxlaneAffineSampleOptions* given) const {
  const VoxlaneAffineSampleOptions o = tagged("options", given, first_affine_size);
  return {.mode = mode(o.mode),
          .padding = up_to(Padding::constant, "padding", o.padding),
          .align_corners = flag("align_corners", o.align_corners),
          .fill = o.fill,
          .prefilter = !flag("prefiltered", o.prefiltered)};
}

Dims Arguments::output_size(const VoxlaneAffineSampleOptions* given, int rank) const {
  const VoxlaneAffineSampleOptions o = tagged("options", given, first_affine_size);
  return Dims(spatial(o.size, rank));
}

MappedSampleOptions Arguments::options(const VoxlaneMappedSampleOptions* given) const {
  const VoxlaneMappedSampleOptions o = tagged("options", given);
  return {.mode = mode(o.mode),
          .boundary = boundary(o.boundary),
          .fill = o.fill,
          .prefilter = !flag("prefiltered", o.prefiltered),
          .rounding = rounding(o.rounding),
          .skip_zero_weights = !flag("keep_zero_weights", o.keep_zero_weights)};
}

PointMap Arguments::point_map(const VoxlaneMappedSampleOptions* given) const {
  const VoxlaneMappedSampleOptions o = tagged("options", given);
  PointMap map;
  for (int axis = 0; axis < 3; ++axis) {
    map.rows[axis] = {std::to_array(o.per_component[axis]), std::to_array(o.per_index[axis]),
                      o.start[axis], o.tolerance[axis]};
  }
  return map;
}

ResizeOptions Arguments::options(const VoxlaneResizeOptions* given, int rank) const {
  const VoxlaneResizeOptions o = tagged("options", given, first_resize_size);
  const std::span scale = unless_zero(spatial(o.scale, rank));
  ResizeOptions result{.size = Dims(unless_zero(spatial(o.size, rank))),
                       .scale = {scale.begin(), scale.end()},
                       .mode = mode(o.mode),
                       .recompute_scale = flag("recompute_scale", o.recompute_scale),
                       .antialias = flag("antialias", o.antialias),
                       .prefilter = !flag("prefiltered", o.prefiltered)};
  if (flag("align_corners", o.align_corners)) result.align_corners = true;
  if (flag("per_axis", o.per_axis)) {
    for (const std::int32_t number : spatial(o.modes, rank)) result.modes.push_back(mode(number));
  }
  return result;
}

AxisSampleOptions Arguments::options(const VoxlaneAxisSampleOptions* given, int rank) const {
  const VoxlaneAxisSampleOptions o = tagged("options", given);
  AxisSampleOptions result{.mode = mode(o.mode),
                           .boundary = boundary(o.boundary),
                           .fill = o.fill,
                           .prefilter = !flag("prefiltered", o.prefiltered),
                           .rounding = rounding(o.rounding)};
  for (int axis = 0; axis < std::ssize(spatial(o.size, rank)); ++axis) {
    result.axes.push_back({o.size[axis], o.step[axis], o.start[axis], o.before[axis]});
  }
  return result;
}

SplineFilterOptions Arguments::options(const VoxlaneSplineFilterOptions* given, int rank) const {
  const VoxlaneSplineFilterOptions o = tagged("options", given);
  Dims axes;
  for (int axis = 0; axis < std::ssize(spatial(o.skip_axis, rank)); ++axis) {
    if (!flag("skip_axis", o.skip_axis[axis])) axes.push_back(axis);
  }
  if (axes.empty()) refuse("skip_axis is 1 for every axis, expected one to filter");
  return {.order = o.order,
          .boundary = boundary(o.boundary),
          .axes = axes,
          .margin = o.margin,
          .crop = o.crop,
          .fill = o.fill,
          .rounding = rounding(o.rounding)};
}

GaussianFilterOptions Arguments::options(const VoxlaneGaussianFilterOptions* given,
                                         int rank) const {
  const VoxlaneGaussianFilterOptions o = tagged("options", given);
  const std::span sigma = spatial(o.sigma, rank);
  GaussianFilterOptions result{.sigma = {sigma.begin(), sigma.end()},
                               .order = Dims(spatial(o.order, rank)),
                               .radius = Dims(unless_zero(spatial(o.radius, rank))),
                               .boundary = boundaries(spatial(o.boundary, rank)),
                               .fill = o.fill,
                               .rounding = rounding(o.rounding)};
  if (o.truncate != 0) result.truncate = o.truncate;
  return result;
}

BoxFilterOptions Arguments::options(const VoxlaneBoxFilterOptions* given, int rank) const {
  const VoxlaneBoxFilterOptions o = tagged("options", given);
  return {.size = Dims(spatial(o.size, rank)),
          .origin = Dims(spatial(o.origin, rank)),
          .boundary = boundaries(spatial(o.boundary, rank)),
          .fill = o.fill,
          .rounding = rounding(o.rounding)};
}

MaxPoolOptions Arguments::options(const VoxlaneMaxPoolOptions* given) const {
  const VoxlaneMaxPoolOptions o = tagged("options", given);
  int rank = 3;
  while (rank > 1 && o.kernel[rank - 1] == 0) --rank;
  MaxPoolOptions result{.kernel = Dims(spatial(o.kernel, rank + 2)),
                        .stride = Dims(unless_zero(spatial(o.stride, rank + 2))),
                        .padding = Dims(spatial(o.padding, rank + 2)),
                        .dilation = Dims(unless_zero(spatial(o.dilation, rank + 2))),
                        .ceil_mode = flag("ceil_mode", o.ceil_mode),
                        .rank = rank};
  if (flag("uneven", o.uneven)) result.padding_end = Dims(spatial(o.padding_end, rank + 2));
  if (o.index_bits == 32 || o.index_bits == 64) {
    result.index_dtype = o.index_bits == 32 ? DType::int32 : DType::int64;
  } else if (o.index_bits != 0) {
    refuse("index_bits is ", o.index_bits, ", expected 0, 32 or 64");
  }
  return result;
}

StridedView Arguments::options(const VoxlaneStridedCopyOptions* given) const {
  const VoxlaneStridedCopyOptions o = tagged("options", given);
  return {.size = list("options", "size", o.size, o.ndim),
          .stride = list("options", "stride", o.stride, o.ndim),
          .offset = o.offset};
}

}  // namespace voxlane::c_api
