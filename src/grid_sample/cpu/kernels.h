#pragma once

// A block of points goes through stages: *fetch* reads or generates its coordinates, *locate* turns
// them into taps and weights, and a *sink* gathers or scatters. Types and strides of the
// per-point tensors live in fetch alone.

#include "core/box.h"
#include "grid_sample/problem.h"
#include "grid_sample/slabs.h"

namespace voxlane::sampling {

/// What one run works on.
struct Call {
  const Problem& problem;
  const void* input = nullptr;
  const void* grid = nullptr;
  /// The output, or its gradient.
  void* output = nullptr;
};

struct GridGradient {
  const PointTensor* tensor = nullptr;
  void* data = nullptr;
  /// Of an affine problem: a matrix per block, summed in order afterwards.
  void* partials = nullptr;
};

/// Through the grid's batch.
struct Keys {
  Key* of_points = nullptr;
  KeyRange* of_blocks = nullptr;
};

struct InputGradient {
  const Slabs& slabs;
  void* data = nullptr;
  /// Only with several slabs.
  Keys keys;
};

/// Into a copy, or out of it.
enum class Way : std::uint8_t { in, out };

/// A tensor of points, and its copy as a sorted list.
struct SortedCopy {
  const PointTensor& tensor;
  void* data;
  const PointTensor& sorted;
  void* sorted_data;
};

/// Points are sorted among this many equal parts of the input. The line that each is being written
/// at then stays in L2.
inline constexpr int sort_buckets = 4096;

/// The scratch memory that every kernel below needs. `scatter` needs its tile after that.
int64_t block_bytes(const Problem& problem);

/// Copies part of the input to a dense box of the compute type.
void pack_box(Isa isa, const Box& from, const Box& to);
/// Copies a box with its type and bits.
void move_points(Isa isa, const Box& from, const Box& to);

// Each step is one block, in the order of the strips. They count through the batch: the output's in
// the first four, the grid's in `find_keys` and `grid_gradient`.
void blend(Isa isa, const Call& call, Range steps, std::byte* memory);
void blend_converted(Isa isa, const Call& call, Range steps, std::byte* memory);
void copy_nearest(Isa isa, const Call& call, Range steps, std::byte* memory);
void vote(Isa isa, const Call& call, Range steps, std::byte* memory);
void grid_gradient(Isa isa, const Call& call, const GridGradient& gradient, Range steps,
                   std::byte* memory);
void sum_theta_gradient(Isa isa, const Call& call, const GridGradient& gradient);
void find_keys(Isa isa, const Call& call, const InputGradient& gradient, Range steps,
               std::byte* memory);
void scatter(Isa isa, const Call& call, const InputGradient& gradient, int64_t tile,
             std::byte* memory);

/// Whether a sample of the points mostly lie far from their neighbours.
bool are_scattered(Isa isa, const Call& call, std::byte* memory);
// `buckets` and `places` have an entry for each point of the item.
void find_buckets(Isa isa, const Call& call, int64_t item, Range points, int32_t* buckets,
                  std::byte* memory);
void move_sorted(Isa isa, const Problem& problem, Way way, const SortedCopy& copy, int64_t item,
                 Range points, const int32_t* places, std::byte* memory);

}  // namespace voxlane::sampling
