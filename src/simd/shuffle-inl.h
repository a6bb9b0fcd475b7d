// Transposes in registers, and gathers built from plain loads, which beat the gather instruction on
// AMD, on Intel since Downfall, and where there is none.

#if defined(VOXLANE_SIMD_SHUFFLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_SIMD_SHUFFLE_INL_H
#undef VOXLANE_SIMD_SHUFFLE_INL_H
#else
#define VOXLANE_SIMD_SHUFFLE_INL_H
#endif

#include <cstdlib>

#include "core/loop_nest.h"
#include "simd/elements-inl.h"
#include "simd/lookahead.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::simd::HWY_NAMESPACE {

template <class D>
inline constexpr int block_lanes = 16 / sizeof(hn::TFromD<D>);

/// A square of 256-bit vectors of narrower elements would not fit the registers. One of 512 bits is
/// no faster, and slower where its rows are not aligned.
template <class T>
using Square = std::conditional_t<sizeof(T) >= 4, Narrow<T>, hn::Full128<T>>;

/// Transposes the square that `rows[0, block_lanes)` form within each 128-bit block.
template <class D>
HWY_INLINE void transpose_blocks(D d, hn::Vec<D>* rows) {
  constexpr int side = block_lanes<D>;
  VOXLANE_UNROLL for (int round = 1; round < side; round += round) {
    hn::Vec<D> mixed[side];
    VOXLANE_UNROLL for (int i = 0; i < side / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, rows[i], rows[i + side / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, rows[i], rows[i + side / 2]);
    }
    VOXLANE_UNROLL for (int i = 0; i < side; ++i) rows[i] = mixed[i];
  }
}

/// The vector whose 128-bit block from lane `first` on is `block(tag, first)`.
template <class D, class Block>
HWY_INLINE hn::Vec<D> from_blocks(D d, const Block& block) {
  if constexpr (lanes<D> == block_lanes<D>) {
    return block(d, 0);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, block(half, block_lanes<D>), block(half, 0));
  }
}

/// Loads a square of elements whose rows are `pitch` apart, one column to a vector.
template <class D, class T>
HWY_INLINE void load_transposed(D d, const T* from, int64_t pitch, hn::Vec<D>* columns) {
  constexpr int side = block_lanes<D>;
  VOXLANE_UNROLL for (int row = 0; row < side; ++row) {
    const T* upper = from + row * pitch;
    if constexpr (lanes<D> == side) {
      columns[row] = load(d, upper);
    } else if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
      // Loading halves spares the shuffles across blocks.
      const hn::Half<D> half;
      const T* lower = upper + side * pitch;
      columns[row] = hn::Combine(d, load(half, lower), load(half, upper));
      columns[row + side] = hn::Combine(d, load(half, lower + side), load(half, upper + side));
    } else {
      const auto top = load(d, upper);
      const auto bottom = load(d, upper + side * pitch);
      columns[row] = hn::ConcatLowerLower(d, bottom, top);
      columns[row + side] = hn::ConcatUpperUpper(d, bottom, top);
    }
  }
  VOXLANE_UNROLL for (int first = 0; first < lanes<D>; first += side) {
    transpose_blocks(d, columns + first);
  }
}

/// Neighbouring squares lie in the same cache lines, and by their `index` take turns on the rows.
template <int Side, class T>
HWY_INLINE void prefetch_square(const T* first, int64_t pitch, uint64_t index, int64_t ahead) {
  constexpr int turns = std::min<int>(cache_line / (Side * sizeof(T)), Side);
  const int64_t start = ahead + static_cast<int64_t>(index % turns) * pitch;
  VOXLANE_UNROLL for (int row = 0; row < Side; row += turns)
      prefetch(first, (start + row * pitch) * int64_t{sizeof(T)});
}

