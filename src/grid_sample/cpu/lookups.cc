// Reads the patches of a smooth map. Neighbouring points then mostly lie in one row of the input,
// so one load of a whole vector holds the taps of several, and a permutation hands them out. That
// beats a gather only with 16 lanes, and a permutation that merges under a mask.

#include <bit>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/lookups.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/lookups-inl.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

using Floats = Wide<float>;
using Vector = hn::Vec<Floats>;
using Indices = hn::RebindToUnsigned<Floats>;

constexpr int lane_count = lanes<Floats>;
constexpr uint32_t all_lanes = (1U << lane_count) - 1;

/// How many cells have all their taps in one load.
constexpr int reach_of(int taps) { return lane_count - taps + 1; }

HWY_INLINE auto load_origins(const int32_t* origins) {
  return hn::LoadU(Indices(), reinterpret_cast<const uint32_t*>(origins));
}

/// The next rows of points go much the same way. These loops wait for few loads at a time, so the
/// very next row is asked into L1.
template <int Rank, int Taps, class T>
HWY_INLINE void prefetch_below(const Planes<T>& planes, const T* row, int index) {
  constexpr int64_t size = sizeof(T);
  constexpr int rows_ahead = 4;
  const int64_t step = planes.strides[Rank - 2];
  if (index % Taps == Taps - 1)
    __builtin_prefetch(simd::beyond(row, (step + lane_count - 1) * size));
  if (index == stencil_size(Rank - 1, Taps) - 1) prefetch(row, rows_ahead * step * size);
}

/// Reads the taps of every point for which the loads from `start` do, and returns a bit for each.
/// The `First` call also overwrites those of the others.
template <int Rank, int Taps, int Count, bool First, class T>
HWY_INLINE uint32_t serve(const Planes<T>& planes, const T* plane, int32_t start,
                          hn::Vec<Indices> origins, Vector* taps) {
  constexpr int rows = stencil_size(Rank - 1, Taps);
  const auto cells = origins - hn::Set(Indices(), start);
  const auto served = cells < hn::Set(Indices(), reach_of(Taps));
  VOXLANE_UNROLL for (int i = 0; i < Count * rows; ++i) {
    const T* row =
        plane + i / rows * planes.stride + row_offset<Rank, Taps>(planes.strides, i % rows) + start;
    prefetch_below<Rank, Taps>(planes, row, i % rows);
    const Vector table = load(Floats(), row);
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k, ++taps) {
      const auto places = cells + hn::Set(Indices(), k);
      *taps = First ? look_up(table, places) : look_up_where(served, table, places, *taps);
    }
  }
  return bits_of(served);
}

/// The taps of the vector of points from `at`, in `Count` planes from `plane`, in row-major order.
template <int Rank, int Taps, int Count, class T>
HWY_INLINE void look_up_patches(const Planes<T>& planes, int plane, const Block<float>& block,
                                const Lookups& lookups, int64_t at, Vector* taps) {
  const int32_t* origins = block.origin + at;
  const auto all = load_origins(origins);
  const auto serve_from = [&]<bool First>(int lane) HWY_ATTR VOXLANE_INLINED {
    return serve<Rank, Taps, Count, First>(planes, planes.first + plane * planes.stride,
                                           std::min(origins[lane], lookups.last_start), all, taps);
  };
  uint32_t left = all_lanes & ~serve_from.template operator()<true>(0);
  // The leaders mostly serve all. A loop over `left` alone would learn too late where it ends.
  uint32_t leaders = lookups.leaders[static_cast<uint64_t>(at) / lane_count];
  do {
    for (; leaders != 0; leaders &= leaders - 1)
      left &= ~serve_from.template operator()<false>(std::countr_zero(leaders));
    leaders = left & -left;
    left ^= leaders;
  } while (HWY_UNLIKELY(leaders != 0));
}

/// The sum over `Axes` axes of `value(index)`, whose index counts on from `first` in row-major
/// order.
template <int Axes, int Taps, bool Masked, class Value>
HWY_INLINE Vector weigh_axes(const float* weights, int first, const Value& value) {
  if constexpr (Axes == 0) {
    return value(first);
  } else {
    return weigh<Taps, Masked>(weights, weights, [&](int k) HWY_ATTR VOXLANE_INLINED {
      return weigh_axes<Axes - 1, Taps, Masked>(weights + max_taps * pitch, first * Taps + k,
                                                value);
    });
  }
}

