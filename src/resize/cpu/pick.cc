// Resizing that only selects elements, of any type.

#include "core/assert.h"
#include "resize/cpu/kernels.h"
#include "simd/lookahead.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "resize/cpu/pick.cc"
#include <hwy/foreach_target.h>

#include "simd/convert-inl.h"
#include "simd/stream-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::resizing::HWY_NAMESPACE {
namespace {

using namespace simd::HWY_NAMESPACE;

/// A tile as rows of pixels. A pixel is one element, or a long run of them that is copied whole.
/// All rows pick the same places, so these are listed once.
class PickedRows {
 public:
  /// `from` is the tile's `footprint`.
  PickedRows(const Problem& problem, const Region& tile, const Region& footprint, const Box& from,
             const Box& to, int64_t* list)
      : offsets(list, 1) {
    list[0] = 0;
    for (int axis = 0; axis < box_rank; ++axis) {
      const Axis own{&problem.tables[axis], tile[axis], from.strides[axis], to.strides[axis]};
      list[0] -= footprint[axis].begin * own.from;
      if (tile[axis].size() == 1) {
        list[0] += own.source(tile[axis].begin);
      } else {
        axes_[depth_++] = own;
      }
    }
    if (depth_ > 0 && last().is_copied() &&
        last().outputs.size() * size_of(to.dtype) >= min_pixel_bytes) {
      list[0] += last().outputs.begin;
      pixel = axes_[--depth_].outputs.size();
      if (depth_ > 0) step = last().to;
    }
    while (depth_ > 0 && std::ssize(offsets) < min_picked_row &&
           last().to == step * std::ssize(offsets))
      join(axes_[--depth_]);
  }

  /// Calls `visit(from, to)` with the offsets of each row.
  template <class Visit>
  void for_each(const Visit& visit, int level = 0, Offsets at = {}) const {
    if (level == depth_) return visit(at);
    const Axis axis = axes_[level];
    for (int64_t i = axis.outputs.begin; i < axis.outputs.end; ++i, at.to += axis.to) {
      const Offsets own{at.from + axis.source(i), at.to};
      level + 1 == depth_ ? visit(own) : for_each(visit, level + 1, own);
    }
  }

  // In elements: a pixel, and the step from one to the next in the output.
  int64_t pixel = 1;
  int64_t step = 1;
  /// Of each pixel of a row, in the input.
  std::span<int64_t> offsets;

 private:
  /// A shorter one is no faster than a shuffle for each 16 bytes.
  static constexpr int64_t min_pixel_bytes = 32;

  struct Axis {
    const TapTable* table;
    Range outputs;
    int64_t from;
    int64_t to;

    int64_t source(int64_t output) const { return table->nearest(output) * from; }
    bool is_copied() const { return table->is_identity() && from == 1 && to == 1; }
  };

  const Axis& last() const { return axes_[depth_ - 1]; }

  // Backwards, since the first part of the new list overwrites the old one.
  void join(const Axis outer) {
    int64_t* list = offsets.data();
    const int64_t inner = std::ssize(offsets);
    const int64_t first = outer.outputs.begin;
    if (inner == 1) {
      for (int64_t i = 0, start = list[0]; i < outer.outputs.size(); ++i)
        list[i] = start + outer.source(first + i);
    } else {
      for (int64_t i = outer.outputs.size() - 1; i >= 0; --i) {
        const int64_t start = outer.source(first + i);
        for (int64_t k = 0; k < inner; ++k) list[i * inner + k] = start + list[k];
      }
    }
    offsets = {list, static_cast<size_t>(inner * outer.outputs.size())};
  }

  /// Those with several outputs that are outside the rows.
  std::array<Axis, box_rank> axes_{};
  int depth_ = 0;
};

/// For pixels of one element.
template <class Element>
class RowPicker {
  static constexpr int64_t size = sizeof(Element);
  static constexpr int64_t per_block = 16 / size;
  /// A call of `memcpy` pays in place of a gather of so many elements.
  static constexpr int64_t min_repeated_row = 16;
  /// Finding the shuffles goes over a row's offsets four times, and each row saves about half.
  static constexpr int64_t min_shuffled_rows = 8;

 public:
  /// It changes the offsets, and uses the memory after them.
  RowPicker(std::span<int64_t> offsets, int64_t outputs, Streaming streaming)
      : offsets_(offsets.data()),
        count_(std::ssize(offsets)),
        shuffles_(reinterpret_cast<uint8_t*>(offsets_ + count_)),
        stage_(reinterpret_cast<Element*>(shuffles_) + count_),
        streaming_(count_ * size >= min_streamed_bytes ? streaming : Streaming()),
        shuffled_(outputs >= min_shuffled_rows * count_ && find_shuffles()) {}

