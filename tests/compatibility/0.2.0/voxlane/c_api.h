// The C interface: valid C99, and stable within one soname. Create a plan, ask for its results'
// shapes and its workspace's size, then run it any number of times, from any number of threads.
//
// Each struct of options starts with `struct_size`, which the caller sets to its `sizeof`, and each
// other member's default is zero. So a program and a library of different ages work together: a
// member that one of them lacks is zero. The C++ headers give each option's meaning and limits.

#ifndef VOXLANE_C_API_H
#define VOXLANE_C_API_H

// NOLINTBEGIN(modernize-*): this is C.

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t VoxlaneStatus;
enum {
  VOXLANE_OK,
  /// A null pointer, a bad argument, bad data, or a request that this build or machine cannot meet.
  VOXLANE_REFUSED,
  VOXLANE_OUT_OF_MEMORY,
  /// Anything else, such as an exception from the caller's executor.
  VOXLANE_FAILED
};

/// The message of this thread's last failure, or "". It lasts until this thread's next failure.
const char* voxlane_last_error(void);

/// The library's version, such as "0.1.0".
const char* voxlane_version(void);

// Tensors. The layouts and the numbers are DLPack's, so a `DLTensor*` can be cast.

enum { VOXLANE_CPU = 1, VOXLANE_CUDA = 2, VOXLANE_CUDA_HOST = 3, VOXLANE_CUDA_MANAGED = 13 };

typedef struct VoxlaneDevice {
  int32_t device_type;
  int32_t device_id;  ///< Of a CUDA device, which must be the calling thread's current one.
} VoxlaneDevice;

enum {
  VOXLANE_INT = 0,
  VOXLANE_UINT = 1,
  VOXLANE_FLOAT = 2,
  VOXLANE_BFLOAT = 4,
  VOXLANE_COMPLEX = 5,
  VOXLANE_BOOL = 6
};

typedef struct VoxlaneDataType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;  ///< 1.
} VoxlaneDataType;

/// As the `ndim` of a result that is being planned: use its type, and leave the rest to the plan.
enum { VOXLANE_ANY_SHAPE = -1 };

/// Planning ignores `data` and `byte_offset`. No function keeps a pointer that it is given.
typedef struct VoxlaneTensor {
  void* data;
  VoxlaneDevice device;
  int32_t ndim;
  VoxlaneDataType dtype;
  const int64_t* shape;
  const int64_t* strides;  ///< In elements; null is dense and row-major.
  uint64_t byte_offset;    ///< From `data` to the element whose indices are all zero.
} VoxlaneTensor;

// Options.

enum {
  VOXLANE_MODE_LINEAR,
  VOXLANE_MODE_NEAREST,
  VOXLANE_MODE_CUBIC,
  VOXLANE_MODE_NEAREST_EXACT,
  VOXLANE_MODE_AREA,
  VOXLANE_MODE_INTER_AREA,
  VOXLANE_MODE_LANCZOS,
  VOXLANE_MODE_SPLINE2,
  VOXLANE_MODE_SPLINE3,
  VOXLANE_MODE_SPLINE4,
  VOXLANE_MODE_SPLINE5,
  VOXLANE_MODE_LABEL
};
enum {
  VOXLANE_PADDING_ZEROS,
  VOXLANE_PADDING_BORDER,
  VOXLANE_PADDING_REFLECTION,
  VOXLANE_PADDING_WRAP,
  VOXLANE_PADDING_CONSTANT
};
enum {
  VOXLANE_BOUNDARY_FILL,
  VOXLANE_BOUNDARY_CLAMP,
  VOXLANE_BOUNDARY_MIRROR_CENTRE,
  VOXLANE_BOUNDARY_MIRROR_EDGE,
  VOXLANE_BOUNDARY_WRAP,
  VOXLANE_BOUNDARY_FILL_PAST_EDGE,
  VOXLANE_BOUNDARY_FILL_PAST_CENTRE,
  VOXLANE_BOUNDARY_WRAP_CENTRE
};
enum { VOXLANE_ROUNDING_HALF_EVEN, VOXLANE_ROUNDING_HALF_AWAY, VOXLANE_ROUNDING_TOWARD_ZERO };
enum { VOXLANE_COORDS_NORMALIZED, VOXLANE_COORDS_PIXEL, VOXLANE_COORDS_DISPLACEMENT };
enum { VOXLANE_INDEXING_XY, VOXLANE_INDEXING_IJ };
enum {
  VOXLANE_ISA_BEST,
  VOXLANE_ISA_FALLBACK,
  VOXLANE_ISA_NEON,
  VOXLANE_ISA_AVX2,
  VOXLANE_ISA_AVX512
};

