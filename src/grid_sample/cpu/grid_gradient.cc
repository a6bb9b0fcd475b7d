// The sink for the gradient of the grid. Each tap's values are first summed over the channels,
// times the output's gradient; weights, slopes and masks are then applied once, not once per
// channel.

#include <utility>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/grid_gradient.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/dots-inl.h"
#include "grid_sample/cpu/lookups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

/// Those of a bicubic stencil. The sums of more do not stay in registers anyway.
constexpr int max_unrolled_taps = 16;

/// Reduces the last `Axes` axes of the dots. `result[axis]` gets the slope along each of them, and
/// `result[Rank]` the plain value.
template <int Axes, int Rank, int Taps, bool Masked, class Real>
HWY_INLINE void contract(const Real* dots, const Block<Real>& block, int at,
                         hn::Vec<Wide<Real>>* result) {
  if constexpr (Axes == 0) {
    result[Rank] = hn::Load(Wide<Real>(), dots);
  } else {
    constexpr int axis = Rank - Axes;
    hn::Vec<Wide<Real>> inner[Taps][Rank + 1];
    constexpr int step = stencil_size(Axes - 1, Taps) * group<Real>;
    if constexpr (stencil_size(Axes, Taps) > max_unrolled_taps) {
      for (int k = 0; k < Taps; ++k)
        contract<Axes - 1, Rank, Taps, Masked>(dots + k * step, block, at, inner[k]);
    } else {
      VOXLANE_UNROLL for (int k = 0; k < Taps; ++k)
          contract<Axes - 1, Rank, Taps, Masked>(dots + k * step, block, at, inner[k]);
    }
    const Real* weights = block.weight[axis][0] + at;
    result[axis] = weigh<Taps, Masked>(block.slope[axis][0] + at, weights,
                                       [&](int k) HWY_ATTR { return inner[k][Rank]; });
    VOXLANE_UNROLL for (int other = axis + 1; other <= Rank; ++other) {
      result[other] =
          weigh<Taps, Masked>(weights, weights, [&](int k) HWY_ATTR { return inner[k][other]; });
    }
  }
}

/// Replaces the block's coordinates by their gradients.
template <int Rank, int Taps, class Real>
HWY_NOINLINE void contract_block(const Problem& problem, const Real* dots, Lookahead target,
                                 Block<Real>& block) {
  const Wide<Real> d;
  Real* gradients[Rank];
  for (int axis = 0; axis < Rank; ++axis)
    gradients[axis] = block.coordinate[problem.axes[axis].component];
  for (int at = 0, count = block.count; at < count; at += group<Real>) {
    // Only the common stencils are compiled twice.
    const Masking masking = std::max(block.masking[at / group<Real>],
                                     fits_one_load(Taps) ? Masking::none : Masking::some);
    target.step<(Rank + 1) / 2>();
    const Real* own = dots + at * stencil_size(Rank, Taps);
    hn::Vec<Wide<Real>> result[Rank + 1];
    VOXLANE_UNROLL for (auto& value : result) value = hn::Zero(d);
    if constexpr (fits_one_load(Taps)) {
      if (masking == Masking::none) contract<Rank, Rank, Taps, false>(own, block, at, result);
    }
    if (masking == Masking::some) contract<Rank, Rank, Taps, true>(own, block, at, result);
    VOXLANE_UNROLL for (int axis = 0; axis < Rank; ++axis)
        hn::Store(settle_nans(result[axis]), d, gradients[axis] + at);
  }
}

template <class T>
class Differentiator {
  using Real = RealFor<T>;

 public:
  Differentiator(const Call& call, const GridGradient& gradient, std::byte* memory)
      : call_(call),
        problem_(call.problem),
        gradient_(gradient),
        scratch_(problem_, memory),
        filled_(problem_.fill != 0 && problem_.axes[0].boundary.masks()) {}

  void run(Range steps) {
    const int rank = problem_.rank;
    if (!problem_.filter.blends() || problem_.channels == 0 || problem_.batch == 0)
      return write_zeros(steps);
    const Wanted wanted{.patches = problem_.locates_patches(), .slopes = true, .inside = filled_};
    for_each_block(call_, steps, wanted, scratch_, [&](const BlockPair<Real>& pair) HWY_ATTR {
      const Place& place = pair.place;
      differentiate(pair);
      if (problem_.is_affine()) {
        find_positions(problem_, place.runs(), pair.block);
        return sum_moments(
            problem_, pair.block,
            static_cast<Real*>(gradient_.partials) + place.index * rank * (rank + 1));
      }
      write_points(Staging<Real>::by_component(pair.block.coordinate[0]), *gradient_.tensor,
                   gradient_.data, place.item, place.run, {0, rank});
    });
  }

