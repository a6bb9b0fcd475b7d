#pragma once

// The program's own `operator new`, which a test can watch and interrupt. The library has no other
// source of memory.

#include <cstdint>
#include <functional>

namespace voxlane::testing::heap {

/// In all threads.
std::int64_t allocations();
std::int64_t bytes_in_use();

/// While it lives, calls `action` before one allocation of this thread: the first, if `skipped` is
/// 0. To fail the allocation, throw.
class Interruption {
 public:
  Interruption(int skipped, std::function<void()> action);
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  bool happened() const { return skipped_ < 0; }
  void before_allocation();

 private:
  int skipped_;
  std::function<void()> action_;
};

}  // namespace voxlane::testing::heap
