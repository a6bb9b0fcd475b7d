#include "grid_sample/cuda/fixed_point.cuh"
#include "grid_sample/cuda/passes.cuh"

namespace voxlane::cuda {
namespace {

/// Four sums fill a 32-byte sector, which the L2 cache updates in one step. With a thread for each,
/// atomics coalesce however scattered the points are.
constexpr int max_lanes = 4;

/// Some batch items and groups of channels, and their sums: by item, group, cell and lane.
template <class Real, class Index>
struct Part {
  FixedPoint<Real, Index> sums;
  /// Its `channel` leads from group to group.
  Strides<Index> strides;
  Index lanes;
  Index first_item;
  Index first_channel;
  Index end_channel;
  /// The sum of |gradient| by item and channel.
  const double* magnitudes;
  Index magnitudes_stride;

  VOXLANE_BODY Index channel(Index group, Index lane) const {
    return first_channel + group * lanes + lane;
  }
  VOXLANE_BODY int exponent(Index item, Index c) const {
    return sums.exponent(read(magnitudes + item * magnitudes_stride + c));
  }
};

/// A thread locates one point, and adds its terms for one lane of a few groups.
template <class Real, class I, class S>
struct Scatter {
  using Index = I;

  Sites<Index> sites;
  Locator<Real, Index> locator;
  Part<Real, Index> part;
  Floats<Real> grad_output;
  Strides<Index> output_strides;

  VOXLANE_BODY void operator()(Index thread) const {
    const auto [own_item, outer, z, y, x, lane] = sites[thread];
    const Index item = part.first_item + own_item;
    const auto s = locator.template locate<S>(item, {z, y, x}, part.strides.spatial);
    VOXLANE_ASSERT(lane < part.lanes && part.lanes <= max_lanes);
    if (!s.any_live()) return;
    VOXLANE_UNROLLED_BY(1) for (int step = 0; step < channel_steps; ++step) {
      const Index group = outer * channel_steps + step;
      const Index c = part.channel(group, lane);
      if (c >= part.end_channel) return;
      const Real gradient = grad_output.load(output_strides.at(item, c, {z, y, x}));
      const Index first = part.strides.at(own_item, group) + lane;
      if (std::isfinite(gradient)) {
        for_each_term<S::taps>(s, std::ldexp(gradient, part.exponent(item, c)),
                               [&](Real term, Index at) { part.sums.add(term, first + at); });
      } else {
        for_each_term<1>(s, gradient,
                         [&](Real term, Index at) { part.sums.add_non_finite(term, first + at); });
      }
    }
  }

  template <int Unrolled, class Visit>
  static VOXLANE_BODY void for_each_term(const Stencil<Real, Index, S>& s, Real gradient,
                                         const Visit& visit) {
    VOXLANE_UNROLLED_BY(1) for (int k = 0; k < S::slices * S::taps; ++k) {
      const auto z = s.z[k / S::taps];
      const auto y = s.y[k % S::taps];
      if (!z.live || !y.live) continue;
      const Real row = gradient * z.weight * y.weight;
      VOXLANE_UNROLLED_BY(Unrolled) for (int i = 0; i < S::taps; ++i) {
        const auto x = s.x[i];
        if (x.live) visit(row * x.weight, z.offset + y.offset + x.offset);
      }
    }
  }
};

/// A thread rounds one sum into the gradient, and leaves it zero for the next part.
template <class Real, class I>
struct Round {
  using Index = I;

  Sites<Index> sites;
  Part<Real, Index> part;
  Floats<Real> gradient;
  Strides<Index> strides;

