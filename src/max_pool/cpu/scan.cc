// Small windows are scanned whole, from the input straight to the output. That repeats a few
// comparisons, but spares the passes their buffers and keeps memory busy throughout.

#include <bit>
#include <limits>

#include "core/assert.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "max_pool/cpu/scan.cc"
#include <hwy/foreach_target.h>

#include "max_pool/cpu/best-inl.h"
#include "simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::pooling::HWY_NAMESPACE {
namespace {

using simd::prefetch;

/// The taps of a window in row-major order, counted from the first. Those along the rows are left
/// out, unless the scan takes whole windows. Neighbouring windows mostly have the same.
template <class Index>
class TapList {
 public:
  struct Tap {
    int64_t offset;
    Index index;
  };
  using Lengths = std::array<int64_t, 3>;

  explicit TapList(const Reduction& problem) : problem_(problem) {
    lengths_[4] = problem.scan == Scan::pairs ? problem.axes[4].extent() : 1;
    std::ranges::sort(order_, std::less(), [&](int axis) { return problem.axes[axis].index_step; });
  }

  /// `lengths` are those of the window's ranges on box axes 1 to 3.
  HWY_INLINE std::span<const Tap> of(const Lengths& lengths) {
    if (HWY_UNLIKELY(((lengths[0] ^ lengths_[1]) | (lengths[1] ^ lengths_[2]) |
                      (lengths[2] ^ lengths_[3])) != 0))
      fill(lengths);
    return {taps_.data(), count_};
  }

 private:
  // Each axis repeats the taps of those inside it.
  HWY_NOINLINE void fill(const Lengths& lengths) {
    std::ranges::copy(lengths, lengths_.begin() + 1);
    size_t count = 1;
    for (const int own : order_) {
      const Axis axis = problem_.axes[own];
      const int64_t stride = problem_.input.strides[own];
      const std::span<const Tap> inner(taps_.data(), count);
      for (int64_t at = axis.dilation, end = lengths_[own]; at < end; at += axis.dilation) {
        VOXLANE_ASSERT(count + inner.size() <= taps_.size());
        for (const Tap& tap : inner) {
          taps_[count++] = {tap.offset + at * stride,
                            static_cast<Index>(tap.index + at * axis.index_step)};
        }
      }
    }
    count_ = count;
  }

  const Reduction& problem_;
  /// The box axes, from the last in row-major order.
  std::array<int, 4> order_{1, 2, 3, 4};
  Extents lengths_{};
  std::array<Tap, max_scanned_taps> taps_{};
  size_t count_ = 0;
};

/// Every second element. A blend is cheaper than a shuffle, but leaves the first half of them in
/// the even lanes, and the second in the odd ones.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_zipped(D d, const T* from) {
  if constexpr (lanes<D> == 1) return load(d, from);
  return hn::OddEven(load(d, from + lanes<D> - 1), load(d, from));
}

template <class D>
HWY_INLINE hn::Vec<D> unzip(D d, hn::Vec<D> zipped) {
  if constexpr (lanes<D> <= 2) {
    return zipped;
  } else {
    static constexpr auto order = [] {
      std::array<hwy::MakeSigned<hn::TFromD<D>>, lanes<D>> from{};
      for (int lane = 0; lane < lanes<D>; ++lane) from[lane / 2 + lane % 2 * lanes<D> / 2] = lane;
      return from;
    }();
    return hn::TableLookupLanes(zipped, hn::SetTableIndices(d, order.data()));
  }
}