typedef struct VoxlaneGridSampleOptions {
  size_t struct_size;
  int32_t mode;
  int32_t padding;
  int32_t align_corners;
  int32_t coords;
  int32_t indexing;
  int32_t derivative[3];
  double fill;
  int64_t prefiltered;  ///< The opposite of C++'s `prefilter`.
} VoxlaneGridSampleOptions;

typedef struct VoxlaneAffineSampleOptions {
  size_t struct_size;
  int64_t size[3];  ///< Of each of the output's spatial axes. Backward ignores it.
  int32_t mode;
  int32_t padding;
  int64_t align_corners;
  double fill;
  int64_t prefiltered;
} VoxlaneAffineSampleOptions;

/// The first index of each array is the input's spatial axis.
typedef struct VoxlaneMappedSampleOptions {
  size_t struct_size;
  double per_component[3][3];
  double per_index[3][3];
  double start[3];
  double tolerance[3];
  int32_t mode;
  int32_t boundary;
  double fill;
  int32_t prefiltered;
  int32_t rounding;
  int64_t keep_zero_weights;  ///< The opposite of C++'s `skip_zero_weights`.
} VoxlaneMappedSampleOptions;

/// Exactly one of `size` and `scale` is given, for each of the input's spatial axes. Any values
/// after those are ignored.
typedef struct VoxlaneResizeOptions {
  size_t struct_size;
  int64_t size[3];
  double scale[3];
  int32_t mode;
  int32_t align_corners;
  int32_t recompute_scale;
  int32_t antialias;
  int64_t prefiltered;
  int32_t per_axis;  ///< Whether `modes` takes the place of `mode`.
  int32_t modes[3];
} VoxlaneResizeOptions;

// In the next structs, each list has a value for each spatial axis; any after those are ignored.
// The defaults are zero here too, so set `step`, a spline's `order` and a filter's `boundary`.

typedef struct VoxlaneAxisSampleOptions {
  size_t struct_size;
  int64_t size[3];
  double step[3];
  double start[3];
  double before[3];
  int32_t mode;
  int32_t boundary;
  double fill;
  int32_t prefiltered;
  int32_t rounding;
} VoxlaneAxisSampleOptions;

typedef struct VoxlaneSplineFilterOptions {
  size_t struct_size;
  int32_t order;
  int32_t boundary;
  int32_t skip_axis[3];  ///< Whether to leave the axis alone. At least one is filtered.
  int32_t margin;
  int32_t crop;
  int32_t rounding;
  double fill;
} VoxlaneSplineFilterOptions;

typedef struct VoxlaneGaussianFilterOptions {
  size_t struct_size;
  double sigma[3];
  int64_t order[3];
  int64_t radius[3];  ///< All 0 is `truncate * sigma`.
  double truncate;    ///< 0 is 4.
  int32_t boundary[3];
  int32_t rounding;
  double fill;
} VoxlaneGaussianFilterOptions;

typedef struct VoxlaneBoxFilterOptions {
  size_t struct_size;
  int64_t size[3];
  int64_t origin[3];
  int32_t boundary[3];
  int32_t rounding;
  double fill;
} VoxlaneBoxFilterOptions;

typedef struct VoxlaneMaxPoolOptions {
  size_t struct_size;
  int64_t kernel[3];    ///< As many values as are not 0 make the number of spatial axes.
  int64_t stride[3];    ///< All 0 is `kernel`.
  int64_t dilation[3];  ///< All 0 is 1.
  int64_t padding[3];
  int64_t padding_end[3];  ///< Takes the place of `padding` at each axis's end, if `uneven`.
  int32_t uneven;
  int32_t ceil_mode;
  int64_t index_bits;  ///< 32 or 64 to get the argmax too. Backward ignores it.
} VoxlaneMaxPoolOptions;

