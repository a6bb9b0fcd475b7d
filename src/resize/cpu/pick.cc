// Resizing that only selects elements, of any type.

#include "core/assert.h"
#include "resize/cpu/kernels.h"
#include "simd/lookahead.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "resize/cpu/pick.cc"
#include <hwy/foreach_target.h>

#include "simd/stream-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::resizing::HWY_NAMESPACE {
namespace {

using namespace simd::HWY_NAMESPACE;

/// Copies the rows of one tile: its width, its channels in channels-last, and any axes joined to
/// them. All rows pick the same places, so these are worked out once.
template <class Element>
class RowPicker {
  static constexpr int64_t size = sizeof(Element);
  static constexpr int64_t per_block = 16 / size;
  // A call of `memcpy` pays for a pixel of a whole vector, or in place of a gather of 16 elements.
  static constexpr int64_t min_pixel_bytes = 32;
  static constexpr int64_t min_repeated_row = 16;
  /// Finding the shuffles goes over a row's offsets four times, and each row saves about half.
  static constexpr int64_t min_shuffled_rows = 8;

 public:
  RowPicker(const Problem& problem, const Region& tile, std::array<std::byte*, 2> buffers)
      : offsets_(buffer_at<int64_t>(buffers[0], 0)),
        shuffles_(buffer_at<uint8_t>(buffers[1], 0)),
        width_(tile[problem.order.width_axis()].size()) {
    const int axis = problem.order.width_axis();
    if (axis == 3 && tile[4].size() > 1) {
      channels_ = {tile[4].size(), problem.input.strides[4], problem.output.strides[4]};
    }
    count_ = width_ * channels_.extent;
    for (int outer = problem.first_picked; outer < axis; ++outer) count_ *= tile[outer].size();
    step_ = problem.output.strides[axis];
    dense_ = channels_.to == 1 && (step_ == channels_.extent || width_ == 1);
    const bool joined = problem.first_picked < axis;
    VOXLANE_ASSERT(dense_ || !joined);
    by_pixel_ =
        !dense_ || (!joined && channels_.from == 1 && channels_.extent * size >= min_pixel_bytes);
    if (dense_ && count_ * size >= min_streamed_bytes) {
      streaming_ = problem.streaming;
      stage_ = buffer_at<Element>(buffers[1], round_up(count_ * size, 16));
    }

    const int64_t first_channel = axis == 3 ? tile[4].begin * problem.input.strides[4] : 0;
    list_offsets(problem, tile, problem.first_picked, first_channel, offsets_);
    const bool worth_it = volume(extents_of(tile)) >= min_shuffled_rows * count_;
    shuffled_ = worth_it && !by_pixel_ && find_shuffles();
  }

  void pick(const Element* from, Element* to) {
    const bool streams = streaming_.includes(rows_++);
    if (from != last_from_ || !dense_ || count_ < min_repeated_row) {
      last_from_ = from;
      last_row_ = streams ? stage_ : to;
      gather(from, last_row_);
    }
    if (streams) {
      stream_bytes(last_row_, to, count_ * size);
    } else if (last_row_ != to) {
      std::memcpy(to, last_row_, count_ * size);
    }
  }

 private:
  /// Returns the end of the list.
  int64_t* list_offsets(const Problem& problem, const Region& tile, int axis, int64_t start,
                        int64_t* next) const {
    const Loop listed = by_pixel_ ? Loop{} : channels_;
    for (int64_t i = tile[axis].begin; i < tile[axis].end; ++i) {
      const int64_t own = start + problem.tables[axis].nearest(i) * problem.input.strides[axis];
      if (axis < problem.order.width_axis()) {
        next = list_offsets(problem, tile, axis + 1, own, next);
      } else {
        for (int64_t c = 0; c < listed.extent; ++c) *next++ = own + c * listed.from;
      }
    }
    return next;
  }

