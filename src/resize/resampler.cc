#include "resize/resampler.h"

#include "core/kernel_list.h"

namespace voxlane::resizing {

struct Resampler::Kernel {
  const char* name;
  bool (*applies)(const Problem&);
  TileDriver (*plan)(Problem&, const Machine&);
  void (*run)(Isa, const Problem&, const TileTask&);
};

namespace {

bool only_copies(const Problem& p) {
  return std::ranges::all_of(p.passes,
                             [&](const PassAxes& pass) { return p.tables[pass.axis].copies(); });
}

TileDriver plan_pick(Problem& p, const Machine& machine) {
  return {p, machine, [&](const Extents& /*footprint*/, const Extents& tile) {
            const int64_t row = tile[4] * (p.order.width_axis() == 3 ? tile[3] : 1);
            return std::array{row * int64_t{sizeof(int64_t)},
                              2 * round_up(row * size_of(p.input.dtype), 16)};
          }};
}

TileDriver plan_blend(Problem& p, const Machine& machine) {
  p.real = real_for(p.input.dtype);
  std::ranges::transform(p.tables, p.widest.begin(), &TapTable::widest);
  p.strip_elements = strip_elements;
  p.stages_input = !p.input.has_rows();
  p.stages_output = !p.output.has_rows();
  p.lane_table = LaneTable(p.tables[row_axis], p.real);
  return {p, machine};
}

constexpr Resampler::Kernel kernels[] = {{"pick", only_copies, plan_pick, pick_tile},
                                         {"blend", always, plan_blend, blend_tile}};

}  // namespace

Resampler::Resampler(Tables tables, std::vector<PassAxes> passes, const BoxOrder& order,
                     const TensorDesc& from, const TensorDesc& to, const Machine& machine) {
  Problem& p = problem_;
  p.tables = std::move(tables);
  p.passes = std::move(passes);
  p.order = order;
  p.input = Box::of(from, order);
  p.output = Box::of(to, order);
  p.streaming = Streaming(machine, to);
  kernel_ = &first_that_applies(kernels, p);
  driver_ = kernel_->plan(p, machine);
}

size_t Resampler::table_bytes() const {
  size_t bytes = problem_.lane_table.bytes();
  for (const TapTable& table : problem_.tables) bytes += table.bytes();
  return bytes;
}

std::string Resampler::describe() const {
  return text("kernel=", kernel_->name, driver_.describe(problem_), " index=64");
}

void Resampler::run(void* from, void* to, const Team& team) const {
  driver_.run(kernel_->run, problem_, {from, to}, team);
}

}  // namespace voxlane::resizing
