#include <semaphore>
#include <thread>

#include "c_api/arguments.h"
#include "memory/heap.h"
#include "support/examples.h"
#include "support/process.h"
#include "support/trials.h"

namespace voxlane::testing {
namespace {

/// Calls `attempt` with its first allocation failing, then its second, and so on until none does.
/// Each is on a new thread, which has kept no workspace. `verify` follows each, undisturbed.
void fail_each_allocation(const std::function<void()>& attempt,
                          const std::function<void(bool failed)>& verify) {
  for (int skipped = 0, failed = 1; failed != 0 && !::testing::Test::HasFailure(); ++skipped) {
    std::thread([&] {
      {
        const heap::Interruption failure(skipped, [] { throw std::bad_alloc(); });
        attempt();
        failed = failure.happened() ? 1 : 0;
      }
      SCOPED_TRACE(skipped);
      verify(failed != 0);
    }).join();
  }
}

// First, since its children need a library that has not been used.
TEST(Memory, AForkMayFallAnywhereInTheFirstCall) {
  if (!can_fork_beside_threads) GTEST_SKIP();
  const Example example = examples(10)[1];
  const auto call = [&] { return !example({.cache_bytes = 1024}).bits().empty(); };
  // Stops a thread in the midst of the call, with whatever locks it holds there, and forks.
  const auto survives = [&](int skipped) {
    std::binary_semaphore stopped(0);
    std::thread([&] {
      const heap::Interruption stop(skipped, [&] {
        stopped.release();
        pause();
      });
      for (;;) call();
    }).detach();
    stopped.acquire();
    return holds_in_a_child(call);
  };
  // The first call makes about 70 allocations, most of them to read the CPU quota.
  for (int skipped = 0; skipped < 100; ++skipped) {
    ASSERT_TRUE(holds_in_a_child([&] { return survives(skipped); })) << skipped;
  }
}

TEST(Memory, ARunWithAWorkspaceAllocatesNothing) {
  ThreadPool pool(4);
  pool.run(
      4, [](void*, int) {}, nullptr);
  for (const Example& example : examples(10)) {
    const Runnable runnable = example(finely_split);
    const Results results = runnable.fresh_results();
    std::vector<std::byte> workspace(runnable.plan.workspace_bytes());
    const int64_t before = heap::allocations();
    runnable.run(results, {.workspace = workspace, .executor = &pool});
    EXPECT_EQ(heap::allocations(), before);
  }
}

TEST(Memory, DoesNotGrowOver100000Calls) {
  set_num_threads(4);
  for (const Example& example : examples(2)) {
    const Results results = example({}).fresh_results();
    const auto call = [&](int times) {
      for (int i = 0; i < times; ++i) {
        example({.cache_bytes = i % 16 == 0 ? 256U : 0}).run(results, {});
      }
      EXPECT_THROW(example({.threads = -1}), Error);
    };
    call(2);
    const int64_t before = heap::bytes_in_use();
    call(10000);
    EXPECT_EQ(heap::bytes_in_use(), before);
  }
}

TEST(Memory, AThreadThatEndsFreesItsWorkspace) {
  const Runnable runnable = examples(10)[0]({.threads = 1});
  ASSERT_GT(runnable.plan.workspace_bytes(), 0);
  runnable.bits();
  const int64_t before = heap::bytes_in_use();
  std::thread([&] { runnable.bits(); }).join();
  EXPECT_EQ(heap::bytes_in_use(), before);
}

TEST(Memory, AnyAllocationMayFail) {
  for (const Example& example : examples(10)) {
    const Runnable alone = example({.threads = 1});
    const Bits expected = alone.bits();
    const Results results = alone.fresh_results();
    bool thrown = false;
    int throws = 0;
    const int64_t before = heap::bytes_in_use();
    fail_each_allocation(
        [&] {
          thrown = true;
          try {
            ThreadPool pool(3);
            example(finely_split).run(results, {.executor = &pool});
            thrown = false;
          } catch (const std::bad_alloc&) {
          } catch (const Error& error) {
            EXPECT_THAT(error.what(), ::testing::HasSubstr("no memory for"));
          }
        },
        [&](bool failed) {
          // A pool that cannot grow does the work with the threads that it has.
          EXPECT_TRUE(thrown ? failed : bits_of(results) == expected);
          for (const Tensor& result : results) result.wipe();
          throws += thrown ? 1 : 0;
        });
    EXPECT_GT(throws, 0);
    EXPECT_EQ(heap::bytes_in_use(), before);
  }
}

TEST(Memory, InCAFailedAllocationHasItsOwnStatus) {
  const Tensor x(DType::float32, {1, 1, 8, 8}, {3});
  const Tensor y(DType::float32, {1, 1, 5, 5}, {0});
  std::array seen{c_api::tensor_of(x.desc(), {VOXLANE_CPU, 0}),
                  c_api::tensor_of(y.desc(), {VOXLANE_CPU, 0})};
  seen[0].data = x.data();
  seen[1].data = y.data();
  const std::array<const VoxlaneTensor*, 2> tensors{&seen[0], &seen[1]};
  VoxlaneResizeOptions options{};
  options.struct_size = sizeof options;
  options.size[0] = options.size[1] = 5;

  VoxlaneStatus status = VOXLANE_OK;
  const auto call = [&] {
    VoxlanePlan* plan = nullptr;
    status = voxlane_plan_resize(tensors[0], &options, nullptr, nullptr, &plan);
    if (status == VOXLANE_OK) status = voxlane_run(plan, tensors.data(), tensors.size(), nullptr);
    voxlane_plan_destroy(plan);
  };
  call();
  fail_each_allocation(call, [&](bool failed) {
    EXPECT_EQ(status, failed ? VOXLANE_OUT_OF_MEMORY : VOXLANE_OK) << voxlane_last_error();
  });
}

TEST(Memory, WhatIsTooLargeIsNamed) {
  const TensorDesc row = TensorDesc::dense(DType::float32, {1, 1, 4});
  EXPECT_THAT([&] { Resize(row, {.size = {INT32_MAX}}); },
              refuses("resize: no memory for the taps of an axis of 2147483647 outputs"));

  // Each of 2^32 points, which are one in memory, needs a key.
  const Dims points{1, 1 << 16, 1 << 16};
  const Tensor x(DType::float32, {1, 1, 64, 64}, {0});
  const Tensor grid(TensorDesc{DType::float32, join(points, {2}), {0, 0, 0, 1}});
  const Tensor dy(TensorDesc{DType::float32, join({1}, points), {0, 0, 0, 0}});
  const Tensor dx(x.desc());
  ThreadPool pool(2);
  EXPECT_THAT([&] { grid_sample_backward(dy, x, grid, dx, {}, {}, {.executor = &pool}); },
              refuses("grid_sample_backward: no memory for a workspace of"));
}

}  // namespace
}  // namespace voxlane::testing
