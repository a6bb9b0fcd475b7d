#include "resize/resampler.h"

#include "core/assert.h"
#include "core/kernel_list.h"
#include "resize/cpu/label_rows.h"

namespace voxlane::resizing {

struct Resampler::Kernel {
  const char* name;
  bool (*applies)(const Problem&);
  TileDriver (*plan)(Problem&, const Machine&);
  void (*run)(Isa, const Problem&, const TileTask&);
};

namespace {

bool unfolds(const Problem& p) {
  return std::ranges::any_of(p.tables, [](const TapTable& t) { return !t.unfolding().empty(); });
}

bool only_copies(const Problem& p) {
  return p.input.dtype == p.output.dtype && !p.stages_input && !unfolds(p) &&
         std::ranges::all_of(p.passes,
                             [&](const PassAxes& pass) { return p.tables[pass.axis].copies(); });
}

TileDriver::BufferBytes pick_buffers(const Problem& p, const Extents& footprint,
                                     const Extents& tile) {
  // A tile at the end of an axis is shorter, and may join more axes.
  int64_t row = 1;
  for (int64_t axis = row_axis, inner = 1; axis >= 0; inner *= tile[axis--])
    row = std::max(row, std::min(inner, min_picked_row - 1) * tile[axis]);
  const DType dtype = p.input.dtype;
  return {row * (int64_t{sizeof(int64_t)} + 2 * size_of(dtype)),
          (p.stages_input ? staging_bytes(p.input, dtype, footprint) : 0) +
              (p.stages_output ? staging_bytes(p.output, dtype, tile) : 0)};
}

// An input that is merely sliced or broadcast is read where it is.
void stage_picks(Problem& p) {
  p.stages_input = p.input.is_transposed();
  p.stages_output = !p.output.has_rows();
}

TileDriver plan_pick(Problem& p, const Machine& machine) {
  stage_picks(p);
  return {p, machine, std::bind_front(pick_buffers, std::cref(p))};
}

// A tile's inputs and outputs are visited twice. Counting them as buffers keeps them in the cache.
TileDriver plan_vote(Problem& p, const Machine& machine) {
  stage_picks(p);
  p.streaming = {};
  return {p, machine, [&](const Extents& footprint, const Extents& tile) {
            const int64_t size = size_of(p.input.dtype);
            const auto pick = pick_buffers(p, footprint, tile);
            const auto vote = LabelRows::bytes(p, footprint, tile);
            return std::array{std::max({pick[0], vote[0], volume(tile) * size}),
                              std::max({pick[1], vote[1], volume(footprint) * size})};
          }};
}

// The passes convert between `real` and one other type that it holds, and round to nearest even.
TileDriver plan_blend(Problem& p, const Machine& machine) {
  const DType from = p.input.dtype;
  const DType to = p.output.dtype;
  const bool converts = is_blendable(from) && real_for(from) == p.real && !unfolds(p);
  const bool rounds = is_float(to) || p.rounding == Rounding::half_even;
  p.stages_input |= !converts || !p.input.has_rows() || p.passes.empty();
  p.stages_output = !(to == p.real || (to == from && converts && rounds)) || !p.output.has_rows() ||
                    p.passes.empty() || p.keeps_result;
  std::ranges::transform(p.tables, p.widest.begin(), &TapTable::widest);
  p.strip_elements = strip_elements;
  p.lane_table = LaneTable(p.tables[row_axis], p.real);
  return {p, machine};
}

TileDriver plan_argmax(Problem& p, const Machine& machine) {
  p.streaming = {};
  p.keeps_result = true;
  p.own_bytes = 2 * size_of(p.real);
  return plan_blend(p, machine);
}

constexpr Resampler::Kernel kernels[] = {
    {"vote", [](const Problem& p) { return p.sink == Sink::vote; }, plan_vote, vote_tile},
    {"argmax", [](const Problem& p) { return p.sink == Sink::argmax; }, plan_argmax, argmax_tile},
    {"pick", only_copies, plan_pick, pick_tile},
    {"blend", always, plan_blend, blend_tile}};

}  // namespace

Resampler::Resampler(Problem problem, const Machine& machine)
    : problem_(std::move(problem)), kernel_(&first_that_applies(kernels, problem_)) {
  VOXLANE_ASSERT(problem_.order.width_axis() == row_axis ||
                 problem_.tables[row_axis].is_identity());
  problem_.streaming = Streaming(machine, problem_.output.dtype, volume(problem_.output.extents));
  driver_ = kernel_->plan(problem_, machine);
}

size_t Resampler::table_bytes() const {
  size_t bytes = problem_.lane_table.bytes();
  for (const TapTable& table : problem_.tables) bytes += table.bytes();
  return bytes;
}

std::string Resampler::describe() const {
  return text("kernel=", kernel_->name, driver_.describe(problem_), " index=64");
}

void Resampler::run(void* from, void* to, Offsets at, const Team& team) const {
  driver_.run(
      kernel_->run, problem_,
      {advance(from, problem_.input.dtype, at.from), advance(to, problem_.output.dtype, at.to)},
      team);
}

}  // namespace voxlane::resizing
