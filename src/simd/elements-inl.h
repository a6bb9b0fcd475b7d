// Loads and stores that convert between an element type in memory and lanes of float or double.

#if defined(VOXLANE_SIMD_ELEMENTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_SIMD_ELEMENTS_INL_H
#undef VOXLANE_SIMD_ELEMENTS_INL_H
#else
#define VOXLANE_SIMD_ELEMENTS_INL_H
#endif

#include <cstring>
#include <limits>

#include "core/assert.h"
#include "core/dtype.h"
#include "simd/lookahead.h"
#include "simd/targets.h"

#include <hwy/highway.h>

#ifndef VOXLANE_UNROLL
/// Before a loop over an array of vectors, which stays in registers only if the loop is unrolled.
#define VOXLANE_UNROLL _Pragma("GCC unroll 16")
/// After the parameters of a lambda that is part of a hot loop's body.
#define VOXLANE_INLINED __attribute__((always_inline))
#endif

HWY_BEFORE_NAMESPACE();
namespace voxlane::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The widest vector.
template <class T>
using Wide = hn::ScalableTag<T>;

/// At most 256 bits, for transposes and for gathers, which their loads bound. Narrower vectors are
/// also full more often.
template <class T>
using Narrow = hn::CappedTag<T, 32 / sizeof(T)>;

/// One lane, so that the ends of loops round exactly as their middles do.
template <class T>
using Single = hn::CappedTag<T, 1>;

/// Hides how an address or offset was made. GCC 12 may otherwise derive a counter from it for every
/// access of a loop, and spill them. Each use says what it saves, as counted by Callgrind for AVX2.
template <class T>
HWY_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

template <class D>
inline constexpr int lanes = static_cast<int>(hn::MaxLanes(D()));

/// IfThenElse on lanes of 32 or 64 bits, for hot loops: GCC 12 puts a needless comparison before
/// each blend that it can see.
template <class Mask, class V>
HWY_INLINE V blend_lanes(Mask mask, V yes, V no) {
#if HWY_TARGET == HWY_AVX2 && HWY_COMPILER_GCC_ACTUAL
  asm("vblendvps %3, %2, %1, %0" : "=x"(no.raw) : "x"(no.raw), "x"(yes.raw), "x"(mask.raw));
  return no;
#else
  return hn::IfThenElse(mask, yes, no);
#endif
}

/// Of two NaNs that meet in a sum, the processor keeps the one that the compiler put first, which
/// differs between loops, and so between splits. This makes each the NaN that arithmetic itself
/// makes, after which no other can arise.
template <class V>
HWY_INLINE V settle_nans(V sums) {
  constexpr auto nan = std::numeric_limits<hn::TFromV<V>>::quiet_NaN();
  const auto made = hn::Set(hn::DFromV<V>(), HWY_ARCH_X86 != 0 ? -nan : nan);
  return blend_lanes(hn::IsNaN(sums), made, sums);
}

/// Among consecutive vectors. One comparison tests two.
template <int Vectors, class V>
HWY_INLINE bool has_nan(const V* values) {
  const auto unordered = [](V a, V b) HWY_ATTR VOXLANE_INLINED {
#if HWY_TARGET == HWY_AVX2
    // Highway 1.0.3 has no IsEitherNaN.
    using Mask = decltype(hn::IsNaN(a));
    if constexpr (std::is_same_v<V, hn::Vec256<float>>)
      return Mask{_mm256_cmp_ps(a.raw, b.raw, _CMP_UNORD_Q)};
    if constexpr (std::is_same_v<V, hn::Vec256<double>>)
      return Mask{_mm256_cmp_pd(a.raw, b.raw, _CMP_UNORD_Q)};
#endif
    return hn::Or(hn::IsNaN(a), hn::IsNaN(b));
  };
  auto nans = unordered(values[0], values[Vectors - 1]);
  VOXLANE_UNROLL for (int i = 1; 2 * i < Vectors; ++i) nans =
      hn::Or(nans, unordered(values[i], values[Vectors - 1 - i]));
  return !hn::AllFalse(hn::DFromV<V>(), nans);
}

/// `settle_nans` in place. A branch that is seldom taken costs less than the blends.
template <int Vectors, class V>
HWY_INLINE void settle_all(V* sums) {
  if (HWY_LIKELY(!has_nan<Vectors>(sums))) return;
  VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) sums[i] = settle_nans(sums[i]);
}

// Where Highway 1.0.3 emulates float16, it truncates and knows no infinity.
inline constexpr bool has_float16 = HWY_TARGET != HWY_SSSE3 && HWY_TARGET != HWY_EMU128;

