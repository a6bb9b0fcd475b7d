// The functions of the C interface, and the barrier that keeps exceptions out of C.

#include <cstdio>

#include "c_api/handle.h"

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

/// `make` declares the tensors and returns the plan. It constructs that with braces, which evaluate
/// their arguments in order.
template <class Make>
VoxlaneStatus create(const char* name, VoxlanePlan** plan, const Make& make) {
  return guarded([&] {
    Arguments(name).required("plan", plan) = nullptr;
    auto handle = std::make_unique<VoxlanePlan>(name);
    handle->hold(make(*handle));
    *plan = handle.release();
  });
}

}  // namespace

const char* voxlane_last_error() { return last_error; }
const char* voxlane_version() { return VOXLANE_VERSION; }

VoxlaneStatus voxlane_plan_grid_sample(const VoxlaneTensor* input, const VoxlaneTensor* grid,
                                       const VoxlaneGridSampleOptions* options,
                                       const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                       VoxlanePlan** plan) {
  return create("grid_sample", plan, [&](VoxlanePlan& p) {
    return GridSample{p.input("input", input), p.input("grid", grid), p.options(options),
                      p.result("output", output), p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_grid_sample_backward(
    const VoxlaneTensor* grad_output, const VoxlaneTensor* input, const VoxlaneTensor* grid,
    const VoxlaneGridSampleOptions* options, const VoxlaneTensor* grad_input,
    const VoxlaneTensor* grad_grid, const VoxlaneTuning* tuning, VoxlanePlan** plan) {
  return create("grid_sample_backward", plan, [&](VoxlanePlan& p) {
    return GridSampleBackward{p.input("grad_output", grad_output),
                              p.input("input", input),
                              p.input("grid", grid),
                              p.options(options),
                              p.gradient("grad_input", grad_input),
                              p.gradient("grad_grid", grad_grid),
                              p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_affine_sample(const VoxlaneTensor* input, const VoxlaneTensor* theta,
                                         const VoxlaneAffineSampleOptions* options,
                                         const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                         VoxlanePlan** plan) {
  return create("affine_sample", plan, [&](VoxlanePlan& p) {
    return AffineSample{
        p.input("input", input), p.input("theta", theta),    p.output_size(options, input->ndim),
        p.options(options),      p.result("output", output), p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_affine_sample_backward(
    const VoxlaneTensor* grad_output, const VoxlaneTensor* input, const VoxlaneTensor* theta,
    const VoxlaneAffineSampleOptions* options, const VoxlaneTensor* grad_input,
    const VoxlaneTensor* grad_theta, const VoxlaneTuning* tuning, VoxlanePlan** plan) {
  return create("affine_sample_backward", plan, [&](VoxlanePlan& p) {
    return AffineSampleBackward{p.input("grad_output", grad_output),
                                p.input("input", input),
                                p.input("theta", theta),
                                p.options(options),
                                p.gradient("grad_input", grad_input),
                                p.gradient("grad_theta", grad_theta),
                                p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_mapped_sample(const VoxlaneTensor* input, const VoxlaneTensor* field,
                                         const VoxlaneMappedSampleOptions* options,
                                         const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                         VoxlanePlan** plan) {
  return create("mapped_sample", plan, [&](VoxlanePlan& p) {
    return MappedSample{p.input("input", input), p.input("field", field),    p.point_map(options),
                        p.options(options),      p.result("output", output), p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_axis_sample(const VoxlaneTensor* input,
                                       const VoxlaneAxisSampleOptions* options,
                                       const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                       VoxlanePlan** plan) {
  return create("axis_sample", plan, [&](VoxlanePlan& p) {
    return AxisSample{p.input("input", input), p.options(options, input->ndim),
                      p.result("output", output), p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_resize(const VoxlaneTensor* input, const VoxlaneResizeOptions* options,
                                  const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                  VoxlanePlan** plan) {
  return create("resize", plan, [&](VoxlanePlan& p) {
    return Resize{p.input("input", input), p.options(options, input->ndim),
                  p.result("output", output), p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_resize_backward(const VoxlaneTensor* grad_output,
                                           const VoxlaneResizeOptions* options,
                                           const VoxlaneTensor* grad_input,
                                           const VoxlaneTuning* tuning, VoxlanePlan** plan) {
  return create("resize_backward", plan, [&](VoxlanePlan& p) {
    const TensorDesc dy = p.input("grad_output", grad_output);
    const TensorDesc dx = p.required_result("grad_input", grad_input);
    return ResizeBackward{dy, dx.shape, p.options(options, dx.rank()), dx, p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_resize_argmax(const VoxlaneTensor* input,
                                         const VoxlaneResizeOptions* options,
                                         const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                         VoxlanePlan** plan) {
  return create("resize_argmax", plan, [&](VoxlanePlan& p) {
    return ResizeArgmax{p.input("input", input), p.options(options, input->ndim),
                        p.result("output", output), p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_spline_filter(const VoxlaneTensor* input,
                                         const VoxlaneSplineFilterOptions* options,
                                         const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                         VoxlanePlan** plan) {
  return create("spline_filter", plan, [&](VoxlanePlan& p) {
    return SplineFilter{p.input("input", input), p.options(options, input->ndim),
                        p.result("output", output), p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_spline_filter_backward(const VoxlaneTensor* grad_output,
                                                  const VoxlaneSplineFilterOptions* options,
                                                  const VoxlaneTensor* grad_input,
                                                  const VoxlaneTuning* tuning, VoxlanePlan** plan) {
  return create("spline_filter_backward", plan, [&](VoxlanePlan& p) {
    return SplineFilterBackward{p.input("grad_output", grad_output),
                                p.options(options, grad_output->ndim),
                                p.result("grad_input", grad_input), p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_gaussian_filter(const VoxlaneTensor* input,
                                           const VoxlaneGaussianFilterOptions* options,
                                           const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                           VoxlanePlan** plan) {
  return create("gaussian_filter", plan, [&](VoxlanePlan& p) {
    return GaussianFilter{p.input("input", input), p.options(options, input->ndim),
                          p.result("output", output), p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_gaussian_filter_backward(const VoxlaneTensor* grad_output,
                                                    const VoxlaneGaussianFilterOptions* options,
                                                    const VoxlaneTensor* grad_input,
                                                    const VoxlaneTuning* tuning,
                                                    VoxlanePlan** plan) {
  return create("gaussian_filter_backward", plan, [&](VoxlanePlan& p) {
    return GaussianFilterBackward{p.input("grad_output", grad_output),
                                  p.options(options, grad_output->ndim),
                                  p.result("grad_input", grad_input), p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_box_filter(const VoxlaneTensor* input,
                                      const VoxlaneBoxFilterOptions* options,
                                      const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                      VoxlanePlan** plan) {
  return create("box_filter", plan, [&](VoxlanePlan& p) {
    return BoxFilter{p.input("input", input), p.options(options, input->ndim),
                     p.result("output", output), p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_box_filter_backward(const VoxlaneTensor* grad_output,
                                               const VoxlaneBoxFilterOptions* options,
                                               const VoxlaneTensor* grad_input,
                                               const VoxlaneTuning* tuning, VoxlanePlan** plan) {
  return create("box_filter_backward", plan, [&](VoxlanePlan& p) {
    return BoxFilterBackward{p.input("grad_output", grad_output),
                             p.options(options, grad_output->ndim),
                             p.result("grad_input", grad_input), p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_max_pool(const VoxlaneTensor* input,
                                    const VoxlaneMaxPoolOptions* options,
                                    const VoxlaneTensor* output, const VoxlaneTensor* indices,
                                    const VoxlaneTuning* tuning, VoxlanePlan** plan) {
  return create("max_pool", plan, [&](VoxlanePlan& p) {
    const MaxPoolOptions read = p.options(options);
    if (indices != nullptr && !read.index_dtype)
      p.refuse("index_bits is 0, expected 32 or 64 with indices");
    return MaxPool{p.input("input", input), read, p.result("output", output),
                   p.result("indices", indices), p.tuned(tuning)};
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
    return MaxPoolBackward{dy, argmax, dx.shape, p.options(options), dx, p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_strided_copy(const VoxlaneTensor* storage,
                                        const VoxlaneStridedCopyOptions* options,
                                        const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                        VoxlanePlan** plan) {
  return create("strided_copy", plan, [&](VoxlanePlan& p) {
    return StridedCopy{p.input("input", storage), p.options(options), p.result("output", output),
                       p.tuned(tuning)};
  });
}

VoxlaneStatus voxlane_plan_strided_copy_backward(const VoxlaneTensor* grad_output,
                                                 const VoxlaneStridedCopyOptions* options,
                                                 const VoxlaneTensor* grad_storage,
                                                 const VoxlaneTuning* tuning, VoxlanePlan** plan) {
  return create("strided_copy_backward", plan, [&](VoxlanePlan& p) {
    const TensorDesc dy = p.input("grad_output", grad_output);
    const TensorDesc dx = p.required_result("grad_storage", grad_storage);
    return StridedCopyBackward{dy, dx.shape, p.options(options), dx, p.tuned(tuning)};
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
