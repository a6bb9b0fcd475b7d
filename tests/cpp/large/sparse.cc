#include "large/sparse.h"

#include <cstring>

#include "voxlane/plan.h"

namespace voxlane::testing {

Sparse::Sparse(const TensorDesc& desc) : Sparse(desc, {}) {
  std::memset(data(), 0xff, desc.elements() * size_of(desc.dtype));
}

Sparse::Sparse(const TensorDesc& desc, const Entries& entries) : Tensor(desc, true, true) {
  advise_huge_pages(data(), desc.elements() * size_of(desc.dtype));
  for (const auto& [index, value] : entries) set(Dims(index), value);
}

Entries Sparse::entries() const {
  constexpr int64_t chunk = 4096;
  static const std::array<std::uint16_t, chunk> zeros{};
  const auto* elements = static_cast<const std::uint16_t*>(data());
  const int64_t count = desc().elements();
  Entries found;
  for (int64_t start = 0; start < count && found.size() < 1000; start += chunk) {
    const int64_t end = std::min(start + chunk, count);
    if (std::equal(elements + start, elements + end, zeros.begin())) continue;
    for (int64_t offset = start; offset < end; ++offset) {
      if ((elements[offset] & 0x7fff) == 0) continue;
      const std::vector<int64_t> index = index_of(desc(), offset);
      found[index] = get(Dims(index));
    }
  }
  return found;
}

std::vector<int64_t> index_of(const TensorDesc& desc, int64_t offset) {
  std::vector<int64_t> index(desc.rank());
  for (int axis = 0; axis < desc.rank(); ++axis)
    index[axis] = offset / desc.strides[axis] % desc.shape[axis];
  return index;
}

}  // namespace voxlane::testing
