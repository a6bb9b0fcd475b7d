#pragma once

#include <cstddef>

#include "core/arithmetic.h"
#include "voxlane/executor.h"

namespace voxlane {

/// The workers of one run, each with scratch memory of its own, and the memory that they share.
class Team {
 public:
  Team(Executor& executor, int workers, std::byte* shared, std::byte* scratch,
       int64_t scratch_bytes)
      : executor_(&executor),
        workers_(workers),
        shared_(shared),
        scratch_(scratch),
        scratch_bytes_(scratch_bytes) {}

  std::byte* shared() const { return shared_; }

  /// Calls `work(task, scratch)` for each task in [0, tasks). `work` must not throw.
  template <class Work>
  void for_each(int64_t tasks, const Work& work) const {
    const auto call = [](const void* closure, int64_t task, std::byte* scratch) {
      (*static_cast<const Work*>(closure))(task, scratch);
    };
    distribute(tasks, call, &work);
  }

 private:
  using Call = void (*)(const void* closure, int64_t task, std::byte* scratch);
  void distribute(int64_t tasks, Call call, const void* closure) const;

  Executor* executor_;
  int workers_;
  std::byte* shared_;
  std::byte* scratch_;
  int64_t scratch_bytes_;
};

/// Cuts one block of scratch memory into buffers that each start a cache line.
class ScratchLayout {
 public:
  /// Returns the new buffer's offset.
  int64_t add(int64_t bytes) {
    const int64_t offset = bytes_;
    bytes_ += round_up(bytes, cache_line);
    return offset;
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

template <class T>
T* buffer_at(std::byte* scratch, int64_t offset) {
  return reinterpret_cast<T*>(scratch + offset);
}

}  // namespace voxlane
