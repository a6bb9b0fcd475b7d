// Copies a strip of whole lines into scratch memory, side by side, filters them there, and writes
// them out. Only the copies know of types and strides.

#include "line_filter/cpu/kernels.h"
#include "simd/denormals.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "line_filter/cpu/strips.cc"
#include <hwy/foreach_target.h>

#include "line_filter/cpu/lines-inl.h"
#include "simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::filtering::HWY_NAMESPACE {
namespace {

/// Lanes are filtered so many vectors at a time, to cover the latency of a multiply-add.
constexpr int unroll = 4;

/// The loops over the lines of a box. Lanes run along `across`. A strip also takes in `beside`, if
/// that shares cache lines with it or with the filtered axis, as interleaved channels do.
struct Loops {
  Loops(const Box& from, const Box& to, int axis) {
    for (int other = 0; other < box_rank; ++other) {
      if (other != axis) outer.push({to.extents[other], from.strides[other], to.strides[other]});
    }
    const auto distance = [](const Loop& loop) {
      return loop.from == 0 ? std::abs(loop.to) : std::min(std::abs(loop.from), std::abs(loop.to));
    };
    across = outer.pop_least(distance);
    if (across.extent < few_lines) {
      beside = outer.pop_least([](const Loop& loop) { return -std::min(loop.extent, few_lines); });
      if (beside.extent > across.extent) std::swap(beside, across);
    } else if (LoopNest rest = outer; distance(rest.pop_least(distance)) == 1) {
      beside = outer.pop_least(distance);
    }
  }