typedef struct VoxlaneStridedCopyOptions {
  size_t struct_size;
  int64_t ndim;
  const int64_t* size;
  const int64_t* stride;
  int64_t offset;
} VoxlaneStridedCopyOptions;

/// The machine to plan for. The device is that of the tensors.
typedef struct VoxlaneTuning {
  size_t struct_size;
  int32_t threads;  ///< The most that a run will use; 0 is `voxlane_get_num_threads`.
  int32_t max_isa;
  size_t cache_bytes;  ///< Per thread; 0 is the L2 cache.
} VoxlaneTuning;

// Planning. Each function takes inputs, options, results and tuning, and sets `*plan`, to null if
// it fails. `tuning` may be null. So may a forward pass's results, which then get PyTorch's layout.

typedef struct VoxlanePlan VoxlanePlan;

VoxlaneStatus voxlane_plan_grid_sample(const VoxlaneTensor* input, const VoxlaneTensor* grid,
                                       const VoxlaneGridSampleOptions* options,
                                       const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                       VoxlanePlan** plan);

/// A gradient that is null is not computed.
VoxlaneStatus voxlane_plan_grid_sample_backward(
    const VoxlaneTensor* grad_output, const VoxlaneTensor* input, const VoxlaneTensor* grid,
    const VoxlaneGridSampleOptions* options, const VoxlaneTensor* grad_input,
    const VoxlaneTensor* grad_grid, const VoxlaneTuning* tuning, VoxlanePlan** plan);

VoxlaneStatus voxlane_plan_affine_sample(const VoxlaneTensor* input, const VoxlaneTensor* theta,
                                         const VoxlaneAffineSampleOptions* options,
                                         const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                         VoxlanePlan** plan);

/// A gradient that is null is not computed.
VoxlaneStatus voxlane_plan_affine_sample_backward(
    const VoxlaneTensor* grad_output, const VoxlaneTensor* input, const VoxlaneTensor* theta,
    const VoxlaneAffineSampleOptions* options, const VoxlaneTensor* grad_input,
    const VoxlaneTensor* grad_theta, const VoxlaneTuning* tuning, VoxlanePlan** plan);

/// A `field` with no components only gives the output's shape, and its `data` may be null.
VoxlaneStatus voxlane_plan_mapped_sample(const VoxlaneTensor* input, const VoxlaneTensor* field,
                                         const VoxlaneMappedSampleOptions* options,
                                         const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                         VoxlanePlan** plan);

VoxlaneStatus voxlane_plan_axis_sample(const VoxlaneTensor* input,
                                       const VoxlaneAxisSampleOptions* options,
                                       const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                       VoxlanePlan** plan);

VoxlaneStatus voxlane_plan_resize(const VoxlaneTensor* input, const VoxlaneResizeOptions* options,
                                  const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                  VoxlanePlan** plan);

VoxlaneStatus voxlane_plan_resize_backward(const VoxlaneTensor* grad_output,
                                           const VoxlaneResizeOptions* options,
                                           const VoxlaneTensor* grad_input,
                                           const VoxlaneTuning* tuning, VoxlanePlan** plan);

VoxlaneStatus voxlane_plan_resize_argmax(const VoxlaneTensor* input,
                                         const VoxlaneResizeOptions* options,
                                         const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                         VoxlanePlan** plan);

VoxlaneStatus voxlane_plan_spline_filter(const VoxlaneTensor* input,
                                         const VoxlaneSplineFilterOptions* options,
                                         const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                         VoxlanePlan** plan);

VoxlaneStatus voxlane_plan_spline_filter_backward(const VoxlaneTensor* grad_output,
                                                  const VoxlaneSplineFilterOptions* options,
                                                  const VoxlaneTensor* grad_input,
                                                  const VoxlaneTuning* tuning, VoxlanePlan** plan);

VoxlaneStatus voxlane_plan_gaussian_filter(const VoxlaneTensor* input,
                                           const VoxlaneGaussianFilterOptions* options,
                                           const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                           VoxlanePlan** plan);

