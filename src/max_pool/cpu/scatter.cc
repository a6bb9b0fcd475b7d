#include "core/assert.h"
#include "max_pool/cpu/kernels.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "max_pool/cpu/scatter.cc"
#include <hwy/foreach_target.h>

#include "simd/convert-inl.h"
#include "simd/stream-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::pooling::HWY_NAMESPACE {
namespace {

using namespace simd::HWY_NAMESPACE;

/// Among eight. A NaN has to be settled before it is added.
template <class Real>
HWY_INLINE bool holds_nan(const Real* values) {
  constexpr int width = lanes<Narrow<Real>>;
  hn::Vec<Narrow<Real>> vectors[8 / width];
  VOXLANE_UNROLL for (int i = 0; i < 8 / width; ++i) vectors[i] =
      hn::LoadU(Narrow<Real>(), values + i * width);
  return has_nan<8 / width>(vectors);
}

/// Adds rows of outputs to the sums of a plane's elements. In its loops, `from` strides the
/// gradients and `to` the indices.
template <class T, class Index>
class Adder {
  using Real = RealFor<T>;

 public:
  /// A row `over_channels` adds to consecutive sums of each element, which has as many as the row.
  /// Each row's sums are `step` after the last one's.
  Adder(Loop row, bool over_channels, Range owned, int64_t step)
      : row_(row), over_channels_(over_channels), owned_(owned), step_(step) {
    if (row.extent == 0 || row.extent > max_joined / 8) return;
    joined_ = max_joined / row.extent / 8 * 8;
    for (int64_t r = 0; r < joined_; ++r) {
      for (int64_t i = 0; i < row.extent; ++i)
        starts_[r * row.extent + i] = r * step + (over_channels ? i : 0);
    }
  }

  /// Returns how many belonged to the `owned` elements. Prefetches the `ahead` sums from that many
  /// on.
  int64_t add(const T* gradients, const Index* indices, Loop rows, Real* sums,
              int64_t ahead) const {
    simd::Lookahead next(sums, dtype_of<Real>, ahead, {}, {ahead, 1});
    const int64_t pitch = over_channels_ ? row_.extent : 1;
    const auto follow = [&](int64_t Loop::*side) {
      return rows.*side == row_.extent * (row_.extent > 1 ? row_.*side : 1);
    };
    if (joined_ == 0 || !follow(&Loop::from) || !follow(&Loop::to)) {
      if (over_channels_) {
        return add_rows(gradients, indices, rows, row_, sums, next,
                        [=](uint64_t element, int64_t i) { return element * pitch + i; });
      }
      return add_rows(gradients, indices, rows, row_, sums, next,
                      [](uint64_t element, int64_t) { return element; });
    }
    // Short rows are joined, so that they fill the blocks of eight.
    int64_t added = 0;
    for (int64_t r = 0; r < rows.extent; r += joined_) {
      const Loop row{std::min(joined_, rows.extent - r) * row_.extent, rows.from / row_.extent,
                     rows.to / row_.extent};
      added += add_rows(gradients + r * rows.from, indices + r * rows.to, {}, row, sums + r * step_,
                        {}, [pitch, starts = starts_.data()](uint64_t element, int64_t i) {
                          return element * pitch + starts[i];
                        });
    }
    return added;
  }

 private:
  template <class Place>
  HWY_NOINLINE int64_t add_rows(const T* gradients, const Index* indices, Loop rows, Loop row,
                                Real* sums, simd::Lookahead next, Place place) const {
    const Range owned = owned_;
    int64_t missed = 0;
    const auto add_one = [&](Real gradient, Index index, int64_t i) HWY_ATTR VOXLANE_INLINED {
      const uint64_t element = static_cast<uint64_t>(index) - owned.begin;
      if (HWY_LIKELY(element < static_cast<uint64_t>(owned.size()))) {
        sums[place(element, i)] += gradient;
      } else {
        ++missed;
      }
    };
    // Where windows straddle the tile's edge, that branch is a toss of a coin. So a block that
    // follows a miss does without it.
    const auto add_or_spill = [&](Real gradient, Index index, int64_t i,
                                  Real* spill) HWY_ATTR VOXLANE_INLINED {
      const uint64_t element = static_cast<uint64_t>(index) - owned.begin;
      const bool misses = element >= static_cast<uint64_t>(owned.size());
      const auto own = std::bit_cast<std::uintptr_t>(sums) + place(element, i) * sizeof(Real);
      const auto other = std::bit_cast<std::uintptr_t>(spill);
      // GCC 12 would make a branch of this again: up to 1.6 times the time in channels-last.
      *std::bit_cast<Real*>(opaque(misses ? other : own)) += gradient;
      missed += static_cast<int64_t>(misses);
    };
    Real spilled[8]{};
    int64_t missed_before = 0;
    for (int64_t r = 0; r < rows.extent;
         ++r, gradients += rows.from, indices += rows.to, sums += step_) {
      int64_t i = 0;
      for (; row.from == 1 && row.to == 1 && i + 8 <= row.extent; i += 8) {
        next.step<4>();
        simd::prefetch(indices + i, 2 * bytes_ahead);
        simd::prefetch(gradients + i, bytes_ahead);
        Real converted[8];
        const Real* values = converted;
        if constexpr (std::is_same_v<T, Real>) {
          values = gradients + i;
        } else {
          VOXLANE_UNROLL for (int k = 0; k < 8; k += lanes<Narrow<Real>>)
              store(load(Narrow<Real>(), gradients + i + k), Narrow<Real>(), converted + k);
        }
        if (HWY_UNLIKELY(holds_nan(values))) break;
        if (HWY_LIKELY(std::exchange(missed_before, missed) == missed)) {
          VOXLANE_UNROLL for (int k = 0; k < 8; ++k) add_one(values[k], indices[i + k], i + k);
        } else {
          VOXLANE_UNROLL for (int k = 0; k < 8; ++k)
              add_or_spill(values[k], indices[i + k], i + k, spilled + k);
        }
      }
      for (; i < row.extent; ++i) {
        const auto gradient = settle_nans(load(Single<Real>(), gradients + i * row.from));
        add_one(hn::GetLane(gradient), indices[i * row.to], i);
      }
    }
    return rows.extent * row.extent - missed;
  }

