// The forward pass of nearest sampling, which moves elements of any type unchanged.

#include <bit>
#include <cmath>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/nearest.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

/// The fill in the data's own type.
template <class Real>
Bytes<8> encode(DType dtype, double fill) {
  Bytes<8> element{};
  if (is_float(dtype)) {
    const auto value = static_cast<Real>(fill);
    write_matrix(&value, &element, dtype, {}, {});
  } else {
    // The low bytes of a little-endian integer are the narrower integer.
    const auto value = fill < 0 ? static_cast<uint64_t>(static_cast<int64_t>(fill))
                                : static_cast<uint64_t>(fill);
    std::memcpy(&element, &value, sizeof value);
  }
  return element;
}

/// Lists the points that take the fill, and returns how many there are.
template <class Real>
int list_masked(const Problem& problem, const Block<Real>& block, int32_t* points) {
  const Narrow<Real> d;
  int count = 0;
  for (int at = 0; at < block.count; at += group<Real>) {
    if (block.cover[at / group<Real>] == Cover::whole) continue;
    auto weight = hn::Load(d, block.weight[0][0] + at);
    for (int axis = 1; axis < problem.rank; ++axis) {
      weight = hn::Mul(weight, hn::Load(d, block.weight[axis][0] + at));
    }
    uint8_t bits[8];
    hn::StoreMaskBits(d, hn::IsNaN(weight), bits);
    for (unsigned rest = bits[0]; rest != 0; rest &= rest - 1) {
      const int point = at + std::countr_zero(rest);
      if (point < block.count) points[count++] = point;
    }
  }
  return count;
}

template <class Element, class Index>
HWY_NOINLINE void copy_points(const Element* plane, const Index* offsets, int64_t count,
                              Element* out, int64_t stride) {
  for (int64_t i = 0; i < count; ++i) out[i * stride] = plane[offsets[i]];
}

/// For a whole block of a planar output.
template <class Element>
HWY_NOINLINE void copy_block(const Element* plane, const int32_t* offsets, NextWindows<Element> next,
                             const Element* next_out, Element* out) {
  for (int at = 0; at < block_points; at += 8) {
    prefetch(next.plane + next.origins[at]);
    prefetch(next.plane + next.origins[at + 4]);
    prefetch(next_out, at * int64_t{sizeof(Element)});
    VOXLANE_UNROLL for (int i = at; i < at + 8; ++i) out[i] = plane[offsets[i]];
  }
}

template <class Real, class Element>
void copy_turn(const Call& call, const Turn<Real>& turn, const Scratch<Real>& scratch, Element fill) {
  const Problem& problem = call.problem;
  const PointTensor& output = problem.output;
  const Place& place = turn.place;
  if (problem.wide) expand(problem, turn.block, scratch);
  int32_t masked[block_points];
  int32_t* const masked_end = masked + list_masked(problem, turn.block, masked);

  const auto* input = static_cast<const Element*>(call.input) + place.item * problem.batch_stride;
  auto* item = static_cast<Element*>(call.output) + place.item * output.batch_stride;
  int32_t* next_masked = masked;
  for_each_row(output, place.run, [&](int64_t offset, int64_t done, int64_t count) HWY_ATTR {
    const std::span row_masked(next_masked, std::lower_bound(next_masked, masked_end, done + count));
    next_masked += row_masked.size();
    for (int64_t c = 0; c < problem.channels; ++c) {
      const Element* plane = input + c * problem.channel_stride;
      Element* out = item + offset + c * output.component_stride;
      if (problem.wide) {
        copy_points(plane, static_cast<int64_t*>(scratch.offsets) + done, count, out, output.row.from);
      } else if (count == block_points && output.row.from == 1) {
        copy_block(plane, turn.block.origin, turn.after(call, plane, c), turn.template output_after<Element>(call, c), out);
      } else {
        copy_points(plane, turn.block.origin + done, count, out, output.row.from);
      }
      for (const int32_t point : row_masked) out[(point - done) * output.row.from] = fill;
    }
  });
}

template <class Real, class Element>
void copy_blocks(const Call& call, Range blocks, std::byte* memory) {
  const Problem& problem = call.problem;
  const Scratch<Real> scratch(problem, memory);
  // A derivative is zero everywhere.
  const bool differentiated = std::ranges::any_of(problem.axes, &Axis::order);
  const Bytes<8> fill = encode<Real>(problem.dtype, differentiated ? 0 : problem.fill);
  for_each_block(call, blocks, {.windows = !problem.wide}, scratch, [&](const Turn<Real>& turn) HWY_ATTR {
    if (differentiated) {
      std::ranges::fill(turn.block.cover, Cover::none);
      std::ranges::fill(turn.block.weight[0][0], NAN);
    }
    copy_turn(call, turn, scratch, *reinterpret_cast<const Element*>(&fill));
  });
}

void copy_nearest_blocks(const Call& call, Range blocks, std::byte* memory) {
  if (call.problem.dtype == DType::float64) return copy_blocks<double, Bytes<8>>(call, blocks, memory);
  visit_size(call.problem.dtype, [&]<class Element>() HWY_ATTR {
    if constexpr (sizeof(Element) <= 8) copy_blocks<float, Element>(call, blocks, memory);
  });
}

}  // namespace
}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

void copy_nearest(Isa isa, const Call& call, Range blocks, std::byte* memory) {
  VOXLANE_CHOOSE(isa, copy_nearest_blocks)(call, blocks, memory);
}

}  // namespace voxlane::sampling
#endif
