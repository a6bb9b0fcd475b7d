// The scatter's inner loop. A patch's row is contiguous in the tile, so a few vectors add all of
// its taps and channels.

#include <cmath>
#include <utility>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/add_patches.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/slabs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

/// Points of a block, some step apart.
struct Stretch {
  int first;
  int end;
};

/// What the inner loop reads. Masked taps have the weight 0 here.
template <class Real>
struct Addends {
  /// Negative for a point that adds nothing.
  const int32_t* origins;
  /// By row of the patch, then point.
  const Real* row_weights;
  /// By point, then tap on the last axis.
  const Real* tap_weights;
  /// By point, then channel.
  const Real* gradients;
  std::array<int64_t, max_axes> strides;
  /// Within a stretch.
  int step;
};

template <int Rank, int Taps, class Real>
HWY_NOINLINE void weigh_patches(const TileView& tile, Block<Real>& block, Real* row_weights,
                                Real* tap_weights, Lookahead next, const Real* sums) {
  const Wide<Real> d;
  const hn::Rebind<int32_t, Wide<Real>> di;
  constexpr int rows = stencil_size(Rank - 1, Taps);
  constexpr int64_t size = sizeof(Real);
  const auto base = hn::Set(di, static_cast<int32_t>(tile.range.begin * tile.strides[tile.axis]));
  const auto last =
      hn::Set(di, static_cast<int32_t>(tile.dump - row_offset<Rank, Taps>(tile.strides, rows - 1) -
                                       int64_t{Taps} * tile.width));
  for (int at = 0, count = block.count; at < count; at += group<Real>) {
    const Masking masking = block.masking[at / group<Real>];
    auto origin = hn::Sub(hn::Load(di, block.origin + at), base);
    // The keys promise as much, unless another thread changes the grid meanwhile.
    origin = hn::Or(origin, hn::VecFromMask(di, hn::Gt(origin, last)));
    hn::Vec<Wide<Real>> weights[Rank][Taps];
    VOXLANE_UNROLL for (int axis = 0; axis < Rank; ++axis) {
      VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) weights[axis][k] =
          hn::Load(d, block.weight[axis][k] + at);
    }
    if (masking != Masking::none) {
      auto missed = hn::FirstN(d, 0);
      VOXLANE_UNROLL for (auto& taps : weights) {
        auto all = hn::IsNaN(taps[0]);
        VOXLANE_UNROLL for (auto& weight : taps) {
          all = hn::And(all, hn::IsNaN(weight));
          weight = hn::IfThenZeroElse(hn::IsNaN(weight), weight);
        }
        missed = hn::Or(missed, all);
      }
      origin = hn::Or(origin, hn::Neg(to_index(d, hn::IfThenElseZero(missed, hn::Set(d, 1)))));
    }
    hn::Store(origin, di, block.origin + at);
    next.step<2>();
    // Neighbours share their lines of a narrow tile, so one of them asks for those.
    if (tile.width <= 4) {
      const void* first = simd::beyond(sums, hn::GetLane(origin) * size);
      VOXLANE_UNROLL for (int row = 0; row < rows; ++row)
          prefetch(first, row_offset<Rank, Taps>(tile.strides, row) * size);
      prefetch(first, tile.ahead * size);
    }

    VOXLANE_UNROLL for (int row = 0; row < rows; ++row) {
      auto weight = Rank == 1 ? hn::Set(d, 1) : weights[0][Rank == 2 ? row : row / Taps];
      if constexpr (Rank == 3) weight = hn::Mul(weight, weights[1][row % Taps]);
      hn::Store(weight, d, row_weights + row * pitch + at);
    }
    store_interleaved<Taps>(weights[Rank - 1], d, tap_weights + at * Taps);
  }
}

/// The vectors that cover one row of a patch.
template <int Width, int Taps, class Real>
struct Row {
  /// A vector holds several voxels only if each fits one of its 128-bit blocks.
  using D = hn::CappedTag<Real, Width * sizeof(Real) <= 16 ? Width * Taps : Width>;
  static constexpr int vectors = Width * Taps / lanes<D>;
  /// Where a vector holds several voxels, the patches of neighbouring points overlap in part of
  /// one, and a load cannot take its value from such a store until that has left the pipeline. So
  /// points this far apart follow each other.
  static constexpr int step = lanes<D> > Width ? 2 * Taps : 1;

