#pragma once

#include "core/box.h"
#include "line_filter/geometry.h"
#include "voxlane/isa.h"

namespace voxlane::filtering {

/// Lines are filtered one to a lane. This many fill any vector, and a cache line.
inline constexpr int64_t few_lines = 16;

/// A moving mean cuts a single line into segments, one to a lane. They are whole blocks of its
/// width, so that the sums are the same, and long enough to pay for two transposes.
inline int64_t segment_of(const MovingMean& mean) { return round_up(64, mean.width); }

/// The elements of scratch memory that those take, after the line.
inline int64_t room_for_segments(const LineFilter& filter) {
  const int64_t segment = segment_of(filter.mean);
  constexpr int64_t least_lanes = 4;
  const bool cuts = filter.mean.size > 1 && filter.extended() >= least_lanes * segment;
  return cuts ? few_lines * (segment + filter.mean.width) : 0;
}

/// One filter, along every line of a box. The two boxes may be the same memory.
struct Pass {
  LineFilter filter;
  bool transposed = false;
  int axis = 0;
  /// The type that it computes in.
  DType real = DType::float32;
  Rounding rounding = Rounding::half_even;
  /// How many lines the scratch memory holds, each of `filter.room()` elements.
  int64_t capacity = 1;
  /// Whether its source is unlikely to be in the cache.
  bool reads_cold = false;
};

void filter_lines(Isa isa, const Pass& pass, const Box& from, const Box& to, std::byte* scratch);

}  // namespace voxlane::filtering
