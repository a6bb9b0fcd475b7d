// Filters the innermost axis where it stands, with lanes over its outputs.

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "resize/cpu/rows.cc"
#include <hwy/foreach_target.h>

#include "resize/cpu/passes-inl.h"
#include "simd/shuffle-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::resizing::HWY_NAMESPACE {
namespace {

/// For TableLookupLanes: lane i takes lane `positions[i] - start`.
template <class D>
HWY_INLINE auto lanes_from(D d, const int32_t* positions, int32_t start) {
  const hn::Rebind<int32_t, D> di;
  const auto picks = hn::Sub(hn::LoadU(di, positions), hn::Set(di, start));
  if constexpr (sizeof(hn::TFromD<D>) == sizeof(int32_t)) {
    return hn::IndicesFromVec(d, picks);
  } else {
    return hn::IndicesFromVec(d, hn::PromoteTo(hn::RebindToSigned<D>(), picks));
  }
}

/// The weights of one vector of outputs.
template <int Slots, class D>
class Weights {
 public:
  HWY_INLINE Weights(const hn::TFromD<D>* first, int64_t pitch) {
    VOXLANE_UNROLL for (int k = 0; k < Slots; ++k) {
      const auto weight = hn::LoadU(D(), first + k * pitch);
      empty_[k] = hn::IsNaN(weight);
      weights_[k] = hn::IfThenElse(empty_[k], hn::And(weight, hn::SignBit(D())), weight);
    }
  }

  HWY_INLINE hn::Mask<D> empty(int slot) const { return empty_[slot]; }

  /// `Cleared` says that the taps of empty slots are zeros already.
  template <bool Cleared>
  HWY_INLINE hn::Vec<D> apply(const hn::Vec<D>* taps) const {
    const auto tap = [&](int k) HWY_ATTR VOXLANE_INLINED {
      return Cleared ? taps[k] : hn::IfThenZeroElse(empty_[k], taps[k]);
    };
    auto sum = hn::Mul(tap(0), weights_[0]);
    VOXLANE_UNROLL for (int k = 1; k < Slots; ++k) sum = hn::MulAdd(tap(k), weights_[k], sum);
    return sum;
  }

 private:
  hn::Vec<D> weights_[Slots];
  hn::Mask<D> empty_[Slots];
};

/// A few rows, which share each vector's offsets and weights.
template <class Real, class From = void, class To = void>
struct Rows {
  /// At input 0 of the row, which need not exist, and at the first output.
  const From* from;
  To* to;
  Loop loop;
  /// In bytes, what to prefetch.
  Offsets ahead;
  /// If the rows are filtered too: their spans, for which `from` is at row 0, and their weights.
  const Span* spans = nullptr;
  const Real* weights = nullptr;
};

/// Makes one vector of outputs in each row. `read(row, taps)` loads a row's taps.
template <bool Fused, bool Cleared = false, int Slots, class D, class Real, class From, class To,
          class Read>
HWY_INLINE void filter_column(const Rows<Real, From, To>& rows, const From* from, To* to,
                              const Weights<Slots, D>& weights, const Read& read) {
  const D d;
  auto total = hn::Zero(d);
  for (int64_t row = 0; row < rows.loop.extent; ++row, to += rows.loop.to) {
    hn::Vec<D> taps[Slots];
    if constexpr (Fused) {
      const Span span = rows.spans[row];
      VOXLANE_ASSERT(span.count == 1 || span.count == 2);
      const Real* own = rows.weights + span.weights;
      const From* first = from + span.first * rows.loop.from;
      read(first, taps);
      VOXLANE_UNROLL for (auto& tap : taps) tap = hn::Mul(tap, hn::Set(d, own[0]));
      if (HWY_LIKELY(span.count == 2)) {
        hn::Vec<D> below[Slots];
        read(first + rows.loop.from, below);
        VOXLANE_UNROLL for (int k = 0; k < Slots; ++k) taps[k] =
            hn::MulAdd(below[k], hn::Set(d, own[1]), taps[k]);
      }
    } else {
      read(from + row * rows.loop.from, taps);
    }
    prefetch(to, rows.ahead.to);
    const auto sums = weights.template apply<Cleared>(taps);
    total = hn::Add(total, sums);
    store(sums, d, to);
  }
  // One addition a row is the cheapest way to notice a NaN.
  if (std::is_integral_v<From> || HWY_LIKELY(!has_nan<1>(&total))) return;
  for (int64_t row = 0; row < rows.loop.extent; ++row) {
    to -= rows.loop.to;
    store(settle_nans(load(d, to)), d, to);
  }
}

/// Where an axis grows by half or more, the two taps of four outputs lie within four inputs. One
/// load per 128-bit block then holds them all, and a shuffle of its bytes both picks and clears.
class NearbyTaps {
  using D = Narrow<float>;
  static constexpr int side = block_lanes<D>;

