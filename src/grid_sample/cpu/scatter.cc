// The gradient of the input, without atomics: see Slabs.

#include <bit>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/cpu/scatter.cc"
#include <hwy/foreach_target.h>

#include "grid_sample/cpu/stages-inl.h"
#include "simd/stream-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::sampling::HWY_NAMESPACE {
namespace {

template <class Real>
void find_block_keys(const Call& call, const InputGradient& gradient, Range blocks,
                     std::byte* memory) {
  const Problem& problem = call.problem;
  const int axis = gradient.slabs.axis;
  Block<Real>& block = *Scratch<Real>(problem, memory).blocks;
  const hn::Rebind<int32_t, Narrow<Real>> di;
  const hn::Rebind<Key, Narrow<Real>> dk;
  // Only wrap can put a later tap far below the first.
  const int candidates = problem.padding == Padding::wrap ? 1 : problem.taps;
  const auto none = hn::Set(di, std::numeric_limits<int32_t>::max());
  const int shift = gradient.slabs.key_shift;

  for (int64_t index = blocks.begin; index < blocks.end; ++index) {
    const Place place(problem, index);
    fetch(call, place.item, place.runs(), block);
    locate(problem, {.only_axis = axis}, block);
    Key keys[block_points];
    auto least = none;
    auto most = hn::Zero(di);
    for (int at = 0; at < block.count; at += group<Real>) {
      // A masked tap's index is that of the nearest element, which is in the stencil if any is.
      auto first = hn::Load(di, block.index[axis][0] + at);
      for (int k = 1; k < candidates; ++k)
        first = hn::Min(first, hn::Load(di, block.index[axis][k] + at));
      auto key = hn::ShiftRightSame(first, shift);
      if (block.cover[at / group<Real>] == Cover::none) {
        key = hn::Set(di, -1);
      } else {
        least = hn::Min(least, key);
        most = hn::Max(most, key);
      }
      hn::StoreU(hn::DemoteTo(dk, key), dk, keys + at);
    }
    std::copy_n(keys, block.count, gradient.keys + place.item * problem.points + place.run.first);
    gradient.key_ranges[index] = {hn::GetLane(hn::DemoteTo(dk, hn::MinOfLanes(di, least))),
                                  hn::GetLane(hn::DemoteTo(dk, hn::MaxOfLanes(di, most)))};
  }
}

/// Adds each point's `Width` channels to its taps, in ascending order of points.
template <int Width, int Stencil, class Real>
HWY_NOINLINE void add_points(const Block<Real>& block, const Scratch<Real>& scratch,
                             Lookahead next_gradients, Real* tile) {
  using D = hn::CappedTag<Real, Width>;
  constexpr int vectors = Width / lanes<D>;
  constexpr int width = group<Real>;
  const D d;
  const Real* values = scratch.values;
  for (int at = 0, count = block.count; at < count; at += width) {
    VOXLANE_UNROLL for (int i = 0; i < (Width + 1) / 2; ++i) next_gradients.step();
    if (block.cover[at / width] == Cover::none) continue;
    const int32_t* offsets = static_cast<const int32_t*>(scratch.offsets) + at * Stencil;
    const Real* weights = scratch.weights + at * Stencil;
    if (at + 4 * width < count) {
      // One point of a later vector stands for the others, as in the gathers.
      constexpr int taps = std::min(Stencil, 16);
      VOXLANE_UNROLL for (int tap = 1; tap < taps; tap += 2) {
        prefetch(tile, offsets[(4 * Stencil + tap) * width] * int64_t{sizeof(Real)});
      }
    }
    for (int lane = 0, end = std::min(width, count - at); lane < end; ++lane) {
      hn::Vec<D> gradients[vectors];
      VOXLANE_UNROLL for (int i = 0; i < vectors; ++i) {
        gradients[i] = hn::Load(d, values + (at + lane) * Width + i * lanes<D>);
      }
      _Pragma("GCC unroll 8") for (int tap = 0; tap < Stencil; ++tap) {
        Real* cell = tile + offsets[tap * width + lane];
        const auto weight = hn::Set(d, weights[tap * width + lane]);
        VOXLANE_UNROLL for (int i = 0; i < vectors; ++i, cell += lanes<D>) {
          hn::Store(hn::MulAdd(gradients[i], weight, hn::Load(d, cell)), d, cell);
        }
      }
    }
  }
}

template <int Width, class Real>
auto choose_adder(int stencil) {
  switch (stencil) {
    case 1: return add_points<Width, 1, Real>;
    case 2: return add_points<Width, 2, Real>;
    case 4: return add_points<Width, 4, Real>;
    case 8: return add_points<Width, 8, Real>;
    case 16: return add_points<Width, 16, Real>;
    default: return add_points<Width, 64, Real>;
  }
}

/// Sums one tile and writes it out.
template <class Real>
class TileOwner {
 public:
  TileOwner(const Call& call, const InputGradient& gradient, int64_t tile, std::byte* memory)
      : call_(call),
        problem_(call.problem),
        gradient_(gradient),
        slabs_(gradient.slabs),
        scratch_(problem_, memory),
        block_(*scratch_.blocks),
        tile_(reinterpret_cast<Real*>(memory + block_bytes(problem_))),
        owned_item_(tile / slabs_.count / slabs_.channel_groups),
        channels_(
            piece(problem_.channels, slabs_.width, tile / slabs_.count % slabs_.channel_groups)),
        slab_{slabs_.axis,
              piece(problem_.axes[slabs_.axis].size, slabs_.thickness, tile % slabs_.count),
              {},
              slabs_.width,
              slabs_.width} {
    for (int axis = problem_.rank - 1; axis >= 0; --axis) {
      slab_.strides[axis] = slab_.dump;
      slab_.dump *= extent(axis);
    }
  }