/// float16 bits, each in the low half of a lane of `bits`.
template <class D, class Bits>
HWY_INLINE hn::Vec<D> emulate_from_float16(D d, Bits bits) {
  const hn::RebindToSigned<D> di;
  const auto magnitude = hn::And(bits, hn::Set(di, 0x7fff));
  const auto bias = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x7c00)), hn::Set(di, 112 << 23),
                                   hn::Set(di, 224 << 23));
  const auto normal = hn::Add(hn::ShiftLeft<13>(magnitude), bias);
  const auto subnormal = hn::Mul(hn::ConvertTo(d, magnitude), hn::Set(d, 0x1p-24F));
  const auto value =
      hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x400)), hn::BitCast(di, subnormal), normal);
  return hn::BitCast(d, hn::Or(value, hn::ShiftLeft<16>(hn::Xor(bits, magnitude))));
}

template <class D>
HWY_INLINE auto emulate_to_float16(D d, hn::Vec<D> value) {
  const hn::RebindToSigned<D> di;
  const auto bits = hn::BitCast(di, hn::Abs(value));
  const auto finite = hn::Min(bits, hn::Set(di, 143 << 23));  // 2^16 becomes infinity.
  const auto odd = hn::And(hn::ShiftRight<13>(finite), hn::Set(di, 1));
  const auto normal =
      hn::ShiftRight<13>(hn::Add(hn::Add(finite, odd), hn::Set(di, 0xfff - (112 << 23))));
  // At one half, floats are as far apart as float16 subnormals, so the addition rounds for us.
  const auto half = hn::Set(d, 0.5F);
  const auto subnormal =
      hn::Sub(hn::BitCast(di, hn::Add(hn::Abs(value), half)), hn::BitCast(di, half));
  auto result = hn::IfThenElse(hn::Lt(bits, hn::Set(di, 113 << 23)), subnormal, normal);
  result = hn::IfThenElse(hn::Gt(bits, hn::Set(di, 255 << 23)), hn::Set(di, 0x7e00), result);
  return hn::Or(result, hn::And(hn::ShiftRight<16>(hn::BitCast(di, value)), hn::Set(di, 0x8000)));
}

/// Rounds to nearest even, where Highway 1.0.3 truncates. The bits come sign-extended.
template <class D>
HWY_INLINE auto to_bfloat16(D /*d*/, hn::Vec<D> value) {
  const hn::RebindToSigned<D> di;
  const auto bits = hn::BitCast(di, value);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(di, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(di, 0x7fff)));
  return hn::IfThenElse(hn::RebindMask(di, hn::IsNaN(value)), hn::Set(di, 0x7fc0), rounded);
}

template <class D, class Bits>
HWY_INLINE hn::Vec<D> from_float16(D d, Bits bits) {
  if constexpr (has_float16) {
    using Half = hn::Vec<hn::Rebind<hwy::float16_t, D>>;
#if HWY_MAJOR == 1 && HWY_MINOR == 0 && HWY_PATCH < 5
    return hn::PromoteTo(d, Half{bits.raw});  // Its BitCast lacks float16 on NEON.
#else
    return hn::PromoteTo(d, hn::BitCast(hn::DFromV<Half>(), bits));
#endif
  } else {
    return emulate_from_float16(d, hn::PromoteTo(hn::RebindToSigned<D>(), bits));
  }
}

template <class D, class T>
HWY_INLINE hn::Vec<D> load(D d, const T* from) {
  using Lane = hn::TFromD<D>;
  const hn::Rebind<int32_t, D> di;
  if constexpr (std::is_same_v<T, Lane>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<Lane, double>) {
    return hn::PromoteTo(d, load(hn::Rebind<float, D>(), from));
  } else if constexpr (std::is_integral_v<T>) {
    return hn::ConvertTo(d, hn::PromoteTo(di, hn::LoadU(hn::Rebind<T, D>(), from)));
  } else {
    const auto bits = hn::LoadU(hn::Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(from));
    if constexpr (std::is_same_v<T, Float16>) {
      return from_float16(d, bits);
    } else {
      return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(di, bits)));
    }
  }
}

template <class D>
HWY_INLINE void store_as_int64(hn::Vec<D> value, D d, int64_t* to) {
  if constexpr (std::is_same_v<hn::TFromD<D>, int64_t>) {
    hn::StoreU(value, d, to);
  } else if constexpr (lanes<D> == 1) {
    *to = hn::GetLane(value);
  } else {
    const hn::Half<D> half;
    const hn::Rebind<int64_t, hn::Half<D>> wide;
    hn::StoreU(hn::PromoteTo(wide, hn::LowerHalf(half, value)), wide, to);
    hn::StoreU(hn::PromoteTo(wide, hn::UpperHalf(half, value)), wide, to + lanes<D> / 2);
  }
}