  /// Where each 16 bytes of the output come from 16 bytes of the input, one load and one shuffle
  /// make them. The first offset of each such block becomes that of its load.
  bool find_shuffles() {
    const int64_t blocks = count_ / per_block;
    const auto [least, most] = std::ranges::minmax(std::span(offsets_, count_));
    const int64_t last_load = most + 1 - per_block;
    if (per_block < 4 || last_load < least) return false;
    const auto load_of = [&](int64_t block) {
      const int64_t* offsets = offsets_ + block * per_block;
      return std::min(*std::min_element(offsets, offsets + per_block), last_load);
    };
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t start = load_of(block);
      for (int64_t i = block * per_block; i < (block + 1) * per_block; ++i) {
        if (offsets_[i] - start >= per_block) return false;
        for (int byte = 0; byte < size; ++byte)
          shuffles_[i * size + byte] = (offsets_[i] - start) * size + byte;
      }
    }
    for (int64_t block = 0; block < blocks; ++block) offsets_[block] = load_of(block);
    return true;
  }

  void gather(const Element* from, Element* to) const {
    const int64_t* offsets = offsets_;
    const int64_t count = count_;
    if (by_pixel_) return gather_pixels(from, to);
    const int64_t blocks = shuffled_ ? count / per_block : 0;
    const hn::Full128<uint8_t> d;
    const uint8_t* shuffles = shuffles_;
    _Pragma("GCC unroll 4") for (int64_t block = 0; block < blocks; ++block) {
      const auto bytes = hn::LoadU(d, reinterpret_cast<const uint8_t*>(from + offsets[block]));
      hn::StoreU(hn::TableLookupBytes(bytes, hn::Load(d, shuffles + 16 * block)), d,
                 reinterpret_cast<uint8_t*>(to) + 16 * block);
    }
    _Pragma("GCC unroll 8") for (int64_t i = blocks * per_block; i < count; ++i) to[i] =
        from[offsets[i]];
  }

  void gather_pixels(const Element* from, Element* to) const {
    const Loop channels = channels_;
    for (int64_t i = 0; i < width_; ++i, to += step_) {
      const Element* pixel = from + offsets_[i];
      if (channels.from == 1 && channels.to == 1) {
        std::memcpy(to, pixel, channels.extent * size);
      } else {
        for (int64_t c = 0; c < channels.extent; ++c)
          to[c * channels.to] = pixel[c * channels.from];
      }
    }
  }

  int64_t* offsets_;
  uint8_t* shuffles_;
  /// Where a row that is to be streamed is put together.
  Element* stage_ = nullptr;
  Streaming streaming_;
  int64_t rows_ = 0;
  int64_t width_;
  Loop channels_{1, 1, 1};
  int64_t count_ = 0;
  int64_t step_ = 0;
  bool dense_ = false;
  bool by_pixel_ = false;
  bool shuffled_ = false;
  /// The last row that was gathered: from where, and where it is in the cache.
  const Element* last_from_ = nullptr;
  Element* last_row_ = nullptr;
};

/// For pixels of at least a cache line. Four rows advance together, a pixel at a time, since it
/// takes several streams of addresses to keep memory busy.
class PixelPicker {
  using D = Wide<uint8_t>;
  static constexpr int64_t bytes_ahead = 32 * cache_line;

 public:
  static bool suits(const Problem& problem, const Region& tile) {
    return problem.first_picked == 3 && problem.order.width_axis() == 3 &&
           problem.input.strides[4] == 1 && problem.output.strides[4] == 1 &&
           tile[4].size() * size_of(problem.input.dtype) >= cache_line;
  }

  PixelPicker(const Problem& problem, const Region& tile, std::array<std::byte*, 2> buffers)
      : streaming_(problem.streaming), offsets_(buffer_at<int64_t>(buffers[0], 0), tile[3].size()) {
    const int64_t size = size_of(problem.input.dtype);
    bytes_ = tile[4].size() * size;
    step_ = problem.output.strides[3] * size;
    for (int64_t i = tile[3].begin; int64_t & offset : offsets_) {
      offset = (problem.tables[3].nearest(i) * problem.input.strides[3] + tile[4].begin) * size;
      ++i;
    }
  }