 public:
  HWY_INLINE NearbyTaps(const int32_t* firsts, int64_t inputs)
      : firsts_(firsts),
        last_load_(static_cast<int32_t>(inputs - side)),
        low_(std::min(firsts[0], last_load_)),
        high_(std::min(firsts[lanes<D> - side], last_load_)) {}

  HWY_INLINE bool fit() const {
    return last_load_ >= 0 &&
           std::max(firsts_[side - 1] - low_, firsts_[lanes<D> - 1] - high_) + 2 <= side;
  }

  template <class From, class To>
  HWY_INLINE void filter(const Rows<float, From, To>& rows, To* to,
                         const Weights<2, D>& weights) const {
    const D d;
    const hn::RebindToSigned<D> di;
    const auto own = hn::LoadU(di, firsts_);
    const auto lane = hn::Sub(own, hn::Min(hn::Broadcast<0>(own), hn::Set(di, last_load_)));
    const auto bytes_of = [&](int slot) HWY_ATTR VOXLANE_INLINED {
      const auto first = hn::Mul(hn::Add(lane, hn::Set(di, slot)), hn::Set(di, 0x04040404));
      return hn::Or(hn::Add(first, hn::Set(di, 0x03020100)),
                    hn::BitCast(di, hn::VecFromMask(d, weights.empty(slot))));
    };
    const hn::Vec<decltype(di)> picks[] = {bytes_of(0), bytes_of(1)};
    const int64_t gap = high_ - low_;
    filter_column<false, true>(rows, rows.from + low_, to, weights,
                               [&](const From* row, auto* taps) HWY_ATTR VOXLANE_INLINED {
                                 prefetch(row, rows.ahead.from);
                                 const auto blocks = from_blocks(d, [&](auto tag, int at) HWY_ATTR {
                                   return load(tag, at == 0 ? row : row + gap);
                                 });
                                 VOXLANE_UNROLL for (int k = 0; k < 2; ++k) taps[k] = hn::BitCast(
                                     d, hn::TableLookupBytesOr0(hn::BitCast(di, blocks), picks[k]));
                               });
  }

