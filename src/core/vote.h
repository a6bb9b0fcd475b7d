#pragma once

// The vote on a single stencil, and the operations that it needs beyond those of `core/scalar.h`.

#include "core/dtype.h"
#include "core/scalar.h"

/// As VOXLANE_EACH_TAP, for the corners of a stencil.
#if defined(__CUDACC__) || !defined(NDEBUG)
#define VOXLANE_EACH_CORNER VOXLANE_EACH_TAP
#else
#define VOXLANE_EACH_CORNER _Pragma("GCC unroll 8")
#endif

namespace voxlane::scalar {

// clang-format off
/// The same mask, for the lanes of V.
template <class V> VOXLANE_LANEWISE bool mask_for(bool mask) { return mask; }
template <class V> VOXLANE_LANEWISE bool all_true(bool mask) { return mask; }
template <class V> VOXLANE_LANEWISE V blend_lanes(bool mask, V yes, V no) { return mask ? yes : no; }
// NOLINTNEXTLINE(readability-identifier-naming)
template <class V> VOXLANE_LANEWISE V ShiftLeftSame(V a, int bits) { return a << bits; }
// clang-format on

#include "core/vote-body.h"

}  // namespace voxlane::scalar
