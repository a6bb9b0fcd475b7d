// Sorts points into slabs of the input without moving them: see Keying.

#include <bit>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/keys.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/slabs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

template <class Real>
void find_block_keys(const Call& call, const InputGradient& gradient, Range steps,
                     std::byte* memory) {
  const Problem& problem = call.problem;
  const auto [axis, shift] = gradient.slabs.keying;
  VOXLANE_ASSERT((problem.axes[axis].size - 1) >> shift < std::numeric_limits<Key>::max());
  Block<Real>& block = *Scratch<Real>(problem, memory).blocks;
  const hn::Rebind<int32_t, Wide<Real>> di;
  const hn::Rebind<Key, Wide<Real>> dk;
  constexpr int64_t units[max_axes]{1, 1, 1};
  const Wanted wanted{.patches = gradient.slabs.patches, .only_axis = axis, .strides = units};
  // A masked tap's index is that of the nearest element, which is in the stencil if any is. So the
  // first is the least, except under wrap, where the others follow it around.
  const int32_t* firsts = wanted.patches ? block.origin : block.index[axis][0];
  const bool wraps = problem.axes[axis].boundary.taps == Fold::wrap;
  const int candidates = wanted.patches || wraps ? 1 : problem.filter.taps;

  const Locator<Real> locate(problem, wanted);
  for (int64_t step = steps.begin; step < steps.end; ++step) {
    const Place place(problem, step);
    fetch(call, place, block);
    locate(block);
    Key keys[block_points];
    auto least = hn::Set(di, std::numeric_limits<int32_t>::max());
    auto most = hn::Zero(di);
    for (int at = 0; at < block.count; at += group<Real>) {
      auto first = hn::Load(di, firsts + at);
      for (int k = 1; k < candidates; ++k)
        first = hn::Min(first, hn::Load(di, block.index[axis][k] + at));
      auto key = hn::ShiftRightSame(first, shift);
      if (block.masking[at / group<Real>] == Masking::all) {
        key = hn::Set(di, -1);
      } else {
        least = hn::Min(least, key);
        most = hn::Max(most, key);
      }
      hn::StoreU(hn::DemoteTo(dk, key), dk, keys + at);
    }
    std::copy_n(keys, block.count,
                gradient.keys.of_points + place.item * problem.point_count + place.run.first);
    gradient.keys.of_blocks[place.index] = {
        hn::GetLane(hn::DemoteTo(dk, hn::MinOfLanes(di, least))),
        hn::GetLane(hn::DemoteTo(dk, hn::MaxOfLanes(di, most)))};
  }
}

void find_keys_of(const Call& call, const InputGradient& gradient, Range steps, std::byte* memory) {
  visit_real(call.problem.real,
             [&]<class Real>() HWY_ATTR { find_block_keys<Real>(call, gradient, steps, memory); });
}

}  // namespace

Selection::Selection(const Problem& problem, const Strips& strips, const Keys& keys, int64_t item,
                     Test test)
    : points_(problem.point_count), test_(test), strips_(strips) {
  if (keys.of_points == nullptr) return;
  if (problem.grid_batch == 1) item = 0;
  keys_ = keys.of_points + item * problem.point_count;
  ranges_ = keys.of_blocks + item * problem.blocks();
}

Selection::Bits Selection::test_keys(Range points) const {
  const Wide<Key> d;
  Bits words{};
  uint64_t* word = words.data();
  for (int64_t first = points.begin; first < points.end; first += 64, ++word) {
    for (int at = 0; at < 64; at += lanes<Wide<Key>>) {
      const auto key = hn::LoadU(d, keys_ + first + at);
      const auto apart = hn::Or(hn::Lt(key, hn::Set(d, test_.range.least)),
                                hn::Gt(key, hn::Set(d, test_.range.most)));
      uint64_t hits = 0;
      hn::StoreMaskBits(d, hn::Not(hn::And(apart, hn::Lt(key, hn::Set(d, test_.beyond)))),
                        reinterpret_cast<uint8_t*>(&hits));
      *word |= hits << at;
    }
    if (points.end - first < 64) *word &= (uint64_t{1} << (points.end - first)) - 1;
  }
  return words;
}

std::span<const PointRun> Selection::next(PointRun* runs) {
  const auto [least, most] = test_.range;
  PointRun* end = runs;
  for (int64_t room = block_points; room > 0 && step_ * block_points < points_;
       ++step_, ++blocks_.begin) {
    if (blocks_.empty()) {
      if (end != runs) break;
      blocks_ = strips_.blocks_from(step_);
    }
    // A block's range leaves its negative keys out, and their points may come along.
    const KeyRange keys = keys_ == nullptr ? test_.range : ranges_[blocks_.begin];
    if (keys.most < test_.beyond && (keys.most < least || keys.least > most)) continue;
    const Range points = piece(points_, block_points, blocks_.begin);
    if (least <= keys.least && keys.most <= most) {
      if ((room -= points.size()) < 0) break;
      *end++ = {points.begin, static_cast<int>(points.size())};
      continue;
    }

    const Bits words = test_keys(points);
    for (const uint64_t word : words) room -= std::popcount(word);
    if (room < 0) break;
    int64_t first = points.begin;
    bool open = false;  // Whether the last run reaches `first`.
    for (const uint64_t word : words) {
      uint64_t bits = word;
      if (open) {
        end[-1].count += std::countr_one(bits);
        bits &= bits + 1;
      }
      while (bits != 0) {
        const int start = std::countr_zero(bits);
        *end++ = {first + start, std::countr_one(bits >> start)};
        bits &= bits + (uint64_t{1} << start);  // The carry clears the run.
      }
      open = word >> 63 != 0;
      first += 64;
    }
  }
  return {runs, end};
}

}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

void find_keys(Isa isa, const Call& call, const InputGradient& gradient, Range steps,
               std::byte* memory) {
  VOXLANE_CHOOSE(isa, find_keys_of)(call, gradient, steps, memory);
}

}  // namespace voxlane::sampling
#endif