/// Each lane is a window, `Stride` after the one before.
template <int Vectors, int Stride, class D, class T, class Tap>
HWY_INLINE void scan(D d, const T* first, std::span<const Tap> taps, int64_t ahead, Best<D>* best) {
  const auto read = [=](const T* tap, int i) HWY_ATTR VOXLANE_INLINED {
    const int at = i * lanes<D> * Stride;
    if (at * sizeof(T) % cache_line == 0) prefetch(tap + at, ahead);
    return Stride == 1 ? load(d, tap + at) : load_zipped(d, tap + at);
  };
  VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) best[i] = {read(first, i), hn::Zero(d)};
  for (const Tap& tap : taps.subspan(1)) {
    const T* from = first + tap.offset;
    const auto index = hn::BitCast(d, hn::Set(hn::RebindToSigned<D>(), tap.index));
    VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) best[i].offer(read(from, i), index);
  }
  VOXLANE_UNROLL for (int i = 0; Stride == 2 && i < Vectors; ++i)
      best[i] = {unzip(d, best[i].value), unzip(d, best[i].index)};
}

/// A contiguous part of the results.
template <class T>
struct Target {
  T* values;
  void* indices;
  bool long_indices;

  template <bool Indexed, class D>
  HWY_INLINE void write(D d, const Best<D>& best, int64_t at) const {
    constexpr int64_t ahead = bytes_ahead / 2;  // A pool writes less than it reads.
    prefetch(values + at, ahead);
    store(best.value, d, values + at);
    if (Indexed && indices != nullptr) {
      const hn::RebindToSigned<D> di;
      const auto index = hn::BitCast(di, best.index);
      if constexpr (sizeof(hn::TFromD<D>) == sizeof(int32_t)) {
        if (!long_indices) return hn::StoreU(index, di, static_cast<int32_t*>(indices) + at);
      }
      prefetch(static_cast<int64_t*>(indices) + at, 2 * ahead);
      store_as_int64(index, di, static_cast<int64_t*>(indices) + at);
    }
  }
};

template <class T>
class TileScanner {
  using Real = RealFor<T>;
  using Index = hwy::MakeSigned<Real>;

 public:
  /// `values` and `indices` are the tile's.
  TileScanner(const Reduction& problem, const TileTask& task, const Box& values, const Box& indices)
      : problem_(problem),
        input_(static_cast<const T*>(task.input)),
        tile_(task.tile),
        values_(values),
        indices_(indices),
        list_(problem),
        lines_(reinterpret_cast<Real*>(task.buffers[0])),
        gap_(scanned_room(pitch())) {
    VOXLANE_ASSERT(problem.input.strides[4] == 1 && values.strides[4] == 1);
    const int64_t step = problem.axes[4].index_step * (problem.scan == Scan::pairs ? 2 : 1);
    for (size_t lane = 0; lane < columns_.size(); ++lane)
      columns_[lane] = static_cast<Index>(lane * step);
    if (tile_[2].size() > 1 && tile_[3].size() > 1) plan_prefetches();
  }

  void run() {
    const bool indexed = problem_.carries_indices;
    if (problem_.scan == Scan::columns) pad_lines();
    for (int64_t item = tile_[0].begin; item < tile_[0].end; ++item) {
      for (int64_t i = tile_[1].begin; i < tile_[1].end; ++i) {
        for (int64_t j = tile_[2].begin; j < tile_[2].end; ++j) {
          const Slice slice = slice_at(item, i, j);
          if (problem_.scan == Scan::columns) {
            scan_rows(slice);
          } else if (problem_.scan == Scan::pairs) {
            indexed ? scan_windows<Scan::pairs, true>(slice)
                    : scan_windows<Scan::pairs, false>(slice);
          } else {
            indexed ? scan_windows<Scan::channels, true>(slice)
                    : scan_windows<Scan::channels, false>(slice);
          }
        }
      }
    }
  }

 private:
  /// The tile's outputs on its last two axes, and their first taps on the others.
  struct Slice {
    const T* first;
    int64_t first_index;
    std::array<int64_t, 2> lengths;
    int64_t values;
    int64_t indices;
  };

  void plan_prefetches() {
    const auto bytes_between = [&](int axis) {
      return problem_.axes[axis].stride * problem_.input.strides[axis] * int64_t{sizeof(T)};
    };
    const int64_t row = bytes_between(3);
    if (row <= 0) return;
    prefetches_next_ = tile_[3].end - (bytes_ahead + row / 2) / row;
    skipped_ = bytes_between(2) - tile_[3].size() * row;
  }