  /// Outputs that are joined: 32 blocks of eight share the set-up, and `starts_` takes 2 KiB.
  static constexpr int64_t max_joined = 256;

  Loop row_;
  bool over_channels_;
  Range owned_;
  int64_t step_;
  /// How many rows are joined, if any, and where the sums of each of their outputs start.
  int64_t joined_ = 0;
  std::array<int64_t, max_joined> starts_;
};

template <class T, class Index>
int64_t scatter(const Scatter& problem, const ScatterData& data, const Region& tile, bool all,
                std::byte* scratch) {
  using Real = RealFor<T>;
  const int channel_axis = problem.order.channel_axis();
  Range owned{0, 1};
  Region outputs = tile;
  for (int index = 1; index < box_rank; ++index) {
    if (index == channel_axis) continue;
    const Axis& axis = problem.axes[index];
    owned.begin += tile[index].begin * axis.index_step;
    owned.end += (tile[index].end - 1) * axis.index_step;
    const int64_t count = problem.indices.extents[index];
    outputs[index] = all ? Range{0, count} : axis.readers(tile[index], count);
  }
  const Box target = problem.grad_input.at(data.grad_input, tile);
  VOXLANE_ASSERT(!data.streams || problem.in_place);
  const bool in_place = problem.in_place && !data.streams;
  const Box sums = Box::dense(in_place ? target.data : scratch, dtype_of<Real>, target.extents);

  const Box gradients = problem.grad_output.at(data.grad_output, outputs);
  const Box indices = problem.indices.at(data.indices, outputs);
  const auto loop = [&](int axis) {
    return Loop{indices.extents[axis], gradients.strides[axis], indices.strides[axis]};
  };

  LoopNest rows;
  for (int axis = 1; axis < box_rank; ++axis) {
    if (axis != channel_axis) rows.push(loop(axis));
  }
  const bool last = channel_axis == 4;
  const Loop row = last ? loop(4) : rows.pop();
  const Loop inner_rows = rows.pop();
  LoopNest items;
  items.push(loop(0));
  if (!last) items.push(loop(1));
  const Loop planes = items.pop();
  const int64_t plane_sums = owned.size() * (last ? row.extent : 1);
  // Where a plane's outputs are one row, several small planes are zeroed and then added together.
  constexpr int64_t sums_in_l1 = 4096;  // In float32, half of 32 KiB.
  const bool by_planes = !last && inner_rows.extent == 1;
  const int64_t together = by_planes ? std::max<int64_t>(sums_in_l1 / plane_sums, 1) : 1;
  const Adder<T, Index> adder(row, last, owned, by_planes ? plane_sums : 0);

  int64_t added = 0;
  auto* sum = static_cast<Real*>(sums.data);
  for (const Offsets item : items) {
    for (int64_t plane = 0; plane < planes.extent; plane += together) {
      const Loop own{std::min(together, planes.extent - plane), planes.from, planes.to};
      const int64_t count = own.extent * plane_sums;
      fill_zeros(sum, count);
      const T* first_gradient =
          static_cast<const T*>(gradients.data) + item.from + plane * planes.from;
      const Index* first_index =
          static_cast<const Index*>(indices.data) + item.to + plane * planes.to;
      for (const Offsets at : rows) {
        added += adder.add(first_gradient + at.from, first_index + at.to,
                           by_planes ? own : inner_rows, sum, in_place && !last ? count : 0);
      }
      sum += count;
    }
  }
  if (data.streams) {
    stream_bytes(sums.data, target.data, volume(sums.extents) * sizeof(Real));
    hwy::FlushStream();
  } else if (!in_place) {
    write_box<Real>(sums, target);
  }
  return added;
}

int64_t scatter_any_tile(const Scatter& problem, const ScatterData& data, const Region& tile,
                         bool all, std::byte* scratch) {
  return visit_float(problem.grad_output.dtype, [&]<class T>() HWY_ATTR {
    return problem.indices.dtype == DType::int32
               ? scatter<T, int32_t>(problem, data, tile, all, scratch)
               : scatter<T, int64_t>(problem, data, tile, all, scratch);
  });
}

}  // namespace
}  // namespace voxlane::pooling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::pooling {

int64_t scatter_tile(Isa isa, const Scatter& problem, const ScatterData& data, const Region& tile,
                     bool all, std::byte* scratch) {
  return VOXLANE_CHOOSE(isa, scatter_any_tile)(problem, data, tile, all, scratch);
}

}  // namespace voxlane::pooling
#endif
