// The sink for the gradient of the input, without atomics: see Slabs.

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/scatter.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/slabs-inl.h"
#include "simd/stream-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

/// Adds each point's `Width` channels to its taps, in ascending order of points.
template <int Width, class Real>
HWY_NOINLINE void add_taps(int stencil, const Block<Real>& block, const Scratch<Real>& scratch,
                           Real* sums) {
  using Channels = hn::CappedTag<Real, Width>;
  constexpr int vectors = Width / lanes<Channels>;
  constexpr int width = group<Real>;
  const Channels d;
  const Real* values = scratch.values;
  for (int at = 0, count = block.count; at < count; at += width) {
    if (block.masking[at / width] == Masking::all) continue;
    const int32_t* offsets = static_cast<const int32_t*>(scratch.offsets) + at * stencil;
    const Real* weights = scratch.weights + at * stencil;
    for (int lane = 0, end = std::min(width, count - at); lane < end; ++lane) {
      hn::Vec<Channels> gradients[vectors];
      VOXLANE_UNROLL for (int i = 0; i < vectors; ++i) {
        gradients[i] = hn::Load(d, values + (at + lane) * Width + i * lanes<Channels>);
      }
      _Pragma("GCC unroll 4") for (int entry = lane; entry < stencil * width; entry += width) {
        Real* voxel = sums + offsets[entry];
        const auto weight = hn::Set(d, weights[entry]);
        VOXLANE_UNROLL for (int i = 0; i < vectors; ++i, voxel += lanes<Channels>) {
          hn::Store(hn::MulAdd(gradients[i], weight, hn::Load(d, voxel)), d, voxel);
        }
      }
    }
  }
}

/// Leaves short runs to `read_points`, which has many of them in flight anyway. Unless this is
/// inlined, GCC 12 finds that it has no effect, and drops its calls.
HWY_INLINE void prefetch_runs(const PointTensor& tensor, const void* data, int64_t item,
                              std::span<const PointRun> runs, Range components) {
  constexpr size_t most_runs = 32;
  if (runs.size() > most_runs) return;
  const int64_t size = size_of(tensor.dtype);
  const int64_t planes = tensor.component_stride == 1 ? 1 : components.size();
  const int64_t step = std::max(std::abs(tensor.row.from) * size, cache_line);
  const int64_t start = item * tensor.batch_stride + components.begin * tensor.component_stride;
  for (const PointRun& run : runs) {
    int64_t first = (start + tensor.offset_of(run.first)) * size;
    const int64_t bytes = run.count * tensor.row.from * size;
    for (int64_t plane = 0; plane < planes; ++plane, first += tensor.component_stride * size) {
      for (int64_t at = 0; at < bytes; at += step) prefetch(data, first + at);
      prefetch(data, first + bytes - 1);
    }
  }
}

/// Sums one tile and writes its slab out.
template <class Real>
class TileOwner {
 public:
  TileOwner(const Call& call, const InputGradient& gradient, int64_t tile, std::byte* memory)
      : call_(call),
        problem_(call.problem),
        gradient_(gradient),
        slabs_(gradient.slabs),
        scratch_(problem_, memory),
        sums_(slabs_.in_place ? static_cast<Real*>(gradient.data) + tile * slabs_.batch_stride
                              : reinterpret_cast<Real*>(memory + block_bytes(problem_))),
        items_(
            piece(problem_.input_batch, slabs_.items, tile / slabs_.count / slabs_.channel_groups)),
        channels_(
            piece(problem_.channels, slabs_.width, tile / slabs_.count % slabs_.channel_groups)),
        slab_(piece(problem_.axes[slabs_.keying.axis].size, slabs_.thickness, tile % slabs_.count)),
        tile_(view_tile()),
        locate_(problem_, {.patches = slabs_.patches,
                           .strides = tile_.strides.data(),
                           .item_stride = problem_.input_batch > 1 ? tile_.dump / items_.size() : 0,
                           .first_item = items_.begin}) {}

  void run() const {
    VOXLANE_ASSERT(!slab_.empty() && tile_.dump <= std::numeric_limits<int32_t>::max());
    VOXLANE_ASSERT(slabs_.count == 1 || gradient_.keys.of_points != nullptr ||
                   problem_.grid_batch * problem_.point_count == 0);
    fill_zeros(sums_, tile_.dump + (slabs_.patches ? 0 : problem_.stencil() * slabs_.width));
    // Lanes without a channel must not hold denormals, which are slow.
    if (channels_.size() < slabs_.width) {
      std::fill_n(scratch_.values,
                  std::min<int64_t>(problem_.point_count, block_points) * slabs_.width, 0);
    }
    if (problem_.input_batch == 1) {
      for (int64_t item = 0; item < problem_.batch; ++item) add_selected(item);
    } else if (problem_.joins_items()) {
      add_joined();
    } else {
      add_selected(items_.begin);
    }
    if (!slabs_.in_place) write_slab();
  }

 private:
  /// One selection ahead, whose points are prefetched.
  void add_selected(int64_t item) const {
    Selection selection(problem_, slabs_.strips, gradient_.keys, item, key_test());
    auto runs = selection.next(scratch_.runs[0]);
    for (int turn = 1; !runs.empty(); turn = 1 - turn) {
      const auto later = selection.next(scratch_.runs[turn]);
      add(item, runs, later);
      runs = later;
    }
  }

