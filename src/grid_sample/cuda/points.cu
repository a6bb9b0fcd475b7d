#include "grid_sample/cuda/points.cuh"

#include "grid_sample/cuda/theta.cuh"

namespace voxlane::cuda {
namespace {

/// A thread makes one entry of the maps, so that no other kernel computes in float64 for them.
struct MakeMaps {
  using Index = int64_t;

  Theta theta;
  Floats<double> maps;

  VOXLANE_BODY void operator()(Index thread) const {
    const auto row = static_cast<int>(thread % Theta::entries / 4);
    const auto column = static_cast<int>(thread % 4);
    if (!theta.has(row, column)) return maps.store(0, thread);
    const auto scaled = [&](int along, double offset) {
      const double entry = theta.values.load(theta.at(thread / Theta::entries, row, along));
      return sampling::bounded(entry, entry * theta.rate(row, along) + offset);
    };
    if (column < 3) return maps.store(scaled(column, 0), thread);
    double start = theta.units.affine_origin(theta.input[2 + row]);
    for (int along = theta.first_axis; along < 3; ++along)
      start += theta.units.affine_lever(scaled(along, 0), theta.output[2 + along]);
    maps.store(scaled(column, start), thread);
  }
};

}  // namespace

Points::Points(const Sampling& problem, Needs& needs)
    : problem_(problem), input_(problem.input), output_(problem.output) {
  for (int index = first_axis(); index < 3; ++index) {
    axes_[index] =
        problem.method.axis(index - first_axis(), 3 - first_axis(), input_.extents[2 + index]);
    // PyTorch's CUDA kernels round a position at every rank as its CPU kernel does for images.
    if (taps() == 1) axes_[index].units = problem.method.points.units(2, axes_[index].size);
  }
  for (const TensorDesc* desc : {&problem.input, &problem.grid, &problem.output}) {
    needs.index(*desc);
  }
  if (problem.is_affine()) {
    maps_ = needs.buffer(problem.grid.shape[0] * Theta::entries, size_of(real_for(input_.dtype)));
  }
}

void Points::prepare(const Run& run) const {
  if (!problem_.is_affine()) return;
  const MakeMaps kernel{Theta(*this, problem_.grid, run.data[grid_data]),
                        {maps_.in(run), real_for(input_.dtype)}};
  Stream(run.stream).launch(kernel, problem_.grid.shape[0] * Theta::entries);
}

}  // namespace voxlane::cuda
