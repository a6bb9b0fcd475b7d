// Filters the innermost axis where it stands: each lane loads its own taps.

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
template <int Slots, class Real>
class Weights {
  using D = Narrow<Real>;

 public:
  HWY_INLINE Weights(const Real* first, int64_t pitch) {
    VOXLANE_UNROLL for (int k = 0; k < Slots; ++k) {
      const auto weight = hn::LoadU(D(), first + k * pitch);
      empty_[k] = hn::IsNaN(weight);
      weights_[k] = hn::IfThenElse(empty_[k], hn::And(weight, hn::SignBit(D())), weight);
    }
  }

  HWY_INLINE hn::Vec<D> apply(const hn::Vec<D>* taps) const {
    auto sum = hn::Mul(hn::IfThenZeroElse(empty_[0], taps[0]), weights_[0]);
    VOXLANE_UNROLL for (int k = 1; k < Slots; ++k) sum =
        hn::MulAdd(hn::IfThenZeroElse(empty_[k], taps[k]), weights_[k], sum);
    return sum;
  }

 private:
  hn::Vec<D> weights_[Slots];
  hn::Mask<D> empty_[Slots];
};

/// A few rows share each vector's offsets and weights. `from` is at the first row's input 0, which
/// need not exist, and `to` at the first of `outputs`.
template <int Slots, class Real, class From, class To>
HWY_NOINLINE void filter_rows(const From* from, To* to, Loop rows, const LaneTable& table,
                              Range outputs) {
  const Narrow<Real> d;
  constexpr int width = lanes<Narrow<Real>>;
  const Real* slotted = table.weights<Real>();
  const int64_t pitch = table.outputs();
  const int32_t* all_firsts = table.firsts();
  const auto last_load = static_cast<int32_t>(table.inputs() - (width + Slots - 1));
  // The next rows, or where there is one alone, further along it.
  const Offsets ahead{rows.from != 0 ? rows.extent * rows.from * int64_t{sizeof(From)} : 1024,
                      rows.to != 0 ? rows.extent * rows.to * int64_t{sizeof(To)} : 1024};
  for (int64_t next = outputs.begin; next < outputs.end; next += width) {
    const int64_t output = std::min(next, outputs.end - width);
    const int32_t* firsts = all_firsts + output;
    const Weights<Slots, Real> weights(slotted + output, pitch);
    const auto down_rows = [&](const From* row, const auto& read) HWY_ATTR VOXLANE_INLINED {
      To* target = to + (output - outputs.begin);
      for (int64_t left = rows.extent; left > 0; --left, row += rows.from, target += rows.to) {
        hn::Vec<Narrow<Real>> taps[Slots];
        read(row, taps);
        prefetch(target, ahead.to);
        store(weights.apply(taps), d, target);
      }
    };
    const int32_t start = std::min(firsts[0], last_load);
    if (start >= 0 && firsts[width - 1] - start < width) {
      // Where the axis does not shrink, one load holds a tap of every lane.
      const auto picks = lanes_from(d, firsts, start);
      down_rows(from + start, [&](const From* row, auto* taps) HWY_ATTR VOXLANE_INLINED {
        prefetch(row, ahead.from);
        VOXLANE_UNROLL for (int k = 0; k < Slots; ++k) taps[k] =
            hn::TableLookupLanes(load(d, row + k), picks);
      });
    } else {
      std::array<int64_t, width> offsets;
      VOXLANE_UNROLL for (int lane = 0; lane < width; ++lane) offsets[lane] = firsts[lane];
      down_rows(from, [&](const From* row, auto* taps) HWY_ATTR VOXLANE_INLINED {
        prefetch(row + offsets[0], ahead.from);
        gather_runs<Slots>(d, row, offsets.data(), taps);
      });
    }
  }
}

}  // namespace

bool blend_rows(const Pass& pass) {
  constexpr int axis = box_rank - 1;
  const LaneTable& table = pass.problem.lane_table;
  const Range outputs = pass.tile[axis];
  if (table.slots() == 0 || outputs.size() < lanes<Narrow<float>> || pass.from.strides[axis] != 1 ||
      pass.to.strides[axis] != 1) {
    return false;
  }
  const int64_t origin = pass.problem.window(axis, outputs).begin;
  LoopNest nest;
  for (int other = 0; other < axis; ++other)
    nest.push({pass.to.extents[other], pass.from.strides[other], pass.to.strides[other]});
  const Loop rows = nest.pop();
  // Long rows may all fall into one set of the cache.
  const int64_t together = outputs.size() <= 256 ? 16 : 4;
  visit_types(pass, [&]<class Real, class From, class To>() HWY_ATTR {
    const auto filter =
        table.slots() == 2 ? filter_rows<2, Real, From, To> : filter_rows<4, Real, From, To>;
    const auto* from =
        static_cast<const From*>(simd::beyond(pass.from.data, -origin * int64_t{sizeof(From)}));
    for (const Offsets at : nest) {
      for (int64_t row = 0; row < rows.extent;) {
        const int64_t count = rows.extent - row < together * 3 / 2 ? rows.extent - row : together;
        filter(from + at.from + row * rows.from,
               static_cast<To*>(pass.to.data) + at.to + row * rows.to, {count, rows.from, rows.to},
               table, outputs);
        row += count;
      }
    }
  });
  return true;
}

}  // namespace voxlane::resizing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
