// Locates a block: takes each vector of points down the fastest path that suits all of its axes.

#include <new>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/locate.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/vector_locator-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

template <bool Patches, bool Slopes, int Taps, class Real>
HWY_NOINLINE void locate_any(const VectorLocator<Taps, Real>* locators, int axes,
                             Block<Real>& block, int at) {
  const Wide<Real> d;
  const hn::Rebind<int32_t, Wide<Real>> di;
  hn::Store(hn::Zero(di), di, block.origin + at);
  auto near = hn::Not(hn::FirstN(d, 0));
  for (int axis = 0; axis < axes; ++axis) near = hn::And(near, locators[axis].is_near(block, at));
  if (hn::AllFalse(d, near)) {
    // One axis masks a patch, but a table of taps needs every index.
    for (int axis = 0; axis < (Patches ? 1 : axes); ++axis)
      locators[axis].template mask_all<Patches>(block, at);
  } else {
    for (int axis = 0; axis < axes; ++axis)
      locators[axis].template place<Patches, Slopes>(block, at);
  }
}

/// After a vector with a masked tap, the others count as such too, which spares the sinks from
/// guessing.
template <int Axes, bool Folds, bool Slopes, int Taps, class Real>
HWY_NOINLINE void locate_direct(const VectorLocator<Taps, Real>* locators, Block<Real>& block,
                                int first, int end) {
  const Wide<Real> d;
  const hn::Rebind<int32_t, Wide<Real>> di;
  auto all = hn::Not(hn::FirstN(d, 0));
  for (int at = first; at < end; at += group<Real>) {
    auto origin = hn::Zero(di);
    auto some = hn::Not(hn::FirstN(d, 0));
    VOXLANE_UNROLL for (int axis = 0; axis < Axes; ++axis) {
      prefetch(block.next_grid[axis], at * block.next_grid_step);
      const auto touch = locators[axis].template place_direct<Folds, Slopes>(
          block, Axes > 1 ? axis : locators[0].index(), at, origin);
      some = hn::And(some, touch.some);
      all = hn::And(all, touch.all);
    }
    hn::Store(origin, di, block.origin + at);
    block.masking[at / group<Real>] =
        static_cast<Masking>(int{!hn::AllTrue(d, all)} + int{hn::AllFalse(d, some)});
  }
}

/// Where a boundary cuts points off, most vectors at its edge hold only those and interior ones.
/// The former have the fraction NaN, which masks their taps, so all they need is a cell in the
/// interior.
template <int Taps, class Real, class M, class Point>
HWY_INLINE bool replace_placeless(const VectorLocator<Taps, Real>* locators, int axes, M inside,
                                  Point* cells, Block<Real>& block, int at) {
  const Wide<Real> d;
  M known = inside;
  VOXLANE_UNROLL for (int axis = 0; axis < axes; ++axis) known =
      hn::Or(known, hn::IsNaN(cells[axis].x));
  if (Taps == 1 || locators[0].sums_inside() || !hn::AllTrue(d, known)) return false;
  VOXLANE_UNROLL for (int axis = 0; axis < axes; ++axis) cells[axis].x =
      hn::IfThenElse(inside, cells[axis].x, hn::Set(d, lead_of(Taps)));
  block.masking[at / group<Real>] = hn::AllFalse(d, inside) ? Masking::all : Masking::some;
  return true;
}

