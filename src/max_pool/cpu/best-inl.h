// The maximum and argmax of a vector of windows.

#if defined(VOXLANE_MAX_POOL_BEST_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_MAX_POOL_BEST_INL_H
#undef VOXLANE_MAX_POOL_BEST_INL_H
#else
#define VOXLANE_MAX_POOL_BEST_INL_H
#endif

#include "max_pool/cpu/kernels.h"
#include "simd/shuffle-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::pooling::HWY_NAMESPACE {

using namespace simd::HWY_NAMESPACE;

/// What a pass does about the argmax.
enum class Indices { none, start, carry };

/// Indices travel as the bits of a Real, through the same shuffles as their values.
template <class D>
HWY_INLINE hn::Vec<D> add_index(D d, hn::Vec<D> bits, hn::Vec<hn::RebindToSigned<D>> amounts) {
  return hn::BitCast(d, hn::Add(hn::BitCast(hn::RebindToSigned<D>(), bits), amounts));
}

template <class D>
HWY_INLINE hn::Vec<D> add_index(D d, hn::Vec<D> bits, int64_t amount) {
  const hn::RebindToSigned<D> di;
  return add_index(d, bits, hn::Set(di, static_cast<hn::TFromD<decltype(di)>>(amount)));
}

/// Whether taps two apart are picked within each 128-bit block, which is cheaper but swaps the two
/// middle pairs of lanes.
template <int Stride, class D>
inline constexpr bool swaps_pairs = Stride == 2 && lanes<D> == 8;

/// Tap 0 or 1 of a vector of consecutive windows. Reads nothing outside them.
template <int Stride, int Tap, class D, class T>
HWY_INLINE hn::Vec<D> load_taps(D d, const T* start) {
  if constexpr (Stride == 1 || lanes<D> == 1) {
    return load(d, start + Tap);
  } else if constexpr (swaps_pairs<Stride, D>) {
    return alternate_lanes<Tap>(d, load(d, start), load(d, start + lanes<D>));
  } else if constexpr (Tap == 0) {
    return hn::ConcatEven(d, load(d, start + lanes<D>), load(d, start));
  } else {
    return hn::ConcatOdd(d, load(d, start + lanes<D>), load(d, start));
  }
}

/// The running maximum of one vector of windows.
template <class D>
struct Best {
  hn::Vec<D> value;
  hn::Vec<D> index;

  HWY_INLINE void offer(hn::Vec<D> other, hn::Vec<D> other_index) {
    take(hn::Or(hn::Gt(other, value), hn::IsNaN(other)), other, other_index);
  }

  /// For taps that do not come in row-major order, so that their indices have to settle ties.
  HWY_INLINE void offer_unordered(hn::Vec<D> other, hn::Vec<D> other_index) {
    const hn::RebindToSigned<D> di;
    const auto earlier =
        hn::RebindMask(D(), hn::Lt(hn::BitCast(di, other_index), hn::BitCast(di, index)));
    const auto as_number = hn::Or(hn::Gt(other, value), hn::And(hn::Eq(other, value), earlier));
    const auto as_nan = hn::AndNot(hn::And(hn::IsNaN(value), earlier), hn::IsNaN(other));
    take(hn::Or(as_number, as_nan), other, other_index);
  }

  HWY_INLINE void take(hn::Mask<D> wins, hn::Vec<D> other, hn::Vec<D> other_index) {
    value = blend_lanes(wins, other, value);
    index = blend_lanes(wins, other_index, index);
  }

  /// For windows from `load_taps`.
  template <int Stride>
  HWY_INLINE Best in_order() const {
    if constexpr (swaps_pairs<Stride, D>)
      return {swap_middle_pairs(D(), value), swap_middle_pairs(D(), index)};
    return *this;
  }

  template <Indices Mode>
  HWY_INLINE void save(hn::TFromD<D>* to, int64_t gap) const {
    hn::StoreU(value, D(), to);
    if constexpr (Mode != Indices::none) hn::StoreU(index, D(), to + gap);
  }
};

}  // namespace voxlane::pooling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
