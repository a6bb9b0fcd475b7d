// Bulk stores. Those that stream go around the cache, which for a result too large to stay there
// spares reading each line before it is overwritten. A task that streams ends with
// `hwy::FlushStream()`.

#if defined(VOXLANE_SIMD_STREAM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_SIMD_STREAM_INL_H
#undef VOXLANE_SIMD_STREAM_INL_H
#else
#define VOXLANE_SIMD_STREAM_INL_H
#endif

#include "simd/elements-inl.h"

#include <hwy/cache_control.h>

HWY_BEFORE_NAMESPACE();
namespace voxlane::simd::HWY_NAMESPACE {

/// The part of `count` elements at `data` that is whole cache lines.
template <class T>
HWY_INLINE Range whole_lines(const T* data, int64_t count) {
  VOXLANE_ASSERT(reinterpret_cast<std::uintptr_t>(data) % sizeof(T) == 0);
  constexpr int64_t per_line = cache_line / sizeof(T);
  const auto lead =
      static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(data) % cache_line / sizeof(T));
  const int64_t begin = std::min(lead, count);
  return {begin, begin + (count - begin) / per_line * per_line};
}

/// A fill is long once each of its four streams has a page, the unit that the processor prefetches
/// in.
inline constexpr int64_t long_fill_bytes = int64_t{4} * 4096;

/// `fill_bytes` for a long run of whole quarters.
template <int Period, class D>
HWY_INLINE void fill_long(D d, hn::Vec<D> value, uint8_t* to, int64_t quarter) {
  VOXLANE_ASSERT(quarter % cache_line == 0);
#if HWY_TARGET == HWY_AVX3
  // On these processors, a string store does not first read the lines that it overwrites.
  if constexpr (Period <= sizeof(uint64_t)) {
    const uint64_t word = hn::GetLane(hn::BitCast(hn::Repartition<uint64_t, D>(), value));
    int64_t words = 4 * quarter / int64_t{sizeof word};
    asm volatile("rep stosq" : "+D"(to), "+c"(words) : "a"(word) : "memory");
    return;
  }
#endif
  // Four streams keep more misses in flight than one does, whether that one is a loop or `memset`.
  for (int64_t at = 0; at < quarter; at += cache_line) {
    VOXLANE_UNROLL for (int part = 0; part < 4; ++part) {
      VOXLANE_UNROLL for (int i = 0; i < cache_line; i += lanes<D>)
          hn::StoreU(value, d, to + part * quarter + at + i);
    }
  }
}

/// Repeats a vector, whose bytes have a `Period`, through the cache and over at least its length.
template <int Period, class D>
HWY_INLINE void fill_bytes(D d, hn::Vec<D> value, uint8_t* to, int64_t bytes) {
  VOXLANE_ASSERT(bytes >= lanes<D> && bytes % Period == 0);
  const int64_t quarter = bytes >= long_fill_bytes ? bytes / (4 * cache_line) * cache_line : 0;
  if (quarter > 0) fill_long<Period>(d, value, to, quarter);
  for (int64_t at = 4 * quarter; at < bytes - lanes<D>; at += lanes<D>)
    hn::StoreU(value, d, to + at);
  hn::StoreU(value, d, to + bytes - lanes<D>);
}

template <class Real>
HWY_INLINE void fill_zeros(Real* to, int64_t count) {
  const Narrow<uint8_t> d;
  if (count < long_fill_bytes / int64_t{sizeof(Real)})
    return static_cast<void>(std::fill_n(to, count, 0));
  fill_bytes<1>(d, hn::Zero(d), reinterpret_cast<uint8_t*>(to), count * sizeof(Real));
}

HWY_INLINE void stream_bytes(const void* from, void* to, int64_t bytes) {
  const Wide<uint8_t> d;
  const auto* source = static_cast<const uint8_t*>(from);
  auto* target = static_cast<uint8_t*>(to);
  const Range lines = whole_lines(target, bytes);
  std::memcpy(target, source, lines.begin);
  for (int64_t at = lines.begin; at < lines.end; at += lanes<Wide<uint8_t>>) {
    hn::Stream(hn::LoadU(d, source + at), d, target + at);
  }
  std::memcpy(target + lines.end, source + lines.end, bytes - lines.end);
}

}  // namespace voxlane::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
