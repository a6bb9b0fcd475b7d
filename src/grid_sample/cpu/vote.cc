// The sink for label maps. Most stencils lie inside and hold one label, which is copied without
// finding any weight. Only the others are located in full, and voted on.

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/vote.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/reading-inl.h"
#include "grid_sample/cpu/vector_locator-inl.h"
#include "simd/ballots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

/// Where a point's stencil lies. That of a point is the largest of its axes'.
enum Zone : int32_t { interior, edge, outside };

/// A block's points, as far as it takes to find those that need a vote.
struct alignas(cache_line) Survey {
  int32_t zones[pitch];
  /// Of the interior's stencils.
  int32_t origins[pitch];
  int count;
};

/// The stencils of as many points as there are ballots.
struct alignas(cache_line) Stencils {
  int32_t indices[max_axes][2][Ballots::capacity];
  /// A bit for each corner that reads the fill.
  int32_t filled[Ballots::capacity];
  int32_t nearest[Ballots::capacity];
};

template <class Real>
class Surveyor {
  using D = Wide<Real>;
  using V = hn::Vec<D>;
  using DI = hn::Rebind<int32_t, D>;

 public:
  explicit Surveyor(const Problem& problem) : problem_(problem) {
    for (int axis = 0; axis < problem.rank; ++axis)
      locators_[axis] = AxisLocator<V, 2>(problem.axes[axis]);
  }

  void survey(const Block<Real>& block, Survey& survey) const {
    constexpr Real infinity = std::numeric_limits<Real>::infinity();
    survey.count = block.count;
    for (int axis = 0; axis < problem_.rank; ++axis) {
      const Axis& own = problem_.axes[axis];
      const AxisLocator<V, 2> locator = locators_[axis];
      const V least = splat<V>(own.boundary.masks() ? -1 : -infinity);
      const V most = splat<V>(own.boundary.masks() ? static_cast<Real>(own.size) : infinity);
      const auto stride = hn::Set(di, static_cast<int32_t>(problem_.strides[axis]));
      const auto least_zone = hn::Set(di, problem_.wide ? edge : interior);
      const Real* coordinates = block.coordinate[own.component];
      for (int at = 0, count = block.count; at < count; at += group<Real>) {
        prefetch(block.next_grid[axis], at * int64_t{block.next_grid_step});
        const V x = locator.in_elements(hn::Load(d, coordinates + at));
        const auto inside = locator.is_interior(x);
        auto zones = axis == 0 ? least_zone : hn::Load(di, survey.zones + at);
        if (!hn::AllTrue(d, inside)) {
          // On an axis of one element, a huge coordinate may have become NaN.
          const auto far =
              hn::Or(hn::Or(hn::Lt(x, least), hn::Gt(x, most)), is_nan(coordinates + at));
          const V zone = hn::IfThenElse(far, splat<V>(outside), splat<V>(edge));
          zones = hn::Max(zones, to_index(d, hn::IfThenZeroElse(inside, zone)));
        }
        hn::Store(zones, di, survey.zones + at);
        const auto origins = axis == 0 ? hn::Zero(di) : hn::Load(di, survey.origins + at);
        hn::Store(origins + truncate(d, hn::IfThenElseZero(inside, x)) * stride, di,
                  survey.origins + at);
      }
    }
  }