  void pick(const Element* from, Element* to) {
    const bool streams = streaming_.includes(rows_++);
    if (last_row_ == nullptr || from != last_from_ || count_ < min_repeated_row) {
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
    const int64_t blocks = shuffled_ ? count / per_block : 0;
    const hn::Full128<uint8_t> d;
    const uint8_t* shuffles = shuffles_;
    _Pragma("GCC unroll 4") for (int64_t block = 0; block < blocks; ++block) {
      const auto bytes = hn::LoadU(d, reinterpret_cast<const uint8_t*>(from + offsets[block]));
      hn::StoreU(hn::TableLookupBytes(bytes, hn::LoadU(d, shuffles + 16 * block)), d,
                 reinterpret_cast<uint8_t*>(to) + 16 * block);
    }
    _Pragma("GCC unroll 8") for (int64_t i = blocks * per_block; i < count; ++i) to[i] =
        from[offsets[i]];
  }

  int64_t* offsets_;
  int64_t count_;
  uint8_t* shuffles_;
  /// Where a row that is to be streamed is put together.
  Element* stage_;
  Streaming streaming_;
  bool shuffled_;
  int64_t rows_ = 0;
  /// The last row that was gathered: from where, and where it is in the cache.
  const Element* last_from_ = nullptr;
  Element* last_row_ = nullptr;
};

/// For pixels of at least 16 bytes. Four rows advance together, a pixel at a time, since it
/// takes several streams of addresses to keep memory busy.
class PixelPicker {
  using D = Wide<uint8_t>;
  static constexpr int64_t bytes_ahead = 32 * cache_line;

 public:
  PixelPicker(const PickedRows& rows, int64_t size, Streaming streaming)
      : streaming_(streaming),
        offsets_(rows.offsets),
        bytes_(rows.pixel * size),
        step_(rows.step * size) {
    for (int64_t& offset : offsets_) offset *= size;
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
    if (bytes < cache_line) {
      for (int64_t at = 0; at < bytes - 16; at += 16) std::memcpy(to + at, from + at, 16);
      return static_cast<void>(std::memcpy(to + bytes - 16, from + bytes - 16, 16));
    }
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
  int64_t bytes_;
  int64_t step_;
  std::array<Row, 4> rows_{};
  int count_ = 0;
};

void pick_box(const PickedRows& rows, const Box& from, const Box& to, Streaming streaming) {
  const int64_t size = size_of(to.dtype);
  const auto pick_all = [&]<class Element>(auto& picker) HWY_ATTR {
    rows.for_each([&](Offsets at) HWY_ATTR {
      picker.pick(static_cast<const Element*>(simd::beyond(from.data, at.from * size)),
                  static_cast<Element*>(to.data) + at.to);
    });
  };
  visit_size(to.dtype, [&]<class Element>() HWY_ATTR {
    if (rows.pixel > 1) {
      PixelPicker picker(rows, size, streaming);
      pick_all.template operator()<Element>(picker);
      picker.finish();
    } else {
      RowPicker<Element> picker(rows.offsets, volume(to.extents), streaming);
      pick_all.template operator()<Element>(picker);
    }
  });
  if (streaming.is_used()) hwy::FlushStream();
}

void pick_any_tile(const Problem& problem, const TileTask& task) {
  const DType dtype = problem.output.dtype;
  VOXLANE_ASSERT(problem.input.dtype == dtype);
  Region footprint;
  for (int axis = 0; axis < box_rank; ++axis)
    footprint[axis] = problem.footprint(axis, task.tile[axis]);
  const Box source = problem.input.at(task.input, footprint);
  const Box target = problem.output.at(task.output, task.tile);
  std::byte* stages = task.buffers[1];
  const auto stage = [&](const Box& tensor, const Box& part) {
    return staging_for(tensor,
                       std::exchange(stages, stages + staging_bytes(tensor, dtype, part.extents)),
                       dtype, part.extents);
  };
  const Box from = problem.stages_input ? stage(problem.input, source) : source;
  const Box to = problem.stages_output ? stage(problem.output, target) : target;
  if (problem.stages_input) move_box(source, from);
  pick_box({problem, task.tile, footprint, from, to, buffer_at<int64_t>(task.buffers[0], 0)}, from,
           to, problem.stages_output ? Streaming() : problem.streaming);
  if (problem.stages_output) move_box(to, target);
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