  /// Vector `index` of each tap's weight times each channel's gradient.
  static HWY_INLINE hn::Vec<D> product(const Real* weights, const Real* gradients, int index) {
    const D d;
    const int at = index * lanes<D>;
    if constexpr (lanes<D> <= Width) {
      return hn::Mul(hn::Load(d, gradients + at % Width), hn::Set(d, weights[at / Width]));
    } else if constexpr (Width == 1) {
      return hn::Mul(hn::Set(d, *gradients), hn::Load(d, weights + at));
    } else if constexpr (lanes<D> == 4 * Width) {
      static_assert(Taps == 4);
      const hn::RebindToSigned<D> di;
      const auto taps = hn::IndicesFromVec(d, hn::ShiftRight<2>(hn::Iota(di, 0)));
      return hn::Mul(hn::LoadDup128(d, gradients),
                     hn::TableLookupLanes(hn::LoadDup128(d, weights), taps));
    } else {
      static_assert(lanes<D> == 2 * Width);
      const auto both = hn::ConcatUpperLower(d, hn::Set(d, weights[2 * index + 1]),
                                             hn::Set(d, weights[2 * index]));
      return hn::Mul(hn::LoadDup128(d, gradients), both);
    }
  }
};

/// Within each block of the grid: the points whose index is 0 modulo `step`, then 1, and so on.
/// `order` needs room for one stretch more than there are points.
std::span<const Stretch> stagger(std::span<const PointRun> runs, int step, Stretch* order) {
  if (step == 1) {
    *order = {0, count_points(runs)};
    return {order, 1};
  }
  Stretch* end = order;
  int start = 0;
  while (!runs.empty()) {
    const int64_t next_block = (runs[0].first / block_points + 1) * block_points;
    size_t own = 1;
    while (own < runs.size() && runs[own].first < next_block) ++own;
    int at = start;
    for (int phase = 0; phase < step; ++phase) {
      at = start;
      for (const PointRun& run : runs.first(own)) {
        const auto lead = static_cast<int>((phase - run.first) & (step - 1));
        *end = {at + lead, at + run.count};
        end += lead < run.count ? 1 : 0;
        at += run.count;
      }
    }
    start = at;
    runs = runs.subspan(own);
  }
  return {order, end};
}

template <int Width, int Rank, int Taps, class Real>
HWY_NOINLINE void add_points(const Addends<Real>& addends, std::span<const Stretch> order,
                             Lookahead next, Real* sums) {
  using Shape = Row<Width, Taps, Real>;
  const typename Shape::D d;
  constexpr int width = lanes<typename Shape::D>;
  constexpr int rows = stencil_size(Rank - 1, Taps);
  // As many rows as have a register each. A cubic volume's others follow by its outermost axis.
  constexpr int held = std::min(rows, 4);
  const auto [origins, row_weights, tap_weights, gradients, strides, step] = addends;
  // Without `opaque`, GCC 12 runs 7% more instructions for a trilinear point.
  Real* starts[held];
  VOXLANE_UNROLL for (int row = 0; row < held; ++row) starts[row] =
      opaque(sums + row_offset<Rank, Taps>(strides, row));

  for (const auto [first, end] : order) {
    for (int64_t point = first; point < end; point += step) {
      int64_t origin = origins[point];
      if constexpr (Width > 4) {
        next.step();
        const int64_t later = origins[point + 8] + (rows / held - 1) * strides[0];
        VOXLANE_UNROLL for (Real* start : starts) {
          prefetch(start, later * int64_t{sizeof(Real)});
          prefetch(start, (later + (Taps - 1) * Width) * int64_t{sizeof(Real)});
        }
      }
      if (HWY_UNLIKELY(origin < 0)) continue;
      hn::Vec<typename Shape::D> products[Shape::vectors];
      VOXLANE_UNROLL for (int i = 0; i < Shape::vectors; ++i) products[i] =
          Shape::product(tap_weights + point * Taps, gradients + point * Width, i);
      for (int part = 0; part < rows; part += held, origin += strides[0]) {
        VOXLANE_UNROLL for (int row = 0; row < held; ++row) {
          const auto weight = hn::Set(d, row_weights[(part + row) * pitch + point]);
          VOXLANE_UNROLL for (int i = 0; i < Shape::vectors; ++i) {
            Real* voxels = starts[row] + origin + i * width;
            hn::StoreU(hn::MulAdd(products[i], weight, hn::LoadU(d, voxels)), d, voxels);
          }
        }
      }
    }
  }
}

/// Up to here, a gradient times a weight is finite.
constexpr float largest_safe = 0x1p60F;

