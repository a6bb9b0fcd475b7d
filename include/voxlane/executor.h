#pragma once

#include <atomic>

namespace voxlane {

/// The threads that a run may use. Implement it to lend voxlane a pool of your own.
class Executor {
 public:
  using Job = void (*)(void* context, int index);

  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  /// How many jobs can usefully run at once, the calling thread included.
  virtual int concurrency() const = 0;

  /// Calls `job(context, i)` once for each i in [0, count), in any order and on any threads, and
  /// returns when all have returned. Jobs never throw and never wait for each other.
  virtual void run(int count, Job job, void* context) = 0;
};

/// Threads that start on first use and sleep when idle. Any number of threads may call `run` at
/// once; a call from inside a job runs inline. The child of a `fork` gets new threads.
class ThreadPool final : public Executor {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool() override;

  /// Takes effect from the next run. `threads` counts the caller and lies in [1, max_threads].
  void resize(int threads);
  int size() const { return threads_; }

  int concurrency() const override;
  void run(int count, Job job, void* context) override;

 private:
  class Crew;
  Crew& crew();

  std::atomic<int> threads_ = 1;
  std::atomic<Crew*> crew_ = nullptr;
};

inline constexpr int max_threads = 1024;

/// The pool of runs that name no executor. It starts with `VOXLANE_NUM_THREADS` threads, or else
/// `OMP_NUM_THREADS`, or else as many as the process's CPU affinity and cgroup quota allow.
Executor& default_executor();
void set_num_threads(int threads);
int get_num_threads();

}  // namespace voxlane
