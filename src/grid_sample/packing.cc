#include "grid_sample/packing.h"

#include "simd/lookahead.h"

namespace voxlane::sampling {
namespace {

/// The threads share the tile, so it is sized for the last-level cache: it takes as many items as
/// fit a part of that, or one that fits the whole.
constexpr int64_t tile_bytes = 4 << 20;
constexpr int64_t most_item_bytes = 24 << 20;
/// For a list of points whose result is about as large: what offsets of 32 bits reach.
constexpr int64_t most_list_bytes = int64_t{4} << 30;
/// Two vectors, so that a tap's offset and weight are loaded once for several.
constexpr int64_t least_channels = 16;
/// An element is copied by a load and a store, which the taps that read it must win back.
constexpr int64_t least_reads_per_voxel = 2;

int64_t fitting_items(const Problem& problem, int64_t bytes) {
  return bytes / size_of(problem.real) / problem.channels / problem.voxels();
}

}  // namespace

bool Packing::pays(const Problem& problem) {
  const bool is_dense_list = problem.is_list() && 2 * problem.point_count >= problem.voxels();
  const int64_t most_bytes = is_dense_list ? most_list_bytes : most_item_bytes;
  // A window of an affine map has to sum as the whole does, whatever their sizes.
  return problem.channels >= least_channels && fitting_items(problem, most_bytes) > 0 &&
         !problem.is_affine() && problem.batch > 0 && problem.input_batch == problem.batch &&
         problem.grid_batch == problem.batch &&
         problem.point_count >= problem.voxels() * least_reads_per_voxel / problem.stencil();
}

Packing::Packing(const Problem& problem, ScratchLayout& shared) {
  if (problem.reading != Reading::packed) return;
  items_ = std::clamp<int64_t>(fitting_items(problem, tile_bytes), 1, problem.batch);
  tile_at_ = shared.add(items_ * problem.channels * problem.voxels() * size_of(problem.real));
}

Problem Packing::as_packed(const Problem& problem) {
  Problem packed = problem;
  packed.dtype = problem.real;
  packed.reading = Reading::channels;
  packed.wide = false;
  packed.channel_stride = 1;
  packed.batch_stride = problem.channels;
  for (int axis = problem.rank - 1; axis >= 0; --axis) {
    packed.strides[axis] = problem.axes[axis].size == 1 ? 0 : packed.batch_stride;
    packed.batch_stride *= problem.axes[axis].size;
  }
  return packed;
}

void* Packing::pack(const Machine& machine, const Team& team, const Call& call, Range items) const {
  const Problem& problem = call.problem;
  Box from{nullptr,
           problem.dtype,
           {problem.batch, 1, 1, 1, problem.channels},
           {problem.batch_stride, 0, 0, 0, problem.channel_stride}};
  for (int axis = 0; axis < problem.rank; ++axis) {
    from.extents[1 + axis] = problem.axes[axis].size;
    from.strides[1 + axis] = problem.strides[axis];
  }
  const Box to = Box::dense(nullptr, problem.real, from.extents);
  const int64_t item_elements = problem.channels * problem.voxels();
  // Item 0 lies before the tile, and is not read.
  void* zero = const_cast<void*>(
      simd::beyond(team.shared() + tile_at_, -items.begin * item_elements * size_of(problem.real)));

  Region all = region_of(from.extents);
  all[0] = items;
  const int cut = items.size() >= machine.threads ? 0 : 1 + problem.flat_axes();
  const int64_t tasks = std::min(
      all[cut].size(), machine.tasks_for(static_cast<double>(items.size() * item_elements)));
  team.for_each(tasks, [&](int64_t task, std::byte* /*scratch*/) {
    Region region = all;
    const Range part = share(all[cut].size(), tasks, task);
    region[cut] = {all[cut].begin + part.begin, all[cut].begin + part.end};
    pack_box(machine.isa, from.at(const_cast<void*>(call.input), region), to.at(zero, region));
  });
  return zero;
}

}  // namespace voxlane::sampling