  void pick(const void* from, void* to) {
    auto* target = static_cast<uint8_t*>(to);
    const bool streams = streaming_.includes(count_) && (bytes_ | step_) % cache_line == 0 &&
                         whole_lines(target, bytes_).begin == 0;
    rows_[count_++] = {static_cast<const uint8_t*>(from), target, streams};
    if (count_ == std::ssize(rows_)) finish();
  }

  HWY_NOINLINE void finish() {
    const auto rows = rows_;
    const int count = std::exchange(count_, 0);
    const int64_t bytes = bytes_;
    const int64_t step = step_;
    for (int64_t at = 0; const int64_t offset : offsets_) {
      for (const Row& row : std::span(rows).first(count))
        copy_pixel(row.from + offset, row.to + at, bytes, row.streams);
      at += step;
    }
  }

 private:
  struct Row {
    const uint8_t* from;
    uint8_t* to;
    bool streams;
  };

  /// The last line steps back to end with the pixel.
  static HWY_INLINE void copy_pixel(const uint8_t* from, uint8_t* to, int64_t bytes, bool streams) {
    for (int64_t next = 0; next < bytes; next += cache_line) {
      const int64_t line = std::min(next, bytes - cache_line);
      simd::prefetch(from + line, bytes_ahead);
      if (!streams) simd::prefetch(to + line, bytes_ahead);
      VOXLANE_UNROLL for (int i = 0; i < cache_line; i += lanes<D>) {
        const auto value = hn::LoadU(D(), from + line + i);
        streams ? hn::Stream(value, D(), to + line + i) : hn::StoreU(value, D(), to + line + i);
      }
    }
  }

  Streaming streaming_;
  /// In bytes, as are the next two.
  std::span<int64_t> offsets_;
  int64_t bytes_ = 0;
  int64_t step_ = 0;
  std::array<Row, 4> rows_{};
  int count_ = 0;
};

/// Goes through the tile's rows along `axes`, of which there is at least one.
template <class Element, class Picker>
void pick_rows(const Problem& problem, const Region& tile, std::span<const int64_t> axes,
               const Element* from, Element* to, Picker& picker) {
  const auto axis = static_cast<int>(axes[0]);
  for (int64_t i = tile[axis].begin; i < tile[axis].end; ++i, to += problem.output.strides[axis]) {
    const Element* source = from + problem.tables[axis].nearest(i) * problem.input.strides[axis];
    if (axes.size() == 1) {
      picker.pick(source, to);
    } else {
      pick_rows(problem, tile, axes.subspan(1), source, to, picker);
    }
  }
}

void pick_any_tile(const Problem& problem, const TileTask& task) {
  VOXLANE_ASSERT(problem.input.dtype == problem.output.dtype);
  Dims axes{0};
  for (int axis = 1; axis < problem.first_picked; ++axis) {
    if (problem.input.extents[axis] > 1 || problem.output.extents[axis] > 1) axes.push_back(axis);
  }
  visit_size(problem.input.dtype, [&]<class Element>() HWY_ATTR {
    const auto pick_all = [&](auto& picker) HWY_ATTR {
      pick_rows(problem, task.tile, {axes.begin(), axes.end()},
                static_cast<const Element*>(task.input),
                static_cast<Element*>(problem.output.at(task.output, task.tile).data), picker);
    };
    if (PixelPicker::suits(problem, task.tile)) {
      PixelPicker picker(problem, task.tile, task.buffers);
      pick_all(picker);
      picker.finish();
    } else {
      RowPicker<Element> picker(problem, task.tile, task.buffers);
      pick_all(picker);
    }
  });
  if (problem.streaming.is_used()) hwy::FlushStream();
}

}  // namespace
}  // namespace voxlane::resizing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::resizing {

void pick_tile(Isa isa, const Problem& problem, const TileTask& task) {
  VOXLANE_CHOOSE(isa, pick_any_tile)(problem, task);
}

}  // namespace voxlane::resizing
#endif
