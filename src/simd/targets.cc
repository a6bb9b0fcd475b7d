#include "simd/targets.h"

#include <hwy/detect_targets.h>

namespace voxlane::simd {

// The compiler's own detection keeps Highway a header-only dependency.
std::vector<Isa> runnable_isas() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("ssse3")) return {};
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    return {Isa::fallback};
  }
#if HWY_TARGETS & HWY_AVX3
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
    return {Isa::fallback, Isa::avx2, Isa::avx512};
  }
#endif
  return {Isa::fallback, Isa::avx2};
#elif HWY_STATIC_TARGET == HWY_EMU128
  return {Isa::fallback};
#else
  return {Isa::neon};
#endif
}

}  // namespace voxlane::simd