/// Rounds to nearest even, and saturates integers. Double lanes reach a narrower type by way of
/// float.
template <class D, class T>
HWY_INLINE void store(hn::Vec<D> value, D d, T* to) {
  using Lane = hn::TFromD<D>;
  if constexpr (std::is_same_v<T, Lane>) {
    hn::StoreU(value, d, to);
  } else if constexpr (std::is_same_v<Lane, int32_t> && std::is_same_v<T, int64_t>) {
    store_as_int64(value, d, to);
  } else if constexpr (std::is_same_v<Lane, double>) {
    const hn::Rebind<float, D> df;
    store(hn::DemoteTo(df, value), df, to);
  } else if constexpr (std::is_integral_v<T>) {
    // DemoteTo saturates, but for bytes Highway 1.0.3 needs a value within 16 bits.
    const hn::Rebind<T, D> dt;
    const auto limited = hn::Min(value, hn::Set(d, std::numeric_limits<T>::max()));
    hn::StoreU(hn::DemoteTo(dt, hn::NearestInt(limited)), dt, to);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const hn::Rebind<int16_t, D> d16;
    hn::StoreU(hn::DemoteTo(d16, to_bfloat16(d, value)), d16, reinterpret_cast<int16_t*>(to));
  } else if constexpr (has_float16) {
    const hn::Rebind<hwy::float16_t, D> d16;
    hn::StoreU(hn::DemoteTo(d16, value), d16, reinterpret_cast<hwy::float16_t*>(to));
  } else {
    const hn::Rebind<uint16_t, D> d16;
    hn::StoreU(hn::DemoteTo(d16, emulate_to_float16(d, value)), d16,
               reinterpret_cast<uint16_t*>(to));
  }
}

// Highway 1.0.3 has no ordered demotion of several vectors, which takes fewer shuffles and stores.
// `store_pair` is for vectors without a NaN.
#if HWY_TARGET == HWY_AVX2

/// Splits each float in halves first, so as to round sixteen at a time.
HWY_INLINE void store_pair(hn::Vec256<float> first, hn::Vec256<float> second, BFloat16* to) {
  const __m256i split = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
  const __m256i a = _mm256_shuffle_epi8(_mm256_castps_si256(first.raw), split);
  const __m256i b = _mm256_shuffle_epi8(_mm256_castps_si256(second.raw), split);
  const __m256i low = _mm256_unpacklo_epi64(a, b);
  const __m256i high = _mm256_unpackhi_epi64(a, b);
  // The low half's top bit is the carry, once a tie has been moved off it where the high is even.
  const __m256i even = _mm256_andnot_si256(high, _mm256_set1_epi16(1));
  const __m256i carry = _mm256_srli_epi16(_mm256_subs_epu16(low, even), 15);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                      _mm256_permute4x64_epi64(_mm256_add_epi16(high, carry), 0xd8));
}

HWY_INLINE void store_four(const hn::Vec256<float>* values, uint8_t* to) {
  const auto whole = [&](int i) HWY_ATTR VOXLANE_INLINED {
    return _mm256_cvtps_epi32(hn::Min(values[i], hn::Set(Wide<float>(), 255)).raw);
  };
  const __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(whole(0), whole(1)),
                                            _mm256_packs_epi32(whole(2), whole(3)));
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm256_permutevar8x32_epi32(bytes, order));
}

#elif HWY_TARGET == HWY_AVX3

HWY_INLINE void store_pair(hn::Vec512<float> first, hn::Vec512<float> second, BFloat16* to) {
  const auto round = [](hn::Vec512<float> value) HWY_ATTR VOXLANE_INLINED {
    const __m512i bits = _mm512_castps_si512(value.raw);
    const __mmask16 odd = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x10000));
    return _mm512_add_epi32(
        bits, _mm512_mask_blend_epi32(odd, _mm512_set1_epi32(0x7fff), _mm512_set1_epi32(0x8000)));
  };
  const hn::Full512<uint16_t> d;
  const auto high_halves = hn::Add(hn::Iota(d, 0), hn::Iota(d, 1));
  _mm512_storeu_si512(to, _mm512_permutex2var_epi16(round(first), high_halves.raw, round(second)));
}

HWY_INLINE void store_four(const hn::Vec512<float>* values, uint8_t* to) {
  const auto whole = [&](int i) HWY_ATTR VOXLANE_INLINED {
    return _mm512_cvtps_epi32(hn::Min(values[i], hn::Set(Wide<float>(), 255)).raw);
  };
  const __m512i bytes = _mm512_packus_epi16(_mm512_packs_epi32(whole(0), whole(1)),
                                            _mm512_packs_epi32(whole(2), whole(3)));
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  _mm512_storeu_si512(to, _mm512_permutexvar_epi32(order, bytes));
}

#endif