/// Copies a matrix of at least one vector each way. `read` is the loop that is contiguous in the
/// source, and `written` the one that is contiguous in the target. If it `Prefetches`, that is
/// the matrix `ahead` elements on.
template <bool Prefetches = false, class D, class From, class To>
void transpose(D d, const From* from, To* to, Loop read, Loop written, Offsets ahead = {}) {
  constexpr int side = lanes<D>;
  VOXLANE_ASSERT(read.extent >= side && written.extent >= side);
  VOXLANE_ASSERT(read.from == 1 && written.to == 1);
  const auto square = [=](int64_t r, int64_t w) HWY_ATTR VOXLANE_INLINED {
    r = std::min(r, read.extent - side);
    w = std::min(w, written.extent - side);
    if constexpr (Prefetches) {
      prefetch_square<side>(from + w * written.from + r, written.from, r / side, ahead.from);
      prefetch_square<side>(to + r * read.to + w, read.to, w / side, ahead.to);
    }
    hn::Vec<D> columns[side];
    load_transposed(d, from + w * written.from + r, written.from, columns);
    To* row = to + r * read.to + w;
    VOXLANE_UNROLL for (int i = 0; i < side; ++i, row += read.to) store(columns[i], d, row);
  };
  // Finish the rows that lie far apart: they may all fall into one set of the cache.
  if (std::abs(written.from) >= std::abs(read.to)) {
    for (int64_t w = 0; w < written.extent; w += side) {
      for (int64_t r = 0; r < read.extent; r += side) square(r, w);
    }
  } else {
    for (int64_t r = 0; r < read.extent; r += side) {
      for (int64_t w = 0; w < written.extent; w += side) square(r, w);
    }
  }
}

/// `Count` vectors, from elements that take turns among them.
template <int Count, class D>
HWY_INLINE void load_interleaved(D d, const hn::TFromD<D>* from, hn::Vec<D>* v) {
  if constexpr (Count == 2) hn::LoadInterleaved2(d, from, v[0], v[1]);
  if constexpr (Count == 3) hn::LoadInterleaved3(d, from, v[0], v[1], v[2]);
  if constexpr (Count == 4) hn::LoadInterleaved4(d, from, v[0], v[1], v[2], v[3]);
}

template <int Count, class D>
HWY_INLINE void store_interleaved(const hn::Vec<D>* v, D d, hn::TFromD<D>* to) {
  if constexpr (Count == 1) hn::StoreU(v[0], d, to);
  if constexpr (Count == 2) hn::StoreInterleaved2(v[0], v[1], d, to);
  if constexpr (Count == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, to);
  if constexpr (Count == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, to);
}

/// Lane i is the sum of the lanes of `rows[i]`, which it overwrites.
template <class D>
HWY_INLINE hn::Vec<D> sum_each(D d, hn::Vec<D>* rows) {
  constexpr int side = block_lanes<D>;
  if constexpr (side < lanes<D>) {
    constexpr int half = lanes<D> / 2;
    VOXLANE_UNROLL for (int i = 0; i < half; ++i) {
      rows[i] = hn::Add(hn::ConcatUpperLower(d, rows[i + half], rows[i]),
                        hn::ConcatLowerUpper(d, rows[i + half], rows[i]));
    }
  }
  if constexpr (lanes<D> == 4 * side) {
    VOXLANE_UNROLL for (int i = 0; i < side; ++i) {
      rows[i] = hn::Add(hn::OddEvenBlocks(rows[i + side], rows[i]),
                        hn::SwapAdjacentBlocks(hn::OddEvenBlocks(rows[i], rows[i + side])));
    }
  }
  transpose_blocks(d, rows);
  const auto sum = hn::Add(rows[0], rows[1]);
  if constexpr (side == 2) {
    return sum;
  } else {
    return hn::Add(sum, hn::Add(rows[2], rows[3]));
  }
}

/// The even (0) or odd (1) float lanes of `low`, then of `high`, within each 128-bit block.
template <int Parity, class D>
HWY_INLINE hn::Vec<D> alternate_lanes(D d, hn::Vec<D> low, hn::Vec<D> high) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  // Highway's ConcatEven also crosses blocks, for a second and slower shuffle.
  if constexpr (lanes<D> == 8) {
    return hn::Vec<D>{_mm256_shuffle_ps(low.raw, high.raw, Parity == 0 ? 0x88 : 0xdd)};
  }
#endif
  return Parity == 0 ? hn::ConcatEven(d, high, low) : hn::ConcatOdd(d, high, low);
}

/// The even and the odd ones of two vectors' worth of elements.
template <class D, class T>
HWY_INLINE void load_alternate(D d, const T* from, hn::Vec<D>* out) {
  if constexpr (lanes<D> == 8 && block_lanes<D> == 4) {
    // Loading blocks spares the shuffles across them.
    const auto blocks = [&](int first) HWY_ATTR VOXLANE_INLINED {
      return from_blocks(
          d, [&](auto tag, int at) HWY_ATTR { return load(tag, from + first + 2 * at); });
    };
    const auto low = blocks(0);
    const auto high = blocks(4);
    out[0] = alternate_lanes<0>(d, low, high);
    out[1] = alternate_lanes<1>(d, low, high);
  } else {
    const auto low = load(d, from);
    const auto high = load(d, from + lanes<D>);
    out[0] = hn::ConcatEven(d, high, low);
    out[1] = hn::ConcatOdd(d, high, low);
  }
}

