#include "core/assert.h"
#include "core/streaming.h"
#include "simd/targets.h"
#include "strided_copy/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "strided_copy/cpu/copy_tile.cc"
#include <hwy/foreach_target.h>

#include "simd/convert-inl.h"
#include "simd/shuffle-inl.h"
#include "simd/stream-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::striding::HWY_NAMESPACE {
namespace {

using namespace simd::HWY_NAMESPACE;

template <class Element, class Row>
HWY_INLINE void for_each_row(const Element* from, Element* to, const Tile& tile, const Row& row) {
  const Loop upper = tile[0];
  const Loop middle = tile[1];
  for (int64_t i = 0; i < upper.extent; ++i, from += upper.from, to += upper.to) {
    const Element* source = from;
    Element* target = to;
    for (int64_t j = 0; j < middle.extent; ++j, source += middle.from, target += middle.to) {
      row(source, target);
    }
  }
}

template <class Element>
void gather(const Element* from, Element* to, Tile tile) {
  constexpr int64_t min_gathered_row = 8;  // Two rounds of the unrolled loop.
  // A short row gives way to a longer loop: the one that goes on where it ends, if there is one.
  if (const auto [upper, middle, last] = tile; last.extent < min_gathered_row) {
    if (upper.extent >= min_gathered_row && upper.to == last.to * last.extent) {
      tile = {middle, last, upper};
    } else if (middle.extent > last.extent) {
      tile = {upper, last, middle};
    }
  }
  const Loop row = tile[2];
  for_each_row(from, to, tile, [=](const Element* source, Element* target) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < row.extent; ++i) target[i * row.to] =
        source[i * row.from];
  });
}

template <class D, class Element>
HWY_INLINE hn::Vec<D> repeat(D d, const Element* element) {
  if constexpr (sizeof(Element) == 16) {
    const auto block = hn::LoadU(hn::Full128<uint8_t>(), reinterpret_cast<const uint8_t*>(element));
    return from_blocks(d, [&](auto tag, int /*at*/) HWY_ATTR { return hn::BitCast(tag, block); });
  } else {
    using Word = hwy::UnsignedFromSize<sizeof(Element)>;
    return hn::BitCast(d, hn::Set(hn::Repartition<Word, D>(), read_word<Word>(element)));
  }
}

/// Rows hold at least one vector of bytes, and the last vector steps back to end with its row.
/// `Vectors` is how many that makes, or 0 for any count.
template <bool Fill, int Vectors, class D, class Element>
HWY_NOINLINE void copy_rows(D d, const Element* from, Element* to, const Tile& tile) {
  const int64_t last = tile[2].extent * int64_t{sizeof(Element)} - lanes<D>;
  VOXLANE_ASSERT(last >= 0 && tile[2].to == 1 && tile[2].from == (Fill ? 0 : 1));
  for_each_row(from, to, tile,
               [=](const Element* source, Element* target) HWY_ATTR VOXLANE_INLINED {
                 const auto* in = reinterpret_cast<const uint8_t*>(source);
                 auto* out = reinterpret_cast<uint8_t*>(target);
                 const auto filling = Fill ? repeat(d, source) : hn::Zero(d);
                 const auto move = [=](int64_t at) HWY_ATTR VOXLANE_INLINED {
                   hn::StoreU(Fill ? filling : hn::LoadU(d, in + at), d, out + at);
                 };
                 if constexpr (Vectors > 0) {
                   VOXLANE_UNROLL for (int i = 0; i + 1 < Vectors; ++i) move(i * lanes<D>);
                 } else if constexpr (Fill) {
                   return fill_bytes<sizeof(Element)>(d, filling, out, last + lanes<D>);
                 } else {
                   for (int64_t at = 0; at < last; at += lanes<D>) move(at);
                 }
                 move(last);
               });
}

template <bool Fill, class Element>
void copy_rows(const Element* from, Element* to, const Tile& tile) {
  const int64_t bytes = tile[2].extent * int64_t{sizeof(Element)};
  const Narrow<uint8_t> d;
  constexpr int width = lanes<Narrow<uint8_t>>;
  if (bytes < width) return copy_rows<Fill, 2>(hn::Full128<uint8_t>(), from, to, tile);
  if (bytes <= 2 * width) return copy_rows<Fill, 2>(d, from, to, tile);
  if (bytes <= 3 * width) return copy_rows<Fill, 3>(d, from, to, tile);
  if (bytes <= 4 * width) return copy_rows<Fill, 4>(d, from, to, tile);
  // From here on, a call of `memcpy` costs little, and it aligns its stores.
  constexpr int64_t min_memcpy_bytes = 16 * cache_line;
  if (Fill || bytes < min_memcpy_bytes) return copy_rows<Fill, 0>(d, from, to, tile);
  for_each_row(from, to, tile,
               [=](const Element* source, Element* target) { std::memcpy(target, source, bytes); });
}

