#include "support/tensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "core/dtype.h"

namespace voxlane::testing {
namespace {

/// The fraction bits and least normal exponent of a 16-bit float.
struct Format {
  int fraction;
  int min_exponent;
};

Format format_of(DType dtype) {
  return dtype == DType::float16 ? Format{10, -14} : Format{7, -126};
}

double decode(std::uint16_t bits, Format format) {
  const int fraction = bits & ((1 << format.fraction) - 1);
  const int field = (bits & 0x7fff) >> format.fraction;
  double size = std::ldexp(fraction + (field > 0 ? 1 << format.fraction : 0),
                           std::max(field, 1) - 1 + format.min_exponent - format.fraction);
  if (field == 0x7fff >> format.fraction) size = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -size : size;
}

std::uint16_t encode(double value, Format format) {
  if (std::isnan(value)) return 0x7fff;
  const int infinity = 0x7fff >> format.fraction << format.fraction;
  const int exponent = std::clamp(std::ilogb(value), format.min_exponent, 200);
  const double steps = std::nearbyint(std::ldexp(std::abs(value), format.fraction - exponent));
  const double bits = steps + ((exponent - format.min_exponent) << format.fraction);
  return static_cast<int>(std::min<double>(bits, infinity)) | (std::signbit(value) ? 0x8000 : 0);
}

template <class Visit>
auto visit_native(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::boolean:
    case DType::uint8: return visit(std::uint8_t{});
    case DType::int8: return visit(std::int8_t{});
    case DType::uint16: return visit(std::uint16_t{});
    case DType::int16: return visit(std::int16_t{});
    case DType::uint32: return visit(std::uint32_t{});
    case DType::int32: return visit(std::int32_t{});
    case DType::uint64: return visit(std::uint64_t{});
    case DType::int64: return visit(int64_t{});
    case DType::float32: return visit(float{});
    default: return visit(double{});
  }
}

bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

double read(const void* from, DType dtype) {
  if (is_half(dtype)) return decode(*static_cast<const std::uint16_t*>(from), format_of(dtype));
  return visit_native(
      dtype, [&]<class T>(T) { return static_cast<double>(*static_cast<const T*>(from)); });
}

void write(double value, DType dtype, void* to) {
  if (is_half(dtype)) {
    *static_cast<std::uint16_t*>(to) = encode(value, format_of(dtype));
    return;
  }
  visit_native(dtype, [&]<class T>(T) {
    using Limits = std::numeric_limits<T>;
    if (Limits::is_integer)
      value = std::clamp<double>(std::nearbyint(value), static_cast<double>(Limits::min()),
                                 static_cast<double>(Limits::max()));
    *static_cast<T*>(to) = static_cast<T>(value);
  });
}

/// The bytes that a tensor spans in one direction from its element zero.
int64_t reach(const TensorDesc& desc, int direction) {
  if (desc.elements() == 0) return 0;
  int64_t elements = direction > 0 ? 1 : 0;
  for (int axis = 0; axis < desc.rank(); ++axis) {
    elements += (desc.shape[axis] - 1) * std::max<int64_t>(direction * desc.strides[axis], 0);
  }
  return elements * size_of(desc.dtype);
}

/// Calls `visit(element)` in row-major order, for the axes from `axis` on.
template <class Visit>
void for_each_element(const TensorDesc& desc, std::byte* first, const Visit& visit, int axis = 0) {
  if (axis == 0 && desc.elements() == 0) return;
  if (desc.rank() == 0) return visit(first);
  const int64_t step = desc.shape[axis] > 1 ? desc.strides[axis] * size_of(desc.dtype) : 0;
  const bool is_last = axis + 1 == desc.rank();
  for (int64_t i = 0, count = desc.shape[axis]; i < count; ++i)
    is_last ? visit(first + i * step) : for_each_element(desc, first + i * step, visit, axis + 1);
}

}  // namespace

GuardedMemory::GuardedMemory(std::size_t bytes, bool flush_with_end) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t inner = (bytes + page - 1) / page * page;
  const std::size_t total = inner + 2 * page;
  void* start = mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  mapping_.reset(start, [total](void* mapped) { munmap(mapped, total); });
  std::byte* first = static_cast<std::byte*>(start) + page;
  mprotect(first, inner, PROT_READ | PROT_WRITE);
  bytes_ = {flush_with_end ? first + inner - bytes : first, bytes};
}

void GuardedMemory::poison() const { std::memset(bytes_.data(), 0xff, bytes_.size()); }

Values::Values(const Dims& sizes)
    : shape(sizes),
      data(std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies())) {}

void for_each_index(const Dims& shape, const std::function<void(const Dims&)>& visit) {
  if (std::ranges::count(shape, 0) > 0) return;
  Dims index;
  while (index.size() < shape.size()) index.push_back(0);
  for (int axis = 0; axis >= 0;) {
    visit(index);
    for (axis = shape.size() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis)
      index[axis] = 0;
  }
}

Dims join(const Dims& front, const Dims& back) {
  Dims result = front;
  for (const int64_t value : back) result.push_back(value);
  return result;
}

Dims slice(const Dims& dims, int begin, int end) {
  return Dims(std::span(dims.begin() + begin, dims.begin() + std::min(end, dims.size())));
}

double rounded(double value, DType dtype) {
  alignas(8) std::byte element[8];
  write(value, dtype, element);
  return read(element, dtype);
}

Tensor::Tensor(const TensorDesc& desc, bool flush_with_end, bool sparse)
    : desc_(desc),
      memory_(reach(desc, -1) + reach(desc, 1), flush_with_end),
      data_(memory_.bytes().data() + reach(desc, -1)) {
  if (!sparse) memory_.poison();
}

Tensor::Tensor(DType dtype, const Dims& shape, const std::vector<double>& values, Layout layout)
    : Tensor(TensorDesc::dense(dtype, shape, layout)) {
  std::size_t next = 0;
  generate([&] { return values[next++ % values.size()]; });
}

std::byte* Tensor::element(const Dims& index) const {
  return data_ + std::inner_product(index.begin(), index.end(), desc_.strides.begin(), int64_t{0}) *
                     size_of(desc_.dtype);
}

double Tensor::get(const Dims& index) const { return read(element(index), desc_.dtype); }
void Tensor::set(const Dims& index, double value) const {
  write(value, desc_.dtype, element(index));
}

void Tensor::generate(const std::function<double()>& next) const {
  for_each_element(desc_, data_, [&](std::byte* at) { write(next(), desc_.dtype, at); });
}

void Tensor::assign(const Values& values) const {
  generate([next = values.data.begin()]() mutable { return *next++; });
}

Values Tensor::values() const {
  Values result(desc_.shape);
  auto next = result.data.begin();
  for_each_element(desc_, data_, [&](std::byte* at) { *next++ = read(at, desc_.dtype); });
  return result;
}

std::vector<std::byte> Tensor::bits() const {
  std::vector<std::byte> result(desc_.elements() * size_of(desc_.dtype));
  visit_size(desc_.dtype, [&]<class Element>() {
    auto* next = reinterpret_cast<Element*>(result.data());
    for_each_element(desc_, data_,
                     [&](std::byte* at) { *next++ = *reinterpret_cast<Element*>(at); });
  });
  return result;
}

bool Tensor::wipe() const {
  visit_size(desc_.dtype, [&]<class Element>() {
    for_each_element(desc_, data_, [](std::byte* at) { std::memset(at, 0xff, sizeof(Element)); });
  });
  return std::ranges::all_of(memory_.bytes(),
                             [](std::byte value) { return value == std::byte{0xff}; });
}

}  // namespace voxlane::testing