 private:
  const int32_t* firsts_;
  int32_t last_load_;
  int32_t low_;
  int32_t high_;
};

/// Where an axis grows, one load may hold all taps of a vector. That pays with 512 bits, which
/// mostly lie in two cache lines. Returns whether it did.
template <int Slots, class D, class Real, class From, class To>
HWY_INLINE bool filter_from_one_load(const Rows<Real, From, To>& rows, const LaneTable& table,
                                     const int32_t* firsts, To* to,
                                     const Weights<Slots, D>& weights) {
  const D d;
  const auto start = std::min(firsts[0], static_cast<int32_t>(table.inputs() - lanes<D>));
  VOXLANE_ASSERT(start >= 0);
  if (firsts[lanes<D> - 1] + Slots > start + lanes<D>) return false;
  decltype(lanes_from(d, firsts, start)) picks[Slots];
  VOXLANE_UNROLL for (int k = 0; k < Slots; ++k) picks[k] = lanes_from(d, firsts, start - k);
  filter_column<false>(rows, rows.from + start, to, weights,
                       [&](const From* row, auto* taps) HWY_ATTR VOXLANE_INLINED {
                         prefetch(row, rows.ahead.from);
                         const auto inputs = load(d, row);
                         VOXLANE_UNROLL for (int k = 0; k < Slots; ++k) taps[k] =
                             hn::TableLookupLanes(inputs, picks[k]);
                       });
  return true;
}

template <class D>
HWY_INLINE bool step_by_two(D, const int32_t* firsts) {
  const hn::Rebind<int32_t, D> di;
  const auto steps = hn::Sub(hn::LoadU(di, firsts), hn::Set(di, firsts[0]));
  return hn::AllTrue(di, hn::Eq(steps, hn::ShiftLeft<1>(hn::Iota(di, 0))));
}

/// Each vector of outputs takes the cheapest way to its taps.
template <bool Fused, int Slots, class D, class Real, class From, class To>
HWY_NOINLINE void filter_rows(const Rows<Real, From, To> rows, const LaneTable& table,
                              Range outputs) {
  const D d;
  constexpr int width = lanes<D>;
  const Real* slotted = table.weights<Real>();
  const int64_t pitch = table.outputs();
  const int32_t* all_firsts = table.firsts();
  const auto last_load = static_cast<int32_t>(table.inputs() - (width + Slots - 1));
  for (int64_t next = outputs.begin; next < outputs.end; next += width) {
    const int64_t output = std::min(next, outputs.end - width);
    const int32_t* firsts = all_firsts + output;
    const Weights<Slots, D> weights(slotted + output, pitch);
    To* to = rows.to + (output - outputs.begin);
    if constexpr (!Fused && Slots == 2 && std::is_same_v<hn::Vec<D>, hn::Vec<Narrow<float>>>) {
      if (const NearbyTaps nearby(firsts, table.inputs()); nearby.fit()) {
        nearby.filter(rows, to, weights);
        continue;
      }
    }
    if constexpr (!Fused && width > lanes<Narrow<Real>>) {
      if (filter_from_one_load(rows, table, firsts, to, weights)) continue;
    }
    const int32_t start = std::min(firsts[0], last_load);
    if (step_by_two(d, firsts)) {
      filter_column<Fused>(rows, rows.from + firsts[0], to, weights,
                           [&](const From* row, auto* taps) HWY_ATTR VOXLANE_INLINED {
                             prefetch(row, rows.ahead.from);
                             VOXLANE_UNROLL for (int k = 0; k < Slots; k += 2)
                                 load_alternate(d, row + k, taps + k);
                           });
    } else if (!Fused && start >= 0 && firsts[width - 1] - start < width) {
      // Where the axis does not shrink, one load holds a tap of every lane.
      const auto picks = lanes_from(d, firsts, start);
      filter_column<false>(rows, rows.from + start, to, weights,
                           [&](const From* row, auto* taps) HWY_ATTR VOXLANE_INLINED {
                             prefetch(row, rows.ahead.from);
                             VOXLANE_UNROLL for (int k = 0; k < Slots; ++k) taps[k] =
                                 hn::TableLookupLanes(load(d, row + k), picks);
                           });
    } else {
      std::array<int64_t, width> offsets;
      VOXLANE_UNROLL for (int lane = 0; lane < width; ++lane) offsets[lane] = firsts[lane];
      filter_column<Fused>(rows, rows.from, to, weights,
                           [&](const From* row, auto* taps) HWY_ATTR VOXLANE_INLINED {
                             prefetch(row + offsets[0], rows.ahead.from);
                             if constexpr (Fused)
                               prefetch(row + offsets[width / 2], rows.ahead.from);
                             gather_runs<Slots>(d, row, offsets.data(), taps);
                           });
    }
  }
}

/// Writes again the few outputs that have more taps than slots.
template <class Real, class From, class To>
void filter_wide(const Rows<Real, From, To>& rows, const Problem& problem, Range outputs) {
  const TapTable& table = problem.tables[row_axis];
  for (const int64_t output : problem.lane_table.wide_among(outputs)) {
    const Span span = table.spans()[output];
    for (int64_t row = 0; row < rows.loop.extent; ++row) {
      sum_taps<1>(Single<Real>(), rows.from + row * rows.loop.from + span.first, 1,
                  table.weights<Real>() + span.weights, LaneTable::wide_taps,
                  rows.to + row * rows.loop.to + (output - outputs.begin));
    }
  }
}

template <class Real, class From, class To>
void filter_group(const Rows<Real>& group, const Problem& problem, Range outputs) {
  const Rows<Real, From, To> rows{static_cast<const From*>(group.from),
                                  static_cast<To*>(group.to),
                                  group.loop,
                                  group.ahead,
                                  group.spans,
                                  group.weights};
  const auto filter = [&]<class D>(D) HWY_ATTR {
    if (group.spans != nullptr) return filter_rows<true, 2, D>(rows, problem.lane_table, outputs);
    if (problem.lane_table.slots() == 2)
      return filter_rows<false, 2, D>(rows, problem.lane_table, outputs);
    filter_rows<false, 4, D>(rows, problem.lane_table, outputs);
  };
  // With fewer inputs than a vector, each lane would load its own.
  const bool is_long = std::min(outputs.size(), problem.lane_table.inputs()) >= lanes<Wide<Real>>;
  is_long ? filter(Wide<Real>()) : filter(Narrow<Real>());
  filter_wide(rows, problem, outputs);
}

// How many rows share each vector's offsets and weights. Rows of more than 1 KiB may all fall into
// one set of an 8-way L1, so four inputs and four outputs are the most that are safe.
constexpr int64_t max_short_row = 256;
constexpr int64_t short_rows = 16;
constexpr int64_t long_rows = 4;
// The next group of rows is prefetched, until a group fills the L1. Longer rows look along
// themselves.
constexpr int64_t max_prefetched_row = 2048;
constexpr int64_t bytes_along = 16 * cache_line;

template <class Real>
HWY_NOINLINE void filter_box(const Problem& problem, const Pass& pass,
                             void (*filter)(const Rows<Real>&, const Problem&, Range)) {
  const int64_t from_size = size_of(pass.from.dtype);
  const int64_t to_size = size_of(pass.to.dtype);
  const int outer = pass.outer;
  const TapTable& outer_table = problem.tables[outer];
  const bool fused = pass.is_fused();
  const Range outputs = pass.tile[row_axis];
  const auto loop_of = [&](int axis) {
    return Loop{pass.to.extents[axis], pass.from.strides[axis], pass.to.strides[axis]};
  };
  LoopNest nest;
  for (int axis = 0; axis < row_axis; ++axis) {
    if (!fused || axis != outer) nest.push(loop_of(axis));
  }
  const Loop all = fused ? loop_of(outer) : nest.pop();
  const int64_t origin = problem.footprint(row_axis, outputs).begin +
                         (fused ? outer_table.footprint(pass.tile[outer]).begin * all.from : 0);

  const int64_t together = outputs.size() <= max_short_row && !fused ? short_rows : long_rows;
  const int64_t rows_read =
      fused ? together * outer_table.inputs() / outer_table.outputs() : together;
  const Offsets ahead =
      outputs.size() > max_prefetched_row || all.extent == 1
          ? Offsets{bytes_along, bytes_along}
          : Offsets{rows_read * all.from * from_size, together * all.to * to_size};
  for (const Offsets at : nest) {
    for (int64_t row = 0; row < all.extent;) {
      const int64_t count = all.extent - row < together * 3 / 2 ? all.extent - row : together;
      const Rows<Real> rows{
          simd::beyond(pass.from.data,
                       (at.from - origin + (fused ? 0 : row * all.from)) * from_size),
          advance(pass.to.data, pass.to.dtype, at.to + row * all.to),
          {count, all.from, all.to},
          ahead,
          fused ? outer_table.spans() + pass.tile[outer].begin + row : nullptr,
          outer_table.weights<Real>()};
      filter(rows, problem, outputs);
      row += count;
    }
  }
}

}  // namespace

void blend_rows(const Problem& problem, const Pass& pass) {
  static_assert(lanes<Narrow<float>> <= min_row_outputs);
  VOXLANE_ASSERT(pass.axis == row_axis && pass.outputs().size() >= lanes<Narrow<float>>);
  VOXLANE_ASSERT(pass.from.strides[row_axis] == 1 && pass.to.strides[row_axis] == 1);
  VOXLANE_ASSERT(problem.lane_table.slots() == 2 || !pass.is_fused());
  visit_types(problem, pass, [&]<class Real, class From, class To>() HWY_ATTR {
    filter_box<Real>(problem, pass, filter_group<Real, From, To>);
  });
}

}  // namespace voxlane::resizing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
