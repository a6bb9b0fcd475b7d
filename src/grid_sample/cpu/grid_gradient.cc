// The gradient of the grid, or of theta. Each tap's values are first summed over the channels, times
// the output's gradient; weights, slopes and masks are then applied once, not once per channel.

#include <utility>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/grid_gradient.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

template <class D>
HWY_INLINE void add_product(D d, hn::Vec<D> a, hn::Vec<D> b, bool first, hn::TFromD<D>* sum) {
  hn::Store(hn::MulAdd(a, b, first ? hn::Zero(d) : hn::Load(d, sum)), d, sum);
}

template <int Rank, int Taps, class T, class Real>
HWY_NOINLINE void dot_windows(const T* plane, std::array<int64_t, max_axes> strides,
                              const Block<Real>& block, const Real* gradients, bool first,
                              Real* dots) {
  const Narrow<Real> d;
  constexpr int rows = stencil_size(Rank - 1, Taps);
  for (int at = 0, count = block.count; at < count; at += group<Real>) {
    if (block.cover[at / group<Real>] == Cover::none) continue;
    const auto gradient = hn::Load(d, gradients + at);
    int32_t origins[group<Real>];
    std::copy_n(block.origin + at, group<Real>, origins);
    _Pragma("GCC unroll 4") for (int row = 0; row < rows; ++row) {
      const T* start = plane;
      if constexpr (Rank > 1) start += row % Taps * strides[Rank - 2];
      if constexpr (Rank > 2) start += row / Taps * strides[0];
      hn::Vec<Narrow<Real>> values[Taps];
      gather_runs<Taps>(d, start, origins, values);
      Real* sums = dots + (at * rows + row * group<Real>)*Taps;
      VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
        add_product(d, values[k], gradient, first, sums + k * group<Real>);
      }
    }
  }
}

template <class Index, class T, class Real>
HWY_NOINLINE void dot_taps(const T* plane, int stencil, const Block<Real>& block,
                           const Real* gradients, bool first, const Tables<Real>& tables) {
  const Narrow<Real> d;
  const auto* offsets = static_cast<const Index*>(tables.offsets);
  Real* dots = tables.dots;
  for (int at = 0, count = block.count; at < count; at += group<Real>) {
    if (block.cover[at / group<Real>] == Cover::none) continue;
    const auto gradient = hn::Load(d, gradients + at);
    for (int entry = at * stencil; entry < (at + group<Real>)*stencil; entry += group<Real>) {
      hn::Vec<Narrow<Real>> value;
      gather_runs<1>(d, plane, offsets + entry, &value);
      add_product(d, value, gradient, first, dots + entry);
    }
  }
}

/// `gradients` holds `Vectors` of channels for each point, of which the first `repeated` have been
/// counted before.
template <int Vectors, class Index, class T, class Real>
HWY_NOINLINE void dot_channels(const T* channels, int stencil, const Block<Real>& block,
                               const Real* gradients, int repeated, bool first,
                               const Tables<Real>& tables) {
  const Narrow<Real> d;
  constexpr int width = group<Real>;
  const auto counted = hn::FirstN(d, repeated);
  const auto* offsets = static_cast<const Index*>(tables.offsets);
  Real* dots = tables.dots;
  for (int at = 0, count = block.count; at < count; at += width) {
    if (block.cover[at / width] == Cover::none) continue;
    for (int entry = at * stencil; entry < (at + width) * stencil; entry += width) {
      hn::Vec<Narrow<Real>> sums[width];
      VOXLANE_UNROLL for (int lane = 0; lane < width; ++lane) {
        const T* tap = channels + offsets[entry + lane];
        const Real* gradient = gradients + (at + lane) * Vectors * width;
        sums[lane] = hn::Mul(load(d, tap), hn::Load(d, gradient));
        if constexpr (Vectors == 1) sums[lane] = hn::IfThenZeroElse(counted, sums[lane]);
        VOXLANE_UNROLL for (int i = width; i < Vectors * width; i += width) {
          sums[lane] = hn::MulAdd(load(d, tap + i), hn::Load(d, gradient + i), sums[lane]);
        }
      }
      add_product(d, sum_each(d, sums), hn::Set(d, 1), first, dots + entry);
    }
  }
}