/// Most vectors lie wholly inside, where the boundary changes nothing. The count of axes is `Axes`,
/// or if that is 0, `given_axes`.
template <int Axes, Kind K, bool Patches, bool Slopes, int Taps, class Real>
HWY_NOINLINE void locate_vectors(const std::byte* memory, int given_axes, Block<Real>& block) {
  const int axes = Axes > 0 ? Axes : std::clamp(given_axes, 1, max_axes);
  const Wide<Real> d;
  const hn::Rebind<int32_t, Wide<Real>> di;
  const auto* locators = std::launder(reinterpret_cast<const VectorLocator<Taps, Real>*>(memory));
  const int first_axis = axes > 1 ? 0 : locators[0].index();
  const Real* coordinates[max_axes]{};
  for (int axis = 0; axis < axes; ++axis) coordinates[axis] = locators[axis].coordinate(block);
  const auto next_grid = std::to_array(block.next_grid);
  const int64_t step = block.next_grid_step;
  for (int at = 0, count = block.count; at < count; at += group<Real>) {
    typename VectorLocator<Taps, Real>::Point positions[max_axes]{};
    auto inside = hn::Not(hn::FirstN(d, 0));
    VOXLANE_UNROLL for (int axis = 0; axis < axes; ++axis) {
      prefetch(next_grid[axis], at * step);
      positions[axis] = locators[axis].template position<K>(hn::Load(d, coordinates[axis] + at));
      const auto own = locators[axis].is_interior(positions[axis].x);
      inside = axis == 0 ? own : hn::And(inside, own);
    }
    auto origin = hn::Zero(di);
    if (HWY_UNLIKELY(!hn::AllTrue(d, inside))) {
      if constexpr (Taps <= 2 && Patches && K != Kind::split) {
        if (const Edge edge = locators[0].edge(); edge != Edge::any) {
          // A wrong guess costs more than taking an interior vector for one at an edge.
          const int end = locators[axes - 1].has_many_edges(block, at) ? count : at + group<Real>;
          edge == Edge::direct ? locate_direct<Axes, false, Slopes>(locators, block, at, end)
                               : locate_direct<Axes, true, Slopes>(locators, block, at, end);
          if (end == count) return;
          continue;
        }
      }
      if (K != Kind::split || !replace_placeless(locators, axes, inside, positions, block, at)) {
        // Beside a long table of taps, slopes cost too little to compile the edges without them.
        locate_any<Patches, Slopes || (!Patches && Taps > 2)>(locators, axes, block, at);
        continue;
      }
    }
    VOXLANE_UNROLL for (int axis = 0; axis < axes; ++axis) {
      origin = hn::Add(origin, locators[axis].template place_interior<K, Patches, Slopes>(
                                   positions[axis], block, first_axis + axis, at));
    }
    if constexpr (Patches) hn::Store(origin, di, block.origin + at);
  }
}

/// With up to four taps, a loop that knows its count of axes is some 4% faster.
template <Kind K, bool Patches, bool Slopes, int Taps, class Real>
auto loop_for(int axes) {
  if constexpr (Taps > 4) {
    return locate_vectors<0, K, Patches, Slopes, Taps, Real>;
  } else {
    return axes == 1   ? locate_vectors<1, K, Patches, Slopes, Taps, Real>
           : axes == 2 ? locate_vectors<2, K, Patches, Slopes, Taps, Real>
                       : locate_vectors<3, K, Patches, Slopes, Taps, Real>;
  }
}

/// Puts the axes' locators in `memory`, and returns the loop for them.
template <int Taps, class Real, size_t Bytes>
auto prepare_axes(const Problem& problem, const Wanted& wanted, int axes,
                  std::array<std::byte, Bytes>& memory) {
  using One = VectorLocator<Taps, Real>;
  static_assert(max_axes * sizeof(One) <= Bytes && std::is_trivially_destructible_v<One>);
  bool plain = true;
  bool mirrored = true;
  for (int i = 0; i < axes; ++i) {
    const One* one =
        new (&memory[i * sizeof(One)]) One(problem, std::max(wanted.only_axis, 0) + i, wanted);
    plain &= one->is_plain();
    mirrored &= one->is_mirrored();
  }
  const auto choose = [&]<bool Patches, bool Slopes>() HWY_ATTR {
    constexpr Kind scaled = fits_one_load(Taps) ? Kind::plain : Kind::any;
    constexpr Kind unscaled = Patches && fits_one_load(Taps) ? Kind::in_pixels : scaled;
    constexpr Kind split = unscaled == Kind::in_pixels && !Slopes ? Kind::split : Kind::any;
    if constexpr (Taps == 2 && Patches) {
      if (mirrored) return loop_for<Kind::mirrored, Patches, Slopes, Taps, Real>(axes);
    }
    if (!plain) return loop_for<Kind::any, Patches, Slopes, Taps, Real>(axes);
    if (problem.is_mapped()) return loop_for<split, Patches, Slopes, Taps, Real>(axes);
    if (!problem.points.normalized) return loop_for<unscaled, Patches, Slopes, Taps, Real>(axes);
    return loop_for<scaled, Patches, Slopes, Taps, Real>(axes);
  };
  constexpr bool slopes = Taps > 1;
  if constexpr (fits_one_load(Taps)) {
    if (wanted.patches && wanted.slopes) return choose.template operator()<true, slopes>();
  }
  if constexpr (Taps != 3) {
    if (wanted.patches) return choose.template operator()<true, false>();
  }
  if (wanted.slopes) return choose.template operator()<false, slopes>();
  return choose.template operator()<false, false>();
}