  /// Fills `stencils`, and the weights of `ballots`.
  void locate(const Block<Real>& block, std::span<const int32_t> points, Stencils& stencils,
              Ballots& ballots) const {
    const int count = static_cast<int>(points.size());
    std::fill_n(stencils.filled, round_up(count, group<Real>), 0);
    std::fill_n(stencils.nearest, round_up(count, group<Real>), 0);
    for (int axis = 0; axis < problem_.rank; ++axis) {
      alignas(cache_line) Real coordinates[Ballots::capacity + group<Real>];
      alignas(cache_line) Real fractions[Ballots::capacity + group<Real>];
      select(block.coordinate[problem_.axes[axis].component], points, coordinates);
      if (problem_.is_mapped()) select(block.fraction[axis], points, fractions);
      const int bit = 1 << (problem_.rank - 1 - axis);
      // The corners whose tap on this axis is the second.
      const int seconds = bit == 1 ? 0b1010'1010 : (bit == 2 ? 0b1100'1100 : 0b1111'0000);
      for (int at = 0; at < count; at += group<Real>) {
        const auto add_bits = [&](auto mask, int bits, int32_t* to) HWY_ATTR VOXLANE_INLINED {
          const auto own = to_index(d, hn::IfThenElseZero(mask, splat<V>(bits)));
          hn::Store(hn::Load(di, to + at) | own, di, to + at);
        };
        const V given = hn::Load(d, coordinates + at);
        const AxisLocator<V, 2>& locator = locators_[axis];
        const auto point = problem_.is_mapped()
                               ? locator.place_cell(given, hn::Load(d, fractions + at))
                               : locator.template place<2>(given);
        const auto taps = locator.template taps_at<2>(point);
        VOXLANE_UNROLL for (int k = 0; k < 2; ++k) {
          hn::Store(to_index(d, taps.index[k]), di, stencils.indices[axis][k] + at);
          add_bits(hn::Not(taps.live[k]), k == 0 ? 0xff - seconds : seconds, stencils.filled);
        }
        add_bits(problem_.is_mapped() ? point.t >= splat<V>(0.5)
                                      : hn::Round(point.cell + point.t) > point.cell,
                 bit, stencils.nearest);
        hn::Store(hn::IfThenElseZero(point.placed, taps.weight[0]), d, coordinates + at);
      }
      read_matrix(coordinates, dtype_of<Real>, ballots.weights[axis], {}, {count, 1, 1});
    }
  }

 private:
  static constexpr D d{};
  static constexpr DI di{};

  static HWY_INLINE auto is_nan(const Real* values) { return hn::IsNaN(hn::Load(d, values)); }

  static void select(const Real* values, std::span<const int32_t> points, Real* to) {
    for (const int32_t point : points) *to++ = values[point];
    hn::StoreU(hn::Zero(d), d, to);
  }

  std::array<AxisLocator<V, 2>, max_axes> locators_;
  const Problem& problem_;
};

/// One channel of one batch item, and where a block's labels of it go.
struct Plane {
  const std::byte* data;
  /// In bytes.
  std::array<int64_t, max_axes> strides;
  int64_t ahead;
  uint64_t fill;
  std::byte* labels;
};

template <class Label>
HWY_INLINE void put(std::byte* labels, int64_t point, uint64_t bits) {
  const auto label = static_cast<Label>(bits);
  std::memcpy(labels + point * sizeof label, &label, sizeof label);
}

/// Gives each point the label that it has if it needs no vote. Lists the others, and returns their
/// count. With `Pairs`, an axis is contiguous, and one word holds both of its taps.
template <int Rank, class Label, bool Pairs>
int copy_uniform(const Plane plane, const Survey& survey, int32_t* mixed) {
  using Word = hwy::UnsignedFromSize<sizeof(Label) * (Pairs ? 2 : 1)>;
  std::array strides = plane.strides;
  if (Pairs) std::swap(*std::ranges::find(strides, sizeof(Label)), strides[Rank - 1]);
  const auto words = corner_offsets<Rank - (Pairs ? 1 : 0)>(strides.data());
  const auto needs_vote = [&](int64_t point) HWY_ATTR VOXLANE_INLINED {
    if (HWY_UNLIKELY(survey.zones[point] != interior)) {
      put<Label>(plane.labels, point, plane.fill);
      return survey.zones[point] == edge;
    }
    const std::byte* first = plane.data + survey.origins[point] * int64_t{sizeof(Label)};
    prefetch(first, plane.ahead);
    const auto read = [&](int64_t offset) { return read_word<Word>(first + offset); };
    const Word word = read(0);
    auto bits = differences(words, read);
    if (Pairs) bits |= word ^ std::rotl(word, 8 * sizeof(Label));
    put<Label>(plane.labels, point, word);
    return bits != 0;
  };
  int count = 0;
  for_each_marked<1>(survey.count, needs_vote,
                     [&](int64_t point) { mixed[count++] = static_cast<int32_t>(point); });
  return count;
}

