#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "voxlane/voxlane.h"

namespace voxlane::testing {

using std::int64_t;

inline constexpr DType f32 = DType::float32;

/// Memory that touches a forbidden page at one end and lies within a page of another at the other,
/// since sanitizers miss some vector accesses. Untouched pages cost nothing.
class GuardedMemory {
 public:
  GuardedMemory(std::size_t bytes, bool flush_with_end);

  std::span<std::byte> bytes() const { return bytes_; }
  /// All ones: NaN in every float type.
  void poison() const;

 private:
  std::shared_ptr<void> mapping_;
  std::span<std::byte> bytes_;
};

/// Row-major values with their shape: what the references compute on.
struct Values {
  explicit Values(const Dims& sizes);

  double& operator[](const Dims& index) { return data[flat(index)]; }
  double operator[](const Dims& index) const { return data[flat(index)]; }
  int64_t flat(const Dims& index) const {
    int64_t at = 0;
    for (int axis = 0; axis < shape.size(); ++axis) at = at * shape[axis] + index[axis];
    return at;
  }

  Dims shape;
  std::vector<double> data;
};

/// In row-major order.
void for_each_index(const Dims& shape, const std::function<void(const Dims&)>& visit);

Dims join(const Dims& front, const Dims& back);
Dims slice(const Dims& dims, int begin, int end = max_rank);

/// The nearest value of a type, ties to even, saturating integers.
double rounded(double value, DType dtype);

/// A tensor of any strides in guarded memory.
class Tensor {
 public:
  /// Poisoned, unless `sparse`.
  explicit Tensor(const TensorDesc& desc, bool flush_with_end = true, bool sparse = false);
  /// Dense. The values repeat, in row-major order.
  Tensor(DType dtype, const Dims& shape, const std::vector<double>& values,
         Layout layout = Layout::channels_first);

  const TensorDesc& desc() const { return desc_; }
  void* data() const { return data_; }
  operator TensorView() const { return {data_, desc_}; }
  operator ConstTensorView() const { return {data_, desc_}; }

  double get(const Dims& index) const;
  // These round to the type.
  void set(const Dims& index, double value) const;
  void assign(const Values& values) const;
  void generate(const std::function<double()>& next) const;
  Values values() const;
  /// The elements' bytes in row-major order.
  std::vector<std::byte> bits() const;
  /// Poisons the elements, and returns whether the gaps between them were still poisoned.
  bool wipe() const;

 private:
  std::byte* element(const Dims& index) const;

  TensorDesc desc_;
  GuardedMemory memory_;
  std::byte* data_;
};

}  // namespace voxlane::testing
