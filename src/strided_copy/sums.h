#pragma once

#include <string>

#include "core/operation.h"
#include "strided_copy/cpu/kernels.h"

namespace voxlane::striding {

/// Adds each element of a gradient to the place in a storage that it came from.
class Sums {
 public:
  Sums() = default;
  /// `to` and `offset` are the view's, in a storage of so many `elements`.
  Sums(const TensorDesc& from, const Dims& to, int64_t offset, int64_t elements,
       const Machine& machine);

  int64_t tasks() const { return pieces_ * ranges(); }
  int64_t scratch_bytes() const { return range_ * sum_bytes; }
  /// How much it needs from the start of the team's shared memory.
  int64_t shared_bytes() const {
    return pieces_ > 1 ? round_up(pieces_ * count_ * sum_bytes, cache_line) : 0;
  }
  std::string describe() const;
  void run(const void* from, void* to, const Team& team) const;

 private:
  static constexpr int64_t sum_bytes = sizeof(double);

  void cut_broadcast(int64_t terms);
  int64_t ranges() const { return ceil_div(count_, range_); }

  Isa isa_ = Isa::fallback;
  Summation whole_;
  /// A task owns a range of the sums.
  int64_t count_ = 0;
  int64_t range_ = 1;
  /// Few sums leave threads idle, so a broadcast loop is cut into pieces with sums of their own.
  int cut_level_ = 0;
  int64_t pieces_ = 1;
  Summation of_pieces_;
};

}  // namespace voxlane::striding
