#include "grid_sample/cuda/passes.cuh"

namespace voxlane::cuda {
namespace {

class Forward final : public BasicProgram {
 public:
  explicit Forward(const Sampling& problem) : points_(problem, needs()) {}

  void run(const Run& run) const override {
    points_.prepare(run);
    (points_.problem().votes ? sample_labels : interpolate)(points_, run, needs());
  }

 private:
  std::string kernel() const override { return points_.problem().votes ? "vote" : "interpolate"; }

  Points points_;
};

class Backward final : public BasicProgram {
 public:
  explicit Backward(const Sampling& problem) : points_(problem, needs()) {
    if (problem.output.elements() == 0) return;
    if (problem.grad_grid && problem.method.filter.blends()) of_grid_.emplace(points_, needs());
    if (problem.grad_input) of_input_.emplace(points_, needs());
  }

  void run(const Run& run) const override {
    if (of_grid_ || of_input_) points_.prepare(run);
    find(of_grid_, points_.problem().grad_grid, grad_grid_data, run);
    find(of_input_, points_.problem().grad_input, grad_input_data, run);
  }

 private:
  /// A gradient that is wanted but has no pass is zero.
  template <class Pass>
  void find(const std::optional<Pass>& pass, const std::optional<TensorDesc>& desc, Operand operand,
            const Run& run) const {
    if (pass) return pass->run(points_, run, needs());
    if (desc && desc->elements() > 0) Stream(run.stream).clear(run.data[operand], *desc);
  }

  std::string kernel() const override {
    if (!of_input_) return of_grid_ ? "differentiate" : "clear";
    return of_grid_ ? "differentiate-scatter" : "scatter";
  }

  Points points_;
  std::optional<GridGradient> of_grid_;
  std::optional<InputGradient> of_input_;
};

}  // namespace

std::unique_ptr<Program> program_for(const Sampling& problem) {
  if (problem.grad_input || problem.grad_grid) return std::make_unique<Backward>(problem);
  return std::make_unique<Forward>(problem);
}

}  // namespace voxlane::cuda
