// Uses every function and every member of options that this release added to the C interface.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <voxlane/c_api.h>

#define EXPECT(condition) expect(condition, __LINE__)
#define OK(call) EXPECT((call) == VOXLANE_OK)
#define VALUES(...) ((float[4]){__VA_ARGS__})
#define TENSORS(...) ((const VoxlaneTensor* [4]){__VA_ARGS__})
#define OPTIONS(Type, ...) \
  ((const Type*)before_garbage(&(Type){sizeof(Type), __VA_ARGS__}, sizeof(Type)))

static void expect(int condition, int line) {
  if (condition) return;
  fprintf(stderr, "line %d failed; the last error was \"%s\"\n", line, voxlane_last_error());
  exit(EXIT_FAILURE);
}

// A later library must not take what follows an older struct for its own new members.
static const void* before_garbage(const void* options, size_t size) {
  static int64_t copies[16][64];
  static int used;
  EXPECT(used < 16);
  return memcpy(memset(copies[used++], 0x55, sizeof copies[0]), options, size);
}

// Runs and destroys a plan, whose last tensor must then have these values, but for rounding.
static int gives(VoxlanePlan* plan, const VoxlaneTensor* const* tensors, const float* expected) {
  size_t count = 0;
  while (tensors[count] != NULL) ++count;
  OK(voxlane_run(plan, tensors, count, NULL));
  voxlane_plan_destroy(plan);

  const VoxlaneTensor* last = tensors[count - 1];
  for (int64_t i = 0; i < last->shape[2]; ++i) {
    const float error = ((const float*)last->data)[i] - expected[i];
    if (!(error > -1e-4F && error < 1e-4F)) return 0;
  }
  return 1;
}

static VoxlaneTensor floats(float* values, const int64_t* shape) {
  return (VoxlaneTensor){values, {VOXLANE_CPU, 0}, 3, {VOXLANE_FLOAT, 32, 1}, shape, NULL, 0};
}

static const int64_t two[] = {1, 1, 2};
static const int64_t four[] = {1, 1, 4};

static void sample(const VoxlaneTensor* x) {
  const VoxlaneTensor y = floats(VALUES(0), two);
  const VoxlaneTensor points = floats(VALUES(1, 2), (const int64_t[]){1, 2, 1});
  VoxlanePlan* plan = NULL;

  // A quadratic spline's weights on an element are 1/8, 3/4 and 1/8.
  const VoxlaneGridSampleOptions* sampling =
      OPTIONS(VoxlaneGridSampleOptions, VOXLANE_MODE_SPLINE2, VOXLANE_PADDING_ZEROS, 1,
              VOXLANE_COORDS_PIXEL, VOXLANE_INDEXING_IJ, {0, 0, 0}, 0, 1);
  OK(voxlane_plan_grid_sample(x, &points, sampling, &y, NULL, &plan));
  EXPECT(gives(plan, TENSORS(x, &points, &y), VALUES(4.25F, 8.5F)));

  const VoxlaneTensor flip = floats(VALUES(-1, 0), two);
  const VoxlaneAffineSampleOptions* affine = OPTIONS(
      VoxlaneAffineSampleOptions, {2}, VOXLANE_MODE_SPLINE2, VOXLANE_PADDING_REFLECTION, 1, 0, 1);
  OK(voxlane_plan_affine_sample(x, &flip, affine, &y, NULL, &plan));
  EXPECT(gives(plan, TENSORS(x, &flip, &y), VALUES(14, 2.5F)));

  // Both of these read at 0.5 and 3.5.
  const VoxlaneMappedSampleOptions* mapped =
      OPTIONS(VoxlaneMappedSampleOptions, {{2}}, {{1}}, {-1.5}, {1e-6}, VOXLANE_MODE_LINEAR,
              VOXLANE_BOUNDARY_FILL, 10, 0, VOXLANE_ROUNDING_HALF_EVEN, 1);
  OK(voxlane_plan_mapped_sample(x, &points, mapped, &y, NULL, &plan));
  EXPECT(gives(plan, TENSORS(x, &points, &y), VALUES(3, 13)));
  const VoxlaneAxisSampleOptions* axes =
      OPTIONS(VoxlaneAxisSampleOptions, {2}, {3}, {-2.5}, {1}, VOXLANE_MODE_LINEAR,
              VOXLANE_BOUNDARY_FILL, 10, 0, VOXLANE_ROUNDING_HALF_AWAY);
  OK(voxlane_plan_axis_sample(x, axes, &y, NULL, &plan));
  EXPECT(gives(plan, TENSORS(x, &y), VALUES(3, 13)));
}

