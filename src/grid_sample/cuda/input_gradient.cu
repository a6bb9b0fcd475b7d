#include "grid_sample/cuda/fixed_point.cuh"
#include "grid_sample/cuda/passes.cuh"

namespace voxlane::cuda {
namespace {

/// Four sums fill a 32-byte sector, which the L2 cache updates in one step. With a thread for each,
/// atomics coalesce however scattered the points are.
constexpr int max_lanes = 4;

/// Boxes take this many groups together, whose halves fill a sector of a channels-last gradient.
constexpr int groups_per_box = 4;

/// A box of some batch items and groups of channels, and its sums: by item, group, cell and lane.
template <class Real, class Index>
struct Part {
  FixedPoint<Real, Index> sums;
  /// Its `channel` leads from group to group.
  Strides<Index> strides;
  Index lanes;
  Index first_item;
  Index first_channel;
  Index end_channel;
  Point<Index> origin;
  Point<Index> extents;
  /// The sum of |gradient| by item and channel.
  const double* magnitudes;
  Index magnitudes_stride;

  VOXLANE_BODY Index channel(Index group, Index lane) const {
    return first_channel + group * lanes + lane;
  }
  VOXLANE_BODY int exponent(Index item, Index c) const {
    return sums.exponent(read(magnitudes + item * magnitudes_stride + c));
  }

  /// Turns the indices of taps into offsets among the sums. Those outside the box are not live.
  template <int Count>
  VOXLANE_BODY void confine(Taps<Real, Index, Count>& taps, int axis) const {
    VOXLANE_UNROLLED for (auto& tap : taps.taps) {
      const Index index = tap.offset - origin[axis];
      tap.live &= index >= 0 && index < extents[axis];
      tap.offset = (tap.live ? index : 0) * strides.spatial[axis];
    }
  }
};

/// A thread takes one point of each brick that its word marks. It locates the point, and adds its
/// terms for one lane of a few groups.
template <class Real, class I, class S>
struct Scatter {
  using Index = I;
  using Lean = std::bool_constant<is_narrow<Index> && S::taps * sizeof(Real) <= 8>;

  /// The word stands in place of the batch item.
  Sites<Index> sites;
  Bricks<Index> bricks;
  const int64_t* marks;
  Locator<Real, Index> locator;
  Part<Real, Index> part;
  Floats<Real> grad_output;
  Strides<Index> output_strides;

  VOXLANE_BODY void operator()(Index thread) const {
    const auto [word, outer, z, y, x, lane] = sites[thread];
    auto bits = static_cast<uint64_t>(marks != nullptr ? read(marks + word) : 1);
    for (; bits != 0; bits &= bits - 1) {
      const auto place = bricks.place(word + lowest_bit(bits) * bricks.words.divisor(), {z, y, x});
      if (place.exists) add_point(place.item, place.point, outer, lane);
    }
  }

