// The C interface gives the bits of the C++ one, and turns each mistake into a status.

#include "voxlane/c_api.h"

#include <thread>

#include "c_api/arguments.h"
#include "core/text.h"
#include "support/trials.h"

namespace voxlane::testing {
namespace {

using ::testing::HasSubstr;
using Owner = std::unique_ptr<VoxlanePlan, decltype(&voxlane_plan_destroy)>;

/// A tensor as C sees it, with a `byte_offset`.
class Seen {
 public:
  Seen(const Tensor& tensor) : seen_(c_api::tensor_of(tensor.desc(), {VOXLANE_CPU, 0})) {
    seen_.byte_offset = 3;
    seen_.data = static_cast<std::byte*>(tensor.data()) - seen_.byte_offset;
  }
  operator const VoxlaneTensor*() const { return &seen_; }
  VoxlaneTensor* operator->() { return &seen_; }

 private:
  VoxlaneTensor seen_;
};

template <class Struct>
Struct zeroed() {
  Struct made{};
  made.struct_size = sizeof made;
  return made;
}

template <class Create, class... Arguments>
Owner created(Create create, const Arguments&... arguments) {
  VoxlanePlan* plan = nullptr;
  EXPECT_EQ(create(arguments..., nullptr, &plan), VOXLANE_OK) << voxlane_last_error();
  return {plan, voxlane_plan_destroy};
}

VoxlaneStatus run(const Owner& plan, const std::vector<const VoxlaneTensor*>& tensors,
                  const VoxlaneRunContext* context = nullptr) {
  return voxlane_run(plan.get(), tensors.data(), tensors.size(), context);
}

/// The results hold what C++ computed. Wipes them, and expects the plan to write the same.
void expect_same(const Owner& plan, std::vector<const VoxlaneTensor*> tensors,
                 const std::vector<Tensor>& results) {
  const std::vector<Seen> seen(results.begin(), results.end());
  tensors.insert(tensors.end(), seen.begin(), seen.end());
  std::vector<std::vector<std::byte>> expected;
  for (const Tensor& result : results) {
    expected.push_back(result.bits());
    result.wipe();
  }
  auto context = zeroed<VoxlaneRunContext>();
  ASSERT_EQ(voxlane_plan_workspace_bytes(plan.get(), &context.workspace_bytes), VOXLANE_OK);
  std::vector<std::byte> workspace(context.workspace_bytes);
  context.workspace = workspace.data();
  ASSERT_EQ(run(plan, tensors, &context), VOXLANE_OK) << voxlane_last_error();
  for (size_t i = 0; i < results.size(); ++i) EXPECT_EQ(results[i].bits(), expected[i]);
}

void expect_refused(VoxlaneStatus status, const char* message) {
  EXPECT_EQ(status, VOXLANE_REFUSED) << message;
  EXPECT_THAT(voxlane_last_error(), HasSubstr(message));
}

TEST(CApi, SamplesAsCxxDoes) {
  Random random(0);
  const DType type = DType::float64;
  const Tensor x = random.input(type, {2, 3, 5, 6});
  const Tensor y = random.output(type, {2, 3, 4, 7});
  const Tensor dx = random.output(type, x.desc().shape);

  const Tensor grid = random.input(type, {2, 4, 7, 2});
  const Tensor dgrid = random.output(type, grid.desc().shape);
  const GridSampleOptions options{
      Mode::spline3, Padding::constant, true, Coords::pixel, Indexing::ij, 2.5, {0, 1, 0}, false};
  const VoxlaneGridSampleOptions c{sizeof c,
                                   VOXLANE_MODE_SPLINE3,
                                   VOXLANE_PADDING_CONSTANT,
                                   1,
                                   VOXLANE_COORDS_PIXEL,
                                   VOXLANE_INDEXING_IJ,
                                   {0, 1, 0},
                                   2.5,
                                   1};
  grid_sample(x, grid, y, options);
  expect_same(created(voxlane_plan_grid_sample, Seen(x), Seen(grid), &c, Seen(y)),
              {Seen(x), Seen(grid)}, {y});
  grid_sample_backward(y, x, grid, dx, dgrid, options);
  expect_same(created(voxlane_plan_grid_sample_backward, Seen(y), Seen(x), Seen(grid), &c, Seen(dx),
                      Seen(dgrid)),
              {Seen(y), Seen(x), Seen(grid)}, {dx, dgrid});
  expect_same(created(voxlane_plan_grid_sample_backward, Seen(y), Seen(x), Seen(grid), &c, nullptr,
                      Seen(dgrid)),
              {Seen(y), Seen(x), Seen(grid), nullptr}, {dgrid});

  const Tensor theta = random.input(type, {2, 2, 3});
  const Tensor dtheta = random.output(type, theta.desc().shape);
  const AffineSampleOptions affine{Mode::linear, Padding::reflection, true, 0};
  const VoxlaneAffineSampleOptions a{
      sizeof a, {4, 7}, VOXLANE_MODE_LINEAR, VOXLANE_PADDING_REFLECTION, 1, 0, 0};
  affine_sample(x, theta, y, affine);
  expect_same(created(voxlane_plan_affine_sample, Seen(x), Seen(theta), &a, Seen(y)),
              {Seen(x), Seen(theta)}, {y});
  affine_sample_backward(y, x, theta, dx, dtheta, affine);
  expect_same(created(voxlane_plan_affine_sample_backward, Seen(y), Seen(x), Seen(theta), &a,
                      Seen(dx), Seen(dtheta)),
              {Seen(y), Seen(x), Seen(theta)}, {dx, dtheta});
}

TEST(CApi, MapsPointsAsCxxDoes) {
  Random random(4);
  const Tensor x = random.input(DType::float32, {2, 3, 5, 6});
  const Tensor field = random.input(DType::float64, {2, 4, 7, 3});
  const Tensor y = random.output(DType::float32, {2, 3, 4, 7});
  const PointMap map{{{{{1, 2, -1}, {0.5, 0.25}, 1, 0}, {{0, 1, 3}, {-0.5, 1}, 2, 0.125}}}};
  const VoxlaneMappedSampleOptions c{sizeof c,
                                     {{1, 2, -1}, {0, 1, 3}},
                                     {{0.5, 0.25}, {-0.5, 1}},
                                     {1, 2},
                                     {0, 0.125},
                                     VOXLANE_MODE_CUBIC,
                                     VOXLANE_BOUNDARY_FILL_PAST_EDGE,
                                     2.5,
                                     0,
                                     0,
                                     0};
  MappedSample(x.desc(), field.desc(), map, {Mode::cubic, Boundary::fill_past_edge, 2.5}, y.desc())
      .run(x.data(), field.data(), y.data());
  expect_same(created(voxlane_plan_mapped_sample, Seen(x), Seen(field), &c, Seen(y)),
              {Seen(x), Seen(field)}, {y});
}

TEST(CApi, ResizesAsCxxDoes) {
  Random random(1);
  const Tensor x = random.input(DType::bfloat16, {2, 3, 9, 5});
  const Tensor y = random.output(DType::bfloat16, {2, 3, 4, 8});
  const Tensor dx = random.output(DType::bfloat16, x.desc().shape);
  const auto compare = [&](const ResizeOptions& options, const VoxlaneResizeOptions& c) {
    resize(x, y, options);
    expect_same(created(voxlane_plan_resize, Seen(x), &c, Seen(y)), {Seen(x)}, {y});
    resize_backward(y, dx, options);
    expect_same(created(voxlane_plan_resize_backward, Seen(y), &c, Seen(dx)), {Seen(y)}, {dx});
  };
  constexpr size_t size = sizeof(VoxlaneResizeOptions);
  for (const auto& [mode, number] : std::initializer_list<std::pair<Mode, int>>{
           {Mode::nearest, VOXLANE_MODE_NEAREST},
           {Mode::nearest_exact, VOXLANE_MODE_NEAREST_EXACT},
           {Mode::area, VOXLANE_MODE_AREA},
           {Mode::inter_area, VOXLANE_MODE_INTER_AREA},
           {Mode::lanczos, VOXLANE_MODE_LANCZOS},
           {Mode::spline2, VOXLANE_MODE_SPLINE2},
           {Mode::spline5, VOXLANE_MODE_SPLINE5}}) {
    compare({.size = {4, 8}, .mode = mode}, {size, {4, 8}, {}, number, 0, 0, 0, 0, 0, {}});
  }
  compare({.scale = {0.5, 1.7}, .antialias = true}, {size, {}, {0.5, 1.7}, 0, 0, 0, 1, 0, 0, {}});
  compare({.scale = {0.5, 1.7}, .recompute_scale = true},
          {size, {}, {0.5, 1.7}, 0, 0, 1, 0, 0, 0, {}});
  compare({.size = {4, 8}, .align_corners = true}, {size, {4, 8}, {}, 0, 1, 0, 0, 0, 0, {}});
  compare({.size = {4, 8}, .mode = Mode::spline4, .prefilter = false},
          {size, {4, 8}, {}, VOXLANE_MODE_SPLINE4, 0, 0, 0, 1, 0, {}});
  // The struct of 0.1.0 ends before `prefiltered`, so what lies there is not read.
  compare({.size = {4, 8}, .mode = Mode::spline3}, {offsetof(VoxlaneResizeOptions, prefiltered),
                                                    {4, 8},
                                                    {},
                                                    VOXLANE_MODE_SPLINE3,
                                                    0,
                                                    0,
                                                    0,
                                                    1,
                                                    0,
                                                    {}});

  VoxlaneResizeOptions c{size, {4, 8}, {}, 0, 0, 0, 0, 0, 1, {VOXLANE_MODE_NEAREST}};
  const ResizeOptions per_axis{.size = {4, 8}, .modes = {Mode::nearest, Mode::linear}};
  compare(per_axis, c);
  const Tensor classes = random.output(DType::uint8, {2, 4, 8});
  ResizeArgmax(x.desc(), per_axis, classes.desc()).run(x.data(), classes.data());
  expect_same(created(voxlane_plan_resize_argmax, Seen(x), &c, Seen(classes)), {Seen(x)},
              {classes});
  c.modes[1] = VOXLANE_MODE_LABEL;
  resize(x, y, {.size = {4, 8}, .modes = {Mode::nearest, Mode::label}});
  expect_same(created(voxlane_plan_resize, Seen(x), &c, Seen(y)), {Seen(x)}, {y});
}

/// Runs a plan of one input and one result.
template <class Filter, class Options>
void apply(const Tensor& from, const Options& options, const Tensor& to) {
  Filter(from.desc(), options, to.desc()).run(from.data(), to.data());
}

TEST(CApi, FiltersAsCxxDoes) {
  Random random(5);
  const Tensor x = random.input(DType::float32, {2, 3, 9, 5});
  const Tensor y = random.output(DType::float64, x.desc().shape);
  const Tensor dx = random.output(DType::float32, x.desc().shape);

  const BoxFilterOptions box{{3, 4}, {1, -2}, {Boundary::fill, Boundary::wrap}, 2.5};
  const VoxlaneBoxFilterOptions b{
      sizeof b, {3, 4}, {1, -2}, {VOXLANE_BOUNDARY_FILL, VOXLANE_BOUNDARY_WRAP}, 0, 2.5};
  apply<BoxFilter>(x, box, y);
  expect_same(created(voxlane_plan_box_filter, Seen(x), &b, Seen(y)), {Seen(x)}, {y});
  apply<BoxFilterBackward>(y, box, dx);
  expect_same(created(voxlane_plan_box_filter_backward, Seen(y), &b, Seen(dx)), {Seen(y)}, {dx});

  const GaussianFilterOptions gaussian{{1.5, 0.7}, {0, 1}, {}, 4, {Boundary::clamp, Boundary::fill},
                                       2.5};
  const VoxlaneGaussianFilterOptions g{
      sizeof g, {1.5, 0.7}, {0, 1}, {}, 0, {VOXLANE_BOUNDARY_CLAMP}, 0, 2.5};
  apply<GaussianFilter>(x, gaussian, y);
  expect_same(created(voxlane_plan_gaussian_filter, Seen(x), &g, Seen(y)), {Seen(x)}, {y});
  apply<GaussianFilterBackward>(y, gaussian, dx);
  expect_same(created(voxlane_plan_gaussian_filter_backward, Seen(y), &g, Seen(dx)), {Seen(y)},
              {dx});

  const AxisSampleOptions zoom{
      {{9, 0.7, 1, 0.5}, {5, 1.5, -2, 0}}, Mode::spline3, Boundary::fill_past_centre, 2.5, false};
  const VoxlaneAxisSampleOptions z{sizeof z,
                                   {9, 5},
                                   {0.7, 1.5},
                                   {1, -2},
                                   {0.5, 0},
                                   VOXLANE_MODE_SPLINE3,
                                   VOXLANE_BOUNDARY_FILL_PAST_CENTRE,
                                   2.5,
                                   1,
                                   0};
  apply<AxisSample>(x, zoom, y);
  expect_same(created(voxlane_plan_axis_sample, Seen(x), &z, Seen(y)), {Seen(x)}, {y});

  const Tensor wider = random.output(DType::float64, {2, 3, 9, 9});
  const SplineFilterOptions spline{4, Boundary::fill, {1}, 5, 3, 2.5};
  const VoxlaneSplineFilterOptions s{sizeof s, 4, VOXLANE_BOUNDARY_FILL, {1, 0}, 5, 3, 0, 2.5};
  apply<SplineFilter>(x, spline, wider);
  expect_same(created(voxlane_plan_spline_filter, Seen(x), &s, Seen(wider)), {Seen(x)}, {wider});
  apply<SplineFilterBackward>(wider, spline, dx);
  expect_same(created(voxlane_plan_spline_filter_backward, Seen(wider), &s, Seen(dx)),
              {Seen(wider)}, {dx});
}

TEST(CApi, AResultMayGiveItsTypeAlone) {
  const Tensor x{DType::int16, {1, 1, 4}, {0, 0, 5, 0}};
  const Tensor y{DType::uint8, {1, 1, 4}, {0, 0, 0, 0}};
  const VoxlaneTensor type{
      nullptr, {VOXLANE_CPU, 0}, VOXLANE_ANY_SHAPE, {VOXLANE_UINT, 8, 1}, nullptr, nullptr, 0};
  const VoxlaneBoxFilterOptions options{sizeof options, {2}, {}, {}, VOXLANE_ROUNDING_HALF_AWAY, 0};
  const Owner plan = created(voxlane_plan_box_filter, Seen(x), &options, &type);
  ASSERT_EQ(run(plan, {Seen(x), Seen(y)}), VOXLANE_OK) << voxlane_last_error();
  EXPECT_THAT(y.values().data, ::testing::ElementsAre(0, 0, 3, 3));
  expect_refused(run(plan, {Seen(x), &type}), "output.ndim is -1");
}

TEST(CApi, PoolsAndCopiesAsCxxDoes) {
  Random random(2);
  const DType type = DType::float16;
  const Tensor x = random.input(type, {3, 9, 12});
  const MaxPoolOptions options{{3, 2}, {2, 3}, {1, 0}, {1, 2}, true, {0, 1}};
  const VoxlaneMaxPoolOptions c{sizeof c, {3, 2}, {2, 3}, {1, 2}, {1, 0}, {0, 1}, 1, 1, 32};
  const Tensor y = random.output(type, MaxPool(x.desc(), options).output_desc().shape);
  const Tensor argmax = random.output(DType::int32, y.desc().shape);
  const Tensor dx(TensorDesc::dense(type, x.desc().shape));
  max_pool(x, y, argmax, options);
  expect_same(created(voxlane_plan_max_pool, Seen(x), &c, Seen(y), Seen(argmax)), {Seen(x)},
              {y, argmax});
  max_pool_backward(y, argmax, dx, options);
  expect_same(created(voxlane_plan_max_pool_backward, Seen(y), Seen(argmax), &c, Seen(dx)),
              {Seen(y), Seen(argmax)}, {dx});

  const StridedView view{y.desc().shape, {40, 1, -2}, 50};
  const VoxlaneStridedCopyOptions v{sizeof v, 3, view.size.begin(), view.stride.begin(), 50};
  strided_copy(dx, y, view);
  expect_same(created(voxlane_plan_strided_copy, Seen(dx), &v, Seen(y)), {Seen(dx)}, {y});
  strided_copy_backward(y, dx, view);
  expect_same(created(voxlane_plan_strided_copy_backward, Seen(y), &v, Seen(dx)), {Seen(y)}, {dx});
}

/// A small pooling problem, for the tests of what all operators share.
struct Problem {
  Tensor x{DType::float32, {1, 1, 4}, {1, 2, 4, 3}};
  Tensor y{DType::float32, {1, 1, 2}, {0, 0}};
  VoxlaneMaxPoolOptions options{sizeof options, {2}, {}, {}, {}, {}, 0, 0, 0};
  Owner plan = created(voxlane_plan_max_pool, Seen(x), &options, nullptr, nullptr);