  void run() {
    fill_zeros(tile_, slab_.dump + problem_.stencil() * slabs_.width);
    // Lanes without a channel must not hold denormals, which are slow.
    if (channels_.size() < slabs_.width) {
      std::fill_n(scratch_.values, std::min<int64_t>(problem_.points, block_points) * slabs_.width,
                  0);
    }
    const Range items =
        problem_.input_batch == 1 ? Range{0, problem_.batch} : Range{owned_item_, owned_item_ + 1};
    for (item_ = items.begin; item_ < items.end; ++item_) {
      for (int64_t index = 0; index < problem_.blocks(); ++index) {
        const Range points = piece(problem_.points, block_points, index);
        if (slabs_.count > 1) {
          select(index, points);
        } else {
          take({points.begin, static_cast<int>(points.size())});
        }
      }
      add_taken();
    }
    write_tile();
  }

 private:
  int64_t extent(int axis) const {
    return axis == slab_.axis ? slab_.range.size() : problem_.axes[axis].size;
  }

  /// Takes the points of a block whose keys say that they may touch the slab.
  void select(int64_t index, Range points) {
    const int64_t reach = slab_.range.begin - (problem_.taps - 1);
    const auto key_of = [&](int64_t first) {
      return static_cast<Key>(std::max<int64_t>(first, 0) >> slabs_.key_shift);
    };
    const Key low = key_of(reach);
    const Key high = key_of(slab_.range.end - 1);
    const bool wraps = problem_.padding == Padding::wrap && reach < 0;
    const Key wrapped = wraps ? key_of(problem_.axes[slab_.axis].size + reach) : Key{32767};

    const int64_t item = problem_.grid_batch == 1 ? 0 : item_;
    const KeyRange range = gradient_.key_ranges[item * problem_.blocks() + index];
    if (range.most < wrapped && (range.most < low || range.least > high)) return;

    const Wide<Key> d;
    const Key* keys = gradient_.keys + item * problem_.points;
    for (int64_t first = points.begin; first < points.end; first += 64) {
      uint64_t bits = 0;
      for (int at = 0; at < 64; at += lanes<Wide<Key>>) {
        const auto key = hn::LoadU(d, keys + first + at);
        const auto apart = hn::Or(hn::Lt(key, hn::Set(d, low)), hn::Gt(key, hn::Set(d, high)));
        uint64_t hits = 0;
        hn::StoreMaskBits(d, hn::Not(hn::And(apart, hn::Lt(key, hn::Set(d, wrapped)))),
                          reinterpret_cast<uint8_t*>(&hits));
        bits |= hits << at;
      }
      if (points.end - first < 64) bits &= (uint64_t{1} << (points.end - first)) - 1;
      while (bits != 0) {
        const int start = std::countr_zero(bits);
        take({first + start, std::countr_one(bits >> start)});
        bits &= bits + (uint64_t{1} << start);  // The carry clears the run.
      }
    }
  }

