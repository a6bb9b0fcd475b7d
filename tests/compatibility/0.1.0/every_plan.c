// Uses every function and every member of options in this release's C interface.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <voxlane/c_api.h>

#define EXPECT(condition) expect(condition, __LINE__)
#define OK(call) EXPECT((call) == VOXLANE_OK)
#define VALUES(...) ((float[8]){__VA_ARGS__})
#define TENSORS(...) ((const VoxlaneTensor* [5]){__VA_ARGS__})
#define OPTIONS(Type, ...) \
  ((const Type*)before_garbage(&(Type){sizeof(Type), __VA_ARGS__}, sizeof(Type)))

static void expect(int condition, int line) {
  if (condition) return;
  fprintf(stderr, "line %d failed; the last error was \"%s\"\n", line, voxlane_last_error());
  exit(EXIT_FAILURE);
}

// A later library must not take what follows an older struct for its own new members.
static const void* before_garbage(const void* options, size_t size) {
  static int64_t copies[32][64];
  static int used;
  EXPECT(used < 32);
  return memcpy(memset(copies[used++], 0x55, sizeof copies[0]), options, size);
}

static void run_in_reverse(void* pool, int count, VoxlaneJob job, void* argument) {
  (void)pool;
  while (count-- > 0) job(argument, count);
}

// Runs and destroys a plan, whose last tensor must then start with these values.
static int gives(VoxlanePlan* plan, const VoxlaneTensor* const* tensors, const float* expected) {
  static char workspace[1 << 22];
  static const VoxlaneExecutor executor = {sizeof executor, run_in_reverse, NULL, 2};
  size_t count = 0;
  size_t bytes = 0;
  const char* line = NULL;
  while (count < 5 && tensors[count] != NULL) ++count;
  OK(voxlane_plan_workspace_bytes(plan, &bytes));
  OK(voxlane_plan_describe(plan, &line));
  EXPECT(bytes <= sizeof workspace && strlen(line) > 0);
  OK(voxlane_run(plan, tensors, count,
                 OPTIONS(VoxlaneRunContext, workspace, bytes, &executor, NULL)));
  voxlane_plan_destroy(plan);

  const VoxlaneTensor* last = tensors[count - 1];
  int64_t elements = 1;
  for (int axis = 0; axis < last->ndim; ++axis) elements *= last->shape[axis];
  for (int64_t i = 0; i < elements; ++i) {
    if (((const float*)last->data)[i] != expected[i]) return 0;
  }
  return 1;
}

static VoxlaneTensor floats(float* values, const int64_t* shape) {
  return (VoxlaneTensor){values, {VOXLANE_CPU, 0}, 3, {VOXLANE_FLOAT, 32, 1}, shape, NULL, 0};
}

int main(void) {
  const int64_t two[] = {1, 1, 2};
  const int64_t four[] = {1, 1, 4};
  const VoxlaneTensor x = floats(VALUES(2, 4, 8, 16), four);
  const VoxlaneTensor dx = floats(VALUES(0), four);
  const VoxlaneTensor y = floats(VALUES(0), two);
  const VoxlaneTensor dy = floats(VALUES(1, 2), two);
  const VoxlaneTuning* tuning = OPTIONS(VoxlaneTuning, 2, VOXLANE_ISA_FALLBACK, 1 << 16);
  VoxlanePlan* plan = NULL;

  const VoxlaneTensor grid = floats(VALUES(0.5F, 3.5F), (const int64_t[]){1, 2, 1});
  const VoxlaneTensor dgrid = floats(VALUES(0), grid.shape);
  const VoxlaneGridSampleOptions* sampling =
      OPTIONS(VoxlaneGridSampleOptions, VOXLANE_MODE_LINEAR, VOXLANE_PADDING_CONSTANT, 1,
              VOXLANE_COORDS_PIXEL, VOXLANE_INDEXING_IJ, {0, 0, 0}, 10);
  OK(voxlane_plan_grid_sample(&x, &grid, sampling, &y, tuning, &plan));
  EXPECT(gives(plan, TENSORS(&x, &grid, &y), VALUES(3, 13)));
  OK(voxlane_plan_grid_sample_backward(&dy, &x, &grid, sampling, &dx, &dgrid, tuning, &plan));
  EXPECT(gives(plan, TENSORS(&dy, &x, &grid, &dx, &dgrid), VALUES(2, -12)));

  const VoxlaneTensor flip = floats(VALUES(-1, 0), two);
  const VoxlaneAffineSampleOptions* affine =
      OPTIONS(VoxlaneAffineSampleOptions, {2}, VOXLANE_MODE_NEAREST, VOXLANE_PADDING_BORDER, 1, 0);
  OK(voxlane_plan_affine_sample(&x, &flip, affine, &y, tuning, &plan));
  EXPECT(gives(plan, TENSORS(&x, &flip, &y), VALUES(16, 2)));
  OK(voxlane_plan_affine_sample_backward(&dy, &x, &flip, affine, &dx, NULL, tuning, &plan));
  EXPECT(gives(plan, TENSORS(&dy, &x, &flip, &dx), VALUES(2, 0, 0, 1)));

  const VoxlaneResizeOptions* halving =
      OPTIONS(VoxlaneResizeOptions, {0}, {0.5}, VOXLANE_MODE_AREA, 0, 1, 0);
  VoxlaneTensor planned;
  OK(voxlane_plan_resize(&x, halving, NULL, tuning, &plan));
  OK(voxlane_plan_result(plan, 0, &planned));
  EXPECT(planned.ndim == 3 && planned.shape[2] == 2);
  EXPECT(gives(plan, TENSORS(&x, &y), VALUES(3, 12)));
  OK(voxlane_plan_resize_backward(&dy, halving, &dx, tuning, &plan));
  EXPECT(gives(plan, TENSORS(&dy, &dx), VALUES(0.5F, 0.5F, 1, 1)));

  const VoxlaneMaxPoolOptions* pooling =
      OPTIONS(VoxlaneMaxPoolOptions, {2}, {3}, {1}, {1}, {0}, 1, 0, 0);
  const VoxlaneTensor argmax = {(int32_t[]){0, 3}, x.device, 3, {VOXLANE_INT, 32, 1}, two, NULL, 0};
  OK(voxlane_plan_max_pool(&x, pooling, &y, NULL, tuning, &plan));
  EXPECT(gives(plan, TENSORS(&x, &y), VALUES(2, 16)));
  OK(voxlane_plan_max_pool_backward(&dy, &argmax, pooling, &dx, tuning, &plan));
  EXPECT(gives(plan, TENSORS(&dy, &argmax, &dx), VALUES(1, 0, 0, 2)));

  const VoxlaneStridedCopyOptions* view =
      OPTIONS(VoxlaneStridedCopyOptions, 3, two, (const int64_t[]){0, 0, -2}, 3);
  OK(voxlane_plan_strided_copy(&x, view, &y, tuning, &plan));
  EXPECT(gives(plan, TENSORS(&x, &y), VALUES(16, 4)));
  OK(voxlane_plan_strided_copy_backward(&dy, view, &dx, tuning, &plan));
  EXPECT(gives(plan, TENSORS(&dy, &dx), VALUES(0, 2, 0, 1)));

  int threads = 0;
  OK(voxlane_set_num_threads(3));
  OK(voxlane_get_num_threads(&threads));
  EXPECT(threads == 3 && strlen(voxlane_version()) > 0);
  EXPECT(voxlane_plan_resize(NULL, halving, NULL, NULL, &plan) == VOXLANE_REFUSED && plan == NULL);
  return 0;
}
