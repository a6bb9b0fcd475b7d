// The vote among the labels of a linear stencil, which sampling and resizing share. They copy the
// stencils that hold one label, and put each of the others on a ballot.

#if defined(VOXLANE_SIMD_BALLOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_SIMD_BALLOTS_INL_H
#undef VOXLANE_SIMD_BALLOTS_INL_H
#else
#define VOXLANE_SIMD_BALLOTS_INL_H
#endif

#include <bit>

#include "simd/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::simd::HWY_NAMESPACE {

/// A label is the bits of an element of any real type, below zeros.
struct alignas(cache_line) Ballots {
  static constexpr int max_axes = 3;
  /// They then take 13 KiB, which leaves most of L1 to the input.
  static constexpr int capacity = 128;
  /// So that the rows fall into different sets of the cache.
  static constexpr int pitch = capacity + 8;

  /// By corner, in row-major order.
  uint64_t labels[1 << max_axes][pitch]{};
  /// By axis, of the first tap. The second has the rest of 1.
  double weights[max_axes][pitch]{};
  /// The nearest element's label, until `count_votes` replaces it.
  uint64_t winners[pitch]{};
};

/// Finds the label with the largest share of the weights, on the first `count` ballots. Of tied
/// labels it takes the nearest element's, or else the lowest.
void count_votes(Ballots& ballots, int count, int axes, DType dtype);

/// The offsets of a stencil's corners from its first.
template <int Axes>
HWY_INLINE std::array<int64_t, 1 << Axes> corner_offsets(const int64_t* strides) {
  std::array<int64_t, 1 << Axes> offsets{};
  VOXLANE_UNROLL for (int corner = 0; corner < 1 << Axes; ++corner) {
    VOXLANE_UNROLL for (int axis = 0; axis < Axes; ++axis) offsets[corner] +=
        (corner >> (Axes - 1 - axis) & 1) * strides[axis];
  }
  return offsets;
}

/// Not zero where a stencil holds several labels, for a vector of stencils or for one. `read` takes
/// an offset.
template <size_t Corners, class Read>
HWY_INLINE auto differences(const std::array<int64_t, Corners>& offsets, const Read& read) {
  const auto first = read(0);
  auto bits = first ^ read(offsets[1]);
  VOXLANE_UNROLL for (size_t corner = 2; corner < Corners; ++corner) bits =
      bits | (first ^ read(offsets[corner]));
  return bits;
}

/// Calls `visit(i)` for each i below `count` that is marked. `marks(i)` gives the bits of `Width`
/// of them from i on, where `count` is at least that.
///
/// The marks are gathered in words. With a list that grows by each mark, every store's address
/// waits for loads, and sampling takes 1.6 times as long on AMD's Zen 3.
template <int Width, class Marks, class Visit>
HWY_INLINE void for_each_marked(int64_t count, const Marks& marks, const Visit& visit) {
  for (int64_t first = 0; first < count; first += 64) {
    const int64_t size = std::min<int64_t>(count - first, 64);
    uint64_t word = 0;
    int64_t i = 0;
    for (; i + Width <= size; i += Width) word |= uint64_t{marks(first + i)} << i;
    if (Width > 1 && i < size) word |= uint64_t{marks(count - Width)} >> (i + Width - size) << i;
    for (; word != 0; word &= word - 1) visit(first + std::countr_zero(word));
  }
}

/// Calls `visit<Axes, Label>()`, with the unsigned integer that has the size of `dtype`.
template <class Visit>
HWY_INLINE auto visit_labels(int axes, DType dtype, const Visit& visit) {
  VOXLANE_ASSERT(1 <= axes && axes <= Ballots::max_axes && !is_complex(dtype));
  return visit_size(dtype, [&]<class Element>() HWY_ATTR {
    using Label = hwy::UnsignedFromSize<std::min(sizeof(Element), sizeof(uint64_t))>;
    if (axes == 1) return visit.template operator()<1, Label>();
    if (axes == 2) return visit.template operator()<2, Label>();
    return visit.template operator()<3, Label>();
  });
}

}  // namespace voxlane::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