  VoxlaneStatus replan(const VoxlaneTensor* input, const VoxlaneMaxPoolOptions* with) const {
    VoxlanePlan* made = plan.get();
    const VoxlaneStatus status =
        voxlane_plan_max_pool(input, with, nullptr, nullptr, nullptr, &made);
    EXPECT_EQ(made == nullptr, status != VOXLANE_OK);
    voxlane_plan_destroy(made);
    return status;
  }
};

TEST(CApi, NullPointersAreStatuses) {
  const Problem p;
  const Seen x(p.x);
  VoxlaneTensor result;
  size_t bytes = 0;
  const char* line = nullptr;
  expect_refused(p.replan(nullptr, &p.options), "max_pool: input is null");
  expect_refused(p.replan(x, nullptr), "options is null");
  expect_refused(voxlane_plan_max_pool(x, &p.options, nullptr, nullptr, nullptr, nullptr),
                 "plan is null");
  expect_refused(voxlane_plan_result(nullptr, 0, &result), "plan is null");
  expect_refused(voxlane_plan_result(p.plan.get(), 0, nullptr), "result is null");
  expect_refused(voxlane_plan_workspace_bytes(nullptr, &bytes), "plan is null");
  expect_refused(voxlane_plan_workspace_bytes(p.plan.get(), nullptr), "bytes is null");
  expect_refused(voxlane_plan_describe(nullptr, &line), "plan is null");
  expect_refused(voxlane_plan_describe(p.plan.get(), nullptr), "line is null");
  expect_refused(voxlane_get_num_threads(nullptr), "threads is null");
  expect_refused(voxlane_run(nullptr, nullptr, 0, nullptr), "plan is null");
  expect_refused(voxlane_run(p.plan.get(), nullptr, 2, nullptr), "tensors is null");
  expect_refused(run(p.plan, {x}), "output is null");

  Seen y(p.y);
  auto context = zeroed<VoxlaneRunContext>();
  context.workspace_bytes = 1;
  expect_refused(run(p.plan, {x, y}, &context), "context.workspace is null");
  const auto executor = zeroed<VoxlaneExecutor>();
  context = {sizeof context, nullptr, 0, &executor, nullptr};
  expect_refused(run(p.plan, {x, y}, &context), "executor.run is null");
  y->data = nullptr;
  expect_refused(run(p.plan, {x, y}), "output is null");
  y->shape = nullptr;
  expect_refused(run(p.plan, {x, y}), "output.shape is null");
}

TEST(CApi, ARunTakesOnlyThePlannedTensors) {
  const Problem p;
  Seen y(p.y);
  expect_refused(run(p.plan, {y, y}), "input is float32(1, 1, 2), expected float32(1, 1, 4)");
  expect_refused(run(p.plan, {Seen(p.x), y, y, y}), "count is 4");
  const int64_t strides[] = {99, -7, 1, 2};
  y->strides = strides + 1;
  expect_refused(run(p.plan, {Seen(p.x), y}), "as planned");
  y->strides = strides;
  y->device = {VOXLANE_CUDA, 0};
  expect_refused(run(p.plan, {Seen(p.x), y}), "output is on device (2, 0)");
  y->device = {VOXLANE_CUDA_HOST, 0};
  ASSERT_EQ(run(p.plan, {Seen(p.x), y}), VOXLANE_OK);
  EXPECT_THAT(p.y.values().data, ::testing::ElementsAre(2, 4));

  VoxlaneTensor result;
  ASSERT_EQ(voxlane_plan_result(p.plan.get(), 0, &result), VOXLANE_OK);
  EXPECT_EQ(Dims(std::span(result.shape, result.ndim)), p.y.desc().shape);
  expect_refused(voxlane_plan_result(p.plan.get(), 1, &result), "indices is not computed");
  expect_refused(voxlane_plan_result(p.plan.get(), 2, &result), "index is 2");
}

TEST(CApi, StructsMayGrowByZeros) {
  const Problem p;
  struct {
    VoxlaneMaxPoolOptions known;
    int64_t added;
  } newer{p.options, 0};
  newer.known.struct_size = sizeof newer;
  EXPECT_EQ(p.replan(Seen(p.x), &newer.known), VOXLANE_OK);
  newer.added = 1;
  expect_refused(p.replan(Seen(p.x), &newer.known), "options sets a member beyond");
  newer.known.struct_size = 0;
  expect_refused(p.replan(Seen(p.x), &newer.known), "options.struct_size is 0");
}

TEST(CApi, NumbersThatNameNothingAreRefused) {
  Problem p;
  Seen x(p.x);
  x->dtype.lanes = 4;
  expect_refused(p.replan(x, &p.options), "input has type code 2 with 32 bits and 4 lanes");
  x = p.x;
  x->ndim = 17;
  expect_refused(p.replan(x, &p.options), "input.ndim is 17");
  x = p.x;
  x->device.device_type = 7;
  expect_refused(p.replan(x, &p.options), "input has device type 7");
  p.options.ceil_mode = 256;
  expect_refused(p.replan(Seen(p.x), &p.options), "ceil_mode is 256, expected 0 to 1");
}

TEST(CApi, EachThreadHasItsOwnMessage) {
  expect_refused(voxlane_set_num_threads(-1), "threads is -1");
  std::thread([] {
    EXPECT_STREQ(voxlane_last_error(), "");
    expect_refused(voxlane_set_num_threads(-2), "threads is -2");
  }).join();
  EXPECT_THAT(voxlane_last_error(), HasSubstr("threads is -1"));
}

TEST(CApi, RunsOnTheCallersExecutorAndStopsItsExceptions) {
  Random random(3);
  const Tensor x = random.input(DType::float32, {4, 4, 64});
  const Tensor y = random.output(DType::float32, {4, 4, 32});
  const VoxlaneTuning tuning{sizeof tuning, 3, VOXLANE_ISA_FALLBACK, 256};
  VoxlanePlan* made = nullptr;
  const Problem p;
  ASSERT_EQ(voxlane_plan_max_pool(Seen(x), &p.options, Seen(y), nullptr, &tuning, &made),
            VOXLANE_OK);
  const Owner plan(made, voxlane_plan_destroy);
  const char* line = nullptr;
  ASSERT_EQ(voxlane_plan_describe(made, &line), VOXLANE_OK);
  EXPECT_THAT(line,
              ::testing::ContainsRegex(text("threads=3 .* isa=", name_of(available_isas()[0]))));

  int jobs = 0;
  VoxlaneExecutor executor{sizeof executor, nullptr, &jobs, 3};
  const VoxlaneRunContext context{sizeof context, nullptr, 0, &executor, nullptr};
  executor.run = [](void* pool, int count, VoxlaneJob job, void* argument) {
    *static_cast<int*>(pool) += count;
    while (count-- > 0) job(argument, count);
  };
  EXPECT_EQ(run(plan, {Seen(x), Seen(y)}, &context), VOXLANE_OK);
  EXPECT_EQ(jobs, 3);

  executor.run = [](void*, int, VoxlaneJob, void*) { throw std::bad_alloc(); };
  EXPECT_EQ(run(plan, {Seen(x), Seen(y)}, &context), VOXLANE_OUT_OF_MEMORY);
  executor.run = [](void*, int, VoxlaneJob, void*) { throw 42; };
  EXPECT_EQ(run(plan, {Seen(x), Seen(y)}, &context), VOXLANE_FAILED);
}

}  // namespace
}  // namespace voxlane::testing
