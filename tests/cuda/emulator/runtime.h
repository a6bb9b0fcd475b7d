#pragma once

// Takes the place of `cuda/runtime.cuh`: runs a kernel's body on the host, for each thread of the
// same blocks, in an order that the tests shuffle.

#include <typeinfo>
#include <vector>

#include "cuda/kernel.cuh"

#ifndef __clang__
// GCC takes the joined files for headers, whose classes must not hold private types.
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif

namespace voxlane::cuda {

/// Lists a kernel as idle, and returns its name.
const char* enlist(const std::type_info& kernel);

template <class Kernel>
inline const char* const name_of_kernel = enlist(typeid(Kernel));

/// Throws for a launch that a device would refuse.
void begin_launch(const char* kernel, const Grid& grid, std::size_t argument_bytes, void* stream);

/// Blocks, or the threads of one, in a new order each time.
class Shuffled {
 public:
  explicit Shuffled(Range numbers);
  Shuffled(const Shuffled&) = delete;
  Shuffled& operator=(const Shuffled&) = delete;
  ~Shuffled();

  const int64_t* begin() const { return numbers_.data(); }
  const int64_t* end() const { return numbers_.data() + numbers_.size(); }

 private:
  std::vector<int64_t> numbers_;
};

template <class Kernel>
void launch_grid(const Kernel& kernel, const Grid& grid, void* stream) {
  using Index = typename Kernel::Index;
  begin_launch(name_of_kernel<Kernel>, grid, sizeof(Kernel) + 2 * sizeof(Index), stream);
  for (const int64_t number : Shuffled(grid.blocks)) {
    const auto block = static_cast<Index>(number);
    if constexpr (Sharing<Kernel>) {
      typename Kernel::Shared shared;
      std::memset(&shared, 0xff, sizeof shared);
      for (const int64_t thread : Shuffled({0, block_threads})) kernel.fill(block, thread, shared);
      for (const int64_t thread : Shuffled({0, block_threads})) kernel.drain(block, thread, shared);
    } else {
      for (const int64_t thread : Shuffled(piece(grid.threads, block_threads, number))) {
        kernel(static_cast<Index>(thread));
      }
    }
  }
}

}  // namespace voxlane::cuda
