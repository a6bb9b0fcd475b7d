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
  _Pragma("GCC unroll 8") for (int64_t i = 0; i < count; ++i) out[i * stride] = plane[offsets[i]];
}

template <class Real, class Element>
void copy_blocks(const Call& call, Range blocks, std::byte* scratch) {
  const Problem& problem = call.problem;
  const PointTensor& output = problem.output;
  auto& block = *reinterpret_cast<Block<Real>*>(scratch);
  const Tables<Real> tables(problem, scratch);
  const bool differentiated = std::ranges::any_of(problem.axes, &Axis::order);
  const Bytes<8> encoded = encode<Real>(problem.dtype, differentiated ? 0 : problem.fill);
  const Element fill = *reinterpret_cast<const Element*>(&encoded);

  for (int64_t index = blocks.begin; index < blocks.end; ++index) {
    const Place place(problem, index);
    fetch(call, place.item, place.runs(), block);
    if (differentiated) std::fill_n(block.coordinate[0], pitch, NAN);  // Zero everywhere.
    locate(problem, {.windows = !problem.wide}, block);
    if (problem.wide) expand(problem, block, tables);
    int32_t masked[block_points];
    int32_t* const masked_end = masked + list_masked(problem, block, masked);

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
          copy_points(plane, static_cast<int64_t*>(tables.offsets) + done, count, out, output.row.from);
        } else {
          copy_points(plane, block.origin + done, count, out, output.row.from);
        }
        for (const int32_t point : row_masked) out[(point - done) * output.row.from] = fill;
      }
    });
  }
}

void copy_nearest_blocks(const Call& call, Range blocks, std::byte* scratch) {
  if (call.problem.dtype == DType::float64) return copy_blocks<double, Bytes<8>>(call, blocks, scratch);
  visit_size(call.problem.dtype, [&]<class Element>() HWY_ATTR {
    if constexpr (sizeof(Element) <= 8) copy_blocks<float, Element>(call, blocks, scratch);
  });
}

}  // namespace
}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

void copy_nearest(Isa isa, const Call& call, Range blocks, std::byte* scratch) {
  VOXLANE_CHOOSE(isa, copy_nearest_blocks)(call, blocks, scratch);
}

}  // namespace voxlane::sampling
#endif