/// Consecutive vectors, `Streamed` around the cache if aligned and of the lanes' type. Narrow types
/// are packed four vectors at a time, for fewer shuffles and stores.
template <int Vectors, bool Streamed = false, class D, class T>
HWY_INLINE void store_all(const hn::Vec<D>* values, D d, T* to) {
  if constexpr (Streamed) {
    VOXLANE_ASSERT(reinterpret_cast<std::uintptr_t>(to) % (lanes<D> * sizeof(T)) == 0);
    VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) hn::Stream(values[i], d, to + i * lanes<D>);
    return;
  }
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  constexpr bool packs = Vectors == 4 && lanes<D> == lanes<Wide<float>>;
  if constexpr (packs && std::is_same_v<T, uint8_t>) return store_four(values, to);
  if constexpr (packs && std::is_same_v<T, BFloat16>) {
    if (HWY_LIKELY(!has_nan<Vectors>(values))) {
      store_pair(values[0], values[1], to);
      return store_pair(values[2], values[3], to + 2 * lanes<D>);
    }
  }
#endif
  VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) store(values[i], d, to + i * lanes<D>);
}

template <class Real, class T>
HWY_INLINE Real load_one(const T* from) {
  return hn::GetLane(load(Single<Real>(), from));
}

/// Lanes that hold whole numbers in [0, 2^23), or [0, 2^31) as doubles.
template <class D>
HWY_INLINE auto to_index(D d, hn::Vec<D> whole) {
  const hn::Rebind<int32_t, D> di;
  if constexpr (std::is_same_v<hn::TFromD<D>, double>) {
    return hn::DemoteTo(di, whole);
  } else {
    // From 2^23 on, floats count in their low bits. ConvertTo would spend more on saturating.
    const auto base = hn::Set(d, 0x1p23F);
    return hn::BitCast(di, hn::Xor(hn::Add(whole, base), base));
  }
}

/// The whole parts of lanes that are not negative, and fit.
template <class D>
HWY_INLINE hn::Vec<hn::Rebind<int32_t, D>> truncate(D d, hn::Vec<D> value) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  // ConvertTo spends three more instructions on saturating.
  if constexpr (std::is_same_v<hn::Vec<D>, hn::Vec256<float>>)
    return hn::Vec256<int32_t>{_mm256_cvttps_epi32(value.raw)};
#endif
#if HWY_TARGET == HWY_AVX3
  if constexpr (lanes<D> == 16) return hn::Vec512<int32_t>{_mm512_cvttps_epi32(value.raw)};
#endif
  return to_index(d, hn::Floor(value));
}

template <class D>
HWY_INLINE hn::Vec<D> from_int32(D d, hn::Vec<hn::Rebind<int32_t, D>> value) {
  if constexpr (std::is_same_v<hn::TFromD<D>, double>) {
    return hn::PromoteTo(d, value);
  } else {
    return hn::ConvertTo(d, value);
  }
}

template <class D>
HWY_INLINE hn::TFromD<D> sum_of_lanes(D d, hn::Vec<D> value) {
  return hn::GetLane(hn::SumOfLanes(d, value));
}

/// Covers [0, count) with calls `step<Vectors>(d, at)`, each for `Vectors` whole vectors of type
/// `d` from element `at`. The last call may go over elements again, which is cheaper than masks
/// and never passes the end.
template <int Unroll, class D, class Step>
HWY_INLINE void for_each_vector(D d, int64_t count, const Step& step) {
  constexpr int width = lanes<D>;
  if constexpr (width > 1) {
    using Next = hn::CappedTag<hn::TFromD<D>, (width > 4 ? width / 2 : 1)>;
    if (count < width) return for_each_vector<1>(Next(), count, step);
  }
  int64_t at = 0;
  if constexpr (Unroll > 1) {
    for (; at + Unroll * width <= count; at += Unroll * width) {
      step.template operator()<Unroll>(d, at);
    }
  }
  for (; at < count; at += width) {
    step.template operator()<1>(d, std::min(at, count - width));
  }
}

/// Likewise for a step whose cost is mostly per call: a long remainder is one more call of the full
/// size.
template <int Unroll, class D, class Step>
HWY_INLINE void for_each_vector_evenly(D d, int64_t count, const Step& step) {
  constexpr int chunk = Unroll * lanes<D>;
  int64_t at = 0;
  for (; count >= chunk && count - at > chunk / 2; at += chunk)
    step.template operator()<Unroll>(d, std::min(at, count - chunk));
  if (at >= count) return;
  at = std::max<int64_t>(0, std::min(at, count - lanes<D>));
  for_each_vector<1>(d, count - at, [&]<int>(auto part, int64_t i) HWY_ATTR VOXLANE_INLINED {
    step.template operator()<1>(part, at + i);
  });
}

}  // namespace voxlane::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