/// Reduces the last `Axes` axes of the dots. `result[axis]` gets the slope along each of them, and
/// `result[Rank]` the plain value.
template <int Axes, int Rank, int Taps, bool Masked, class Real>
HWY_INLINE void contract(const Real* dots, const Block<Real>& block, int at,
                         hn::Vec<Narrow<Real>>* result) {
  if constexpr (Axes == 0) {
    result[Rank] = hn::Load(Narrow<Real>(), dots);
  } else {
    constexpr int axis = Rank - Axes;
    hn::Vec<Narrow<Real>> inner[Taps][Rank + 1];
    VOXLANE_UNROLL for (int k = 0; k < Taps; ++k) {
      const Real* part = dots + k * stencil_size(Axes - 1, Taps) * group<Real>;
      contract<Axes - 1, Rank, Taps, Masked>(part, block, at, inner[k]);
    }
    const auto* weights = block.weight[axis];
    result[axis] = weigh<Taps, Masked>(block.slope[axis], weights, at,
                                       [&](int k) HWY_ATTR { return inner[k][Rank]; });
    VOXLANE_UNROLL for (int other = axis + 1; other <= Rank; ++other) {
      result[other] =
          weigh<Taps, Masked>(weights, weights, at, [&](int k) HWY_ATTR { return inner[k][other]; });
    }
  }
}

/// Replaces the block's coordinates by their gradients.
template <int Rank, int Taps, class Real>
HWY_NOINLINE void contract_block(const Problem& problem, const Real* dots, Block<Real>& block) {
  const Narrow<Real> d;
  Real* gradients[Rank];
  for (int axis = 0; axis < Rank; ++axis) gradients[axis] = block.coordinate[problem.axes[axis].component];
  for (int at = 0, count = block.count; at < count; at += group<Real>) {
    const Cover cover = block.cover[at / group<Real>];
    const Real* own = dots + at * stencil_size(Rank, Taps);
    hn::Vec<Narrow<Real>> result[Rank + 1];
    VOXLANE_UNROLL for (auto& value : result) value = hn::Zero(d);
    if (cover == Cover::whole) contract<Rank, Rank, Taps, false>(own, block, at, result);
    if (cover == Cover::masked) contract<Rank, Rank, Taps, true>(own, block, at, result);
    VOXLANE_UNROLL for (int axis = 0; axis < Rank; ++axis) hn::Store(result[axis], d, gradients[axis] + at);
  }
}

template <class T>
class Differentiator {
  using Real = RealFor<T>;

 public:
  Differentiator(const Call& call, const GridGradient& gradient, std::byte* scratch)
      : call_(call),
        problem_(call.problem),
        gradient_(gradient),
        block_(*reinterpret_cast<Block<Real>*>(scratch)),
        tables_(problem_, scratch),
        filled_(problem_.fill != 0 && problem_.padding == Padding::constant) {}

  void run(int64_t index) {
    const Place place(problem_, index);
    fetch(call_, place.item, place.runs(), block_);
    if (problem_.taps == 1 || problem_.channels == 0 || problem_.batch == 0) {
      for (auto& component : block_.coordinate) std::ranges::fill(component, 0);
    } else {
      differentiate(place);
    }
    if (problem_.affine) return sum_moments(index);
    write_points(Staging<Real>::by_component(block_.coordinate[0]), gradient_.tensor, gradient_.data,
                 place.item, place.run, {0, problem_.rank});
  }