/// Sums in the order of `blend_patches`, which takes the outer axes of a wide patch first.
template <int Rank, int Taps, bool Masked>
HWY_INLINE Vector blend_plane(const Vector* taps, const float* weights) {
  const auto tap = [&](int index) HWY_ATTR VOXLANE_INLINED { return taps[index]; };
  if constexpr (Taps == 2) {
    return weigh_axes<Rank, Taps, Masked>(weights, 0, tap);
  } else {
    const float* along = weights + (Rank - 1) * max_taps * pitch;
    return weigh<Taps, Masked>(along, along, [&](int k) HWY_ATTR VOXLANE_INLINED {
      return weigh_axes<Rank - 1, Taps, Masked>(
          weights, 0, [&](int row) HWY_ATTR VOXLANE_INLINED { return tap(row * Taps + k); });
    });
  }
}

// In both kernels, `Count` is that of the planes, or 0 for a loop over any number.

template <int Rank, int Taps, int Count, class T>
HWY_NOINLINE void blend_block(const Planes<T>& given, const Lookups& lookups,
                              const Block<float>& block, float* out, int64_t out_stride) {
  constexpr int together = std::max(Count, 1);
  constexpr int stencil = stencil_size(Rank, Taps);
  const Planes<T> planes = given;
  for (int64_t at = 0, count = block.count; at < count; at += lane_count) {
    planes.template prefetch_later<Count>(at);
    const Masking masking = block.masking[static_cast<uint64_t>(at) / lane_count];
    const float* weights = block.weight[0][0] + at;
    for (int plane = 0; plane < (Count > 0 ? Count : planes.count); plane += together) {
      const auto store_each = [&](const auto& sum) HWY_ATTR VOXLANE_INLINED {
        VOXLANE_UNROLL for (int c = 0; c < together; ++c)
            hn::StoreU(sum(c), Floats(), out + (plane + c) * out_stride + at);
      };
      if (HWY_UNLIKELY(masking == Masking::all)) {
        store_each([](int) HWY_ATTR { return hn::Zero(Floats()); });
        continue;
      }
      Vector taps[together * stencil];
      look_up_patches<Rank, Taps, together>(planes, plane, block, lookups, at, taps);
      if (HWY_LIKELY(masking == Masking::none)) {
        store_each([&](int c) HWY_ATTR VOXLANE_INLINED {
          return blend_plane<Rank, Taps, false>(taps + c * stencil, weights);
        });
      } else {
        store_each([&](int c) HWY_ATTR VOXLANE_INLINED {
          return blend_plane<Rank, Taps, true>(taps + c * stencil, weights);
        });
      }
    }
  }
}

template <int Rank, int Taps, int Count, class T>
HWY_NOINLINE void dot_block(const Planes<T>& given, const Lookups& lookups,
                            const Block<float>& block, Gradients<float> gradients, bool first,
                            float* dots) {
  constexpr int together = std::max(Count, 1);
  constexpr int stencil = stencil_size(Rank, Taps);
  const Planes<T> planes = given;
  for (int64_t at = 0, count = block.count; at < count; at += lane_count) {
    if (block.masking[static_cast<uint64_t>(at) / lane_count] == Masking::all) continue;
    planes.template prefetch_later<Count>(at);
    for (int plane = 0; plane < (Count > 0 ? Count : planes.count); plane += together) {
      Vector taps[together * stencil];
      look_up_patches<Rank, Taps, together>(planes, plane, block, lookups, at, taps);
      Vector factors[together];
      VOXLANE_UNROLL for (int c = 0; c < together; ++c) factors[c] =
          hn::LoadU(Floats(), gradients.first + (plane + c) * gradients.stride + at);
      const auto add = [&](bool from_zero) HWY_ATTR VOXLANE_INLINED {
        VOXLANE_UNROLL for (int k = 0; k < stencil; ++k) {
          float* own = dots + at * stencil + k * lane_count;
          Vector sum = from_zero ? hn::Zero(Floats()) : hn::Load(Floats(), own);
          VOXLANE_UNROLL for (int c = 0; c < together; ++c) sum =
              hn::MulAdd(taps[c * stencil + k], factors[c], sum);
          hn::Store(sum, Floats(), own);
        }
      };
      (first && plane == 0) ? add(true) : add(false);
    }
  }
}

