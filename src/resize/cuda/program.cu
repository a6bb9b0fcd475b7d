#include "resize/cuda/programs.cuh"

namespace voxlane::cuda {

std::unique_ptr<Program> program_for(const Resizing& problem) {
  switch (problem.sink) {
    case Resizing::Sink::vote: return vote_program(problem);
    case Resizing::Sink::argmax: return argmax_program(problem);
    default: return blend_program(problem);
  }
}

}  // namespace voxlane::cuda
