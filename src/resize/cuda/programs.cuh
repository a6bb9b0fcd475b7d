#pragma once

// A program for each sink.

#include "resize/cuda/problem.h"

namespace voxlane::cuda {

std::unique_ptr<Program> blend_program(const Resizing& problem);
std::unique_ptr<Program> vote_program(const Resizing& problem);
std::unique_ptr<Program> argmax_program(const Resizing& problem);

}  // namespace voxlane::cuda
