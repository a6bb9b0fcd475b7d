// Stores one axis's taps in a block, a vector of points at a time. A point's result never depends
// on which path its vector takes.

#if defined(VOXLANE_GRID_SAMPLE_VECTOR_LOCATOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_GRID_SAMPLE_VECTOR_LOCATOR_INL_H
#undef VOXLANE_GRID_SAMPLE_VECTOR_LOCATOR_INL_H
#else
#define VOXLANE_GRID_SAMPLE_VECTOR_LOCATOR_INL_H
#endif

#include "grid_sample/cpu/stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {

template <class V>
using LaneOf = hn::TFromV<V>;

template <class V, class Number>
HWY_INLINE V splat(Number value) {
  return hn::Set(hn::DFromV<V>(), static_cast<LaneOf<V>>(value));
}

#include "core/boundary-body.h"
#include "grid_sample/locate-body.h"

/// Problems whose inner loop leaves out what they do not need.
enum class Kind {
  any,
  plain,      ///< With no mirror between elements, and linear if it has two taps.
  mirrored,   ///< Linear, with the points just beyond a mirror brought back.
  in_pixels,  ///< Plain, with nothing to scale.
  split,      ///< Plain, with whole cells and their fractions.
};

/// How patches are found for points that are not all in the interior.
enum class Edge : std::uint8_t {
  any,
  direct,  ///< By `place_direct`.
  folded,  ///< Likewise, where the boundary moves the points.
};

template <int Taps, class Real>
class VectorLocator {
  using D = Wide<Real>;
  using V = hn::Vec<D>;
  using M = hn::Mask<D>;
  using DI = hn::Rebind<int32_t, D>;

 public:
  VectorLocator(const Problem& problem, int axis, const Wanted& wanted)
      : locator_(problem.axes[axis]),
        stride_(
            hn::Set(DI(), static_cast<int32_t>(wanted.strides != nullptr ? wanted.strides[axis]
                                                                         : problem.strides[axis]))),
        tent_end_(splat<V>(problem.axes[axis].size > 1 ? 2 : 0)),
        axis_(problem.axes[axis]),
        margin_(problem.margins[axis]),
        index_(axis),
        wants_slopes_(wanted.slopes),
        sums_inside_(wanted.inside),
        split_(problem.is_mapped()),
        has_short_rows_(problem.output_size[problem.visit[problem.output_rank - 1]] <
                        short_row_vectors * group<Real>) {
    const bool is_short =
        Taps == 1 || (!problem.is_differentiated() && axis_.boundary.taps == Fold::none);
    if (is_short && !sums_inside_ && !split_)
      edge_ = axis_.boundary.masks() ? Edge::direct : Edge::folded;
  }

  bool is_linear() const {
    constexpr Filter linear = *filter_of(Mode::linear);
    return Taps == 2 && axis_.weights == linear.weights;
  }
  bool is_plain() const { return !axis_.boundary.rounds_inside() && (Taps != 2 || is_linear()); }
  bool is_mirrored() const { return is_linear() && axis_.boundary.point == Fold::mirror; }
  bool sums_inside() const { return sums_inside_; }
  Edge edge() const { return edge_; }
  int index() const { return index_; }
  const Real* coordinate(const Block<Real>& block) const {
    return block.coordinate[axis_.component];
  }

  // NOLINTNEXTLINE(readability-redundant-typename): Clang 14 needs it.
  using Point = typename Folder<V>::Point;

  /// Right wherever it is in the interior.
  template <Kind K>
  HWY_INLINE Point position(V given) const {
    const V x = K == Kind::in_pixels || K == Kind::split ? given : locator_.in_elements(given);
    if constexpr (K == Kind::mirrored) return locator_.folder().reflect_near(x);
    return {K == Kind::any ? locator_.folder().fold_inside(x) : x, splat<V>(1)};
  }

  HWY_INLINE M is_interior(V x) const { return locator_.is_interior(x); }

