#include "grid_sample/sampler.h"
#include "simd/lookahead.h"

namespace voxlane::sampling {

Forward::Forward(const char* name, const TensorDesc& input_desc, const PointOperand& points,
                 const GridSampleOptions& options, const OutputDesc& output_desc,
                 const Tuning& tuning)
    : Sampler(name, input_desc, points, options,
              output_desc ? output_desc->dtype : input_desc.dtype, tuning) {
  plan(input_desc, output_desc);
}

void Forward::plan(const TensorDesc& input_desc, const OutputDesc& output_desc) {
  set_output(
      add_output("output", TensorDesc::dense(problem().output.dtype, output_shape()), output_desc));
  if (on_cuda()) return offload(for_cuda(desc(output)));
  tasks_ = tasks_for(problem().batch * problem().blocks(), problem().channels);
  reserve(tasks_, block_bytes(problem()));
  packing_ = Packing(problem());
  ScratchLayout shared;
  shared.add(packing_.bytes());
  plan_prefilter(input_desc, shared);
  reserve_shared(shared.bytes());
}

std::string Forward::choices() const { return describe_kernel(tasks_); }

void Forward::execute(const Pointers& data, const Team& team) const {
  // Element zero of a window's whole is not in memory, and is never read.
  const void* zero = simd::beyond(prefilter(data[input], team),
                                  -problem().source_offset * size_of(problem().dtype));
  const Call call{problem(), zero, data[grid], data[output]};
  packing_.for_each(machine(), team, call, problem().batch * problem().blocks(), tasks_,
                    [&](const Call& own, Range blocks, std::byte* scratch) {
                      kernel().forward(machine().isa, own, blocks, scratch);
                    });
}

}  // namespace voxlane::sampling
