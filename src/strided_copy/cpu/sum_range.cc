#include "core/assert.h"
#include "simd/targets.h"
#include "strided_copy/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "strided_copy/cpu/sum_range.cc"
#include <hwy/foreach_target.h>

#include "simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::striding::HWY_NAMESPACE {
namespace {

using namespace simd::HWY_NAMESPACE;

/// A broadcast can put billions of terms on one element, more than float32 can even count.
using Real = double;

template <class T>
Real sum_of(const T* from, int64_t count, int64_t stride) {
  const Wide<Real> d;
  constexpr int width = lanes<Wide<Real>>;
  // Several sums hide the latency of an addition.
  hn::Vec<Wide<Real>> sums[] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  int64_t i = 0;
  for (; stride == 1 && i + 4 * width <= count; i += 4 * width) {
    VOXLANE_UNROLL for (int k = 0; k < 4; ++k) sums[k] += load(d, from + i + k * width);
  }
  for (; stride == 1 && i + width <= count; i += width) sums[0] += load(d, from + i);
  Real sum = sum_of_lanes(d, (sums[0] + sums[1]) + (sums[2] + sums[3]));
  for (; i < count; ++i) sum += load_one<Real>(from + i * stride);
  return sum;
}

/// Adds `Rows` rows of contiguous elements, which lie `step` apart, to as many sums as one has.
template <int Rows = 1, class T>
HWY_INLINE void accumulate(const T* from, int64_t count, Real* sums, int64_t step = 0) {
  const auto add = [=](auto d, int64_t at) HWY_ATTR VOXLANE_INLINED {
    auto sum = hn::LoadU(d, sums + at);
    VOXLANE_UNROLL for (int row = 0; row < Rows; ++row) sum += load(d, from + row * step + at);
    hn::StoreU(sum, d, sums + at);
  };
  int64_t at = 0;
  for (; at + lanes<Wide<Real>> <= count; at += lanes<Wide<Real>>) add(Wide<Real>(), at);
  for (; at < count; ++at) add(Single<Real>(), at);
}

/// Several rows share each load and store of the sums.
template <class T>
void accumulate_rows(const T* from, Loop rows, int64_t count, Real* sums) {
  constexpr int together = 4;
  int64_t row = 0;
  for (; row + together <= rows.extent; row += together)
    accumulate<together>(from + row * rows.from, count, sums, rows.from);
  for (; row < rows.extent; ++row) accumulate(from + row * rows.from, count, sums);
}

/// The sum of `count` short rows that follow each other. Some rows side by side fill whole vectors,
/// and are folded at the end.
template <class T>
void sum_rows(const T* from, int64_t count, int64_t length, Real* sums) {
  int64_t together = 4;
  while (2 * together * length <= 2 * max_summed_row && 4 * together <= count) together *= 2;
  std::fill_n(sums, together * length, 0);
  for (int64_t row = 0; row < count; row += together)
    accumulate(from + row * length, std::min(together, count - row) * length, sums);
  while ((together /= 2) > 0) accumulate(sums + together * length, together * length, sums);
}

template <class T>
class RangeOwner {
 public:
  RangeOwner(const Summation& problem, const T* from, Range owned, Real* sums)
      : problem_(problem), from_(from), owned_(owned), sums_(sums) {}

  void add(int level, Offsets at) const {
    if (level == problem_.outer.depth()) return add_row(at);
    const Loop& loop = problem_.outer[level];
    const Range steps = reaching(loop, at.to, problem_.reach[level + 1]);
    for (int64_t i = steps.begin; i < steps.end; ++i) {
      add(level + 1, {at.from + i * loop.from, at.to + i * loop.to});
    }
  }

 private:
  /// The steps of a loop at which inner loops that move `reach` further can touch our range.
  Range reaching(const Loop& loop, int64_t start, int64_t reach) const {
    VOXLANE_ASSERT(loop.to >= 0);
    Range steps{0, loop.extent};
    const int64_t short_by = owned_.begin - start - reach;
    const int64_t room = owned_.end - start;
    if (room <= 0 || (short_by > 0 && loop.to == 0)) return {};
    if (short_by > 0) steps.begin = ceil_div(short_by, loop.to);
    if ((loop.extent - 1) * loop.to >= room) steps.end = ceil_div(room, loop.to);
    return steps;
  }

  void add_row(Offsets at) const {
    const Loop row = problem_.row;
    const Loop summed = problem_.summed;
    const Range steps = reaching(row, at.to, 0);
    if (steps.empty()) return;
    const T* from = from_ + at.from + steps.begin * row.from;
    Real* sums = sums_ + (at.to + steps.begin * row.to - owned_.begin);
    if (problem_.sums_rows) {
      Real totals[4 * max_summed_row];
      sum_rows(from_ + at.from, summed.extent, row.extent, totals);
      for (int64_t i = 0; i < steps.size(); ++i) sums[i * row.to] += totals[steps.begin + i];
    } else if (problem_.adds_rows) {
      accumulate_rows(from, summed, steps.size(), sums);
    } else if (summed.extent > 1) {
      for (int64_t i = 0; i < steps.size(); ++i)
        sums[i * row.to] += sum_of(from + i * row.from, summed.extent, summed.from);
    } else {
      for (int64_t i = 0; i < steps.size(); ++i)
        sums[i * row.to] += load_one<Real>(from + i * row.from);
    }
  }

  const Summation& problem_;
  const T* from_;
  Range owned_;
  Real* sums_;
};

void sum_any_range(const Summation& problem, const void* from, void* storage, Range owned,
                   std::byte* scratch) {
  visit_float(problem.from_type, [&]<class T>() HWY_ATTR {
    auto* sums = reinterpret_cast<Real*>(scratch);
    std::fill_n(sums, owned.size(), 0);
    RangeOwner<T>(problem, static_cast<const T*>(from), owned, sums).add(0, problem.start);
    for_each_vector<1>(Wide<Real>(), owned.size(),
                       [=]<int>(auto d, int64_t at) HWY_ATTR VOXLANE_INLINED {
                         hn::StoreU(settle_nans(hn::LoadU(d, sums + at)), d, sums + at);
                       });
    write_matrix(sums, advance(storage, problem.to_type, owned.begin), problem.to_type, {},
                 {owned.size(), 1, 1});
  });
}

}  // namespace
}  // namespace voxlane::striding::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::striding {

void sum_range(Isa isa, const Summation& problem, const void* from, void* storage, Range owned,
               std::byte* scratch) {
  VOXLANE_CHOOSE(isa, sum_any_range)(problem, from, storage, owned, scratch);
}

}  // namespace voxlane::striding
#endif