  Slice slice_at(int64_t item, int64_t i, int64_t j) const {
    const auto in_tile = [&](const Box& box) {
      return (item - tile_[0].begin) * box.strides[0] + (i - tile_[1].begin) * box.strides[1] +
             (j - tile_[2].begin) * box.strides[2] - tile_[3].begin * box.strides[3];
    };
    const auto& axes = problem_.axes;
    const Extents& strides = problem_.input.strides;
    const Range a = axes[1].taps(i);
    const Range b = axes[2].taps(j);
    const int64_t column = axes[4].footprint(tile_[4]).begin;
    return {
        input_ + (item * strides[0] + a.begin * strides[1] + b.begin * strides[2] + column),
        a.begin * axes[1].index_step + b.begin * axes[2].index_step + column * axes[4].index_step,
        {a.size(), b.size()},
        in_tile(values_),
        in_tile(indices_)};
  }

  HWY_INLINE Target<T> target_at(const Slice& slice, int64_t k) const {
    return {static_cast<T*>(values_.data) + (slice.values + k * values_.strides[3]),
            problem_.carries_indices
                ? advance(indices_.data, indices_.dtype, slice.indices + k * indices_.strides[3])
                : nullptr,
            indices_.dtype == DType::int64};
  }

  /// Calls `finish(d, best, at)` along the `run` at position `k` of a slice.
  template <Scan Lanes, class Finish>
  HWY_INLINE void scan_run(const Slice& slice, int64_t k, int64_t run, const Finish& finish) {
    constexpr int stride = Lanes == Scan::pairs ? 2 : 1;
    const Axis& axis = problem_.axes[3];
    const Range range = axis.taps(k);
    const auto taps = list_.of({slice.lengths[0], slice.lengths[1], range.size()});
    const T* first = slice.first + range.begin * problem_.input.strides[3];
    const int64_t first_index = slice.first_index + range.begin * axis.index_step;
    const int64_t index_step = Lanes == Scan::channels ? 0 : problem_.axes[4].index_step * stride;
    const int64_t ahead = bytes_ahead + (k < prefetches_next_ ? 0 : skipped_);
    for_each_vector_evenly<4>(std::conditional_t<stride == 1, Wide<Real>, Narrow<Real>>(), run,
                              [&]<int Vectors, class D>(D d, int64_t at) HWY_ATTR VOXLANE_INLINED {
                                const hn::RebindToSigned<D> di;
                                Best<D> best[Vectors];
                                scan<Vectors, stride>(d, first + at * stride, taps, ahead, best);
                                const auto by_lane = Lanes == Scan::channels
                                                         ? hn::Zero(di)
                                                         : hn::LoadU(di, columns_.data());
                                VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i, at += lanes<D>) {
                                  best[i].index = add_index(d, add_index(d, best[i].index, by_lane),
                                                            first_index + at * index_step);
                                  finish(d, best[i], at);
                                }
                              });
  }

  template <Scan Lanes, bool Indexed>
  HWY_NOINLINE void scan_windows(const Slice slice) {
    for (int64_t k = tile_[3].begin; k < tile_[3].end; ++k) {
      scan_run<Lanes>(
          slice, k, tile_[4].size(),
          [target = target_at(slice, k)](auto d, auto best, int64_t at)
              HWY_ATTR VOXLANE_INLINED { target.template write<Indexed>(d, best, at); });
    }
  }

  // Where windows overlap along the rows, the columns of a few rows of windows are scanned into
  // lines of scratch memory, which needs no shuffle. The padding there loses every comparison.

  int64_t pitch() const { return scanned_pitch(problem_.axes[4], tile_[4].size()); }
  int64_t lines() const { return std::min(scanned_lines(pitch()), tile_[3].size()); }

  void pad_lines() const {
    VOXLANE_ASSERT(problem_.axes[4].stride <= 2);
    std::fill_n(lines_, lines() * pitch(), -std::numeric_limits<Real>::infinity());
    std::fill_n(lines_ + gap_, lines() * pitch(),
                std::bit_cast<Real>(std::numeric_limits<Index>::max()));
  }

  void scan_rows(const Slice& slice) {
    const int64_t count = lines();
    for (int64_t k = tile_[3].begin; k < tile_[3].end; k += count) {
      const Range rows{k, std::min(k + count, tile_[3].end)};
      scan_columns(slice, rows, gap_);
      if (problem_.axes[4].stride == 1) {
        join_columns<1>(slice, rows, gap_);
      } else {
        join_columns<2>(slice, rows, gap_);
      }
    }
  }

  HWY_NOINLINE void scan_columns(const Slice slice, Range rows, int64_t gap) {
    const Range columns = problem_.axes[4].footprint(tile_[4]);
    Real* line = lines_ + (columns.begin - problem_.axes[4].start(tile_[4].begin));
    for (int64_t k = rows.begin, step = pitch(); k < rows.end; ++k, line += step) {
      scan_run<Scan::columns>(slice, k, columns.size(),
                              [=](auto /*d*/, auto best, int64_t at) HWY_ATTR VOXLANE_INLINED {
                                best.template save<Indices::start>(line + at, gap);
                              });
    }
  }

  template <int Stride>
  HWY_NOINLINE void join_columns(const Slice slice, Range rows, int64_t gap) const {
    const Axis axis = problem_.axes[4];
    const Range outputs = tile_[4];
    const Real* line = lines_;
    for (int64_t k = rows.begin, step = pitch(); k < rows.end; ++k, line += step) {
      const Target<T> target = target_at(slice, k);
      for_each_vector<1>(
          Narrow<Real>(), outputs.size(),
          [=]<int, class D>(D d, int64_t at) HWY_ATTR VOXLANE_INLINED {
            const Real* start = line + at * Stride;
            Best<D> best{load_taps<Stride, 0>(d, start), load_taps<Stride, 0>(d, start + gap)};
            for (int64_t tap = axis.dilation; tap < axis.extent(); tap += axis.dilation) {
              best.offer_unordered(load_taps<Stride, 1>(d, start + tap - 1),
                                   load_taps<Stride, 1>(d, start + gap + tap - 1));
            }
            target.template write<true>(d, best.template in_order<Stride>(), at);
          });
    }
  }

  const Reduction& problem_;
  const T* input_;
  const Region& tile_;
  Box values_;
  Box indices_;
  TapList<Index> list_;
  /// What each lane's column adds to an index.
  std::array<Index, lanes<Wide<Real>>> columns_;
  Real* lines_;
  /// From a value there to its index.
  int64_t gap_;
  /// From this row of a slice on, prefetches skip so many bytes, to reach the next slice.
  int64_t prefetches_next_ = 0;
  int64_t skipped_ = 0;
};

void scan_any_tile(const Reduction& problem, const TileTask& task) {
  const Box values = problem.output.at(task.output, task.tile);
  const Box indices = problem.carries_indices ? problem.indices.at(task.indices, task.tile) : Box{};
  const auto scan_into = [&](const Box& own_values, const Box& own_indices) HWY_ATTR {
    visit_float(values.dtype, [&]<class T>() HWY_ATTR {
      TileScanner<T>(problem, task, own_values, own_indices).run();
    });
  };
  if (!problem.stages_output) return scan_into(values, indices);
  const Box staged_values =
      staging_for(problem.output, task.buffers[1], values.dtype, values.extents);
  const Box staged_indices = staging_for(problem.output, task.buffers[1] + task.index_gap,
                                         problem.lane_index_type(), values.extents);
  scan_into(staged_values, staged_indices);
  move_box(staged_values, values);
  if (problem.carries_indices) move_box(staged_indices, indices);
}

}  // namespace
}  // namespace voxlane::pooling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::pooling {

void scan_tile(Isa isa, const Reduction& problem, const TileTask& task) {
  VOXLANE_CHOOSE(isa, scan_any_tile)(problem, task);
}

}  // namespace voxlane::pooling
#endif
