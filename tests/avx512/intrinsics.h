#pragma once

// The AVX-512 instructions that Clang cannot lower by itself, lane by lane: see lower.py. Those
// with a mask and a rounding mode are only ever given all lanes and the default.

#include <immintrin.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>

namespace voxlane::emulated {

template <class T>
T lane(const void* vector, int index = 0) {
  return static_cast<const T*>(vector)[index];
}

template <int Lanes, class Function>
void fill(void* result, const Function& of_lane) {
  for (int i = 0; i < Lanes; ++i) static_cast<decltype(of_lane(0))*>(result)[i] = of_lane(i);
}

/// Saturates each 128-bit block of `a`, then that of `b`.
template <class From, class To>
void pack(void* result, const void* a, const void* b) {
  constexpr int block = 16 / sizeof(From);
  fill<8 * block>(result, [=](int i) {
    const From value = lane<From>(i / block % 2 == 0 ? a : b, i / block / 2 * block + i % block);
    using Limits = std::numeric_limits<To>;
    return static_cast<To>(std::clamp<From>(value, Limits::min(), Limits::max()));
  });
}

template <class Word, int Lanes>
void permute(void* result, const void* low, const void* indices, const void* high) {
  fill<Lanes>(result, [=](int i) {
    const auto index = static_cast<int>(lane<Word>(indices, i) % (2 * Lanes));
    return lane<Word>(index < Lanes ? low : high, index % Lanes);
  });
}

/// Highway asks for both kinds of NaN or neither, and for both infinities or neither.
template <class Real, int Lanes>
void classify(void* result, const void* values, const void* classes) {
  const int asked = lane<int>(classes);
  if ((asked & ~0x99) != 0) __builtin_trap();
  std::uint16_t bits = 0;
  for (int i = 0; i < Lanes; ++i) {
    const Real value = lane<Real>(values, i);
    if ((std::isnan(value) && (asked & 0x81) != 0) || (std::isinf(value) && (asked & 0x18) != 0))
      bits |= 1 << i;
  }
  *static_cast<std::uint16_t*>(result) = bits;
}

/// Where they tie, or either is NaN, the result is `b`.
template <class Real, class Wins>
void choose(void* result, const void* a, const void* b, Wins wins) {
  fill<64 / sizeof(Real)>(result, [=](int i) {
    return lane<Real>(wins(lane<Real>(a, i), lane<Real>(b, i)) ? a : b, i);
  });
}

/// The kernels never round up.
template <class Real>
void round_to_whole(void* result, const void* values, const void* mode) {
  const int direction = lane<int>(mode) & ~_MM_FROUND_NO_EXC;
  fill<64 / sizeof(Real)>(result, [=](int i) {
    const Real value = lane<Real>(values, i);
    switch (direction) {
      case _MM_FROUND_TO_NEAREST_INT: return std::nearbyint(value);
      case _MM_FROUND_TO_NEG_INF: return std::floor(value);
      case _MM_FROUND_TO_ZERO: return std::trunc(value);
      default: __builtin_trap();
    }
  });
}

using In = const void*;

/// Any function of three bits, given by its truth table.
template <int Lanes>
void look_up(void* out, In a, In b, In c, In table) {
  fill<Lanes>(out, [=](int i) {
    std::uint32_t bits = 0;
    for (int row = 0; row < 8; ++row) {
      const auto agrees = [=](In vector, int bit) {
        return lane<std::uint32_t>(vector, i) ^ ((row & bit) != 0 ? 0U : ~0U);
      };
      if ((lane<int>(table) >> row & 1) != 0) bits |= agrees(a, 4) & agrees(b, 2) & agrees(c, 1);
    }
    return bits;
  });
}

#define VOXLANE_EMULATE(name, ...) \
  extern "C" [[gnu::used]] inline void emulated_##name(void* out, __VA_ARGS__)

VOXLANE_EMULATE(packssdw_512, In a, In b) { pack<std::int32_t, std::int16_t>(out, a, b); }
VOXLANE_EMULATE(packusdw_512, In a, In b) { pack<std::int32_t, std::uint16_t>(out, a, b); }
VOXLANE_EMULATE(packsswb_512, In a, In b) { pack<std::int16_t, std::int8_t>(out, a, b); }
VOXLANE_EMULATE(packuswb_512, In a, In b) { pack<std::int16_t, std::uint8_t>(out, a, b); }
VOXLANE_EMULATE(permvar_df_256, In a, In at) { permute<std::uint64_t, 4>(out, a, at, a); }
VOXLANE_EMULATE(permvar_df_512, In a, In at) { permute<std::uint64_t, 8>(out, a, at, a); }
VOXLANE_EMULATE(permvar_sf_512, In a, In at) { permute<std::uint32_t, 16>(out, a, at, a); }
VOXLANE_EMULATE(permvar_di_512, In a, In at) { permute<std::uint64_t, 8>(out, a, at, a); }
VOXLANE_EMULATE(permvar_si_512, In a, In at) { permute<std::uint32_t, 16>(out, a, at, a); }
VOXLANE_EMULATE(vpermi2var_d_256, In a, In at, In b) { permute<std::uint32_t, 8>(out, a, at, b); }
VOXLANE_EMULATE(vpermi2var_hi_512, In a, In at, In b) { permute<std::uint16_t, 32>(out, a, at, b); }
VOXLANE_EMULATE(vpermi2var_pd_256, In a, In at, In b) { permute<std::uint64_t, 4>(out, a, at, b); }
VOXLANE_EMULATE(vpermi2var_pd_512, In a, In at, In b) { permute<std::uint64_t, 8>(out, a, at, b); }
VOXLANE_EMULATE(vpermi2var_ps_512, In a, In at, In b) { permute<std::uint32_t, 16>(out, a, at, b); }
VOXLANE_EMULATE(vpermi2var_ps_256, In a, In at, In b) { permute<std::uint32_t, 8>(out, a, at, b); }
VOXLANE_EMULATE(fpclass_ps_128, In a, In classes) { classify<float, 4>(out, a, classes); }
VOXLANE_EMULATE(fpclass_ps_256, In a, In classes) { classify<float, 8>(out, a, classes); }
VOXLANE_EMULATE(fpclass_ps_512, In a, In classes) { classify<float, 16>(out, a, classes); }
VOXLANE_EMULATE(fpclass_pd_128, In a, In classes) { classify<double, 2>(out, a, classes); }
VOXLANE_EMULATE(fpclass_pd_256, In a, In classes) { classify<double, 4>(out, a, classes); }
VOXLANE_EMULATE(fpclass_pd_512, In a, In classes) { classify<double, 8>(out, a, classes); }

VOXLANE_EMULATE(min_ps_512, In a, In b, In /*rounding*/) { choose<float>(out, a, b, std::less()); }
VOXLANE_EMULATE(min_pd_512, In a, In b, In /*rounding*/) { choose<double>(out, a, b, std::less()); }
VOXLANE_EMULATE(max_ps_512, In a, In b, In /*rounding*/) {
  choose<float>(out, a, b, std::greater());
}
VOXLANE_EMULATE(max_pd_512, In a, In b, In /*rounding*/) {
  choose<double>(out, a, b, std::greater());
}
VOXLANE_EMULATE(mask_rndscale_ps_512, In a, In mode, In /*masked*/, In /*mask*/, In /*rounding*/) {
  round_to_whole<float>(out, a, mode);
}
VOXLANE_EMULATE(mask_rndscale_pd_512, In a, In mode, In /*masked*/, In /*mask*/, In /*rounding*/) {
  round_to_whole<double>(out, a, mode);
}
VOXLANE_EMULATE(mask_cvtps2dq_512, In a, In /*masked*/, In /*mask*/, In /*rounding*/) {
  fill<16>(out, [=](int i) { return _mm_cvtss_si32(_mm_set_ss(lane<float>(a, i))); });
}
VOXLANE_EMULATE(mask_cvttps2dq_512, In a, In /*masked*/, In /*mask*/, In /*rounding*/) {
  fill<16>(out, [=](int i) { return _mm_cvttss_si32(_mm_set_ss(lane<float>(a, i))); });
}
VOXLANE_EMULATE(mask_cvttpd2dq_512, In a, In /*masked*/, In /*mask*/, In /*rounding*/) {
  fill<8>(out, [=](int i) { return _mm_cvttsd_si32(_mm_set_sd(lane<double>(a, i))); });
}
VOXLANE_EMULATE(mask_cvtpd2ps_512, In a, In /*masked*/, In /*mask*/, In /*rounding*/) {
  fill<8>(out, [=](int i) { return static_cast<float>(lane<double>(a, i)); });
}
VOXLANE_EMULATE(mask_vcvtps2ph_512, In a, In /*rounding*/, In /*masked*/, In /*mask*/) {
  fill<16>(out, [=](int i) {
    const __m128i half = _mm_cvtps_ph(_mm_set_ss(lane<float>(a, i)), _MM_FROUND_TO_NEAREST_INT);
    return static_cast<std::uint16_t>(_mm_cvtsi128_si32(half));
  });
}
VOXLANE_EMULATE(pternlog_d_128, In a, In b, In c, In table) { look_up<4>(out, a, b, c, table); }
VOXLANE_EMULATE(pternlog_d_256, In a, In b, In c, In table) { look_up<8>(out, a, b, c, table); }
VOXLANE_EMULATE(pternlog_d_512, In a, In b, In c, In table) { look_up<16>(out, a, b, c, table); }
VOXLANE_EMULATE(pternlog_q_128, In a, In b, In c, In table) { look_up<4>(out, a, b, c, table); }
VOXLANE_EMULATE(pternlog_q_256, In a, In b, In c, In table) { look_up<8>(out, a, b, c, table); }
VOXLANE_EMULATE(psra_d_512, In a, In count) {
  const auto bits = std::min<std::uint64_t>(lane<std::uint64_t>(count), 31);
  fill<16>(out, [=](int i) { return lane<std::int32_t>(a, i) >> bits; });
}
VOXLANE_EMULATE(psll_q_512, In a, In count) {
  const auto bits = lane<std::uint64_t>(count);
  fill<8>(out, [=](int i) { return bits < 64 ? lane<std::uint64_t>(a, i) << bits : 0; });
}

#undef VOXLANE_EMULATE

}  // namespace voxlane::emulated
