#pragma once

// All that a kernel's body does differently on a device and on the host, where the tests run it.

#include <bit>
#include <cmath>
#include <cstring>

#include "core/dtype.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define VOXLANE_BODY __host__ __device__ __forceinline__
#else
#define VOXLANE_BODY inline
#endif

#ifdef __CUDA_ARCH__
#define VOXLANE_PRAGMA(text) _Pragma(#text)
#else
#define VOXLANE_PRAGMA(text)
#endif
#define VOXLANE_UNROLLED VOXLANE_PRAGMA(unroll)
#define VOXLANE_UNROLLED_BY(count) VOXLANE_PRAGMA(unroll(count))

namespace voxlane::cuda {

using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

/// Whether this is the code for sm_75.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool for_turing = true;
#else
constexpr bool for_turing = false;
#endif

/// What one instruction loads or stores.
template <int Size>
struct alignas(Size) Word {
  using Part = std::conditional_t<Size == 1, std::uint8_t,
                                  std::conditional_t<Size == 2, uint16_t, uint32_t>>;
  Part parts[Size / sizeof(Part)];
};

/// For memory that the kernel does not write, so that loads may pass stores.
template <int Size>
VOXLANE_BODY Word<Size> read_word(const Word<Size>* from) {
#ifdef __CUDA_ARCH__
  if constexpr (Size == 16) {
    const uint4 word = __ldg(reinterpret_cast<const uint4*>(from));
    return {word.x, word.y, word.z, word.w};
  } else if constexpr (Size == 8) {
    const uint2 word = __ldg(reinterpret_cast<const uint2*>(from));
    return {word.x, word.y};
  } else {
    return {__ldg(from->parts)};
  }
#else
  return *from;
#endif
}

VOXLANE_BODY uint32_t high_product(uint32_t a, uint32_t b) {
#ifdef __CUDA_ARCH__
  return __umulhi(a, b);
#else
  return static_cast<uint32_t>(uint64_t{a} * b >> 32);
#endif
}

VOXLANE_BODY uint64_t high_product(uint64_t a, uint64_t b) {
#ifdef __CUDA_ARCH__
  return __umul64hi(a, b);
#else
  return static_cast<uint64_t>(__uint128_t{a} * b >> 64);
#endif
}

/// Of a word that is not 0.
VOXLANE_BODY int lowest_bit(uint64_t word) {
#ifdef __CUDA_ARCH__
  return __ffsll(static_cast<long long>(word)) - 1;
#else
  return std::countr_zero(word);
#endif
}

// On the host, threads take turns.

VOXLANE_BODY void atomic_add(int64_t* to, int64_t value) {
#ifdef __CUDA_ARCH__
  atomicAdd(reinterpret_cast<unsigned long long*>(to), static_cast<unsigned long long>(value));
#else
  *to += value;
#endif
}

VOXLANE_BODY void atomic_or(int64_t* to, int64_t bits) {
#ifdef __CUDA_ARCH__
  atomicOr(reinterpret_cast<unsigned long long*>(to), static_cast<unsigned long long>(bits));
#else
  *to |= bits;
#endif
}

VOXLANE_BODY float widen(float value) { return value; }
VOXLANE_BODY double widen(double value) { return value; }

VOXLANE_BODY float widen(BFloat16 value) {
#ifdef __CUDA_ARCH__
  return __bfloat162float(__ushort_as_bfloat16(value.bits));
#else
  return std::bit_cast<float>(uint32_t{value.bits} << 16);
#endif
}

VOXLANE_BODY float widen(Float16 value) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(value.bits));
#else
  const uint32_t size = value.bits & 0x7fffU;
  const float special = size == 0x7c00 ? INFINITY : NAN;
  const float result = size >= 0x7c00 ? special : std::bit_cast<float>(size << 13) * 0x1p112F;
  return size == value.bits ? result : -result;
#endif
}

VOXLANE_BODY BFloat16 to_bfloat16(float value) {
#ifdef __CUDA_ARCH__
  return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
#else
  const auto bits = std::bit_cast<uint32_t>(value);
  return {
      static_cast<uint16_t>(std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

VOXLANE_BODY Float16 to_float16(float value) {
#ifdef __CUDA_ARCH__
  return {__half_as_ushort(__float2half_rn(value))};
#else
  if (std::isnan(value)) return {0x7fff};
  const float size = std::min(std::abs(value), 65536.0F);
  const int exponent = std::max(std::ilogb(size), -14);
  const auto bits = std::lrint(std::ldexp(size, 10 - exponent)) + ((exponent + 14) << 10);
  return {static_cast<uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0))};
#endif
}

}  // namespace voxlane::cuda
