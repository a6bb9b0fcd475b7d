// The sink for a lone tap, which moves elements of any type unchanged.

#include <cmath>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/copy.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/reading-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

/// NaN for each point of a vector that takes the fill.
template <class Real>
HWY_INLINE auto merged_weight(int rank, const Block<Real>& block, int64_t at) {
  const Wide<Real> d;
  const auto weight = [&](int axis) HWY_ATTR { return hn::Load(d, block.weight[axis][0] + at); };
  return hn::Mul(hn::Mul(weight(0), weight(rank / 2)), weight(rank - 1));
}

template <class Element, class Index, class Real>
HWY_NOINLINE void copy_points(const Element* plane, const Index* offsets, const Real* weights,
                              int64_t count, const Element* fill, Element* out, int64_t stride) {
  for (int64_t i = 0; i < count; ++i)
    out[i * stride] = *(std::isnan(weights[i]) ? fill : plane + offsets[i]);
}

/// Writes whole vectors of elements that are no wider than the lanes.
/// `far` leads from a point to one worth prefetching.
template <class Element, class Real>
HWY_NOINLINE void copy_vectors(const Element* plane, int64_t far, int rank,
                               const Block<Real>& block, const Element* fill,
                               const Element* next_out, Element* out) {
  constexpr int64_t size = sizeof(Element);
  // Loads, shuffles and selections keep the bits of any type.
  using Word = std::conditional_t<size == sizeof(Real), Real, hwy::SignedFromSize<size>>;
  const hn::Rebind<Word, Wide<Real>> d;
  const auto fills = hn::Set(d, read_word<Word>(fill));
  const void* later = simd::beyond(plane, far * size);
  const Masking* masking = block.masking;
  for (int64_t at = 0, count = block.count; at < count; at += group<Real>, ++masking) {
    const int32_t* origins = block.origin + at;
    prefetch(next_out, at * size);
    auto value = fills;
    if (*masking != Masking::all) {
      prefetch(later, origins[0] * size);
      if constexpr (size == sizeof(Real)) {
        gather_runs<1>(d, reinterpret_cast<const Real*>(plane), origins, &value);
      } else {
        value = load_words(d, [=](int lane) { return plane + origins[lane]; });
      }
    }
    if (HWY_UNLIKELY(*masking == Masking::some)) {
      const auto masked = hn::IsNaN(merged_weight(rank, block, at));
      if constexpr (size == sizeof(Real)) {
        value = blend_lanes(masked, fills, value);
      } else {
        const hn::RebindToSigned<Wide<Real>> wide;
        const auto bits = hn::DemoteTo(d, hn::VecFromMask(wide, hn::RebindMask(wide, masked)));
        value = hn::IfThenElse(hn::MaskFromVec(bits), fills, value);
      }
    }
    hn::StoreU(value, d, reinterpret_cast<Word*>(out + at));
  }
}

/// Into the output if that is planar, and otherwise by way of scratch memory.
template <class Real, class Element>
void copy_by_vectors(const Call& call, const BlockPair<Real>& pair, Element* staged,
                     const Element* fill) {
  const Problem& problem = call.problem;
  const PointTensor& output = problem.output;
  const Place& place = pair.place;
  const bool direct = output.is_planar() && pair.block.count % group<Real> == 0;
  for (int64_t first = 0; first < problem.channels; first += staged_channels) {
    const int64_t count = std::min<int64_t>(problem.channels - first, staged_channels);
    for (int64_t c = first; c < first + count; ++c) {
      const auto planes = pair.template planes<Element>(call, place.item, {c, c + 1});
      copy_vectors(
          planes.first, problem.ahead, problem.rank, pair.block, fill, planes.next_output,
          direct ? point_in<Element>(output, call.output, place, c) : staged + (c - first) * pitch);
    }
    if (direct) continue;
    Element* to = static_cast<Element*>(call.output) + place.item * output.batch_stride +
                  first * output.component_stride;
    for_each_row(output, place.run, [&](int64_t offset, int64_t done, int64_t points) HWY_ATTR {
      move_matrix(staged + done, output.dtype, to + offset, output.dtype,
                  {count, pitch, output.component_stride}, {points, 1, output.row.from});
    });
  }
}

template <class Real, class Element>
void copy_block(const Call& call, const BlockPair<Real>& pair, const Scratch<Real>& scratch,
                const Element* fill) {
  const Problem& problem = call.problem;
  const PointTensor& output = problem.output;
  const Place& place = pair.place;
  Block<Real>& block = pair.block;
  if constexpr (sizeof(Element) <= sizeof(Real)) {
    if (!problem.wide)
      return copy_by_vectors(call, pair, reinterpret_cast<Element*>(scratch.values), fill);
  }

  for (int at = 0; at < block.count; at += group<Real>) {
    if (block.masking[at / group<Real>] != Masking::none)
      hn::Store(merged_weight(problem.rank, block, at), Wide<Real>(), block.weight[0][0] + at);
  }
  if (problem.wide) expand(problem, block, scratch);
  const auto* input = static_cast<const Element*>(call.input) + place.item * problem.batch_stride;
  auto* item = static_cast<Element*>(call.output) + place.item * output.batch_stride;
  for_each_row(output, place.run, [&](int64_t offset, int64_t done, int64_t count) HWY_ATTR {
    const auto copy = [&](const auto* offsets) HWY_ATTR {
      for (int64_t c = 0; c < problem.channels; ++c) {
        copy_points(input + c * problem.channel_stride, offsets + done, block.weight[0][0] + done,
                    count, fill, item + offset + c * output.component_stride, output.row.from);
      }
    };
    if (problem.wide) return copy(static_cast<const int64_t*>(scratch.offsets));
    copy(block.origin);
  });
}

template <class Real, class Element>
void copy_blocks(const Call& call, Range steps, std::byte* memory) {
  const Problem& problem = call.problem;
  const Scratch<Real> scratch(problem, memory);
  VOXLANE_ASSERT(problem.stencil() == 1 && problem.real == dtype_of<Real>);
  // A derivative is zero everywhere.
  const bool differentiated = problem.is_differentiated();
  const Bytes<8> fill = encode(problem.output, differentiated ? 0 : problem.fill);
  for_each_block(call, steps, {.patches = !problem.wide}, scratch,
                 [&](const BlockPair<Real>& pair) HWY_ATTR {
                   if (differentiated) {
                     std::ranges::fill(pair.block.masking, Masking::all);
                     std::ranges::fill(pair.block.weight[0][0], NAN);
                   }
                   copy_block(call, pair, scratch, reinterpret_cast<const Element*>(&fill));
                 });
}

void copy_nearest_blocks(const Call& call, Range steps, std::byte* memory) {
  if (call.problem.dtype == DType::float64)
    return copy_blocks<double, Bytes<8>>(call, steps, memory);
  visit_size(call.problem.dtype, [&]<class Element>() HWY_ATTR {
    if constexpr (sizeof(Element) <= 8) copy_blocks<float, Element>(call, steps, memory);
  });
}

}  // namespace
}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

void copy_nearest(Isa isa, const Call& call, Range steps, std::byte* memory) {
  VOXLANE_CHOOSE(isa, copy_nearest_blocks)(call, steps, memory);
}

}  // namespace voxlane::sampling
#endif
