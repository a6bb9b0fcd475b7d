// The sink that sums in float64 an input of another type. Each tap is converted as it is read.

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/blend_converted.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/reading-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

/// Leaves each point's sum in `scratch.values`.
template <class Index, class T>
void blend_plane(const void* data, int stencil, const Block<double>& block,
                 const Scratch<double>& scratch) {
  const Wide<double> d;
  constexpr int width = group<double>;
  const T* plane = static_cast<const T*>(data);
  const auto* offsets = static_cast<const Index*>(scratch.offsets);
  for (int at = 0; at < block.count; at += width) {
    auto sum = hn::Load(d, block.bias + at);
    const int end = block.masking[at / width] == Masking::all ? 0 : (at + width) * stencil;
    for (int entry = at * stencil; entry < end; entry += width) {
      const auto weight = hn::Load(d, scratch.weights + entry);
      sum = add_tap<true>(sum, gather_converted(d, plane, offsets + entry), weight, weight);
    }
    hn::StoreU(sum, d, scratch.values + at);
  }
}

void blend_converted_blocks(const Call& call, Range steps, std::byte* memory) {
  const Problem& problem = call.problem;
  VOXLANE_ASSERT(problem.real == DType::float64);
  const auto kernel = visit_converted(
      problem, []<class Index, class T>() HWY_ATTR { return blend_plane<Index, T>; });
  const Scratch<double> scratch(problem, memory);
  const Wanted wanted{.patches = problem.locates_patches(),
                      .inside = problem.fill != 0,
                      .exact = problem.skips_zero_weights};
  for_each_block(call, steps, wanted, scratch, [&](const BlockPair<double>& pair) HWY_ATTR {
    const Place& place = pair.place;
    expand(problem, pair.block, scratch);
    std::ranges::fill(pair.block.bias, 0);
    if (wanted.inside) find_bias(problem, -1, pair.block);
    for (int64_t c = 0; c < problem.channels; ++c) {
      const int64_t plane = place.item * problem.batch_stride + c * problem.channel_stride;
      kernel(advance(call.input, problem.dtype, plane), problem.stencil(), pair.block, scratch);
      write_points(Staging<double>::by_component(scratch.values), problem.output, call.output,
                   place.item, place.run, {c, c + 1});
    }
  });
}

}  // namespace
}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

void blend_converted(Isa isa, const Call& call, Range steps, std::byte* memory) {
  VOXLANE_CHOOSE(isa, blend_converted_blocks)(call, steps, memory);
}

}  // namespace voxlane::sampling
#endif