template <class Real>
bool is_safe(Real gradient) {
  return std::abs(gradient) <= largest_safe;
}

template <class Real>
bool are_safe(const Real* gradients, int64_t count) {
  const Wide<Real> d;
  auto safe = hn::Not(hn::FirstN(d, 0));
  int64_t at = 0;
  _Pragma("GCC unroll 4") for (; at + group<Real> <= count; at += group<Real>) safe =
      hn::And(safe, hn::Le(hn::Abs(hn::LoadU(d, gradients + at)), hn::Set(d, largest_safe)));
  return hn::AllTrue(d, safe) && std::all_of(gradients + at, gradients + count, is_safe<Real>);
}

/// A weight of 0 would not keep an infinite product from a masked tap, so this takes the gradients
/// that are not safe out of a point and adds them tap by tap.
template <class Real>
HWY_NOINLINE void add_unsafe(const Problem& problem, const TileView& tile, const Block<Real>& block,
                             int point, Real* gradients, Real* sums) {
  for (int c = 0; c < tile.width && block.origin[point] >= 0; ++c) {
    if (is_safe(gradients[c])) continue;
    const Real gradient = std::exchange(gradients[c], 0);
    for (int tap = 0; tap < problem.stencil(); ++tap) {
      Real weight = 1;
      int64_t voxel = block.origin[point] + c;
      for (int axis = 0, rest = tap; axis < problem.rank; ++axis, rest /= problem.filter.taps) {
        weight *= block.weight[axis][rest % problem.filter.taps][point];
        voxel += rest % problem.filter.taps * tile.strides[axis];
      }
      if (!std::isnan(weight)) sums[voxel] += gradient * weight;
    }
  }
}

template <class Real>
struct Adder {
  void (*weigh)(const TileView&, Block<Real>&, Real*, Real*, Lookahead, const Real*);
  void (*add)(const Addends<Real>&, std::span<const Stretch>, Lookahead, Real*);
  int step;

  template <int Rank, int Taps>
  void choose_add(int width) {
    visit_among<1, 4, 8, 16>(width, [&]<int Width>() HWY_ATTR {
      constexpr int rank = Taps == 1 ? 1 : Rank;  // One tap is one row in any rank.
      add = add_points<Width, rank, Taps, Real>;
      step = Row<Width, Taps, Real>::step;
    });
  }
};

}  // namespace

template <class Real>
void add_patches(const Problem& problem, const TileView& tile, std::span<const PointRun> runs,
                 Block<Real>& block, const Scratch<Real>& scratch, Lookahead next, Real* sums) {
  VOXLANE_ASSERT(problem.has_patches() && tile.strides[problem.rank - 1] == tile.width);
  const int flat = problem.flat_axes();
  Adder<Real> adder{};
  visit_stencil<1, 2, 4>(problem, [&]<int Rank, int Taps>() HWY_ATTR {
    adder.weigh = weigh_patches<Rank, Taps, Real>;
    visit_among<1, 2, 3>(Rank - flat, [&]<int Live>() HWY_ATTR {
      adder.template choose_add<Live, Taps>(tile.width);
    });
  });
  // The next gradients are prefetched by whichever loop has a step to spare for each line.
  adder.weigh(tile, block, scratch.weights, scratch.dots, tile.width > 4 ? Lookahead() : next,
              sums);
  // Few points are taken in order, so that an item's sums are the same if it is joined with others.
  const int step = problem.joins_items() || problem.point_count <= few_points ? 1 : adder.step;
  Addends<Real> addends{block.origin,   scratch.weights, scratch.dots,
                        scratch.values, tile.strides,    step};
  std::shift_left(addends.strides.begin(), addends.strides.end(), flat);
  std::array<Stretch, block_points + 1> stretches;
  const auto order = stagger(runs, step, stretches.data());
  if (are_safe(scratch.values, block.count * tile.width))
    return adder.add(addends, order, next, sums);

  for (const Stretch stretch : order) {
    for (int point = stretch.first; point < stretch.end; point += step) {
      add_unsafe(problem, tile, block, point, scratch.values + point * tile.width, sums);
      const Stretch alone{point, point + 1};
      adder.add(addends, {&alone, 1}, {}, sums);
    }
  }
}

template void add_patches(const Problem&, const TileView&, std::span<const PointRun>, Block<float>&,
                          const Scratch<float>&, Lookahead, float*);
template void add_patches(const Problem&, const TileView&, std::span<const PointRun>,
                          Block<double>&, const Scratch<double>&, Lookahead, double*);

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
