// Shifts a row by half an element through the C++ interface, then shows what a mistake looks like.

#include <voxlane/voxlane.h>

#include <iostream>
#include <vector>

int main() {
  using namespace voxlane;
  const std::vector<float> row{0, 2, 4, 6};
  const std::vector<float> shifts(row.size(), 0.5);
  const auto input = TensorDesc::dense(DType::float32, {1, 1, 4});
  const auto grid = TensorDesc::dense(DType::float32, {1, 4, 1});

  const GridSample plan(input, grid, {.padding = Padding::border, .coords = Coords::displacement});
  std::vector<float> shifted(plan.output_desc().elements());
  std::vector<std::byte> workspace(plan.workspace_bytes());
  ThreadPool pool(2);
  plan.run(row.data(), shifts.data(), shifted.data(), {.workspace = workspace, .executor = &pool});
  std::cout << plan.describe() << '\n';

  try {
    plan.run(row.data(), shifts.data(), nullptr);
  } catch (const Error& error) {
    std::cout << error.what() << '\n';
    return shifted == std::vector<float>{1, 3, 5, 6} ? 0 : 1;
  }
  return 1;
}
