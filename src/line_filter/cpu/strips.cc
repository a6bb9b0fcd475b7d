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

/// Calls `copy(offsets, rows, columns)` for matrices of `across` and the nearer of the other two.
template <class Copy>
void for_each_matrix(Loop along, Loop beside, Loop across, int64_t Loop::*in_tensor,
                     const Copy& copy) {
  LoopNest nest;
  nest.push(along);
  nest.push(beside);
  const Loop rows = nest.pop_least([&](const Loop& loop) { return std::abs(loop.*in_tensor); });
  for (const Offsets at : nest) copy(at, rows, across);
}

template <class Real>
void filter_strip(const Pass& pass, Real* strip, int64_t pitch) {
  const auto filter = [&](const auto& lines) HWY_ATTR {
    pass.transposed ? lines.filter_transposed(pass.filter) : lines.filter(pass.filter);
  };
  // In a run of zeros, a recursion decays through the denormals.
  const simd::FlushDenormals flush(!pass.filter.recursions.empty());
  constexpr int width = lanes<Wide<Real>>;
  int64_t at = 0;
  for (; at + 4 * width <= pitch; at += 4 * width) filter(Lines<4, Wide<Real>>(strip + at, pitch));
  for (; at + width <= pitch; at += width) filter(Lines<1, Wide<Real>>(strip + at, pitch));
  for (; at < pitch; ++at) filter(Lines<1, Single<Real>>(strip + at, pitch));
}

template <class Real>
void filter_box(const Pass& pass, const Box& from, const Box& to, Real* strip) {
  const Wide<Real> d;
  const auto [outer, across, beside] = Loops(from, to, pass.axis);
  const int64_t room = pass.filter.room(pass.transposed);
  const int64_t entry = pass.filter.entry(pass.transposed);
  const Range exit = pass.filter.exit(pass.transposed);
  VOXLANE_ASSERT(entry + from.extents[pass.axis] <= room && exit.size() == to.extents[pass.axis]);

  // A strip is `depth` runs of `width` lines. Each run is padded to whole vectors.
  const int64_t vector =
      pass.capacity >= lanes<Wide<Real>> && across.extent > 1 ? lanes<Wide<Real>> : 1;
  const int64_t depth =
      vector > 1 ? std::min({beside.extent, few_lines, pass.capacity / vector}) : 1;
  const int64_t most = pass.capacity / depth / vector;
  const int64_t width = vector == 1 ? 1 : (most > 4 ? most / 4 * 4 : most) * vector;

  const auto do_strip = [&](Offsets start, int64_t runs, int64_t lines) HWY_ATTR {
    const int64_t run = round_up(lines, vector);
    const int64_t pitch = runs * run;
    for (int64_t end = run; lines < run && end <= room * pitch; end += run) {
      hn::Store(hn::Zero(d), d, strip + end - vector);
    }
    for_each_matrix({from.extents[pass.axis], from.strides[pass.axis], pitch},
                    {runs, beside.from, run}, {lines, across.from, 1}, &Loop::from,
                    [&](Offsets at, Loop rows, Loop columns) HWY_ATTR {
                      read_matrix(advance(from.data, from.dtype, start.from + at.from), from.dtype,
                                  strip + entry * pitch + at.to, rows, columns);
                    });
    filter_strip(pass, strip, pitch);
    for_each_matrix({exit.size(), pitch, to.strides[pass.axis]}, {runs, run, beside.to},
                    {lines, 1, across.to}, &Loop::to,
                    [&](Offsets at, Loop rows, Loop columns) HWY_ATTR {
                      write_matrix(strip + exit.begin * pitch + at.from,
                                   advance(to.data, to.dtype, start.to + at.to), to.dtype, rows,
                                   columns, pass.rounding);
                    });
  };
  for (const Offsets at : outer) {
    for (int64_t j = 0; j < beside.extent; j += depth) {
      for (int64_t i = 0; i < across.extent; i += width) {
        do_strip(
            {at.from + j * beside.from + i * across.from, at.to + j * beside.to + i * across.to},
            std::min(depth, beside.extent - j), std::min(width, across.extent - i));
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
