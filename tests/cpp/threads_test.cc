// Plans and pools among other threads, across a fork, and as the process ends.

#include <cfenv>
#include <thread>

#include "support/examples.h"
#include "support/process.h"
#include "support/trials.h"

namespace voxlane::testing {
namespace {

/// Every kind of plan, split into many tasks, and what each gives on one thread.
class Plans {
 public:
  Plans() {
    ThreadPool one(1);
    for (const Example& example : examples(10)) {
      plans_.push_back(example(finely_split));
      expected_.push_back(plans_.back().bits({.executor = &one}));
    }
  }

  bool agree_on(Executor& executor) const {
    return std::ranges::equal(plans_, expected_, {}, [&](const Runnable& plan) {
      return plan.bits({.executor = &executor});
    });
  }

  friend bool operator==(const Plans& a, const Plans& b) { return a.expected_ == b.expected_; }

 private:
  std::vector<Runnable> plans_;
  std::vector<Bits> expected_;
};

/// Repeats `step` on a thread of its own for as long as the result lives.
std::jthread meanwhile(const std::function<void()>& step) {
  return std::jthread([step](const std::stop_token& stop) {
    while (!stop.stop_requested()) step();
  });
}

/// Calls `work` on each of `count` threads at once.
void on_threads(int count, const std::function<void()>& work) {
  std::vector<std::jthread> threads(count);
  for (std::jthread& thread : threads) thread = std::jthread(work);
}

TEST(Threads, EightShareEachPlanAndOnePool) {
  const Plans plans;
  ThreadPool pool(3);
  on_threads(8, [&] {
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(plans.agree_on(pool));
  });
}

TEST(Threads, TheirNumberMayChangeDuringCalls) {
  const Plans plans;
  const int before = get_num_threads();
  {
    int turn = 0;
    const std::jthread changer = meanwhile([&] {
      set_num_threads(1 + ++turn % 7);
      std::this_thread::yield();
    });
    on_threads(3, [&] {
      for (const Example& example : examples(10)) {
        // These plan for whatever the number is at that moment.
        const Bits expected = example({.threads = 1}).bits();
        for (int i = 0; i < 4; ++i) EXPECT_TRUE(example({.cache_bytes = 1024}).bits() == expected);
      }
      EXPECT_TRUE(plans.agree_on(default_executor()));
    });
  }
  set_num_threads(before);
}

TEST(Threads, ABadNumberIsRefused) {
  EXPECT_THAT([] { ThreadPool(0); }, refuses("ThreadPool: threads is 0"));
  EXPECT_THAT([] { set_num_threads(1025); }, refuses("set_num_threads: threads is 1025"));
}

TEST(Threads, ACallInsideAJobRunsInline) {
  static ThreadPool pool(4);
  set_num_threads(3);
  Plans plans;
  pool.run(
      4,
      [](void* context, int) {
        EXPECT_EQ(pool.concurrency(), 1);
        EXPECT_EQ(get_num_threads(), 3);
        EXPECT_TRUE(static_cast<const Plans*>(context)->agree_on(pool));
      },
      &plans);
}

TEST(Threads, AnExecutorMayStartOtherCallsWhileItWaits) {
  // As one that steals work does, on the very thread whose own run is under way.
  struct Stealing final : Executor {
    int concurrency() const override { return 2; }
    void run(int count, Job job, void* context) override {
      while (count-- > 0) {
        job(context, count);
        EXPECT_TRUE(other.agree_on(default_executor()));
        ++stolen;
      }
    }
    Plans other;
    int stolen = 0;
  } executor;
  EXPECT_TRUE(executor.other.agree_on(executor));
  EXPECT_GT(executor.stolen, 0);
}

TEST(Threads, APoolRunsItsJobsAtOnce) {
  ThreadPool pool(3);
  std::atomic<int> arrived = 0;
  pool.run(
      3,
      [](void* context, int) {
        auto& count = *static_cast<std::atomic<int>*>(context);
        ++count;
        for (int waited = 0; count < 3 && waited < 10000; ++waited) usleep(1000);
        EXPECT_EQ(count, 3);
      },
      &arrived);
}

TEST(Threads, WorkersRoundAsTheirCallerDoes) {
  ThreadPool pool(4);
  const Plans nearest;
  EXPECT_TRUE(nearest.agree_on(pool));
  std::fesetround(FE_TOWARDZERO);
  const Plans truncated;
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(truncated.agree_on(pool));
  std::fesetround(FE_TONEAREST);
  EXPECT_FALSE(truncated == nearest);
  EXPECT_TRUE(nearest.agree_on(pool));
}

TEST(Threads, APoolSurvivesAForkAfterUseAndDuringACall) {
  if (!can_fork_beside_threads) GTEST_SKIP();
  const Plans plans;
  ThreadPool pool(3);
  const auto agree = [&] { return plans.agree_on(pool); };
  EXPECT_TRUE(agree());
  EXPECT_TRUE(holds_in_a_child([&] { return agree() && holds_in_a_child(agree); }));

  // Nothing but runs, so that the fork falls inside one.
  const Runnable other = examples(10)[1](finely_split);
  const Results results = other.fresh_results();
  const std::jthread busy = meanwhile([&] { other.run(results, {.executor = &pool}); });
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(agree() && holds_in_a_child(agree));
}

TEST(Threads, CallsWorkWhileTheProcessExits) {
  EXPECT_TRUE(holds_in_a_child([]() -> bool {
    // Made before the library's first use, so that it is destroyed after anything of the library's.
    static const struct Last {
      ~Last() {
        if (!Plans().agree_on(default_executor())) _exit(1);
      }
    } last;
    set_num_threads(3);
    std::thread([] {
      for (;;) {
        if (!Plans().agree_on(default_executor())) _exit(1);
      }
    }).detach();
    std::exit(Plans().agree_on(default_executor()) ? 0 : 1);
  }));
}

}  // namespace
}  // namespace voxlane::testing
