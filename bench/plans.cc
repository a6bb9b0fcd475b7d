// What C++ plans cost on tiny problems, and how they split and size a large one.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

#include "voxlane/voxlane.h"

namespace {

using namespace voxlane;
using std::int64_t;

TensorDesc floats(const Dims& shape) { return TensorDesc::dense(DType::float32, shape); }

template <class Operator, class... Pointers>
void print_tiny(const char* name, const Operator& plan, Pointers... data) {
  constexpr int calls = 10000;
  std::vector<std::byte> workspace(plan.workspace_bytes());
  std::vector<double> times(21);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) plan.run(data..., {.workspace = workspace});
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  std::printf("| %s | %.2f |\n", name, times[times.size() / 2] / calls);
}

void print_tiny_calls() {
  std::vector<float> x(64, 1.0F);
  std::vector<float> grid(64, 0.25F);
  std::vector<float> y(64);
  const TensorDesc image = floats({1, 1, 4, 4});
  std::puts("| On a 4x4 image | Run, us |\n| --- | ---: |");
  print_tiny("GridSample", GridSample(image, floats({1, 4, 4, 2})), x.data(), grid.data(),
             y.data());
  print_tiny("Resize", Resize(image, {.size = {8}}), x.data(), y.data());
  print_tiny("MaxPool", MaxPool(image, {.kernel = {2}}), x.data(), y.data(), nullptr);
  print_tiny("StridedCopy", StridedCopy(image, {{4, 4}, {1, 4}}), x.data(), y.data());
}

/// A plan for a volume of some size, on some machine.
struct Row {
  const char* name;
  /// Along each axis, a tile's element stands for `rate` of what is read, and `halo` more are read
  /// by its neighbour too.
  double rate;
  double halo;
  std::function<Plan(const Dims& size, const Tuning&)> plan;
};

std::vector<Row> large_rows() {
  const auto volume = [](const Dims& s, int64_t over = 1) {
    return floats({1, 1, s[0] / over, s[1] / over, s[2] / over});
  };
  const auto grid = [](const Dims& s) { return floats({1, s[0], s[1], s[2], 3}); };
  const Gradient no{.wanted = false};
  return {
      {"GridSample", 1, 0,
       [=](const Dims& s, const Tuning& t) { return GridSample(volume(s), grid(s), {}, {}, t); }},
      {"its grid's gradient", 1, 0,
       [=](const Dims& s, const Tuning& t) {
         return GridSampleBackward(volume(s), volume(s), grid(s), {}, no, {}, t);
       }},
      {"its input's gradient", 1, 1,
       [=](const Dims& s, const Tuning& t) {
         return GridSampleBackward(volume(s), volume(s), grid(s), {}, {}, no, t);
       }},
      {"Resize, doubling", 0.5, 2,
       [=](const Dims& s, const Tuning& t) { return Resize(volume(s, 2), {.size = s}, {}, t); }},
      {"its gradient", 2, 2,
       [=](const Dims& s, const Tuning& t) {
         return ResizeBackward(volume(s), volume(s, 2).shape, {.size = s}, {}, t);
       }},
      {"MaxPool, 3 by 2", 2, 1,
       [=](const Dims& s, const Tuning& t) {
         return MaxPool(volume(s), {{3}, {2}, {1}}, {}, {}, t);
       }},
      {"its gradient", 0.5, 1,
       [=](const Dims& s, const Tuning& t) {
         const TensorDesc pooled = volume(s, 2);
         return MaxPoolBackward(pooled, TensorDesc::dense(DType::int64, pooled.shape),
                                volume(s).shape, {{3}, {2}, {1}}, {}, t);
       }},
      {"StridedCopy, reversing the axes", 1, 0,
       [=](const Dims& s, const Tuning& t) {
         return StridedCopy(volume(s), {s, {1, s[0], s[0] * s[1]}}, {}, t);
       }},
  };
}

/// The text between `key=` and the next key in a plan's description.
std::string field(const Plan& plan, const std::string& key) {
  const std::string line = plan.describe();
  const size_t begin = line.rfind(' ' + key + '=') + key.size() + 2;
  return line.substr(begin, line.rfind(' ', line.find('=', begin)) - begin);
}

/// The share of the work that is done twice because tiles overlap.
double repeated(const Row& row, const std::string& tile, const Dims& size) {
  if (row.halo == 0) return 0;
  double growth = 1;
  size_t end = tile.size();
  for (int axis = 2; axis >= 0; --axis) {
    end = tile.rfind(',', end - 1);
    const double extent = std::stod(tile.substr(end + 1));
    const double tiles =
        std::ceil(static_cast<double>(size[axis]) / std::max(row.rate, 1.0) / extent);
    growth *=
        1 + (tiles - 1) * row.halo / (static_cast<double>(size[axis]) * std::min(row.rate, 1.0));
  }
  return growth - 1;
}

void print_splits() {
  constexpr int64_t threads = 64;
  const Dims size{160, 192, 224};
  std::puts(
      "| 160x192x224 on 64 threads | Tile | Tasks | Threads' busy share | Read twice, estimated | "
      "Workspace, "
      "MiB | At ten "
      "times |");
  std::puts("| --- | --- | ---: | ---: | ---: | ---: | ---: |");
  for (const Row& row : large_rows()) {
    const Plan plan = row.plan(size, {.threads = threads});
    const Plan larger = row.plan({344, 414, 482}, {.threads = threads});
    const int64_t tasks = std::stoll(field(plan, "tasks"));
    const int64_t rounds = (tasks + threads - 1) / threads;
    std::printf("| %s | %s | %d | %.0f%% | %.0f%% | %.1f | %.1f |\n", row.name,
                field(plan, "tile").c_str(), static_cast<int>(tasks),
                100 * static_cast<double>(tasks) / static_cast<double>(rounds * threads),
                100 * repeated(row, field(plan, "tile"), size),
                static_cast<double>(plan.workspace_bytes()) / 0x1p20,
                static_cast<double>(larger.workspace_bytes()) / 0x1p20);
  }
}

}  // namespace

int main() {
  print_tiny_calls();
  std::puts("");
  print_splits();
}
