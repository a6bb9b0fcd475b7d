#pragma once

#include "core/cuda_backend.h"
#include "resize/tap_table.h"

namespace voxlane::cuda {

struct Resizing {
  /// An argmax's target has one channel.
  enum class Sink : std::uint8_t { blend, vote, argmax };

  Sink sink = Sink::blend;
  bool backward = false;
  TensorDesc source;
  TensorDesc target;
  /// For depth, height and width, from the source to the target. An identity's may be empty.
  std::array<resizing::TapTable, 3> tables{};
};

std::unique_ptr<Program> program_for(const Resizing& problem);

}  // namespace voxlane::cuda
