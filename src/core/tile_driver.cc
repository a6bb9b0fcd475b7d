#include "core/tile_driver.h"

namespace voxlane {
namespace {

/// The staged input and the result of each pass take the two buffers in turn.
TileDriver::BufferBytes pass_buffers(const Separable& problem, Extents extents,
                                     const Extents& tile) {
  TileDriver::BufferBytes bytes{};
  int used = 0;
  const auto take_buffer = [&](int64_t wanted) {
    int64_t& size = bytes[used++ % 2];
    size = std::max(size, wanted);
  };
  if (problem.stages_input) take_buffer(staging_bytes(problem.input, problem.real, extents));
  for (const PassAxes& pass : problem.passes) {
    extents = pass.result(extents, tile);
    if (&pass != &problem.passes.back()) {
      take_buffer(volume(extents) * size_of(problem.real));
    } else if (problem.stages_output) {
      take_buffer(staging_bytes(problem.output, problem.real, extents));
    }
  }
  return bytes;
}

/// The elements that the last outputs of a strip read beyond it, in all of its lines.
int64_t strip_overhang(const Separable& problem, const Tiling& tiling) {
  Extents largest{};
  std::ranges::transform(tiling.footprint(), tiling.tile(), largest.begin(), std::ranges::max);
  int64_t overhang = 0;
  for (const PassAxes& pass : problem.passes) {
    const int64_t length = largest[pass.axis];
    const int64_t lines = std::min(volume(largest) / length, Sweep::max_lines * Sweep::short_run);
    overhang = std::max(overhang, std::min(problem.widest[pass.axis], length) * lines);
  }
  return overhang;
}

std::optional<int> transposed_axis(const Separable& problem) {
  for (const Box& box : {problem.input, problem.output}) {
    if (box.is_transposed()) return box.innermost();
  }
  return std::nullopt;
}

}  // namespace

TileDriver::TileDriver(const Separable& problem, const Machine& machine, const BufferSizer& sizer)
    : isa_(machine.isa) {
  const auto bytes = [&](const Extents& footprint, const Extents& tile) {
    const auto [first, second] = sizer(footprint, tile);
    return (first + second) * (problem.carries_indices ? 2 : 1) + problem.own_bytes * volume(tile);
  };
  tiling_ = Tiling(problem.output.extents, problem.order,
                   {std::bind_front(&Separable::footprint, &problem), bytes, problem.least_tile,
                    transposed_axis(problem)},
                   machine);
  const auto [first, second] = sizer(tiling_.footprint(), tiling_.tile());
  if (first > 0) scratch_.add(cache_line);
  buffers_ = {scratch_.add(first), scratch_.add(second)};
  if (problem.own_bytes > 0)
    own_ = scratch_.add(problem.own_bytes * volume(tiling_.tile()) + own_spare_bytes);
  index_gap_ = problem.carries_indices ? scratch_.bytes() : 0;
}

TileDriver::TileDriver(const Separable& problem, const Machine& machine)
    : TileDriver(problem, machine, std::bind_front(pass_buffers, std::cref(problem))) {
  runs_passes_ = true;
  const int64_t strip = problem.strip_elements * Sweep::max_lines;
  strips_ = {scratch_.add((strip + strip_overhang(problem, tiling_)) * size_of(problem.real)),
             scratch_.add(strip * size_of(problem.real))};
  index_gap_ = problem.carries_indices ? scratch_.bytes() : 0;
}

std::string TileDriver::describe(const Separable& problem) const {
  const auto letter = [&](int axis) { return "WHDCN"[problem.order.width_axis() - axis]; };
  std::string passes = "-";
  for (const PassAxes& pass : problem.passes) {
    if (pass.is_fused()) passes += {letter(pass.outer), '+'};
    passes += letter(pass.axis);
  }
  return text(runs_passes_ ? passes : "", " tile=", problem.order.restore(tiling_.tile()),
              " tasks=", tasks());
}

}  // namespace voxlane
