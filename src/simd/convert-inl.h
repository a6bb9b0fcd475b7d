// Copies between tensors of any real type and strides, and scratch memory of float or double.
// Compiled once, so that kernels need no variant per type or layout for what is not their hot loop.

#if defined(VOXLANE_SIMD_CONVERT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_SIMD_CONVERT_INL_H
#undef VOXLANE_SIMD_CONVERT_INL_H
#else
#define VOXLANE_SIMD_CONVERT_INL_H
#endif

#include "core/box.h"
#include "simd/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::simd::HWY_NAMESPACE {

// Both copy the elements that two loops cover. On the scratch side, one loop has a stride of 1; if
// the other's is 4 or less, the gaps that it leaves may be read or overwritten.
template <class Real>
void read_matrix(const void* from, DType dtype, Real* to, Loop rows, Loop columns);
template <class Real>
void write_matrix(const Real* from, void* to, DType dtype, Loop rows, Loop columns,
                  Rounding rounding = Rounding::half_even);

/// One of the boxes is scratch memory of type Real with contiguous rows.
template <class Real>
void read_box(const Box& tensor, const Box& scratch);
template <class Real>
void write_box(const Box& scratch, const Box& tensor, Rounding rounding = Rounding::half_even);

// These keep every bit, of any type, and touch no gap. The types are equal, or int32 and int64.
void move_matrix(const void* from, DType from_type, void* to, DType to_type, Loop rows,
                 Loop columns);
void move_box(const Box& from, const Box& to);

}  // namespace voxlane::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
