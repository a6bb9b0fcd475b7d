// A second way to read patches, with the bits of the first: see lookups.cc.

#if defined(VOXLANE_GRID_SAMPLE_LOOKUPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_GRID_SAMPLE_LOOKUPS_INL_H
#undef VOXLANE_GRID_SAMPLE_LOOKUPS_INL_H
#else
#define VOXLANE_GRID_SAMPLE_LOOKUPS_INL_H
#endif

#include <optional>

#include "grid_sample/cpu/reading-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {

/// Without this, the functions below are not defined. Eight lanes of float64 gain nothing.
template <class Real>
inline constexpr bool has_lookups = (HWY_TARGET == HWY_AVX3) && std::is_same_v<Real, float>;

/// Where a block's loads start.
struct Lookups {
  /// The highest origin from which a vector's worth of each row lies within the input.
  int32_t last_start;
  /// By vector, a bit for each point from which to load, besides the first: one that is not just a
  /// short step on from the point before it, or the middle one of a long run.
  std::array<uint16_t, block_points / group<float>> leaders{};
};

/// Nothing, if gathering is cheaper.
std::optional<Lookups> find_lookups(const Problem& problem, const Block<float>& block);

/// As `blend_patches`.
template <class T>
void blend_looked_up(const Problem& problem, const Lookups& lookups, const Planes<T>& planes,
                     const Block<float>& block, float* out, int64_t out_stride);

/// As `dot_patches`.
template <class T>
void dot_looked_up(const Problem& problem, const Lookups& lookups, const Planes<T>& planes,
                   const Block<float>& block, Gradients<float> gradients, bool first, float* dots);

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
