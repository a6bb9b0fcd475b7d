#pragma once

// Highway's operations for a single number. Maths that is written with them, in a `-body.h` file,
// serves a vector on the CPU, a table in a plan and a thread on a GPU, and rounds alike on all.

#include <cmath>

#ifdef __CUDACC__
#define VOXLANE_LANEWISE __host__ __device__ __forceinline__
#else
#define VOXLANE_LANEWISE inline __attribute__((always_inline))
#endif

/// Before a loop over taps, which stay in registers only if it is unrolled.
#if defined(__CUDA_ARCH__)
#define VOXLANE_EACH_TAP _Pragma("unroll")
#elif defined(__CUDACC__) || !defined(NDEBUG)
#define VOXLANE_EACH_TAP
#else
#define VOXLANE_EACH_TAP _Pragma("GCC unroll 6")
#endif

namespace voxlane::scalar {

template <class V>
using LaneOf = V;

template <class V, class Number>
VOXLANE_LANEWISE V splat(Number value) {
  return static_cast<V>(value);
}

// clang-format off
// NOLINTBEGIN(readability-identifier-naming)
VOXLANE_LANEWISE bool And(bool a, bool b) { return a && b; }
VOXLANE_LANEWISE bool Or(bool a, bool b) { return a || b; }
VOXLANE_LANEWISE bool Not(bool a) { return !a; }
template <class V> VOXLANE_LANEWISE bool IsNaN(V a) { return std::isnan(a); }
template <class V> VOXLANE_LANEWISE bool IsFinite(V a) { return std::isfinite(a); }
template <class V> VOXLANE_LANEWISE V IfThenElse(bool mask, V yes, V no) { return mask ? yes : no; }
template <class V> VOXLANE_LANEWISE V IfThenElseZero(bool mask, V yes) { return mask ? yes : 0; }
template <class V> VOXLANE_LANEWISE V IfThenZeroElse(bool mask, V no) { return mask ? 0 : no; }
template <class V> VOXLANE_LANEWISE V Abs(V a) { return std::abs(a); }
template <class V> VOXLANE_LANEWISE V Floor(V a) { return std::floor(a); }
template <class V> VOXLANE_LANEWISE V Round(V a) { return std::rint(a); }
template <class V> VOXLANE_LANEWISE V Min(V a, V b) { return std::fmin(a, b); }
template <class V> VOXLANE_LANEWISE V Max(V a, V b) { return std::fmax(a, b); }
template <class V> VOXLANE_LANEWISE V CopySign(V size, V sign) { return std::copysign(size, sign); }
template <class V> VOXLANE_LANEWISE V MulAdd(V a, V b, V c) { return std::fma(a, b, c); }
template <class V> VOXLANE_LANEWISE V NegMulAdd(V a, V b, V c) { return std::fma(-a, b, c); }
// NOLINTEND(readability-identifier-naming)
// clang-format on

}  // namespace voxlane::scalar