 private:
  void write_zeros(Range steps) const {
    const int rank = problem_.rank;
    if (problem_.is_affine()) {
      const int entries = rank * (rank + 1);
      std::fill_n(static_cast<Real*>(gradient_.partials) + steps.begin * entries,
                  steps.size() * entries, 0);
      return;
    }
    Real zero = 0;
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      const Place place(problem_, step);
      write_points<Real>({&zero, 0, 0}, *gradient_.tensor, gradient_.data, place.item, place.run,
                         {0, rank});
    }
  }

  void differentiate(const BlockPair<Real>& pair) {
    const Place& place = pair.place;
    VOXLANE_ASSERT(problem_.reading != Reading::packed);
    if (problem_.has_table()) expand(problem_, pair.block, scratch_);
    // A grid that the batch shares takes the other items as more channels.
    const Range items =
        problem_.grid_batch == 1 ? Range{0, problem_.batch} : Range{place.item, place.item + 1};
    first_ = true;
    for (int64_t item = items.begin; item < items.end; ++item) {
      if (problem_.reading == Reading::channels) {
        dot_over_channels(item, pair);
      } else if (std::is_same_v<T, Real> && problem_.dtype != problem_.real) {
        dot_over_converted(item, pair);
      } else {
        dot_over_points(item, pair);
      }
    }
    const Lookahead target = problem_.is_affine()
                                 ? Lookahead()
                                 : look_at(*gradient_.tensor, gradient_.data, place.item,
                                           pair.next_place.run, {0, problem_.rank});
    visit_stencil<2, 3, 4, 5, 6>(problem_, [&]<int Rank, int Taps>() HWY_ATTR {
      contract_block<Rank, Taps>(problem_, scratch_.dots, target, pair.block);
    });
    if (filled_) add_fill(items, pair);
  }

  void dot_over_channels(int64_t item, const BlockPair<Real>& pair) {
    const T* input = static_cast<const T*>(call_.input) + item * problem_.batch_stride;
    const auto chunk = [&]<int Count>(int64_t first, int repeated) HWY_ATTR {
      const int64_t end = first + Count;
      read_points(problem_.output, call_.output, item, pair.place.runs(), {first, end},
                  Staging<Real>::by_point(scratch_.values, Count));
      const Lookahead next =
          end < problem_.channels
              ? look_at(problem_.output, call_.output, item, pair.place.run, {end, end + Count})
              : look_at(problem_.output, call_.output, item, pair.next_place.run, {0, Count});
      const auto dot = problem_.wide ? dot_channels<Count, int64_t, T, Real>
                                     : dot_channels<Count, int32_t, T, Real>;
      dot(input + first, problem_, pair.block, scratch_.values, repeated,
          std::exchange(first_, false), next, scratch_);
    };
    for_each_channel_chunk<Real>(problem_.channels, chunk);
  }

  /// Calls `visit(channels, gradients)` for a few channels at a time.
  template <class Visit>
  void for_each_gradient(int64_t item, Place place, const Visit& visit) {
    const PointTensor& output = problem_.output;
    const bool direct =
        output.dtype == dtype_of<Real> && output.is_planar() && place.run.count % group<Real> == 0;
    place.item = item;
    for (int64_t first = 0; first < problem_.channels; first += planes_at_once) {
      const Range channels{first, std::min(first + planes_at_once, problem_.channels)};
      if (direct) {
        visit(channels, Gradients<Real>{point_in<Real>(output, call_.output, place, first),
                                        output.component_stride});
      } else {
        read_points(output, call_.output, item, place.runs(), channels,
                    Staging<Real>::by_component(scratch_.values));
        visit(channels, Gradients<Real>{scratch_.values, pitch});
      }
    }
  }

  void dot_over_points(int64_t item, const BlockPair<Real>& pair) {
    for_each_gradient(item, pair.place, [&](Range channels, Gradients<Real> gradients) HWY_ATTR {
      const auto planes = pair.template planes<T>(call_, item, channels);
      if (problem_.reading == Reading::patches) {
        if constexpr (has_lookups<Real>) {
          if (const auto lookups = find_lookups(problem_, pair.block)) {
            return dot_looked_up(problem_, *lookups, planes, pair.block, gradients,
                                 std::exchange(first_, false), scratch_.dots);
          }
        }
        return visit_stencil<2, 4>(problem_, [&]<int Rank, int Taps>() HWY_ATTR {
          constexpr int known = Taps == 2 ? 1 : 0;
          const auto dot = planes.count == known ? dot_patches<Rank, Taps, known, T, Real>
                                                 : dot_patches<Rank, Taps, 0, T, Real>;
          dot(planes, pair.block, gradients, std::exchange(first_, false), scratch_.dots);
        });
      }
      for_each_tap_run(problem_, planes, [&]<int Channels, class Index>(int c) HWY_ATTR {
        dot_taps<Channels, Index, T, Real>(
            planes, c, problem_.stencil(), pair.block,
            {gradients.first + c * gradients.stride, gradients.stride},
            std::exchange(first_, false), scratch_);
      });
    });
  }

  void dot_over_converted(int64_t item, const BlockPair<Real>& pair) {
    const auto dot = visit_converted(problem_, []<class Index, class From>() HWY_ATTR {
      // float32 holds only the narrow integers.
      constexpr bool occurs = sizeof(From) < sizeof(float) || std::is_same_v<Real, double>;
      return dot_converted<Index, std::conditional_t<occurs, From, int16_t>, Real>;
    });
    for_each_gradient(item, pair.place, [&](Range channels, Gradients<Real> gradients) HWY_ATTR {
      for (int64_t c = channels.begin; c < channels.end; ++c, gradients.first += gradients.stride) {
        const int64_t plane = item * problem_.batch_stride + c * problem_.channel_stride;
        dot(advance(call_.input, problem_.dtype, plane), problem_.stencil(), pair.block,
            gradients.first, std::exchange(first_, false), scratch_);
      }
    });
  }

  void add_fill(Range items, const BlockPair<Real>& pair) {
    const Wide<Real> d;
    Block<Real>& block = pair.block;
    Real* totals = scratch_.dots;
    std::fill_n(totals, block_points, 0);
    for (int64_t item = items.begin; item < items.end; ++item) {
      for_each_gradient(item, pair.place, [&](Range channels, Gradients<Real> gradients) HWY_ATTR {
        for (int64_t c = 0; c < channels.size(); ++c, gradients.first += gradients.stride) {
          for (int at = 0; at < block.count; at += group<Real>) {
            add_product(d, hn::LoadU(d, gradients.first + at), hn::Set(d, 1), false, totals + at);
          }
        }
      });
    }
    for (int axis = 0; axis < problem_.rank; ++axis) {
      find_bias(problem_, axis, block);
      for (int at = 0; at < block.count; at += group<Real>) {
        const auto bias = hn::Load(d, block.bias + at);
        const auto total = hn::IfThenZeroElse(hn::Eq(bias, hn::Zero(d)), hn::Load(d, totals + at));
        add_product(d, bias, total, false, block.coordinate[problem_.axes[axis].component] + at);
      }
    }
  }

  const Call& call_;
  const Problem& problem_;
  const GridGradient& gradient_;
  Scratch<Real> scratch_;
  bool filled_;
  /// Whether the dots still hold the last block's.
  bool first_ = true;
};

/// The input's, unless each tap is converted to the type of the sums.
DType kernel_type(const Problem& problem) {
  const bool is_read_as_it_is = is_float(problem.dtype) && real_for(problem.dtype) == problem.real;
  return is_read_as_it_is ? problem.dtype : problem.real;
}

void grid_gradient_blocks(const Call& call, const GridGradient& gradient, Range steps,
                          std::byte* memory) {
  visit_float(kernel_type(call.problem),
              [&]<class T>() HWY_ATTR { Differentiator<T>(call, gradient, memory).run(steps); });
}

}  // namespace
}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

void grid_gradient(Isa isa, const Call& call, const GridGradient& gradient, Range steps,
                   std::byte* memory) {
  VOXLANE_CHOOSE(isa, grid_gradient_blocks)(call, gradient, steps, memory);
}

}  // namespace voxlane::sampling
#endif