VoxlaneStatus voxlane_plan_gaussian_filter_backward(const VoxlaneTensor* grad_output,
                                                    const VoxlaneGaussianFilterOptions* options,
                                                    const VoxlaneTensor* grad_input,
                                                    const VoxlaneTuning* tuning,
                                                    VoxlanePlan** plan);

VoxlaneStatus voxlane_plan_box_filter(const VoxlaneTensor* input,
                                      const VoxlaneBoxFilterOptions* options,
                                      const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                      VoxlanePlan** plan);

VoxlaneStatus voxlane_plan_box_filter_backward(const VoxlaneTensor* grad_output,
                                               const VoxlaneBoxFilterOptions* options,
                                               const VoxlaneTensor* grad_input,
                                               const VoxlaneTuning* tuning, VoxlanePlan** plan);

VoxlaneStatus voxlane_plan_max_pool(const VoxlaneTensor* input,
                                    const VoxlaneMaxPoolOptions* options,
                                    const VoxlaneTensor* output, const VoxlaneTensor* indices,
                                    const VoxlaneTuning* tuning, VoxlanePlan** plan);

VoxlaneStatus voxlane_plan_max_pool_backward(const VoxlaneTensor* grad_output,
                                             const VoxlaneTensor* indices,
                                             const VoxlaneMaxPoolOptions* options,
                                             const VoxlaneTensor* grad_input,
                                             const VoxlaneTuning* tuning, VoxlanePlan** plan);

VoxlaneStatus voxlane_plan_strided_copy(const VoxlaneTensor* storage,
                                        const VoxlaneStridedCopyOptions* options,
                                        const VoxlaneTensor* output, const VoxlaneTuning* tuning,
                                        VoxlanePlan** plan);

VoxlaneStatus voxlane_plan_strided_copy_backward(const VoxlaneTensor* grad_output,
                                                 const VoxlaneStridedCopyOptions* options,
                                                 const VoxlaneTensor* grad_storage,
                                                 const VoxlaneTuning* tuning, VoxlanePlan** plan);

/// Does nothing to null.
void voxlane_plan_destroy(VoxlanePlan* plan);

/// Describes result `index`, counted from 0, with null `data`. The lists last as long as the plan.
VoxlaneStatus voxlane_plan_result(const VoxlanePlan* plan, size_t index, VoxlaneTensor* result);

VoxlaneStatus voxlane_plan_workspace_bytes(const VoxlanePlan* plan, size_t* bytes);

/// One line: the problem, kernel, tile, tasks and instruction set. It lasts as long as the plan.
VoxlaneStatus voxlane_plan_describe(const VoxlanePlan* plan, const char** line);

// Running.

typedef void (*VoxlaneJob)(void* argument, int index);

/// The caller's threads.
typedef struct VoxlaneExecutor {
  size_t struct_size;
  /// Calls `job(argument, i)` once for each i in [0, count), in any order and on any threads, and
  /// returns when all have returned. Jobs never wait for each other.
  void (*run)(void* pool, int count, VoxlaneJob job, void* argument);
  void* pool;
  size_t threads;  ///< How many jobs can usefully run at once.
} VoxlaneExecutor;

typedef struct VoxlaneRunContext {
  size_t struct_size;
  /// On the plan's device, of any content. If null and of 0 bytes, a run on the CPU finds its own.
  void* workspace;
  size_t workspace_bytes;
  const VoxlaneExecutor* executor;  ///< If null, the library's own threads.
  void* stream;                     ///< The `cudaStream_t` of a CUDA plan.
} VoxlaneRunContext;

/// `tensors` are the inputs and then the results, in the order of the function that made the plan,
/// and must be as they were planned. A result that is not computed is ignored, and at the end may
/// be left out. `context` may be null.
VoxlaneStatus voxlane_run(const VoxlanePlan* plan, const VoxlaneTensor* const* tensors,
                          size_t count, const VoxlaneRunContext* context);

/// The size of the library's own pool, the calling thread included.
VoxlaneStatus voxlane_set_num_threads(int threads);
VoxlaneStatus voxlane_get_num_threads(int* threads);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-*)

#endif