/// Of eight float lanes: what takes `alternate_lanes` to the order of ConcatEven.
template <class D>
HWY_INLINE hn::Vec<D> swap_middle_pairs(D d, hn::Vec<D> value) {
  alignas(32) static constexpr int32_t order[] = {0, 1, 4, 5, 2, 3, 6, 7};
  return hn::TableLookupLanes(value, hn::SetTableIndices(d, order));
}

template <class Word>
HWY_INLINE Word read_word(const void* from) {
  Word word;
  std::memcpy(&word, from, sizeof word);
  return word;
}

/// A block of the eight bytes at `low` and the eight at `high`.
template <class D>
HWY_INLINE hn::Vec<D> load_halves(D d, const void* low, const void* high) {
  const hn::Repartition<double, D> pair;
#if HWY_ARCH_X86
  // GCC does not fold the second load into the shuffle by itself.
  const __m128 first = _mm_castsi128_ps(_mm_loadl_epi64(static_cast<const __m128i*>(low)));
  const hn::Vec128<float> both{_mm_loadh_pi(first, static_cast<const __m64*>(high))};
  return hn::BitCast(d, hn::BitCast(pair, both));
#else
  return hn::BitCast(d, hn::InterleaveLower(pair, hn::Set(pair, read_word<double>(low)),
                                            hn::Set(pair, read_word<double>(high))));
#endif
}

/// A vector of the Word at each lane's address.
template <class D, class Address>
HWY_INLINE hn::Vec<D> load_words(D d, const Address& address) {
  using Word = hn::TFromD<D>;
  if constexpr (block_lanes<D> < lanes<D>) {
    return from_blocks(d, [&](auto tag, int first) HWY_ATTR {
      return load_words(tag, [&](int i) HWY_ATTR { return address(first + i); });
    });
  } else {
    auto words = hn::Set(d, read_word<Word>(address(0)));
    VOXLANE_UNROLL for (int i = 1; i < lanes<D>; ++i) words =
        hn::InsertLane(words, i, read_word<Word>(address(i)));
    return words;
  }
}

/// Element `Index` of the `Count` Ts that are packed in each 32-bit lane, below zeros.
template <class T, int Index, int Count, class D>
HWY_INLINE hn::Vec<D> unpack(D d, hn::Vec<D> words) {
  const hn::RebindToSigned<D> di;
  const hn::RebindToUnsigned<D> du;
  constexpr int bits = 8 * sizeof(T);
  const auto top = hn::ShiftLeft<32 - bits*(Index + 1)>(hn::BitCast(du, words));
  if constexpr (std::is_same_v<T, float>) {
    return words;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return hn::BitCast(d, Index == 0 ? top : hn::And(top, hn::Set(du, 0xffff0000)));
  } else if constexpr (std::is_signed_v<T>) {
    return hn::ConvertTo(d, hn::ShiftRight<32 - bits>(hn::BitCast(di, top)));
  } else if constexpr (std::is_unsigned_v<T>) {
    auto value = hn::BitCast(du, words);
    if constexpr (Index > 0) value = hn::ShiftRight<bits * Index>(value);
    if constexpr (Index + 1 < Count) value = hn::And(value, hn::Set(du, (1U << bits) - 1));
    return hn::ConvertTo(d, hn::BitCast(di, value));
  } else {
    const auto low = hn::BitCast(di, hn::ShiftRight<16>(top));
    return from_float16(d, hn::DemoteTo(hn::Rebind<uint16_t, D>(), low));
  }
}