template <int Rank, class Label>
void vote_on(const Plane plane, DType dtype, std::span<const int32_t> points,
             const Stencils& stencils, Ballots& ballots) {
  const auto count = static_cast<int>(points.size());
  for (int i = 0; i < count; ++i) {
    const std::byte* corners[1 << Rank] = {plane.data};
    VOXLANE_UNROLL for (int axis = 0; axis < Rank; ++axis) {
      VOXLANE_UNROLL for (int k = (2 << axis) - 1; k >= 0; --k) corners[k] =
          corners[k / 2] + stencils.indices[axis][k % 2][i] * plane.strides[axis];
    }
    VOXLANE_UNROLL for (int k = 0; k < 1 << Rank; ++k) ballots.labels[k][i] =
        read_word<Label>(corners[k]);
    for (int k = 0; HWY_UNLIKELY(stencils.filled[i] != 0) && k < 1 << Rank; ++k) {
      if ((stencils.filled[i] >> k & 1) != 0) ballots.labels[k][i] = plane.fill;
    }
    ballots.winners[i] = ballots.labels[stencils.nearest[i]][i];
  }
  count_votes(ballots, count, Rank, dtype);
  for (int i = 0; i < count; ++i) put<Label>(plane.labels, points[i], ballots.winners[i]);
}

/// For an output that is not planar.
void write_labels(const void* labels, const PointTensor& output, PointRun run, void* plane) {
  visit_size(output.dtype, [&]<class Element>() HWY_ATTR {
    for_each_row(output, run, [&](int64_t offset, int64_t done, int64_t count) {
      const auto* from = static_cast<const Element*>(labels) + done;
      auto* to = static_cast<Element*>(plane) + offset;
      for (int64_t i = 0, step = output.row.from; i < count; ++i) to[i * step] = from[i];
    });
  });
}

struct TypedLoops {
  int (*copy_uniform)(Plane, const Survey&, int32_t*);
  void (*vote_on)(Plane, DType, std::span<const int32_t>, const Stencils&, Ballots&);
  uint64_t fill;
};

template <class Real>
void vote_blocks(const Call& call, Range steps, std::byte* memory, const TypedLoops& loops) {
  const Problem& problem = call.problem;
  const PointTensor& output = problem.output;
  const int64_t size = size_of(problem.dtype);
  const Scratch<Real> scratch(problem, memory);
  Block<Real>& block = scratch.blocks[0];
  const Surveyor<Real> surveyor(problem);
  Plane plane{nullptr, problem.strides, problem.ahead * size, loops.fill,
              reinterpret_cast<std::byte*>(scratch.values)};
  for (int64_t& stride : plane.strides) stride *= size;
  Survey survey;
  Stencils stencils;
  Ballots ballots;
  int32_t mixed[block_points];

  for (int64_t step = steps.begin; step < steps.end; ++step) {
    const Place place(problem, step);
    fetch(call, place, block);
    surveyor.survey(block, survey);
    for (int64_t c = 0; c < problem.channels; ++c) {
      plane.data = static_cast<const std::byte*>(call.input) +
                   (place.item * problem.batch_stride + c * problem.channel_stride) * size;
      std::byte* target = static_cast<std::byte*>(call.output) +
                          (place.item * output.batch_stride + c * output.component_stride) * size;
      if (output.is_planar()) plane.labels = target + place.run.first * size;
      const int count = loops.copy_uniform(plane, survey, mixed);
      for (int first = 0; first < count; first += Ballots::capacity) {
        const std::span points(mixed + first, std::min(count - first, Ballots::capacity));
        surveyor.locate(block, points, stencils, ballots);
        loops.vote_on(plane, problem.dtype, points, stencils, ballots);
      }
      if (!output.is_planar()) write_labels(plane.labels, output, place.run, target);
    }
  }
}

void vote_any_blocks(const Call& call, Range steps, std::byte* memory) {
  const Problem& problem = call.problem;
  VOXLANE_ASSERT(problem.filter.taps == 2 && problem.output.dtype == problem.dtype);
  const Bytes<8> fill = encode(problem.output, problem.fill);
  const TypedLoops loops =
      visit_labels(problem.rank, problem.dtype, [&]<int Rank, class Label>() HWY_ATTR {
        constexpr bool has_word = sizeof(Label) < sizeof(uint64_t) && Rank > 1;
        const bool pairs = std::ranges::count(std::span(problem.strides).first(Rank), 1) > 0;
        return TypedLoops{
            pairs ? copy_uniform<Rank, Label, has_word> : copy_uniform<Rank, Label, false>,
            vote_on<Rank, Label>, read_word<Label>(&fill)};
      });
  visit_real(problem.real,
             [&]<class Real>() HWY_ATTR { vote_blocks<Real>(call, steps, memory, loops); });
}

}  // namespace
}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

void vote(Isa isa, const Call& call, Range steps, std::byte* memory) {
  VOXLANE_CHOOSE(isa, vote_any_blocks)(call, steps, memory);
}

}  // namespace voxlane::sampling
#endif
