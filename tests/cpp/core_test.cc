#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <fstream>
#include <numeric>
#include <set>
#include <thread>

#include "core/layout.h"
#include "core/machine.h"
#include "support/trials.h"

namespace voxlane::testing {
namespace {

/// A resize that splits into many tasks, and what it should give.
class Job {
 public:
  Job()
      : x_(Random(0).input(DType::float32, {2, 3, 30, 30})),
        plan_(x_.desc(), {.size = {47}}, {}, {.threads = 4, .cache_bytes = 1024}) {}

  std::vector<std::byte> run(Executor& executor) const {
    const Tensor y(plan_.output_desc());
    plan_.run(x_.data(), y.data(), {.executor = &executor});
    return y.bits();
  }

  std::vector<std::byte> alone() const {
    ThreadPool one(1);
    return run(one);
  }

 private:
  Tensor x_;
  Resize plan_;
};

TEST(Core, ThreadsShareAPlanAndAPoolThatIsResized) {
  const Job job;
  const auto expected = job.alone();
  ThreadPool pool(3);
  std::vector<std::jthread> callers;
  callers.reserve(8);
  for (int caller = 0; caller < 8; ++caller) {
    callers.emplace_back([&, caller] {
      for (int i = 0; i < 20; ++i) {
        pool.resize(1 + (caller + i) % 5);
        EXPECT_TRUE(job.run(pool) == expected);
      }
    });
  }
}

TEST(Core, ACallInsideAJobRunsInline) {
  static ThreadPool pool(4);
  Job job;
  pool.run(
      4,
      [](void* context, int) {
        const auto& inner = *static_cast<const Job*>(context);
        EXPECT_EQ(pool.concurrency(), 1);
        EXPECT_TRUE(inner.run(pool) == inner.alone());
      },
      &job);
}

TEST(Core, APoolRunsItsJobsAtOnce) {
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

TEST(Core, APoolSurvivesAForkDuringACall) {
#ifdef __has_feature
#if __has_feature(address_sanitizer)
  GTEST_SKIP() << "the child can inherit a held lock of the sanitizer's own allocator";
#endif
#endif
  const Job job;
  const auto expected = job.alone();
  ThreadPool pool(3);
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) job.run(pool);
  });
  for (int i = 0; i < 10; ++i) {
    job.run(pool);
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(job.run(pool) == expected ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

TEST(Core, WorkersRoundAsTheirCallerDoes) {
  const Job job;
  ThreadPool pool(4);
  const auto nearest = job.run(pool);
  std::fesetround(FE_TOWARDZERO);
  const auto truncated = job.alone();
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(job.run(pool) == truncated);
  std::fesetround(FE_TONEAREST);
  EXPECT_FALSE(truncated == nearest);
  EXPECT_TRUE(job.run(pool) == nearest);
}

TEST(Core, TheTightestCgroupQuotaCounts) {
  const std::filesystem::path root =
      ::testing::TempDir() + "voxlane-cgroup-" + std::to_string(getpid());
  const auto write = [&](const char* name, const char* content) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content;
  };
  write("v2", "0::/pod/app\n");
  write("pod/app/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_quota(root / "v2", root), std::nullopt);
  write("pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(cgroup_quota(root / "v2", root), 3);

  write("v1", "5:cpuset:/\n4:cpu,cpuacct:/job\n");
  write("cpu,cpuacct/job/cpu.cfs_quota_us", "50000\n");
  write("cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cgroup_quota(root / "v1", root), 1);
  std::filesystem::remove_all(root);
}

TEST(Core, OverlapAgreesWithCountingBytes) {
  for_each_seed(2000, [](Random& random) {
    static std::array<std::byte, 2048> memory;
    const auto draw = [&](std::multiset<int64_t>& bytes) {
      const int64_t start = random.between(1000, 1030);
      TensorView view{&memory[start], {random.pick({DType::uint8, DType::float32}), {}, {}}};
      for (int64_t axis = random.between(0, 3); axis > 0; --axis) {
        view.desc.shape.push_back(random.between(1, 4));
        view.desc.strides.push_back(random.between(-13, 13));
      }
      const int size = size_of(view.desc.dtype);
      for_each_index(view.desc.shape, [&](const Dims& index) {
        const int64_t at =
            std::inner_product(index.begin(), index.end(), view.desc.strides.begin(), int64_t{0});
        for (int byte = 0; byte < size; ++byte) bytes.insert(start + at * size + byte);
      });
      return view;
    };
    std::multiset<int64_t> a_bytes;
    std::multiset<int64_t> b_bytes;
    const TensorView a = draw(a_bytes);
    const TensorView b = draw(b_bytes);
    EXPECT_EQ(overlaps_itself(a.desc.shape, a.desc.strides),
              std::ranges::adjacent_find(a_bytes) != a_bytes.end());
    EXPECT_EQ(overlap(a.data, a.desc, b.data, b.desc),
              std::ranges::any_of(a_bytes, [&](int64_t byte) { return b_bytes.contains(byte); }));
  });
}

}  // namespace
}  // namespace voxlane::testing