 private:
  void differentiate(const Place& place) {
    const bool windows = problem_.reading == Reading::windows;
    locate(problem_, {.windows = windows, .slopes = true, .inside = filled_}, block_);
    if (!windows) expand(problem_, block_, tables_);

    // A grid that the batch shares takes the other items as more channels.
    const Range items =
        problem_.grid_batch == 1 ? Range{0, problem_.batch} : Range{place.item, place.item + 1};
    first_ = true;
    for (int64_t item = items.begin; item < items.end; ++item) {
      const T* input = static_cast<const T*>(call_.input) + item * problem_.batch_stride;
      if (problem_.reading == Reading::channels) {
        dot_over_channels(input, item, place);
      } else {
        dot_over_points(input, item, place);
      }
    }
    visit_stencil(problem_, [&]<int Rank, int Taps>() HWY_ATTR {
      contract_block<Rank, Taps>(problem_, tables_.dots, block_);
    });
    if (filled_) add_fill(items, place);
  }

  void dot_over_channels(const T* input, int64_t item, const Place& place) {
    const auto chunk = [&]<int Vectors>(int64_t first, int repeated) HWY_ATTR {
      constexpr int width = Vectors * group<Real>;
      read_points(problem_.output, call_.output, item, place.runs(), {first, first + width},
                  Staging<Real>::by_point(block_.values, width));
      const auto dot = problem_.wide ? dot_channels<Vectors, int64_t, T, Real>
                                     : dot_channels<Vectors, int32_t, T, Real>;
      dot(input + first, problem_.stencil(), block_, block_.values, repeated,
          std::exchange(first_, false), tables_);
    };
    for_each_channel_chunk<Real>(problem_.channels, chunk);
  }

  /// Calls `visit(channel, gradients)` with the output's gradient at the block's points.
  template <class Visit>
  void for_each_gradient(int64_t item, const Place& place, const Visit& visit) {
    for (int64_t first = 0; first < problem_.channels; first += group<Real>) {
      const Range channels{first, std::min(first + group<Real>, problem_.channels)};
      read_points(problem_.output, call_.output, item, place.runs(), channels,
                  Staging<Real>::by_component(block_.values));
      for (int64_t c = first; c < channels.end; ++c) visit(c, block_.values + (c - first) * pitch);
    }
  }

  void dot_over_points(const T* input, int64_t item, const Place& place) {
    for_each_gradient(item, place, [&](int64_t channel, const Real* gradients) HWY_ATTR {
      const T* plane = input + channel * problem_.channel_stride;
      const bool first = std::exchange(first_, false);
      if (problem_.reading == Reading::windows) {
        visit_stencil(problem_, [&]<int Rank, int Taps>() HWY_ATTR {
          dot_windows<Rank, Taps>(plane, problem_.strides, block_, gradients, first, tables_.dots);
        });
      } else if (problem_.wide) {
        dot_taps<int64_t>(plane, problem_.stencil(), block_, gradients, first, tables_);
      } else {
        dot_taps<int32_t>(plane, problem_.stencil(), block_, gradients, first, tables_);
      }
    });
  }

  void add_fill(Range items, const Place& place) {
    const Narrow<Real> d;
    Real* totals = tables_.dots;
    std::fill_n(totals, block_points, 0);
    for (int64_t item = items.begin; item < items.end; ++item) {
      for_each_gradient(item, place, [&](int64_t /*channel*/, const Real* gradients) HWY_ATTR {
        for (int at = 0; at < block_.count; at += group<Real>) {
          add_product(d, hn::Load(d, gradients + at), hn::Set(d, 1), false, totals + at);
        }
      });
    }
    for (int axis = 0; axis < problem_.rank; ++axis) {
      find_bias(problem_, axis, block_);
      for (int at = 0; at < block_.count; at += group<Real>) {
        const auto bias = hn::Load(d, block_.bias + at);
        const auto total = hn::IfThenZeroElse(hn::Eq(bias, hn::Zero(d)), hn::Load(d, totals + at));
        add_product(d, bias, total, false, block_.coordinate[problem_.axes[axis].component] + at);
      }
    }
  }

