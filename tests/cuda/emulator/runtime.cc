#include "emulator/runtime.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "emulator/settings.h"

namespace voxlane::cuda {

Emulation* voxlane_emulation() {
  static Emulation emulation;
  return &emulation;
}

const Limits& limits() { return voxlane_emulation()->limits; }

std::string describe_device() { return "the tests' emulator"; }

void clear_bytes(void* data, int64_t bytes, void* stream) {
  voxlane_emulation()->stream = stream;
  std::memset(data, 0, bytes);
}

const char* enlist(const std::type_info& kernel) {
  voxlane_emulation()->idle.insert(kernel.name());
  return kernel.name();
}

void begin_launch(const char* kernel, const Grid& grid, std::size_t argument_bytes, void* stream) {
  if (grid.blocks.empty() || grid.blocks.size() > limits().blocks_per_launch ||
      argument_bytes > 32764) {
    throw std::runtime_error("a device would refuse this launch");
  }
  voxlane_emulation()->stream = stream;
  voxlane_emulation()->idle.erase(kernel);
}

// The standard shuffle takes most of the tests' time when it is not optimised.
Shuffled::Shuffled(Range numbers) : numbers_(numbers.size()) {
  std::uint64_t& state = voxlane_emulation()->seed;
  int64_t* order = numbers_.data();
  for (int64_t i = 0, count = numbers.size(); i < count; ++i) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    const auto other = static_cast<int64_t>((state >> 32) % (i + 1));
    order[i] = order[other];
    order[other] = numbers.begin + i;
  }
}

Shuffled::~Shuffled() = default;

}  // namespace voxlane::cuda