static void resize(const VoxlaneTensor* x) {
  const VoxlaneTensor y = floats(VALUES(0), two);
  VoxlanePlan* plan = NULL;

  const VoxlaneResizeOptions* per_axis = OPTIONS(
      VoxlaneResizeOptions, {2}, {0}, VOXLANE_MODE_LINEAR, 0, 0, 0, 0, 1, {VOXLANE_MODE_LABEL});
  OK(voxlane_plan_resize(x, per_axis, &y, NULL, &plan));
  EXPECT(gives(plan, TENSORS(x, &y), VALUES(4, 16)));

  const VoxlaneTensor scores = floats(VALUES(4, 0, 0, 2), (const int64_t[]){1, 2, 2});
  const VoxlaneResizeOptions* linear =
      OPTIONS(VoxlaneResizeOptions, {3}, {0}, VOXLANE_MODE_LINEAR, 1, 0, 0, 0, 0, {0});
  VoxlaneTensor classes = {NULL, x->device, VOXLANE_ANY_SHAPE, {VOXLANE_UINT, 8, 1}, NULL, NULL, 0};
  uint8_t winners[] = {9, 9, 9};
  OK(voxlane_plan_resize_argmax(&scores, linear, &classes, NULL, &plan));
  OK(voxlane_plan_result(plan, 0, &classes));
  EXPECT(classes.ndim == 2 && classes.shape[1] == 3 && classes.dtype.bits == 8);
  classes.data = winners;
  OK(voxlane_run(plan, TENSORS(&scores, &classes), 2, NULL));
  EXPECT(winners[0] == 0 && winners[1] == 0 && winners[2] == 1);
  voxlane_plan_destroy(plan);
}

static void filter(const VoxlaneTensor* x) {
  const VoxlaneTensor y = floats(VALUES(0), four);
  VoxlanePlan* plan = NULL;

  // The first column and the first row of the matrix that the filter inverts, times 8.
  const VoxlaneTensor column = floats(VALUES(6, 1, 0, 0), four);
  const VoxlaneTensor row = floats(VALUES(6, 2, 0, 0), four);
  const VoxlaneSplineFilterOptions* spline =
      OPTIONS(VoxlaneSplineFilterOptions, 2, VOXLANE_BOUNDARY_MIRROR_CENTRE, {0}, 0, 0,
              VOXLANE_ROUNDING_TOWARD_ZERO, 0);
  OK(voxlane_plan_spline_filter(&column, spline, &y, NULL, &plan));
  EXPECT(gives(plan, TENSORS(&column, &y), VALUES(8, 0, 0, 0)));
  OK(voxlane_plan_spline_filter_backward(&row, spline, &y, NULL, &plan));
  EXPECT(gives(plan, TENSORS(&row, &y), VALUES(8, 0, 0, 0)));

  // This sigma gives the weights 1/4, 1/2 and 1/4.
  const VoxlaneGaussianFilterOptions* gaussian =
      OPTIONS(VoxlaneGaussianFilterOptions, {0.8493218}, {0}, {1}, 0, {VOXLANE_BOUNDARY_FILL},
              VOXLANE_ROUNDING_HALF_EVEN, 4);
  OK(voxlane_plan_gaussian_filter(x, gaussian, &y, NULL, &plan));
  EXPECT(gives(plan, TENSORS(x, &y), VALUES(3, 4.5F, 9, 11)));
  OK(voxlane_plan_gaussian_filter_backward(x, gaussian, &y, NULL, &plan));
  EXPECT(gives(plan, TENSORS(x, &y), VALUES(2, 4.5F, 9, 10)));

  const VoxlaneBoxFilterOptions* box = OPTIONS(
      VoxlaneBoxFilterOptions, {2}, {-1}, {VOXLANE_BOUNDARY_FILL}, VOXLANE_ROUNDING_HALF_EVEN, 4);
  OK(voxlane_plan_box_filter(x, box, &y, NULL, &plan));
  EXPECT(gives(plan, TENSORS(x, &y), VALUES(3, 6, 12, 10)));
  OK(voxlane_plan_box_filter_backward(x, box, &y, NULL, &plan));
  EXPECT(gives(plan, TENSORS(x, &y), VALUES(1, 3, 6, 12)));
}

int main(void) {
  const VoxlaneTensor x = floats(VALUES(2, 4, 8, 16), four);
  sample(&x);
  resize(&x);
  filter(&x);
  return 0;
}
