#pragma once

// The Highway targets that voxlane builds. Include this before any Highway header.

#include "voxlane/isa.h"

// Every kernel assumes vectors of at least 128 bits, so HWY_SCALAR is never used. Highway avoids
// EMU128 on some compilers for a fault in MulHigh, which no kernel calls.
#define HWY_BROKEN_EMU128 0
#define HWY_WANT_SSSE3 1

#ifdef VOXLANE_WITHOUT_AVX512
#define VOXLANE_X86_TARGETS (HWY_AVX2 | HWY_SSSE3)
#else
#define VOXLANE_X86_TARGETS (HWY_AVX3 | HWY_AVX2 | HWY_SSSE3)
#endif
// Highway 1.0.4 split NEON, and its weakest form is the next bit.
#define VOXLANE_ARM_TARGETS (HWY_NEON | (HWY_NEON << 1))
#define HWY_DISABLED_TARGETS (~(VOXLANE_X86_TARGETS | VOXLANE_ARM_TARGETS | HWY_EMU128))

#if !defined(__x86_64__)
#define HWY_COMPILE_ONLY_STATIC
#endif

/// The address of `function` as compiled for `isa`. For use where HWY_ONCE is true.
#define VOXLANE_CHOOSE(isa, function)                                \
  ::voxlane::simd::choose<decltype(&HWY_STATIC_DISPATCH(function))>( \
      isa, &HWY_STATIC_DISPATCH(function), HWY_CHOOSE_AVX2(function), HWY_CHOOSE_AVX3(function))

namespace voxlane::simd {

template <class Function>
Function choose(Isa isa, Function baseline, Function avx2, Function avx512) {
  if (isa == Isa::avx512 && avx512 != nullptr) return avx512;
  if (isa >= Isa::avx2 && avx2 != nullptr) return avx2;
  return baseline;
}

}  // namespace voxlane::simd