  VOXLANE_BODY void operator()(Index thread) const {
    const auto [own_item, group, z, y, x, lane] = sites[thread];
    const Index item = part.first_item + own_item;
    const Index c = part.channel(group, lane);
    if (c >= part.end_channel) return;
    const Index at = part.strides.at(own_item, group, {z, y, x}) + lane;
    gradient.store(part.sums.take(at, part.exponent(item, c)), strides.at(item, c, {z, y, x}));
  }
};

/// Bounds the sum of a point's |weights|. A polynomial on [0, 1] stays within its coefficients in
/// Bernstein's basis.
int gain_bits(const Points& points) {
  double gain = 1;
  for (int index = points.first_axis(); index < 3; ++index) {
    std::array<double, 4> sums{};
    for (const auto& tap : points.axis(index).weights) {
      static_assert(max_device_taps == 4);
      const auto [a, b, c, d] = std::array{tap[0], tap[1], tap[2], tap[3]};
      const std::array<double, 4> bernstein{a, a + b / 3, a + (2 * b + c) / 3, a + b + c + d};
      for (int k = 0; k < 4; ++k) sums[k] += std::abs(bernstein[k]);
    }
    gain *= std::max({1.0, sums[0], sums[1], sums[2], sums[3]});
  }
  return std::ilogb(gain) + 1;
}

Sums magnitudes_of(const Volume& grad_output, bool shared_input, Needs& needs) {
  LoopNest kept;
  LoopNest summed;
  for (int axis = 0; axis < 5; ++axis) {
    const bool keeps = axis == channel_axis || (axis == batch_axis && !shared_input);
    (keeps ? kept : summed).push({grad_output.extents[axis], grad_output.strides[axis], 0});
  }
  return {grad_output.dtype, kept, summed, Sums::Of::finite_magnitudes, needs};
}

}  // namespace

InputGradient::InputGradient(const Points& points, Needs& needs)
    : gradient_(*points.problem().grad_input),
      magnitudes_(magnitudes_of(points.output(), gradient_.extents[batch_axis] == 1, needs)),
      gain_bits_(gain_bits(points)),
      lanes_(std::min<int64_t>(gradient_.extents[channel_axis], max_lanes)),
      groups_(ceil_div(gradient_.extents[channel_axis], lanes_)) {
  needs.index(*points.problem().grad_input);
  const int64_t items = gradient_.extents[batch_axis];
  // Each of a sum's terms leaves at most a half to the second word.
  const int64_t terms = points.output().extents[batch_axis] / items * points.output().plane() *
                        sampling::stencil_size(3 - points.first_axis(), points.taps());
  fine_bits_ = std::max(62 - static_cast<int>(std::bit_width(static_cast<uint64_t>(terms))), 0);

  // Atomics are fast only while their sums stay in the cache.
  const int words = gradient_.dtype == DType::float64 ? 2 : 1;
  const int64_t group_sums = gradient_.plane() * lanes_ * words;
  const int64_t cached_groups = limits().cached_bytes / int64_t{sizeof(int64_t)} / group_sums;
  part_groups_ = std::clamp<int64_t>(cached_groups, 1, groups_);
  part_items_ = std::clamp<int64_t>(cached_groups / groups_, 1, items);
  sum_count_ = part_items_ * part_groups_ * group_sums;
  sums_ = needs.buffer(sum_count_, sizeof(int64_t));
}

void InputGradient::run(const Points& points, const Run& run, const Needs& needs) const {
  const double* magnitudes = magnitudes_.run(run.data[output_data], run, needs);
  Stream(run.stream).clear(sums_.in(run), sum_count_ * int64_t{sizeof(int64_t)});
  const int64_t items = gradient_.extents[batch_axis];
  needs.visit_reals(gradient_.dtype, [&]<class Real, class Index>() {
    for (int64_t i = 0; i < ceil_div(items, part_items_); ++i) {
      for (int64_t g = 0; g < ceil_div(groups_, part_groups_); ++g) {
        run_part<Real, Index>(points, run, magnitudes, piece(items, part_items_, i),
                              piece(groups_, part_groups_, g));
      }
    }
  });
}

template <class Real, class Index>
void InputGradient::run_part(const Points& points, const Run& run, const double* magnitudes,
                             Range items, Range groups) const {
  const auto [batch, channels, depth, height, width] = gradient_.extents;
  // An input that the batch shares collects from all of its items.
  const bool shared = batch == 1;
  const int64_t senders = shared ? points.output().extents[batch_axis] : items.size();
  const int64_t group_stride = gradient_.plane() * lanes_;
  const auto index = [](int64_t value) { return static_cast<Index>(value); };
  const Part<Real, Index> part{
      {sums_.in<int64_t>(run), index(sum_count_ / 2), gain_bits_, fine_bits_},
      {index(shared ? 0 : part_groups_ * group_stride),
       index(group_stride),
       {index(height * width * lanes_), index(width * lanes_), index(lanes_)}},
      index(lanes_),
      index(items.begin),
      index(groups.begin * lanes_),
      index(std::min(groups.end * lanes_, channels)),
      magnitudes,
      index(shared ? 0 : channels)};

  const Stream stream(run.stream);
  const auto senders_sites =
      points.sites<Index>(senders, ceil_div(groups.size(), channel_steps), lanes_);
  points.visit_shape<Index>([&]<class S>() {
    stream.launch(Scatter<Real, Index, S>{senders_sites,
                                          points.locator<Real, Index>(run),
                                          part,
                                          {run.data[output_data], gradient_.dtype},
                                          points.output().strides_as<Index>()},
                  senders_sites.count());
  });
  const Round<Real, Index> round{
      Sites<Index>({items.size(), groups.size(), depth, height, width, lanes_}),
      part,
      {run.data[grad_input_data], gradient_.dtype},
      gradient_.strides_as<Index>()};
  stream.launch(round, round.sites.count());
}

}  // namespace voxlane::cuda
