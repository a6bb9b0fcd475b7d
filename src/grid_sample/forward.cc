#include "grid_sample/sampler.h"
#include "simd/lookahead.h"

namespace voxlane::sampling {

Forward::Forward(const char* name, const TensorDesc& input_desc, const PointOperand& points,
                 const GridSampleOptions& options, const OutputDesc& output_desc,
                 const Tuning& tuning)
    : Sampler(name, input_desc, points, options,
              output_desc ? output_desc->dtype : input_desc.dtype, tuning) {
  const TensorDesc result = add_result(output_desc);
  arrange(result, result);
  plan(result);
}

TensorDesc Forward::add_result(const OutputDesc& output_desc) {
  return add_output("output", TensorDesc::dense(problem().output.dtype, output_shape()),
                    output_desc);
}

void Forward::plan(const TensorDesc& result) {
  const Problem& p = problem();
  if (on_cuda()) return offload(for_cuda(result));
  const TensorDesc& points = grid_desc();
  cut_strips((p.is_affine() ? 0 : PointTile::bytes_per_point(points, p.visit)) +
             PointTile::bytes_per_point(result, p.visit));
  ScratchLayout scratch;
  scratch.add(block_bytes(p));
  output_tile_ = PointTile(result, p, scratch);
  if (!p.is_affine()) {
    grid_tile_ = PointTile(points, p, scratch);
    set_grid(grid_tile_.tensor());
  }
  set_output(output_tile_.tensor());
  tasks_ = tasks_for(p.batch * p.blocks(), p.channels);
  reserve(tasks_, scratch.bytes());

  ScratchLayout shared;
  packing_ = Packing(p, shared);
  source_ = plan_source(shared);
  plan_sorting(shared, {.reads = true});
  reserve_shared(shared.bytes());
}

std::string Forward::choices() const { return describe_kernel(tasks_); }

void Forward::execute(const Pointers& data, const Team& team) const {
  // Element zero of a window's whole is not in memory, and is never read.
  const void* zero = simd::beyond(make(source_, data[input], team),
                                  -problem().source_offset * size_of(problem().dtype));
  sorting().run(machine().isa, team, {problem(), zero, data[grid], data[output]}, {},
                [&](const Call& call, const GridGradient& /*none*/) { sample(call, team); });
}

void Forward::sample(const Call& call, const Team& team) const {
  const Isa isa = machine().isa;
  const auto sample_blocks = [&](const Call& own, Range steps, std::byte* scratch) {
    for_each_tile(problem(), steps, [&](Range part, int64_t item, Range points) {
      grid_tile_.move(isa, Way::in, own.grid, item, points, scratch);
      const Call tiled{own.problem, own.input, grid_tile_.data_for(own.grid, points, scratch),
                       output_tile_.data_for(own.output, points, scratch)};
      kernel().forward(isa, tiled, part, scratch);
      output_tile_.move(isa, Way::out, own.output, item, points, scratch);
    });
  };
  packing_.for_each(machine(), team, call, problem().batch * problem().blocks(), tasks_,
                    sample_blocks);
}

}  // namespace voxlane::sampling
