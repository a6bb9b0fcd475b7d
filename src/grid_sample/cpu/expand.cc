// Multiplies the taps of each axis out into a table of all taps, which frees the kernels that read
// it from knowing the rank.

#include <cmath>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/expand.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/slabs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

/// The weights and offsets of one vector of points. 64-bit offsets are rare enough to be scalar.
template <class Real, class Index>
class Expansion {
  using D = Narrow<Real>;
  using DI = hn::Rebind<int32_t, D>;
  static constexpr int width = group<Real>;
  static constexpr bool narrow = std::is_same_v<Index, int32_t>;
  using Offset = std::conditional_t<narrow, hn::Vec<DI>, std::array<int64_t, width>>;

 public:
  Expansion(const Block<Real>& block, const std::array<int64_t, max_axes>& strides,
            const TileView* tile)
      : block_(block), strides_(strides), tile_(tile) {}

  template <int Rank, int Taps, bool IntoTile>
  HWY_NOINLINE void write(const Scratch<Real>& scratch) const {
    constexpr int stencil = stencil_size(Rank, Taps);
    for (int at = 0, count = block_.count; at < count; at += width) {
      if (IntoTile && block_.masking[at / width] == Masking::all) continue;
      hn::Vec<D> weights[Rank][Taps];
      Offset offsets[Rank][Taps];
      VOXLANE_UNROLL for (int axis = 0; axis < Rank; ++axis) {
        VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
          load_tap<IntoTile>(axis, k, at, weights[axis][k], offsets[axis][k]);
        }
      }
      VOXLANE_UNROLL for (int tap = 0; tap < stencil; ++tap) {
        auto weight = weights[0][tap / (stencil / Taps)];
        Offset offset = offsets[0][tap / (stencil / Taps)];
        VOXLANE_UNROLL for (int axis = 1; axis < Rank; ++axis) {
          const int k = tap / stencil_size(Rank - 1 - axis, Taps) % Taps;
          weight = hn::Mul(weight, weights[axis][k]);
          offset = add(offset, offsets[axis][k]);
        }
        const int entry = at * stencil + tap * width;
        hn::Store(weight, D(), scratch.weights + entry);
        store_offset<IntoTile>(offset, tap, scratch.weights + entry,
                               static_cast<Index*>(scratch.offsets) + entry);
      }
    }
  }

 private:
  template <bool IntoTile>
  HWY_INLINE void load_tap(int axis, int k, int at, hn::Vec<D>& weight, Offset& offset) const {
    const D d;
    weight = hn::Load(d, block_.weight[axis][k] + at);
    auto index = hn::Load(DI(), block_.index[axis][k] + at);
    if (IntoTile && axis == tile_->axis) {
      index = hn::Sub(index, hn::Set(DI(), static_cast<int32_t>(tile_->range.begin)));
      const auto position = from_int32(d, index);
      const auto end = hn::Set(d, static_cast<Real>(tile_->range.size()));
      weight = hn::IfThenElse(hn::And(hn::Ge(position, hn::Zero(d)), hn::Lt(position, end)), weight,
                              hn::NaN(d));
    }
    if constexpr (narrow) {
      offset = hn::Mul(index, hn::Set(DI(), static_cast<int32_t>(strides_[axis])));
    } else {
      int32_t indices[width];
      hn::StoreU(index, DI(), indices);
      for (int lane = 0; lane < width; ++lane) offset[lane] = indices[lane] * strides_[axis];
    }
  }

  static HWY_INLINE Offset add(Offset a, const Offset& b) {
    if constexpr (narrow) {
      return hn::Add(a, b);
    } else {
      for (int lane = 0; lane < width; ++lane) a[lane] += b[lane];
      return a;
    }
  }

  /// Each tap has a dump cell of its own, or the additions to one would wait for each other.
  template <bool IntoTile>
  HWY_INLINE void store_offset(const Offset& offset, int tap, const Real* weights,
                               Index* to) const {
    if constexpr (narrow) {
      hn::Store(offset, DI(), to);
    } else {
      std::ranges::copy(offset, to);
    }
    if constexpr (IntoTile) {
      const auto dump = static_cast<Index>(tile_->dump + int64_t{tap} * tile_->width);
      if constexpr (narrow && sizeof(Real) == sizeof(Index)) {
        const auto masked = hn::RebindMask(DI(), hn::IsNaN(hn::Load(D(), weights)));
        hn::Store(hn::IfThenElse(masked, hn::Set(DI(), dump), offset), DI(), to);
      } else {
        for (int lane = 0; lane < width; ++lane)
          to[lane] = std::isnan(weights[lane]) ? dump : to[lane];
      }
    }
  }

  const Block<Real>& block_;
  std::array<int64_t, max_axes> strides_;
  const TileView* tile_;
};

template <bool IntoTile, class Real, class Index>
void write_tables(const Problem& problem, const Expansion<Real, Index>& expansion,
                  const Scratch<Real>& scratch) {
  visit_stencil<1, 2, 4>(problem, [&]<int Rank, int Taps>() HWY_ATTR {
    // A tile has patches wherever there is one tap.
    if constexpr (Taps > 1 || !IntoTile) expansion.template write<Rank, Taps, IntoTile>(scratch);
  });
}

}  // namespace

template <class Real>
void expand(const Problem& problem, const Block<Real>& block, const Scratch<Real>& scratch) {
  if (problem.wide) {
    write_tables<false>(problem, Expansion<Real, int64_t>(block, problem.strides, nullptr),
                        scratch);
  } else {
    write_tables<false>(problem, Expansion<Real, int32_t>(block, problem.strides, nullptr),
                        scratch);
  }
}

template <class Real>
void expand_into_tile(const Problem& problem, const TileView& tile, const Block<Real>& block,
                      const Scratch<Real>& scratch) {
  write_tables<true>(problem, Expansion<Real, int32_t>(block, tile.strides, &tile), scratch);
}

template void expand(const Problem&, const Block<float>&, const Scratch<float>&);
template void expand(const Problem&, const Block<double>&, const Scratch<double>&);
template void expand_into_tile(const Problem&, const TileView&, const Block<float>&,
                               const Scratch<float>&);
template void expand_into_tile(const Problem&, const TileView&, const Block<double>&,
                               const Scratch<double>&);

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