  void take(Run run) {
    if (taken_ + run.count > block_points) add_taken();
    taken_ += run.count;
    if (slabs_.count > 1) prefetch_run(run);
    if (runs_ > 0) {
      Run& last = scratch_.runs[runs_ - 1];
      if (last.first + last.count == run.first) {
        last.count += run.count;
        return;
      }
    }
    scratch_.runs[runs_++] = run;
  }

  /// The hardware does not see short runs coming.
  void prefetch_run(Run run) const {
    const auto touch = [&](const PointTensor& tensor, const void* data, int64_t component) {
      const int64_t first = item_ * tensor.batch_stride + component * tensor.component_stride +
                            run.first * tensor.row.from;
      prefetch(data, first * size_of(tensor.dtype));
      prefetch(data, (first + (run.count - 1) * tensor.row.from) * size_of(tensor.dtype));
    };
    touch(problem_.output, call_.output, channels_.begin);
    if (!problem_.affine) touch(problem_.grid, call_.grid, 0);
  }

  void add_taken() {
    if (taken_ == 0) return;
    const std::span<const Run> runs(scratch_.runs, runs_);
    fetch(call_, item_, runs, block_);
    const Run after{runs.back().first + runs.back().count, block_points};
    locate(problem_, {}, block_);
    expand_into_slab(problem_, slab_, block_, scratch_);
    read_points(problem_.output, call_.output, item_, runs, channels_,
                Staging<Real>::by_point(scratch_.values, slabs_.width));
    adder()(block_, scratch_, look_at(problem_.output, call_.output, item_, after, channels_),
            tile_);
    taken_ = runs_ = 0;
  }

  auto adder() const {
    switch (slabs_.width) {
      case 1: return choose_adder<1, Real>(problem_.stencil());
      case 4: return choose_adder<4, Real>(problem_.stencil());
      case 8: return choose_adder<8, Real>(problem_.stencil());
      default: return choose_adder<16, Real>(problem_.stencil());
    }
  }

  void write_tile() const {
    const int64_t offset = owned_item_ * slabs_.batch_stride +
                           channels_.begin * slabs_.channel_stride +
                           slab_.range.begin * slabs_.strides[slab_.axis];
    Box tile{tile_, dtype_of<Real>, {1, 1, 1, 1, channels_.size()}, {0, 0, 0, 0, 1}};
    Box part{advance(gradient_.data, problem_.dtype, offset),
             problem_.dtype,
             {},
             {0, 0, 0, 0, slabs_.channel_stride}};
    for (int axis = 0; axis < problem_.rank; ++axis) {
      tile.extents[axis] = extent(axis);
      tile.strides[axis] = slab_.strides[axis];
      part.strides[axis] = slabs_.strides[axis];
    }
    part.extents = tile.extents;
    write_box<Real>(tile, part);
  }

  const Call& call_;
  const Problem& problem_;
  const InputGradient& gradient_;
  const Slabs& slabs_;
  Scratch<Real> scratch_;
  Block<Real>& block_;
  Real* tile_;
  int64_t owned_item_;
  Range channels_;
  SlabView slab_;

  /// The batch item being added, and its points that wait in the block's runs.
  int64_t item_ = 0;
  int runs_ = 0;
  int taken_ = 0;
};

void find_keys_of(const Call& call, const InputGradient& gradient, Range blocks,
                  std::byte* memory) {
  if (call.problem.dtype == DType::float64)
    return find_block_keys<double>(call, gradient, blocks, memory);
  find_block_keys<float>(call, gradient, blocks, memory);
}

void scatter_tile(const Call& call, const InputGradient& gradient, int64_t tile,
                  std::byte* memory) {
  if (call.problem.dtype == DType::float64)
    return TileOwner<double>(call, gradient, tile, memory).run();
  TileOwner<float>(call, gradient, tile, memory).run();
}

}  // namespace
}  // namespace voxlane::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::sampling {

void find_keys(Isa isa, const Call& call, const InputGradient& gradient, Range blocks,
               std::byte* memory) {
  VOXLANE_CHOOSE(isa, find_keys_of)(call, gradient, blocks, memory);
}

void scatter(Isa isa, const Call& call, const InputGradient& gradient, int64_t tile,
             std::byte* memory) {
  VOXLANE_CHOOSE(isa, scatter_tile)(call, gradient, tile, memory);
}

}  // namespace voxlane::sampling
#endif