template <bool Fill, class Element>
void stream_rows(const Element* from, Element* to, const Tile& tile) {
  const int64_t count = tile[2].extent;
  if (count * int64_t{sizeof(Element)} < min_streamed_bytes ||
      reinterpret_cast<std::uintptr_t>(to) % sizeof(Element) != 0) {
    return copy_rows<Fill>(from, to, tile);
  }
  for_each_row(from, to, tile, [=](const Element* source, Element* target) HWY_ATTR {
    if constexpr (Fill) {
      const Narrow<uint8_t> d;
      const auto value = repeat(d, source);
      const Range lines = whole_lines(target, count);
      std::fill(target, target + lines.begin, *source);
      for (int64_t at = lines.begin; at < lines.end;
           at += lanes<Narrow<uint8_t>> / sizeof(Element)) {
        hn::Stream(value, d, reinterpret_cast<uint8_t*>(target + at));
      }
      std::fill(target + lines.end, target + count, *source);
    } else {
      stream_bytes(source, target, count * sizeof(Element));
    }
  });
  hwy::FlushStream();
}

template <class Element>
void transpose_tile(const Element* from, Element* to, const Tile& tile, Offsets ahead) {
  const auto [upper, read, written] = tile;
  VOXLANE_ASSERT(read.from == 1 && written.to == 1);
  const int64_t shorter = std::min(read.extent, written.extent);
  const auto address =
      reinterpret_cast<std::uintptr_t>(from) | reinterpret_cast<std::uintptr_t>(to);
  if constexpr (sizeof(Element) < 16) {
    using Word = hwy::UnsignedFromSize<sizeof(Element)>;
    using Large = Square<Word>;
    if (shorter >= lanes<hn::Full128<Word>> && address % sizeof(Word) == 0) {
      for (int64_t i = 0; i < upper.extent; ++i) {
        const auto* source = reinterpret_cast<const Word*>(from + i * upper.from);
        auto* target = reinterpret_cast<Word*>(to + i * upper.to);
        // NOLINTNEXTLINE(bugprone-branch-clone): alike on 128-bit targets.
        if (shorter < lanes<Large>) {
          transpose(hn::Full128<Word>(), source, target, read, written);
        } else if (ahead.to == 0) {
          transpose(Large(), source, target, read, written);
        } else {
          transpose<true>(Large(), source, target, read, written, ahead);
        }
      }
      return;
    }
  }
  gather(from, to, tile);
}

/// For rows that are too short to transpose, but go on in the upper loop. The source's runs are
/// lined up in L1, in the order in which they are written.
template <class Element>
void transpose_joined(const Element* from, Element* to, const Tile& tile) {
  constexpr int64_t max_runs = 64;
  constexpr int64_t pitch = 3 * cache_line / sizeof(Element);
  const auto [upper, read, row] = tile;
  VOXLANE_ASSERT(read.from == 1 && row.to == 1 && row.extent < min_row_bytes);
  HWY_ALIGN Element stage[max_runs * pitch];
  const int64_t together = max_runs / row.extent;
  for (int64_t at = 0; at < read.extent; at += pitch) {
    const int64_t run = std::min(pitch, read.extent - at);
    for (int64_t i = 0; i < upper.extent; i += together) {
      const int64_t rows = std::min(together, upper.extent - i);
      const Tile runs{Loop{rows, upper.from, row.extent * pitch}, Loop{row.extent, row.from, pitch},
                      Loop{run, 1, 1}};
      const Element* source = from + i * upper.from + at;
      if (run * int64_t{sizeof(Element)} < min_row_bytes) {
        gather(source, stage, runs);
      } else {
        copy_rows<false>(source, stage, runs);
      }
      transpose_tile<Element>(stage, to + i * upper.to + at * read.to,
                              {Loop{}, Loop{run, 1, read.to}, Loop{rows * row.extent, pitch, 1}},
                              {});
    }
  }
}

void copy_any_tile(Kernel kernel, Traffic traffic, DType dtype, const void* from, void* to,
                   const Tile& tile) {
  visit_size(dtype, [&]<class Element>() HWY_ATTR {
    const auto* source = static_cast<const Element*>(from);
    auto* target = static_cast<Element*>(to);
    // A tile at the end of a loop can be narrower than its kernel needs.
    const bool takes_short_rows =
        kernel == Kernel::interleave || kernel == Kernel::transpose_joined;
    if (!takes_short_rows && tile[2].extent * int64_t{sizeof(Element)} < min_row_bytes)
      kernel = Kernel::gather;
    switch (kernel) {
      case Kernel::fill:
        return traffic.streams ? stream_rows<true>(source, target, tile)
                               : copy_rows<true>(source, target, tile);
      case Kernel::rows:
        return traffic.streams ? stream_rows<false>(source, target, tile)
                               : copy_rows<false>(source, target, tile);
      case Kernel::interleave:
        for (int64_t i = 0; i < tile[0].extent; ++i) {
          move_matrix(source + i * tile[0].from, dtype, target + i * tile[0].to, dtype, tile[1],
                      tile[2]);
        }
        return;
      case Kernel::transpose: return transpose_tile(source, target, tile, traffic.ahead);
      case Kernel::transpose_joined: return transpose_joined(source, target, tile);
      case Kernel::gather: return gather(source, target, tile);
    }
  });
}

}  // namespace
}  // namespace voxlane::striding::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::striding {

void copy_tile(Isa isa, Kernel kernel, Traffic traffic, DType dtype, const void* from, void* to,
               const Tile& tile) {
  VOXLANE_CHOOSE(isa, copy_any_tile)(kernel, traffic, dtype, from, to, tile);
}

}  // namespace voxlane::striding
#endif