  VOXLANE_BODY void add_point(Index item, const Point<Index>& point, Index outer,
                              Index lane) const {
    auto s = locator.template locate<S>(item, point, {1, 1, 1});
    if constexpr (S::rank == 3) part.confine(s.z, 0);
    part.confine(s.y, 1);
    part.confine(s.x, 2);
    VOXLANE_ASSERT(lane < part.lanes && part.lanes <= max_lanes);
    if (!s.any_live()) return;
    VOXLANE_UNROLLED_BY(1) for (int step = 0; step < channel_steps; ++step) {
      const Index group = outer * channel_steps + step;
      const Index c = part.channel(group, lane);
      if (c >= part.end_channel) return;
      const Real gradient = grad_output.load(output_strides.at(item, c, point));
      const Index first = part.strides.at(item - part.first_item, group) + lane;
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
    const Point<Index> cell{part.origin[0] + z, part.origin[1] + y, part.origin[2] + x};
    gradient.store(part.sums.take(at, part.exponent(item, c)), strides.at(item, c, cell));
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

/// Atomics are fast only while their sums stay in the cache.
int64_t cached_sums() { return limits().cached_bytes / int64_t{sizeof(int64_t)}; }

/// The groups to sum at a time, if the cache holds `cached` whole ones.
int64_t groups_per_part(int64_t groups, int64_t cached) {
  return std::min(groups, cached > 0 ? cached : groups_per_box);
}

}  // namespace

InputGradient::InputGradient(const Points& points, Needs& needs)
    : gradient_(*points.problem().grad_input),
      magnitudes_(magnitudes_of(points.output(), gradient_.extents[batch_axis] == 1, needs)),
      gain_bits_(gain_bits(points)),
      lanes_(std::min<int64_t>(gradient_.extents[channel_axis], max_lanes)),
      groups_(ceil_div(gradient_.extents[channel_axis], lanes_)),
      part_groups_(groups_per_part(groups_, cached_sums() / group_words() / gradient_.plane())),
      part_items_(std::clamp<int64_t>(cached_sums() / group_words() / gradient_.plane() / groups_,
                                      1, gradient_.extents[batch_axis])),
      partition_(points, std::max<int64_t>(cached_sums() / group_words() / part_groups_, 1),
                 senders_to({0, part_items_}, points).size(), needs) {
  needs.index(*points.problem().grad_input);
  const int64_t items = gradient_.extents[batch_axis];
  // Each of a sum's terms leaves at most a half to the second word.
  const int64_t terms = points.output().extents[batch_axis] / items * points.output().plane() *
                        sampling::stencil_size(3 - points.first_axis(), points.taps());
  fine_bits_ = std::max(62 - static_cast<int>(std::bit_width(static_cast<uint64_t>(terms))), 0);

  const auto [depth, height, width] = partition_.largest_box();
  sum_count_ = part_items_ * part_groups_ * depth * height * width * group_words();
  sums_ = needs.buffer(sum_count_, sizeof(int64_t));
  needs.index(partition_
                  .sites<int64_t>(senders_to({0, part_items_}, points),
                                  ceil_div(part_groups_, channel_steps), lanes_)
                  .count());
}

// An input that the batch shares collects from all of its items.
Range InputGradient::senders_to(Range items, const Points& points) const {
  return gradient_.extents[batch_axis] == 1 ? Range{0, points.output().extents[batch_axis]} : items;
}

void InputGradient::run(const Points& points, const Run& run, const Needs& needs) const {
  const double* magnitudes = magnitudes_.run(run.data[output_data], run, needs);
  Stream(run.stream).clear(sums_.in(run), sum_count_ * int64_t{sizeof(int64_t)});
  const int64_t items = gradient_.extents[batch_axis];
  needs.visit_reals(gradient_.dtype, [&]<class Real, class Index>() {
    for (int64_t i = 0; i < ceil_div(items, part_items_); ++i) {
      const Range own = piece(items, part_items_, i);
      partition_.survey(points, senders_to(own, points), run, needs);
      for (int64_t g = 0; g < ceil_div(groups_, part_groups_); ++g) {
        for (int64_t box = 0; box < partition_.boxes(); ++box) {
          run_part<Real, Index>(points, run, magnitudes, own, piece(groups_, part_groups_, g), box);
        }
      }
    }
  });
}

template <class Real, class Index>
void InputGradient::run_part(const Points& points, const Run& run, const double* magnitudes,
                             Range items, Range groups, int64_t box) const {
  const int64_t channels = gradient_.extents[channel_axis];
  const bool shared = gradient_.extents[batch_axis] == 1;
  const auto [z, y, x] = partition_.box(box);
  const auto [depth, height, width] = partition_.largest_box();
  const int64_t group_stride = depth * height * width * lanes_;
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
      point_as<Index>({z.begin, y.begin, x.begin}),
      point_as<Index>({z.size(), y.size(), x.size()}),
      magnitudes,
      index(shared ? 0 : channels)};

  const Stream stream(run.stream);
  const Range senders = senders_to(items, points);
  const auto senders_sites =
      partition_.sites<Index>(senders, ceil_div(groups.size(), channel_steps), lanes_);
  points.visit_shape<Index>([&]<class S>() {
    stream.launch(Scatter<Real, Index, S>{senders_sites,
                                          partition_.bricks<Index>(senders),
                                          partition_.marks(box, run),
                                          points.locator<Real, Index>(run),
                                          part,
                                          {run.data[output_data], gradient_.dtype},
                                          points.output().strides_as<Index>()},
                  senders_sites.count());
  });
  const Round<Real, Index> round{
      Sites<Index>({items.size(), groups.size(), z.size(), y.size(), x.size(), lanes_}),
      part,
      {run.data[grad_input_data], gradient_.dtype},
      gradient_.strides_as<Index>()};
  stream.launch(round, round.sites.count());
}

}  // namespace voxlane::cuda
