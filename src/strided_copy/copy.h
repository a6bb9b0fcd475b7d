#pragma once

#include <string>

#include "core/streaming.h"
#include "strided_copy/cpu/kernels.h"

namespace voxlane::striding {

/// A copy between two sets of strides, which depends on the element's size alone.
class Copy {
 public:
  Copy() = default;
  Copy(const Dims& shape, const Dims& from, const Dims& to, DType dtype, const Machine& machine);

  int64_t tasks() const { return tasks_; }
  std::string describe() const;
  void run(const void* from, void* to, const Team& team) const;

 private:
  bool moves_rows() const { return kernel_ == Kernel::fill || kernel_ == Kernel::rows; }
  void choose_kernel();
  void cut_tile(const Machine& machine);
  Offsets to_next_tile() const;

  Isa isa_ = Isa::fallback;
  DType dtype_ = DType::uint8;
  Kernel kernel_ = Kernel::gather;
  Streaming streaming_;
  Offsets ahead_;
  LoopNest outer_;
  Tile inner_;
  /// How `inner_` is cut: the extent of a tile on each loop, and how many that makes.
  std::array<int64_t, 3> tile_{};
  std::array<int64_t, 3> counts_{};
  int64_t tiles_ = 0;
  int64_t tasks_ = 0;
};

}  // namespace voxlane::striding
