// Max-pools a 4×4 image through the C interface, then sends a gradient back to the maxima.

#include <stdio.h>
#include <stdlib.h>
#include <voxlane/c_api.h>

static void check(VoxlaneStatus status) {
  if (status == VOXLANE_OK) return;
  fprintf(stderr, "%s\n", voxlane_last_error());
  exit(EXIT_FAILURE);
}

// Runs a plan in a workspace of our own.
static void run(const VoxlanePlan* plan, const VoxlaneTensor* const* tensors, size_t count) {
  VoxlaneRunContext context = {.struct_size = sizeof context};
  check(voxlane_plan_workspace_bytes(plan, &context.workspace_bytes));
  context.workspace = malloc(context.workspace_bytes);
  check(voxlane_run(plan, tensors, count, &context));
  free(context.workspace);
}

int main(void) {
  float pixels[16] = {1, 2, 0, 0, 3, 4, 0, 5, 6, 0, 0, 0, 0, 0, 7, 0};
  const int64_t shape[] = {1, 1, 4, 4};
  const VoxlaneTensor image = {pixels, {VOXLANE_CPU, 0}, 4, {VOXLANE_FLOAT, 32, 1}, shape, NULL, 0};
  const VoxlaneMaxPoolOptions options = {
      .struct_size = sizeof options, .kernel = {2, 2}, .index_bits = 32};

  VoxlanePlan* forward;
  VoxlaneTensor peaks;
  VoxlaneTensor places;
  check(voxlane_plan_max_pool(&image, &options, NULL, NULL, NULL, &forward));
  check(voxlane_plan_result(forward, 0, &peaks));
  check(voxlane_plan_result(forward, 1, &places));

  VoxlanePlan* backward;
  VoxlaneTensor gradient = image;
  check(voxlane_plan_max_pool_backward(&peaks, &places, &options, &gradient, NULL, &backward));

  float maxima[4];
  int32_t argmax[4];
  float routed[16];
  peaks.data = maxima;
  places.data = argmax;
  gradient.data = routed;
  run(forward, (const VoxlaneTensor*[]){&image, &peaks, &places}, 3);
  run(backward, (const VoxlaneTensor*[]){&peaks, &places, &gradient}, 3);
  voxlane_plan_destroy(forward);
  voxlane_plan_destroy(backward);

  printf("voxlane %s: maxima %g %g %g %g\n", voxlane_version(), maxima[0], maxima[1], maxima[2],
         maxima[3]);
  return maxima[3] == 7 && argmax[3] == 14 && routed[14] == 7 && routed[0] == 0 ? 0 : 1;
}