  /// Whether any vector after this one may be at an edge too: rows are short, or most of its points
  /// share no tap with the next.
  HWY_INLINE bool has_many_edges(const Block<Real>& block, int at) const {
    if (has_short_rows_) return true;
    const V x = locator_.in_elements(hn::Load(d, coordinate(block) + at));
    const V next = locator_.in_elements(hn::LoadU(d, coordinate(block) + at + 1));
    return 2 * hn::CountTrue(d, hn::Abs(next - x) > splat<V>(2 * Taps)) > size_t{group<Real>};
  }

  /// Whether any tap may be live.
  HWY_INLINE M is_near(const Block<Real>& block, int at) const {
    const V given = hn::Load(d, coordinate(block) + at);
    if (!axis_.boundary.masks()) return hn::Not(hn::IsNaN(given));
    const V x = locator_.in_elements(given);
    const int reach = 1 + lead + (has_margin() ? spline_margin : 0);
    return hn::And(x >= splat<V>(-reach), x <= last() + splat<V>(reach));
  }

  /// For points in the interior. Returns the axis's share of the patches' origins.
  template <Kind K, bool Patches, bool Slopes>
  HWY_INLINE auto place_interior(Point point, Block<Real>& block, int axis, int at) const {
    const V x = point.x;
    const auto cell = truncate(d, Taps % 2 == 1 ? hn::Round(locator_.folder().clamp(x)) : x);
    const bool split = K == Kind::split || (K == Kind::any && split_);
    const V t = split ? hn::Load(d, block.fraction[axis] + at) : x - from_int32(d, cell);
    const auto first = lead > 0 ? cell - hn::Set(DI(), lead) : cell;
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
      // What the linear filter's polynomials come to.
      const V line = k == 0 ? splat<V>(1) - t : t;
      hn::Store(K != Kind::any && Taps == 2 ? line : locator_.template weight<Taps>(k, t), d,
                block.weight[axis][k] + at);
      if constexpr (Slopes) {
        const V slope = locator_.template slope<Taps>(k, t);
        hn::Store(K == Kind::mirrored ? slope * point.direction : slope, d,
                  block.slope[axis][k] + at);
      }
      if constexpr (!Patches) hn::Store(first + hn::Set(DI(), k), DI(), block.index[axis][k] + at);
    }
    return first * stride_;
  }

  /// Which points touch some slot of their patches, and which touch all.
  struct Touch {
    M some;
    M all;
  };

  /// What `place` comes to for patches of one or two taps, without its branches.
  template <bool Folds, bool Slopes>
  HWY_INLINE Touch place_direct(Block<Real>& block, int axis, int at, hn::Vec<DI>& origin) const {
    const V given = hn::Load(d, coordinate(block) + at);
    if constexpr (Taps == 2) {
      return place_tents<Folds, Slopes>(given, block, axis, at, origin);
    } else if constexpr (Folds) {
      const auto taps = locator_.template taps_at<1>(locator_.template place<1>(given));
      origin += truncate(d, taps.index[0]) * stride_;
      hn::Store(blend_lanes(taps.live[0], taps.weight[0], hn::NaN(d)), d,
                block.weight[axis][0] + at);
      return {taps.live[0], taps.live[0]};
    } else {
      const V cell = hn::Round(locator_.in_elements(given));
      const M live = hn::And(cell >= hn::Zero(d), cell <= last());
      const V index = hn::IfThenElseZero(cell >= hn::Zero(d), hn::Min(cell, last()));
      origin += truncate(d, index) * stride_;
      hn::Store(blend_lanes(live, locator_.template weight<1>(0, cell), hn::NaN(d)), d,
                block.weight[axis][0] + at);
      return {live, live};
    }
  }

  /// Once the boundary has moved a point, each slot of a linear patch has a tent around it.
  template <bool Folds, bool Slopes>
  HWY_INLINE Touch place_tents(V given, Block<Real>& block, int axis, int at,
                               hn::Vec<DI>& origin) const {
    const V one = splat<V>(1);
    V x = locator_.in_elements(given);
    V direction = one;
    if constexpr (Folds) {
      const auto point = locator_.folder().fold_point(x);
      x = blend_lanes(locator_.folder().has_place(given), point.x, hn::NaN(d));
      direction = point.direction;
    }
    const V below = hn::Min(x, last() - one);
    const auto first =
        truncate(d, hn::IfThenElseZero(hn::And(x > hn::Zero(d), below > hn::Zero(d)), below));
    origin = origin + first * stride_;
    const V t = x - from_int32(d, first);
    const V weights[] = {one - hn::Abs(t), hn::Min(t, splat<V>(2) - t)};
    const M live[] = {hn::And(t >= hn::Neg(one), t < one),
                      hn::And(t >= hn::Zero(d), t < tent_end_)};
    VOXLANE_UNROLL for (int k = 0; k < 2; ++k) {
      hn::Store(blend_lanes(live[k], weights[k], hn::NaN(d)), d, block.weight[axis][k] + at);
      if constexpr (Slopes) {
        const V slope = blend_lanes(t < splat<V>(k), locator_.template slope<2>(1, t),
                                    locator_.template slope<2>(0, t));
        hn::Store(Folds ? slope * direction : slope, d, block.slope[axis][k] + at);
      }
    }
    return {hn::Or(live[0], live[1]), hn::And(live[0], live[1])};
  }

  /// For any points.
  template <bool Patches, bool Slopes>
  HWY_NOINLINE void place(Block<Real>& block, int at) const {
    const V given = hn::Load(d, coordinate(block) + at);
    if (const Point inside = position<Kind::any>(given); hn::AllTrue(d, is_interior(inside.x))) {
      const auto share = place_interior<Kind::any, Patches, Slopes>(inside, block, index_, at);
      if constexpr (Patches) add_to_origin(share, block, at);
      return;
    }
    const auto point = split_ ? locator_.place_cell(given, hn::Load(d, block.fraction[index_] + at))
                              : locator_.template place<Taps>(given);
    store<Patches, Slopes>(
        has_margin() ? taps_beside_margin(point) : locator_.template taps_at<Taps>(point), block,
        at);
  }

  /// For a vector that touches nothing.
  template <bool Patches>
  HWY_INLINE void mask_all(Block<Real>& block, int at) const {
    block.masking[at / group<Real>] = Masking::all;
    if (sums_inside_) {
      hn::Store(hn::Zero(d), d, block.inside_weight[index_] + at);
      hn::Store(hn::Zero(d), d, block.inside_slope[index_] + at);
    }
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
      hn::Store(hn::NaN(d), d, block.weight[index_][k] + at);
      if constexpr (!Patches) hn::Store(hn::Zero(DI()), DI(), block.index[index_][k] + at);
    }
  }

 private:
  static constexpr int lead = lead_of(Taps);
  /// Up to here, the two at its ends are half of a row.
  static constexpr int short_row_vectors = 4;
  static constexpr D d{};

  HWY_INLINE V last() const { return locator_.folder().last(); }

  HWY_INLINE bool has_margin() const { return Taps > 2 && margin_.exists(); }

  /// `taps_at`, with those that read a margin folded onto the axis.
  HWY_NOINLINE AxisTaps<V, Taps> taps_beside_margin(
      // NOLINTNEXTLINE(readability-redundant-typename): Clang 14 needs it.
      typename AxisLocator<V, Taps>::Point point) const {
    const auto within = [](V x, Interval range) HWY_ATTR {
      return hn::Min(hn::Max(x, splat<V>(range.least)), splat<V>(range.most));
    };
    // Further out, all stencils are alike.
    const V far = splat<V>(spline_margin + Taps);
    const V first = hn::Min(hn::Max(point.cell - splat<V>(lead), hn::Neg(far)), last() + far);
    point.cell = splat<V>(lead) + hn::IfThenElse(first == within(first, margin_.reached()),
                                                 within(first, margin_.starts()), first);
    const AxisTaps<V, Taps> given = locator_.template taps_at<Taps>(point);
    AxisTaps<V, Taps> taps = given;
    HWY_ALIGN Real firsts[group<Real>];
    hn::Store(first, d, firsts);
    // Neighbouring points mostly share their cell, and are folded together.
    for (int lane = 0; lane < group<Real>; ++lane) {
      const auto own = static_cast<int64_t>(firsts[lane]);
      if ((lane > 0 && firsts[lane] == firsts[lane - 1]) || !margin_.is_read(own)) continue;
      const Margin::Folded& folded = margin_.fold(own);
      const auto fold = [&](const V* from, V* to) HWY_ATTR {
        for (int tap = 0; tap < Taps; ++tap) {
          V sum = hn::Zero(d);
          VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) sum =
              hn::MulAdd(splat<V>(folded.shares[tap][k]), from[k], sum);
          to[tap] = hn::IfThenElse(first == splat<V>(firsts[lane]), sum, to[tap]);
        }
      };
      fold(given.weight, taps.weight);
      if (wants_slopes_) fold(given.slope, taps.slope);
    }
    return taps;
  }

  HWY_INLINE void add_to_origin(hn::Vec<DI> share, Block<Real>& block, int at) const {
    hn::Store(hn::Load(DI(), block.origin + at) + share, DI(), block.origin + at);
  }

  template <bool Patches, bool Slopes>
  HWY_INLINE void store(AxisTaps<V, Taps> taps, Block<Real>& block, int at) const {
    if (sums_inside_) {
      const auto sums = locator_.sum_live(taps);
      hn::Store(sums.weight, d, block.inside_weight[index_] + at);
      hn::Store(sums.slope, d, block.inside_slope[index_] + at);
    }
    if constexpr (Patches) move_into_patch(taps, block, at);

    M any = taps.live[0];
    M all = taps.live[0];
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
      any = hn::Or(any, taps.live[k]);
      all = hn::And(all, taps.live[k]);
      hn::Store(hn::IfThenElse(taps.live[k], taps.weight[k], hn::NaN(d)), d,
                block.weight[index_][k] + at);
      if constexpr (Slopes) hn::Store(taps.slope[k], d, block.slope[index_][k] + at);
      if constexpr (!Patches)
        hn::Store(to_index(d, taps.index[k]), DI(), block.index[index_][k] + at);
    }
    Masking& masking = block.masking[at / group<Real>];
    const Masking own = hn::AllTrue(d, all) ? Masking::none : Masking::some;
    masking = std::max(masking, hn::AllFalse(d, any) ? Masking::all : own);
  }

  /// Folded taps are still within `Taps` of each other, so some patch inside the input holds them
  /// all. Each slot of it takes the weights of the taps that fell there, and is masked if none did.
  HWY_INLINE void move_into_patch(AxisTaps<V, Taps>& slots, Block<Real>& block, int at) const {
    const AxisTaps<V, Taps> taps = slots;
    V first = hn::Max(last() - splat<V>(Taps - 1), hn::Zero(d));
    VOXLANE_UNROLL for (const V& index : taps.index) first = hn::Min(first, index);
    add_to_origin(to_index(d, first) * stride_, block, at);
    if constexpr (Taps > 1) {
      VOXLANE_UNROLL for (int slot = 0; slot < Taps; ++slot) {
        slots.weight[slot] = slots.slope[slot] = hn::Zero(d);
        slots.live[slot] = hn::FirstN(d, 0);
        VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
          const M here = hn::And(taps.live[k], taps.index[k] == first + splat<V>(slot));
          slots.weight[slot] += hn::IfThenElseZero(here, taps.weight[k]);
          slots.slope[slot] += hn::IfThenElseZero(here, taps.slope[k]);
          slots.live[slot] = hn::Or(slots.live[slot], here);
        }
      }
    }
  }

  AxisLocator<V, Taps> locator_;
  hn::Vec<DI> stride_;
  /// Where the second slot stops being live.
  V tent_end_;
  const Axis& axis_;
  const Margin& margin_;
  int index_;
  bool wants_slopes_;
  bool sums_inside_;
  bool split_;
  bool has_short_rows_;
  Edge edge_ = Edge::any;
};

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
