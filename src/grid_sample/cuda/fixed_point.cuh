#pragma once

// Sums whose bits do not depend on the order of their terms: integers, which atomics add exactly.
//
// Each (n, c) plane is scaled by a power of two, chosen from the sum of its |gradient| so that no
// sum can overflow. Terms are multiples of 4, which leaves the two low bits to record that +inf or
// -inf arrived; NaN sets both. float64 has a second word for what the first one rounds away.

#include "cuda/elements.cuh"

namespace voxlane::cuda {

template <class Real, class Index>
struct FixedPoint {
  static constexpr int words = std::is_same_v<Real, double> ? 2 : 1;

  int64_t* sums;
  /// From a sum's first word to its second.
  Index second_word;
  /// The |weights| of one point add up to less than 2^gain_bits.
  int gain_bits;
  /// How much finer the second word is than the first.
  int fine_bits;

  /// `magnitude` is the sum of a plane's finite |gradient|. Scaled, with the gain and the two low
  /// bits, it stays below 2^62, which leaves room for the rounding of every term.
  VOXLANE_BODY int exponent(double magnitude) const {
    if (magnitude == 0) return 0;
    // Where finite terms overflowed, there were at most 2^56 of them.
    return 59 - gain_bits - (std::isfinite(magnitude) ? std::ilogb(magnitude) : 1024 + 56);
  }

  /// For a finite term that has been scaled.
  VOXLANE_BODY void add(Real term, Index at) const {
    const auto whole = static_cast<int64_t>(std::llrint(term));
    if (whole != 0) atomic_add(sums + at, whole * 4);
    if constexpr (words == 2) {
      const Real rest = (term - std::rint(term)) * static_cast<Real>(int64_t{1} << fine_bits);
      if (rest != 0) atomic_add(sums + at + second_word, std::llrint(rest));
    }
  }

  VOXLANE_BODY void add_non_finite(Real term, Index at) const {
    atomic_or(sums + at, term > 0 ? plus_infinity : (term < 0 ? minus_infinity : both));
  }

  /// Returns a sum, and leaves zero in its place.
  VOXLANE_BODY Real take(Index at, int scale) const {
    const int64_t word = sums[at];
    if (word != 0) sums[at] = 0;
    auto value = static_cast<Real>(word >> 2);
    if constexpr (words == 2) {
      value += std::ldexp(static_cast<Real>(sums[at + second_word]), -fine_bits);
      sums[at + second_word] = 0;
    }
    const int64_t met = word & both;
    if (met == 0) return std::ldexp(value, -scale);
    return met == both ? NAN : (met == plus_infinity ? INFINITY : -INFINITY);
  }

  enum Met : std::uint8_t { plus_infinity = 1, minus_infinity = 2, both = 3 };
};

}  // namespace voxlane::cuda