  void add_joined() const {
    const int64_t end = items_.end * problem_.item_points;
    for (int64_t first = items_.begin * problem_.item_points; first < end; first += block_points) {
      const PointRun run{first, static_cast<int>(std::min<int64_t>(end - first, block_points))};
      const PointRun later{first + run.count, block_points};
      add(0, {&run, 1}, {&later, 1});
    }
  }

  TileView view_tile() const {
    const int cut = slabs_.keying.axis;
    const int64_t margin = slabs_.margin(problem_.filter.taps);
    TileView tile{.axis = cut,
                  .range = {std::max<int64_t>(slab_.begin - margin, 0),
                            std::min(slab_.end + margin, problem_.axes[cut].size)},
                  .strides = {},
                  .dump = slabs_.width,
                  .width = slabs_.width};
    for (int axis = problem_.rank - 1; axis >= 0; --axis) {
      tile.strides[axis] = axis < problem_.flat_axes() ? 0 : tile.dump;
      tile.ahead += problem_.steps_ahead[axis] * tile.strides[axis];
      tile.dump *= axis == cut ? tile.range.size() : problem_.axes[axis].size;
    }
    tile.dump *= items_.size();
    return tile;
  }

  /// The keys of the points that may touch the slab.
  Selection::Test key_test() const {
    const Keying& keying = slabs_.keying;
    const int64_t reach = slab_.begin - (problem_.filter.taps - 1);
    Selection::Test test{{keying.key_of(reach), keying.key_of(slab_.end - 1)}};
    if (problem_.axes[keying.axis].boundary.taps == Fold::wrap && reach < 0)
      test.beyond = keying.key_of(problem_.axes[keying.axis].size + reach);
    return test;
  }

  void add(int64_t item, std::span<const PointRun> runs, std::span<const PointRun> later) const {
    Block<Real>& block = *scratch_.blocks;
    Place place(item, runs);
    // A whole block is prefetched as the stages go. Runs need more streams than they have.
    const bool is_broken = later.size() > 1;
    if (!later.empty()) place.following = is_broken ? problem_.point_count : later[0].first;
    fetch(call_, place, block);
    if (is_broken && !problem_.is_affine())
      prefetch_runs(problem_.grid, call_.grid, item, later, {0, problem_.rank});
    locate_(block);
    read_points(problem_.output, call_.output, item, runs, channels_,
                Staging<Real>::by_point(scratch_.values, slabs_.width));
    if (is_broken) prefetch_runs(problem_.output, call_.output, item, later, channels_);
    if (slabs_.patches) {
      const Lookahead next = later.size() == 1
                                 ? look_at(problem_.output, call_.output, item, later[0], channels_)
                                 : Lookahead();
      return add_patches(problem_, tile_, runs, block, scratch_, next, sums_);
    }
    expand_into_tile(problem_, tile_, block, scratch_);
    visit_among<1, 4, 8, 16>(slabs_.width, [&]<int Width>() HWY_ATTR {
      add_taps<Width>(problem_.stencil(), block, scratch_, sums_);
    });
  }

  void write_slab() const {
    const int cut = tile_.axis;
    const int64_t offset = items_.begin * slabs_.batch_stride +
                           channels_.begin * slabs_.channel_stride +
                           slab_.begin * slabs_.strides[cut];
    Box from{sums_ + (slab_.begin - tile_.range.begin) * tile_.strides[cut],
             dtype_of<Real>,
             {items_.size(), 1, 1, 1, channels_.size()},
             {tile_.dump / items_.size(), 0, 0, 0, 1}};
    Box to{advance(gradient_.data, problem_.dtype, offset),
           problem_.dtype,
           {},
           {slabs_.batch_stride, 0, 0, 0, slabs_.channel_stride}};
    for (int axis = 0; axis < problem_.rank; ++axis) {
      from.extents[1 + axis] = axis == cut ? slab_.size() : problem_.axes[axis].size;
      from.strides[1 + axis] = tile_.strides[axis];
      to.strides[1 + axis] = slabs_.strides[axis];
    }
    to.extents = from.extents;
    write_box<Real>(from, to);
  }

  const Call& call_;
  const Problem& problem_;
  const InputGradient& gradient_;
  const Slabs& slabs_;
  Scratch<Real> scratch_;
  Real* sums_;
  Range items_;
  Range channels_;
  Range slab_;
  TileView tile_;
  Locator<Real> locate_;
};

void scatter_tile(const Call& call, const InputGradient& gradient, int64_t tile,
                  std::byte* memory) {
  visit_real(call.problem.real,
             [&]<class Real>() HWY_ATTR { TileOwner<Real>(call, gradient, tile, memory).run(); });
}

}  // namespace
}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

void scatter(Isa isa, const Call& call, const InputGradient& gradient, int64_t tile,
             std::byte* memory) {
  VOXLANE_CHOOSE(isa, scatter_tile)(call, gradient, tile, memory);
}

}  // namespace voxlane::sampling
#endif