/// Calls `visit<Rank, Taps, Count>()`. The registers hold three planes of a linear patch.
template <class Visit>
HWY_INLINE void visit_patches(const Problem& problem, int planes, const Visit& visit) {
  if (problem.filter.taps == 4) return visit.template operator()<2, 4, 0>();
  visit_among<2, 3>(problem.rank, [&]<int Rank>() HWY_ATTR {
    visit_among<0, 1, 3>(planes == 1 || planes == 3 ? planes : 0, [&]<int Count>() HWY_ATTR {
      visit.template operator()<Rank, 2, Count>();
    });
  });
}

}  // namespace

std::optional<Lookups> find_lookups(const Problem& problem, const Block<float>& block) {
  // With more of them to a vector, gathering is as fast.
  constexpr int most_leaders = 4;
  // After a longer step, few of the points that follow would be within reach.
  constexpr int most_step = 3;
  const int taps = problem.filter.taps;
  const bool is_compiled = taps == 2 ? problem.rank > 1 : taps == 4 && problem.rank == 2;
  if (!is_compiled || problem.row_length < lane_count || problem.joins_items()) return {};

  // A vector whose middle has no leader may hold a run that is out of one load's reach.
  const int reach = reach_of(taps);
  const uint32_t middle = (2U << reach) - (1U << (lane_count - reach));
  Lookups lookups{
      .last_start = static_cast<int32_t>(problem.source_offset + problem.last_origin + 1 - reach)};
  const int vectors = static_cast<int>(ceil_div(block.count, lane_count));
  for (int vector = 0, spare = vectors * most_leaders; vector < vectors; ++vector) {
    const int32_t* origins = block.origin + vector * lane_count;
    const auto steps = load_origins(origins + 1) - load_origins(origins);
    uint32_t leaders = bits_of(steps > hn::Set(Indices(), most_step)) << 1 & all_lanes;
    leaders |= uint32_t{(leaders & middle) == 0} << lane_count / 2;
    lookups.leaders[vector] = static_cast<uint16_t>(leaders);
    spare -= std::popcount(leaders);
    if (spare < 0) return {};
  }
  return lookups;
}

template <class T>
void blend_looked_up(const Problem& problem, const Lookups& lookups, const Planes<T>& planes,
                     const Block<float>& block, float* out, int64_t out_stride) {
  visit_patches(problem, planes.count, [&]<int Rank, int Taps, int Count>() HWY_ATTR {
    blend_block<Rank, Taps, Count>(planes, lookups, block, out, out_stride);
  });
}

template <class T>
void dot_looked_up(const Problem& problem, const Lookups& lookups, const Planes<T>& planes,
                   const Block<float>& block, Gradients<float> gradients, bool first, float* dots) {
  visit_patches(problem, planes.count, [&]<int Rank, int Taps, int Count>() HWY_ATTR {
    dot_block<Rank, Taps, Count>(planes, lookups, block, gradients, first, dots);
  });
}

#define VOXLANE_BLEND(T)                                                          \
  template void blend_looked_up(const Problem&, const Lookups&, const Planes<T>&, \
                                const Block<float>&, float*, int64_t);
#define VOXLANE_BLEND_AND_DOT(T)                                                \
  VOXLANE_BLEND(T)                                                              \
  template void dot_looked_up(const Problem&, const Lookups&, const Planes<T>&, \
                              const Block<float>&, Gradients<float>, bool, float*);
VOXLANE_BLEND_AND_DOT(float)
VOXLANE_BLEND_AND_DOT(Float16)
VOXLANE_BLEND_AND_DOT(BFloat16)
VOXLANE_BLEND(uint8_t)
VOXLANE_BLEND(int8_t)
VOXLANE_BLEND(uint16_t)
VOXLANE_BLEND(int16_t)
#undef VOXLANE_BLEND_AND_DOT
#undef VOXLANE_BLEND

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
