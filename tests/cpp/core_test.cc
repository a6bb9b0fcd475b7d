#include <unistd.h>

#include <fstream>
#include <numeric>
#include <set>

#include "core/layout.h"
#include "core/machine.h"
#include "support/trials.h"
#include "voxlane/resize.h"

namespace voxlane::testing {
namespace {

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

TEST(Core, OpenMpsOutermostThreadCountIsRead) {
  EXPECT_EQ(openmp_thread_count("1"), 1);
  EXPECT_EQ(openmp_thread_count("4,2"), 4);
  EXPECT_EQ(openmp_thread_count(" 12 , 2"), 12);
  EXPECT_EQ(openmp_thread_count("5000"), max_threads);
  for (const char* unreadable : {"", " ", "0", "-1", ",2", "auto", "2.5", "4 2", "4(x2)"}) {
    EXPECT_EQ(openmp_thread_count(unreadable), std::nullopt) << unreadable;
  }
}

// The runs across four channels are short under any cut, which must not hide the cost of the
// others.
TEST(Core, ATransposedTileKeepsSeveralRowsTogether) {
  const Resize plan(TensorDesc::dense(DType::float32, {1, 4, 128, 64, 64}, Layout::channels_last),
                    {.size = {121, 32, 75}, .mode = Mode::nearest},
                    TensorDesc::dense(DType::float32, {1, 4, 121, 32, 75}),
                    {.threads = 2, .cache_bytes = 512 << 10});
  EXPECT_THAT(plan.describe(), ::testing::ContainsRegex("tile=.1, 4, [0-9]+, (8|16|32), 75"));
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