/// Lane i of `out[k]` is `base[offsets[i] + k]`, for k below Count (1, 2 or 4): one load per lane
/// fetches all of its neighbours.
template <int Count, class D, class T, class Index>
HWY_INLINE void gather_runs(D d, const T* base, const Index* offsets, hn::Vec<D>* out) {
  using Lane = hn::TFromD<D>;
  constexpr int size = Count * sizeof(T);
  constexpr int per_word = Count * static_cast<int>(sizeof(Lane)) / size;
  const auto run = [&](int lane) HWY_ATTR { return base + offsets[lane]; };

  if constexpr (sizeof(hn::Vec<D>) > 32) {
    const Narrow<Lane> half;
    hn::Vec<Narrow<Lane>> lower[Count];
    hn::Vec<Narrow<Lane>> upper[Count];
    gather_runs<Count>(half, base, offsets, lower);
    gather_runs<Count>(half, base, offsets + lanes<D> / 2, upper);
    VOXLANE_UNROLL for (int k = 0; k < Count; ++k) out[k] = hn::Combine(d, upper[k], lower[k]);
  } else if constexpr (size > 16) {
    gather_runs<Count / 2>(d, base, offsets, out);
    gather_runs<Count / 2>(d, base + Count / 2, offsets, out + Count / 2);
  } else if constexpr (size == 16) {
    VOXLANE_UNROLL for (int i = 0; i < Count; ++i) {
      out[i] = from_blocks(d, [&](auto tag, int at) HWY_ATTR { return load(tag, run(at + i)); });
    }
    transpose_blocks(d, out);
  } else if constexpr (std::is_same_v<T, Float16> && Count > 1 && lanes<D> == 8) {
    // Converting a block makes two, so load each in the order that the shuffles after it expect.
    const hn::Rebind<uint16_t, D> bits;
    if constexpr (Count == 4) {
      VOXLANE_UNROLL for (int i = 0; i < 4; ++i) {
        out[i] = from_float16(d, load_halves(bits, run(i), run(i + 4)));
      }
      transpose_blocks(d, out);
    } else {
      const auto pairs = [&](int first) HWY_ATTR VOXLANE_INLINED {
        const auto words = load_words(hn::Full128<uint32_t>(), [&](int i) HWY_ATTR {
          return run(first + i % 2 + i / 2 * 4);
        });
        return from_float16(d, hn::BitCast(bits, words));
      };
      const auto low = pairs(0);
      const auto high = pairs(2);
      out[0] = alternate_lanes<0>(d, low, high);
      out[1] = alternate_lanes<1>(d, low, high);
    }
  } else if constexpr (sizeof(Lane) == 8) {
    out[0] = from_blocks(
        d, [&](auto tag, int at) HWY_ATTR { return load_halves(tag, run(at), run(at + 1)); });
  } else {
    hn::Vec<D> words[2];
    if constexpr (size == 8) {
      const auto low = from_blocks(
          d, [&](auto tag, int at) HWY_ATTR { return load_halves(tag, run(at), run(at + 1)); });
      const auto high = from_blocks(
          d, [&](auto tag, int at) HWY_ATTR { return load_halves(tag, run(at + 2), run(at + 3)); });
      words[0] = alternate_lanes<0>(d, low, high);
      words[1] = alternate_lanes<1>(d, low, high);
    } else if constexpr (size == 4) {
      words[0] = from_blocks(d, [&](auto tag, int at) HWY_ATTR {
        return hn::BitCast(
            tag, load_words(hn::Full128<uint32_t>(), [&](int i) HWY_ATTR { return run(at + i); }));
      });
    } else {
      const hn::Rebind<std::conditional_t<size == 1, uint8_t, uint16_t>, D> narrow;
      words[0] = hn::BitCast(d, hn::PromoteTo(hn::RebindToSigned<D>(), load_words(narrow, run)));
    }
    constexpr int packed = std::min(Count, per_word);
    out[0] = unpack<T, 0, packed>(d, words[0]);
    if constexpr (Count > 1) out[1] = unpack<T, 1 % per_word, packed>(d, words[1 / per_word]);
    if constexpr (Count > 2) {
      out[2] = unpack<T, 2 % per_word, packed>(d, words[2 / per_word]);
      out[3] = unpack<T, 3 % per_word, packed>(d, words[3 / per_word]);
    }
  }
}

#if HWY_TARGET == HWY_AVX3

// Highway 1.0.3 has no lookup under a mask, and asserts that even unused places are in the table.

HWY_INLINE auto look_up(hn::Vec512<float> table, hn::Vec512<uint32_t> places) {
  return hn::Vec512<float>{_mm512_permutexvar_ps(places.raw, table.raw)};
}

HWY_INLINE auto look_up_where(hn::Mask512<uint32_t> mask, hn::Vec512<float> table,
                              hn::Vec512<uint32_t> places, hn::Vec512<float> others) {
  return hn::Vec512<float>{_mm512_mask_permutexvar_ps(others.raw, mask.raw, places.raw, table.raw)};
}

HWY_INLINE uint32_t bits_of(hn::Mask512<uint32_t> mask) { return mask.raw; }

#endif

}  // namespace voxlane::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