  LoopNest outer;
  Loop across;
  Loop beside;
};

/// The tensor at one end of a copy, whose other end is the strip.
struct Side {
  const void* data;
  int64_t element_bytes;
  int64_t Loop::*stride;
  int64_t Offsets::*offset;
  bool is_cold;
};

/// Calls `copy(offsets, rows, columns)` for matrices of `across` and the nearer of the other two.
/// A strip's rows are too short for the processor's own prefetching, so cold ones go in batches,
/// each of which asks for the next. A batch is about as many cache lines as L2 can await.
template <class Copy>
void for_each_matrix(const Side& side, Loop along, Loop beside, Loop across, const Copy& copy) {
  LoopNest nest;
  nest.push(along);
  nest.push(beside);
  const Loop rows = nest.pop_least([&](const Loop& loop) { return std::abs(loop.*side.stride); });
  const int64_t row_bytes = across.extent * side.element_bytes;
  const bool prefetches = side.is_cold && across.*side.stride == 1 && row_bytes >= cache_line;
  const int64_t batch = prefetches ? ceil_div(64 * cache_line, row_bytes) : rows.extent;
  for (const Offsets at : nest) {
    for (int64_t first = 0; first < rows.extent; first += batch) {
      const Offsets part{at.from + first * rows.from, at.to + first * rows.to};
      for (int64_t row = batch; row < std::min(2 * batch, rows.extent - first); ++row) {
        const int64_t begin = (part.*side.offset + row * rows.*side.stride) * side.element_bytes;
        // One more, since a row need not start a cache line.
        for (int64_t i = 0; i < row_bytes + cache_line; i += cache_line) {
          simd::prefetch(side.data, begin + std::min(i, row_bytes - 1));
        }
      }
      copy(part, Loop{std::min(batch, rows.extent - first), rows.from, rows.to}, across);
    }
  }
}

template <class Real>
void filter_columns(const Pass& pass, Real* strip, int64_t pitch) {
  // In a run of zeros, a recursion decays through the denormals.
  const simd::FlushDenormals flush(!pass.filter.recursions.empty());
  int64_t at = 0;
  const auto filter = [&]<int Vectors, class D>(D /*d*/) HWY_ATTR {
    for (; at + Vectors * lanes<D> <= pitch; at += Vectors * lanes<D>) {
      const Lines<Vectors, D> lines(strip + at, pitch);
      pass.transposed ? lines.filter_transposed(pass.filter) : lines.filter(pass.filter);
    }
  };
  filter.template operator()<unroll>(Wide<Real>());
  filter.template operator()<1>(Wide<Real>());
  filter.template operator()<1>(Single<Real>());
}

/// Each row of the strip holds a run of `across` for each step of `beside`, padded to whole vectors
/// unless it is a single line.
template <class Real>
void filter_strip(const Pass& pass, const Box& from, const Box& to, Offsets start, Loop beside,
                  Loop across, Real* strip) {
  constexpr int vector = lanes<Wide<Real>>;
  const int64_t run = beside.extent * across.extent == 1 ? 1 : round_up(across.extent, vector);
  const int64_t pitch = beside.extent * run;
  const int64_t room = pass.filter.room(pass.transposed);
  const int64_t entry = pass.filter.entry(pass.transposed);
  const Range exit = pass.filter.exit(pass.transposed);
  VOXLANE_ASSERT(pitch <= pass.capacity && entry + from.extents[pass.axis] <= room);
  VOXLANE_ASSERT(exit.size() == to.extents[pass.axis]);

  // What is left in the padding would grow to NaN, which is slower.
  for (int64_t end = run; across.extent < run && end <= room * pitch; end += run) {
    hn::Store(hn::Zero(Wide<Real>()), Wide<Real>(), strip + end - vector);
  }
  const auto read = [&](Offsets at, Loop rows, Loop columns) HWY_ATTR {
    read_matrix(advance(from.data, from.dtype, start.from + at.from), from.dtype,
                strip + entry * pitch + at.to, rows, columns);
  };
  const auto write = [&](Offsets at, Loop rows, Loop columns) HWY_ATTR {
    write_matrix(strip + exit.begin * pitch + at.from, advance(to.data, to.dtype, start.to + at.to),
                 to.dtype, rows, columns, pass.rounding);
  };
  const Side source{advance(from.data, from.dtype, start.from), size_of(from.dtype), &Loop::from,
                    &Offsets::from, pass.reads_cold};
  const Side target{advance(to.data, to.dtype, start.to), size_of(to.dtype), &Loop::to,
                    &Offsets::to, from.data != to.data};
  for_each_matrix(source, {from.extents[pass.axis], from.strides[pass.axis], pitch},
                  {beside.extent, beside.from, run}, {across.extent, across.from, 1}, read);
  filter_columns(pass, strip, pitch);
  for_each_matrix(target, {exit.size(), pitch, to.strides[pass.axis]},
                  {beside.extent, run, beside.to}, {across.extent, 1, across.to}, write);
}

template <class Real>
void filter_box(const Pass& pass, const Box& from, const Box& to, Real* strip) {
  constexpr int vector = lanes<Wide<Real>>;
  const auto [outer, across, beside] = Loops(from, to, pass.axis);
  int64_t runs = 1;
  int64_t width = 1;
  if (pass.capacity >= vector) {
    runs = std::min({beside.extent, few_lines, pass.capacity / vector});
    const int64_t fitting = pass.capacity / runs / vector;
    // Rows that are transposed gain nothing by being long, and short ones stay in L1.
    const bool has_rows = across.from == 1 || across.to == 1;
    width = vector * (fitting < unroll ? fitting : (has_rows ? fitting / unroll : 1) * unroll);
  }
  for (const Offsets at : outer) {
    for (int64_t j = 0; j < beside.extent; j += runs) {
      for (int64_t i = 0; i < across.extent; i += width) {
        const Offsets start{at.from + j * beside.from + i * across.from,
                            at.to + j * beside.to + i * across.to};
        filter_strip(pass, from, to, start,
                     {std::min(runs, beside.extent - j), beside.from, beside.to},
                     {std::min(width, across.extent - i), across.from, across.to}, strip);
      }
    }
  }
}

void filter_any_box(const Pass& pass, const Box& from, const Box& to, std::byte* scratch) {
  visit_real(pass.real, [&]<class Real>() HWY_ATTR {
    filter_box(pass, from, to, reinterpret_cast<Real*>(scratch));
  });
}

}  // namespace
}  // namespace voxlane::filtering::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::filtering {

void filter_lines(Isa isa, const Pass& pass, const Box& from, const Box& to, std::byte* scratch) {
  VOXLANE_CHOOSE(isa, filter_any_box)(pass, from, to, scratch);
}

}  // namespace voxlane::filtering
#endif
