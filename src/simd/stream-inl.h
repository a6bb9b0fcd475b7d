// Stores that go around the cache. For a result too large to stay there, they spare reading each
// line before it is overwritten. A task that streams ends with `hwy::FlushStream()`.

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
  constexpr int64_t per_line = cache_line / sizeof(T);
  const auto lead =
      static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(data) % cache_line / sizeof(T));
  const int64_t begin = std::min(lead, count);
  return {begin, begin + (count - begin) / per_line * per_line};
}

/// Fills through the cache but, where the processor can, without reading the lines first.
HWY_INLINE void fill_words(uint64_t word, void* to, int64_t count) {
#if HWY_ARCH_X86_64
  asm volatile("rep stosq" : "+D"(to), "+c"(count) : "a"(word) : "memory");
#else
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(static_cast<uint64_t*>(to) + i, &word, sizeof word);
#endif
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
