// The sink that blends bool and integers of 32 and 64 bits, which
// only a PointMap admits. Each tap is converted to float64 as it is read.

#include <cmath>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/blend_converted.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/reading-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

/// A bool is read as a byte, since a file's may hold any bits.
template <class T>
double read_element(const T* element) {
  if constexpr (std::is_same_v<T, bool>) {
    return *reinterpret_cast<const std::uint8_t*>(element) != 0 ? 1 : 0;
  } else {
    return static_cast<double>(*element);
  }
}

template <class T>
T saturate(double whole) {
  using Limits = std::numeric_limits<T>;
  if (whole >= static_cast<double>(Limits::max())) return Limits::max();
  return static_cast<T>(std::max(whole, static_cast<double>(Limits::min())));
}

/// Leaves each point's rounded sum in `scratch.values`.
template <class Index, class T>
void blend_plane(const T* plane, int stencil, const Block<double>& block,
                 const Scratch<double>& scratch) {
  const Narrow<double> d;
  constexpr int width = group<double>;
  const auto* offsets = static_cast<const Index*>(scratch.offsets);
  for (int at = 0; at < block.count; at += width) {
    auto sum = hn::Load(d, block.bias + at);
    const int end = block.masking[at / width] == Masking::all ? 0 : (at + width) * stencil;
    for (int entry = at * stencil; entry < end; entry += width) {
      double values[width];
      VOXLANE_UNROLL for (int lane = 0; lane < width; ++lane) values[lane] =
          read_element(plane + offsets[entry + lane]);
      const auto weight = hn::Load(d, scratch.weights + entry);
      sum = add_tap<true>(sum, hn::LoadU(d, values), weight, weight);
    }
    hn::StoreU(hn::Round(sum), d, scratch.values + at);
  }
}

template <class T>
void blend_blocks(const Call& call, Range blocks, std::byte* memory) {
  const Problem& problem = call.problem;
  const PointTensor& output = problem.output;
  const Scratch<double> scratch(problem, memory);
  const auto kernel = problem.wide ? blend_plane<int64_t, T> : blend_plane<int32_t, T>;
  const bool filled = problem.fill != 0;
  for_each_block(
      call, blocks, {.inside = filled}, scratch, [&](const BlockPair<double>& pair) HWY_ATTR {
        const int64_t item = pair.place.item;
        expand(problem, pair.block, scratch);
        std::ranges::fill(pair.block.bias, 0);
        if (filled) find_bias(problem, -1, pair.block);
        for (int64_t c = 0; c < problem.channels; ++c) {
          kernel(static_cast<const T*>(call.input) + item * problem.batch_stride +
                     c * problem.channel_stride,
                 problem.stencil(), pair.block, scratch);
          T* to = static_cast<T*>(call.output) + item * output.batch_stride +
                  c * output.component_stride;
          for_each_row(output, pair.place.run, [&](int64_t offset, int64_t done, int64_t count) {
            for (int64_t i = 0; i < count; ++i)
              to[offset + i * output.row.from] = saturate<T>(scratch.values[done + i]);
          });
        }
      });
}

void blend_wide_integers(const Call& call, Range blocks, std::byte* memory) {
  switch (call.problem.dtype) {
    case DType::uint32: return blend_blocks<std::uint32_t>(call, blocks, memory);
    case DType::int32: return blend_blocks<std::int32_t>(call, blocks, memory);
    case DType::uint64: return blend_blocks<std::uint64_t>(call, blocks, memory);
    case DType::int64: return blend_blocks<std::int64_t>(call, blocks, memory);
    default: return blend_blocks<bool>(call, blocks, memory);
  }
}

}  // namespace
}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

void blend_converted(Isa isa, const Call& call, Range blocks, std::byte* memory) {
  VOXLANE_CHOOSE(isa, blend_wide_integers)(call, blocks, memory);
}

}  // namespace voxlane::sampling
#endif