  /// The block's share of theta's gradient: each component's gradient times each position, and 1.
  void sum_moments(int64_t index) {
    const Narrow<Real> d;
    const int rank = problem_.rank;
    Real* moments = static_cast<Real*>(gradient_.partials) + index * rank * (rank + 1);
    for (int axis = 0; axis < rank; ++axis) {
      hn::StoreU(hn::Zero(d), d, block_.position[axis] + block_.count);
    }
    for (int component = 0; component < rank; ++component, moments += rank + 1) {
      Real* gradients = block_.coordinate[component];
      hn::StoreU(hn::Zero(d), d, gradients + block_.count);
      hn::Vec<Narrow<Real>> sums[max_axes + 1];
      VOXLANE_UNROLL for (auto& sum : sums) sum = hn::Zero(d);
      for (int at = 0; at < block_.count; at += group<Real>) {
        const auto gradient = hn::Load(d, gradients + at);
        sums[max_axes] = hn::Add(sums[max_axes], gradient);
        VOXLANE_UNROLL for (int axis = 0; axis < max_axes; ++axis) {
          if (axis >= rank) continue;
          sums[axis] = hn::MulAdd(gradient, hn::Load(d, block_.position[axis] + at), sums[axis]);
        }
      }
      VOXLANE_UNROLL for (int axis = 0; axis < max_axes; ++axis) {
        if (axis < rank) moments[problem_.axes[axis].component] = sum_of_lanes(d, sums[axis]);
      }
      moments[rank] = sum_of_lanes(d, sums[max_axes]);
    }
  }

  const Call& call_;
  const Problem& problem_;
  const GridGradient& gradient_;
  Block<Real>& block_;
  Tables<Real> tables_;
  bool filled_;
  /// Whether the dots still hold the last block's.
  bool first_ = true;
};

void grid_gradient_blocks(const Call& call, const GridGradient& gradient, Range blocks,
                          std::byte* scratch) {
  visit_float(call.problem.dtype, [&]<class T>() HWY_ATTR {
    Differentiator<T> differentiator(call, gradient, scratch);
    for (int64_t i = blocks.begin; i < blocks.end; ++i) differentiator.run(i);
  });
}

template <class Real>
void sum_partials(const Problem& problem, const GridGradient& gradient) {
  const int rank = problem.rank;
  const int entries = rank * (rank + 1);
  const auto* partial = static_cast<const Real*>(gradient.partials);
  const PointTensor& tensor = gradient.tensor;
  for (int64_t item = 0; item < problem.grid_batch; ++item) {
    std::array<double, size_t{max_axes} * (max_axes + 1)> sums{};
    for (int64_t block = 0; block < problem.blocks(); ++block, partial += entries) {
      for (int entry = 0; entry < entries; ++entry) sums[entry] += partial[entry];
    }
    // From input elements per output element back to theta's normalized units.
    Real theta[sums.size()];
    for (int entry = 0; entry < entries; ++entry) {
      const int column = entry % (rank + 1);
      const int64_t size = problem.axes[rank - 1 - entry / (rank + 1)].size;
      double scale = half_span(size, problem.align_corners);
      if (column < rank) {
        scale /= std::max(half_span(problem.output_size[rank - 1 - column], problem.align_corners), 0.5);
      }
      theta[entry] = static_cast<Real>(sums[entry] * scale);
    }
    write_matrix(theta, advance(gradient.data, tensor.dtype, item * tensor.batch_stride),
                 tensor.dtype, {rank, rank + 1, tensor.row.from},
                 {rank + 1, 1, tensor.component_stride});
  }
}

void sum_theta_partials(const Call& call, const GridGradient& gradient) {
  if (call.problem.dtype == DType::float64) return sum_partials<double>(call.problem, gradient);
  sum_partials<float>(call.problem, gradient);
}

}  // namespace
}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

void grid_gradient(Isa isa, const Call& call, const GridGradient& gradient, Range blocks,
                   std::byte* scratch) {
  VOXLANE_CHOOSE(isa, grid_gradient_blocks)(call, gradient, blocks, scratch);
}

void sum_theta_gradient(Isa isa, const Call& call, const GridGradient& gradient) {
  VOXLANE_CHOOSE(isa, sum_theta_partials)(call, gradient);
}

}  // namespace voxlane::sampling
#endif