template <class Real>
void add_items(const Problem& problem, const Wanted& wanted, Block<Real>& block) {
  const hn::Rebind<int32_t, Wide<Real>> di;
  const int64_t stride = wanted.strides != nullptr ? wanted.item_stride : problem.batch_stride;
  for (int at = 0; at < block.count; at += group<Real>) {
    const auto item =
        hn::Load(di, block.item + at) - hn::Set(di, static_cast<int32_t>(wanted.first_item));
    const auto origin = wanted.patches ? hn::Load(di, block.origin + at) : hn::Zero(di);
    hn::Store(origin + item * hn::Set(di, static_cast<int32_t>(stride)), di, block.origin + at);
  }
}

template <int Rank, int Taps, class Real>
HWY_NOINLINE void mask_zero_weights(Block<Real>& block) {
  const Wide<Real> d;
  for (int at = 0, count = block.count; at < count; at += group<Real>) {
    const auto for_each_weight = [&](const auto& visit) HWY_ATTR VOXLANE_INLINED {
      VOXLANE_UNROLL for (int i = 0; i < Rank * Taps; ++i) {
        Real* weights = block.weight[i / Taps][i % Taps] + at;
        visit(weights, hn::Eq(hn::Load(d, weights), hn::Zero(d)));
      }
    };
    auto any = hn::FirstN(d, 0);
    for_each_weight([&](Real*, auto zero) HWY_ATTR VOXLANE_INLINED { any = hn::Or(any, zero); });
    if (HWY_LIKELY(hn::AllFalse(d, any))) continue;
    for_each_weight([&](Real* weights, auto zero) HWY_ATTR VOXLANE_INLINED {
      hn::Store(hn::IfThenElse(zero, hn::NaN(d), hn::Load(d, weights)), d, weights);
    });
    Masking& masking = block.masking[at / group<Real>];
    masking = std::max(masking, Masking::some);
  }
}

}  // namespace

template <class Real>
Locator<Real>::Locator(const Problem& problem, const Wanted& wanted)
    : problem_(problem), wanted_(wanted), axis_count_(wanted.only_axis >= 0 ? 1 : problem.rank) {
  VOXLANE_ASSERT(problem.is_mapped() ||
                 (problem.filter.cell == Cell::below) == (problem.filter.taps % 2 == 0));
  VOXLANE_ASSERT(problem.filter.cell != Cell::nearest_up || problem.is_mapped());
  VOXLANE_ASSERT(!wanted.patches || problem.has_patches());
  visit_among<1, 2, 3, 4, 5, 6>(problem.filter.taps, [&]<int Taps>() HWY_ATTR {
    locate_ = prepare_axes<Taps, Real>(problem, wanted, axis_count_, axes_);
  });
}

template <class Real>
void Locator<Real>::operator()(Block<Real>& block) const {
  std::fill_n(block.masking, block_points / group<Real>, Masking::none);
  for (int axis = 0; wanted_.inside && axis < problem_.rank; ++axis) {
    const int64_t points = round_up(block.count, group<Real>);
    std::fill_n(block.inside_weight[axis], points, problem_.axes[axis].order == 0 ? 1 : 0);
    std::fill_n(block.inside_slope[axis], points, 0);
  }
  locate_(axes_.data(), axis_count_, block);
  if (problem_.joins_items()) add_items(problem_, wanted_, block);
  if (!wanted_.exact || (problem_.is_affine() && !block.on_elements)) return;
  visit_stencil<2, 4>(problem_,
                      [&]<int Rank, int Taps>() HWY_ATTR { mask_zero_weights<Rank, Taps>(block); });
}

// All weights sum to 1, and all slopes to 0, so the fill gets what the taps inside leave over.
template <class Real>
void find_bias(const Problem& problem, int slope_axis, Block<Real>& block) {
  const Wide<Real> d;
  const bool differentiated = slope_axis >= 0 || problem.is_differentiated();
  const auto total = hn::Set(d, differentiated ? 0 : 1);
  const auto fill = hn::Set(d, static_cast<Real>(problem.fill));
  for (int at = 0; at < block.count; at += group<Real>) {
    auto inside = hn::Set(d, 1);
    for (int axis = 0; axis < problem.rank; ++axis) {
      const Real* sums = axis == slope_axis ? block.inside_slope[axis] : block.inside_weight[axis];
      inside = hn::Mul(inside, hn::Load(d, sums + at));
    }
    hn::Store(hn::IfThenZeroElse(hn::Eq(inside, total), hn::Mul(hn::Sub(total, inside), fill)), d,
              block.bias + at);
  }
}

template class Locator<float>;
template class Locator<double>;
template void find_bias(const Problem&, int, Block<float>&);
template void find_bias(const Problem&, int, Block<double>&);

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
