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
  using D = Wide<Real>;
  using DI = hn::Rebind<int32_t, D>;
  static constexpr int width = group<Real>;
  static constexpr bool narrow = std::is_same_v<Index, int32_t>;
  using Offset = std::conditional_t<narrow, hn::Vec<DI>, std::array<int64_t, width>>;

 public:
  Expansion(const Problem& problem, const Block<Real>& block, const TileView* tile)
      : block_(block),
        strides_(tile != nullptr ? tile->strides : problem.strides),
        tile_(tile),
        patches_(tile == nullptr && problem.locates_patches()),
        has_origins_(patches_ || problem.joins_items()) {}

  /// `Known` is the number of taps, or 0 where a row is long enough to pay for a loop.
  template <int Rank, int Known, bool IntoTile>
  HWY_NOINLINE void write(int given_taps, const Scratch<Real>& scratch) const {
    const int taps = Known > 0 ? Known : given_taps;
    VOXLANE_ASSERT(taps == given_taps && taps <= max_taps && IntoTile == (tile_ != nullptr));
    for (int at = 0, count = block_.count; at < count; at += width) {
      if (IntoTile && block_.masking[at / width] == Masking::all) continue;
      Tap factors[Rank][max_taps];
      VOXLANE_UNROLL for (int axis = 0; axis < Rank; ++axis) {
        _Pragma("GCC unroll 2") for (int k = 0; k < taps; ++k) {
          load_tap<IntoTile>(axis, k, at, factors[axis][k].weight, factors[axis][k].offset);
        }
      }
      const int first = at * stencil_size(Rank, taps);
      Real* weights = scratch.weights + first;
      Index* offsets = static_cast<Index*>(scratch.offsets) + first;
      int index = 0;
      multiply_out<Rank>(factors, taps, [&](const Tap& tap) HWY_ATTR VOXLANE_INLINED {
        hn::Store(tap.weight, D(), weights + index * width);
        store_offset<IntoTile>(tap.offset, index, weights + index * width, offsets + index * width);
        ++index;
      });
    }
  }

 private:
  struct Tap {
    hn::Vec<D> weight;
    Offset offset;
  };

  /// Visits the products of the first `Axes` axes' taps in row-major order.
  template <int Axes, class Visit>
  static HWY_INLINE void multiply_out(const Tap (*factors)[max_taps], int taps,
                                      const Visit& visit) {
    if constexpr (Axes == 1) {
      _Pragma("GCC unroll 2") for (int k = 0; k < taps; ++k) visit(factors[0][k]);
    } else {
      multiply_out<Axes - 1>(factors, taps, [&](const Tap& outer) HWY_ATTR VOXLANE_INLINED {
        _Pragma("GCC unroll 2") for (int k = 0; k < taps; ++k) {
          const Tap& own = factors[Axes - 1][k];
          visit(Tap{outer.weight * own.weight, add(outer.offset, own.offset)});
        }
      });
    }
  }

  template <bool IntoTile>
  HWY_INLINE void load_tap(int axis, int k, int at, hn::Vec<D>& weight, Offset& offset) const {
    const D d;
    weight = hn::Load(d, block_.weight[axis][k] + at);
    auto index = patches_ ? hn::Set(DI(), k) : hn::Load(DI(), block_.index[axis][k] + at);
    if (IntoTile && axis == tile_->axis) {
      index = hn::Sub(index, hn::Set(DI(), static_cast<int32_t>(tile_->range.begin)));
      const auto position = from_int32(d, index);
      const auto end = hn::Set(d, static_cast<Real>(tile_->range.size()));
      weight = hn::IfThenElse(hn::And(hn::Ge(position, hn::Zero(d)), hn::Lt(position, end)), weight,
                              hn::NaN(d));
    }
    if constexpr (narrow) {
      offset = hn::Mul(index, hn::Set(DI(), static_cast<int32_t>(strides_[axis])));
      if (axis == 0 && has_origins_) offset += hn::Load(DI(), block_.origin + at);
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

  /// Each tap has a dump voxel of its own, or the additions to one would wait for each other.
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
  bool patches_;
  bool has_origins_;
};

template <bool IntoTile, class Real, class Index>
void write_tables(const Problem& problem, const Expansion<Real, Index>& expansion,
                  const Scratch<Real>& scratch) {
  const int taps = problem.filter.taps;
  visit_among<0, 1, 2>(taps <= 2 ? taps : 0, [&]<int Known>() HWY_ATTR {
    visit_among<1, 2, 3>(problem.rank, [&]<int Rank>() HWY_ATTR {
      // A tile has patches wherever there is one tap.
      if constexpr (Known != 1 || !IntoTile)
        expansion.template write<Rank, Known, IntoTile>(taps, scratch);
    });
  });
}

}  // namespace

template <class Real>
void expand(const Problem& problem, const Block<Real>& block, const Scratch<Real>& scratch) {
  if (problem.wide) {
    write_tables<false>(problem, Expansion<Real, int64_t>(problem, block, nullptr), scratch);
  } else {
    write_tables<false>(problem, Expansion<Real, int32_t>(problem, block, nullptr), scratch);
  }
}

template <class Real>
void expand_into_tile(const Problem& problem, const TileView& tile, const Block<Real>& block,
                      const Scratch<Real>& scratch) {
  write_tables<true>(problem, Expansion<Real, int32_t>(problem, block, &tile), scratch);
}

template void expand(const Problem&, const Block<float>&, const Scratch<float>&);
template void expand(const Problem&, const Block<double>&, const Scratch<double>&);
template void expand_into_tile(const Problem&, const TileView&, const Block<float>&,
                               const Scratch<float>&);
template void expand_into_tile(const Problem&, const TileView&, const Block<double>&,
                               const Scratch<double>&);

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
