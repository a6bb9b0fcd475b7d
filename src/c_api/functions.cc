// The functions of the C interface, and the barrier that keeps exceptions out of C.

#include <cstdio>

#include "c_api/handle.h"
#include "core/workspace.h"

using namespace voxlane;
using c_api::Arguments;

namespace {

// Of fixed size, since it must be written when memory has run out.
thread_local char last_error[1024];

VoxlaneStatus report(VoxlaneStatus status, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

template <class Body>
VoxlaneStatus guarded(const Body& body) noexcept {
  try {
    body();
    return VOXLANE_OK;
  } catch (const OutOfMemory& error) {
    return report(VOXLANE_OUT_OF_MEMORY, error.what());
  } catch (const Error& error) {
    return report(VOXLANE_REFUSED, error.what());
  } catch (const std::bad_alloc&) {
    return report(VOXLANE_OUT_OF_MEMORY, "voxlane: out of memory");
  } catch (const std::exception& error) {
    return report(VOXLANE_FAILED, error.what());
  } catch (...) {
    return report(VOXLANE_FAILED, "voxlane: an exception of unknown type");
  }
}

template <class Fill>
VoxlaneStatus create(const char* name, VoxlanePlan** plan, const Fill& fill) {
  return guarded([&] {
    Arguments(name).required("plan", plan) = nullptr;
    auto handle = std::make_unique<VoxlanePlan>(name);
    fill(*handle);
    *plan = handle.release();
  });
}

const TensorDesc* desc_if_wanted(const Gradient& gradient) {
  return gradient.desc ? &*gradient.desc : nullptr;
}

}  // namespace

const char* voxlane_last_error() { return last_error; }
const char* voxlane_version() { return VOXLANE_VERSION; }

VoxlaneStatus voxlane_plan_grid_sample(const VoxlaneTensor* input, const VoxlaneTensor* grid,
                                       const VoxlaneGridSampleOptions* options,
                                       const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                       VoxlanePlan** plan) {
  return create("grid_sample", plan, [&](VoxlanePlan& p) {
    const TensorDesc x = p.input("input", input);
    const TensorDesc points = p.input("grid", grid);
    const GridSample made(x, points, p.options(options), p.result("output", output),
                          p.tuned(tuning));
    p.hold(made, &GridSample::run, {&made.output_desc()});
  });
}

VoxlaneStatus voxlane_plan_grid_sample_backward(
    const VoxlaneTensor* grad_output, const VoxlaneTensor* input, const VoxlaneTensor* grid,
    const VoxlaneGridSampleOptions* options, const VoxlaneTensor* grad_input,
    const VoxlaneTensor* grad_grid, const VoxlaneTuning* tuning, VoxlanePlan** plan) {
  return create("grid_sample_backward", plan, [&](VoxlanePlan& p) {
    const TensorDesc dy = p.input("grad_output", grad_output);
    const TensorDesc x = p.input("input", input);
    const TensorDesc points = p.input("grid", grid);
    const Gradient dx = p.gradient("grad_input", grad_input);
    const Gradient dpoints = p.gradient("grad_grid", grad_grid);
    p.hold(GridSampleBackward(dy, x, points, p.options(options), dx, dpoints, p.tuned(tuning)),
           &GridSampleBackward::run, {desc_if_wanted(dx), desc_if_wanted(dpoints)});
  });
}

VoxlaneStatus voxlane_plan_affine_sample(const VoxlaneTensor* input, const VoxlaneTensor* theta,
                                         const VoxlaneAffineSampleOptions* options,
                                         const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                         VoxlanePlan** plan) {
  return create("affine_sample", plan, [&](VoxlanePlan& p) {
    const TensorDesc x = p.input("input", input);
    const TensorDesc matrix = p.input("theta", theta);
    const AffineSample made(x, matrix, p.output_size(options, x.rank()), p.options(options),
                            p.result("output", output), p.tuned(tuning));
    p.hold(made, &AffineSample::run, {&made.output_desc()});
  });
}

VoxlaneStatus voxlane_plan_affine_sample_backward(
    const VoxlaneTensor* grad_output, const VoxlaneTensor* input, const VoxlaneTensor* theta,
    const VoxlaneAffineSampleOptions* options, const VoxlaneTensor* grad_input,
    const VoxlaneTensor* grad_theta, const VoxlaneTuning* tuning, VoxlanePlan** plan) {
  return create("affine_sample_backward", plan, [&](VoxlanePlan& p) {
    const TensorDesc dy = p.input("grad_output", grad_output);
    const TensorDesc x = p.input("input", input);
    const TensorDesc matrix = p.input("theta", theta);
    const Gradient dx = p.gradient("grad_input", grad_input);
    const Gradient dmatrix = p.gradient("grad_theta", grad_theta);
    p.hold(AffineSampleBackward(dy, x, matrix, p.options(options), dx, dmatrix, p.tuned(tuning)),
           &AffineSampleBackward::run, {desc_if_wanted(dx), desc_if_wanted(dmatrix)});
  });
}

VoxlaneStatus voxlane_plan_resize(const VoxlaneTensor* input, const VoxlaneResizeOptions* options,
                                  const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                  VoxlanePlan** plan) {
  return create("resize", plan, [&](VoxlanePlan& p) {
    const TensorDesc x = p.input("input", input);
    const Resize made(x, p.options(options, x.rank()), p.result("output", output), p.tuned(tuning));
    p.hold(made, &Resize::run, {&made.output_desc()});
  });
}

VoxlaneStatus voxlane_plan_resize_backward(const VoxlaneTensor* grad_output,
                                           const VoxlaneResizeOptions* options,
                                           const VoxlaneTensor* grad_input,
                                           const VoxlaneTuning* tuning, VoxlanePlan** plan) {
  return create("resize_backward", plan, [&](VoxlanePlan& p) {
    const TensorDesc dy = p.input("grad_output", grad_output);
    const TensorDesc dx = p.required_result("grad_input", grad_input);
    p.hold(ResizeBackward(dy, dx.shape, p.options(options, dx.rank()), dx, p.tuned(tuning)),
           &ResizeBackward::run, {&dx});
  });
}

VoxlaneStatus voxlane_plan_max_pool(const VoxlaneTensor* input,
                                    const VoxlaneMaxPoolOptions* options,
                                    const VoxlaneTensor* output, const VoxlaneTensor* indices,
                                    const VoxlaneTuning* tuning, VoxlanePlan** plan) {
  return create("max_pool", plan, [&](VoxlanePlan& p) {
    const TensorDesc x = p.input("input", input);
    const OutputDesc y = p.result("output", output);
    const OutputDesc argmax = p.result("indices", indices);
    const MaxPoolOptions read = p.options(options);
    if (argmax && !read.index_dtype) p.refuse("index_bits is 0, expected 32 or 64 with indices");
    const MaxPool made(x, read, y, argmax, p.tuned(tuning));
    p.hold(made, &MaxPool::run,
           {&made.output_desc(), read.index_dtype ? &made.indices_desc() : nullptr});
  });
}

VoxlaneStatus voxlane_plan_max_pool_backward(const VoxlaneTensor* grad_output,
                                             const VoxlaneTensor* indices,
                                             const VoxlaneMaxPoolOptions* options,
                                             const VoxlaneTensor* grad_input,
                                             const VoxlaneTuning* tuning, VoxlanePlan** plan) {
  return create("max_pool_backward", plan, [&](VoxlanePlan& p) {
    const TensorDesc dy = p.input("grad_output", grad_output);
    const TensorDesc argmax = p.input("indices", indices);
    const TensorDesc dx = p.required_result("grad_input", grad_input);
    p.hold(MaxPoolBackward(dy, argmax, dx.shape, p.options(options), dx, p.tuned(tuning)),
           &MaxPoolBackward::run, {&dx});
  });
}

VoxlaneStatus voxlane_plan_strided_copy(const VoxlaneTensor* storage,
                                        const VoxlaneStridedCopyOptions* options,
                                        const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                        VoxlanePlan** plan) {
  return create("strided_copy", plan, [&](VoxlanePlan& p) {
    const TensorDesc x = p.input("storage", storage);
    const StridedCopy made(x, p.options(options), p.result("output", output), p.tuned(tuning));
    p.hold(made, &StridedCopy::run, {&made.output_desc()});
  });
}

VoxlaneStatus voxlane_plan_strided_copy_backward(const VoxlaneTensor* grad_output,
                                                 const VoxlaneStridedCopyOptions* options,
                                                 const VoxlaneTensor* grad_storage,
                                                 const VoxlaneTuning* tuning, VoxlanePlan** plan) {
  return create("strided_copy_backward", plan, [&](VoxlanePlan& p) {
    const TensorDesc dy = p.input("grad_output", grad_output);
    const TensorDesc dx = p.required_result("grad_storage", grad_storage);
    p.hold(StridedCopyBackward(dy, dx.shape, p.options(options), dx, p.tuned(tuning)),
           &StridedCopyBackward::run, {&dx});
  });
}

void voxlane_plan_destroy(VoxlanePlan* plan) { delete plan; }

VoxlaneStatus voxlane_plan_result(const VoxlanePlan* plan, size_t index, VoxlaneTensor* result) {
  const Arguments read(__func__);
  return guarded([&] {
    read.required("result", result) = read.required("plan", plan).describe_result(index);
  });
}

VoxlaneStatus voxlane_plan_workspace_bytes(const VoxlanePlan* plan, size_t* bytes) {
  const Arguments read(__func__);
  return guarded([&] {
    read.required("bytes", bytes) = read.required("plan", plan).plan().workspace_bytes();
  });
}

VoxlaneStatus voxlane_plan_describe(const VoxlanePlan* plan, const char** line) {
  const Arguments read(__func__);
  return guarded([&] { read.required("line", line) = read.required("plan", plan).description(); });
}

VoxlaneStatus voxlane_run(const VoxlanePlan* plan, const VoxlaneTensor* const* tensors,
                          size_t count, const VoxlaneRunContext* context) {
  const Arguments read(__func__);
  return guarded([&] { read.required("plan", plan).run(tensors, count, context); });
}

VoxlaneStatus voxlane_set_num_threads(int threads) {
  return guarded([&] { set_num_threads(threads); });
}

VoxlaneStatus voxlane_get_num_threads(int* threads) {
  const Arguments read(__func__);
  return guarded([&] { read.required("threads", threads) = get_num_threads(); });
}
