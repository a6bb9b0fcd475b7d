#pragma once

#include <cstddef>

#include "core/arithmetic.h"
#include "voxlane/executor.h"

namespace voxlane {

/// Calls of `work(task, scratch)` for each task in [0, count). `work` must not throw, and must
/// outlive this.
class Tasks {
 public:
  /// None.
  Tasks() = default;
  template <class Work>
  Tasks(int64_t count, const Work& work)
      : count_(count),
        work_(&work),
        call_([](const void* erased, int64_t task, std::byte* scratch) {
          (*static_cast<const Work*>(erased))(task, scratch);
        }) {}

  int64_t count() const { return count_; }
  void run(int64_t task, std::byte* scratch) const { call_(work_, task, scratch); }

 private:
  int64_t count_ = 0;
  const void* work_ = nullptr;
  void (*call_)(const void* work, int64_t task, std::byte* scratch) = nullptr;
};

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

  /// At most `workers` of these, whose shared memory starts `offset` bytes on.
  Team nested(int workers, int64_t offset) const {
    return {*executor_, workers < workers_ ? workers : workers_, shared_ + offset, scratch_,
            scratch_bytes_};
  }

  template <class Work>
  void for_each(int64_t tasks, const Work& work) const {
    run({}, {tasks, work});
  }

  /// A worker that finds no `coarse` task left goes on to the `fine` ones without waiting for the
  /// others, so these even out what those left uneven.
  void run(const Tasks& coarse, const Tasks& fine) const;

 private:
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
