#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "core/machine.h"
#include "core/never_destroyed.h"
#include "core/text.h"
#include "voxlane/executor.h"

namespace voxlane {
namespace {

thread_local bool inside_job = false;

/// Counts the forks between the first process and this one.
constinit std::atomic<int> fork_depth = 0;
[[maybe_unused]] const int counting_forks = pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });

int checked_threads(const char* subject, int threads) {
  if (threads < 1 || threads > max_threads) {
    fail(subject, "threads is ", threads, ", expected 1 to ", max_threads);
  }
  return threads;
}

/// Waking a sleeper takes as long as a small kernel, so a thread looks for a moment first.
template <class Condition>
void spin_briefly(Condition ready) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  while (!ready() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

}  // namespace

/// The threads of one process, and the batches of jobs that wait for them.
class ThreadPool::Crew {
 public:
  Crew() = default;
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    work_arrived_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  bool belongs_to_this_process() const { return fork_depth_ == fork_depth; }

  void run(int count, Job job, void* context, int helpers) {
    Batch batch{.job = job, .context = context, .unclaimed = count, .unfinished = count};
    std::unique_lock lock(mutex_);
    start_threads(helpers);
    batch.next = waiting_.exchange(&batch);
    for (int i = 0; i < helpers; ++i) work_arrived_.notify_one();
    while (batch.unclaimed > 0) run_one(batch, lock);

    const auto finished = [&] { return batch.unfinished == 0; };
    lock.unlock();
    spin_briefly(finished);
    lock.lock();
    batch_finished_.wait(lock, finished);
  }

 private:
  /// Lives on its caller's stack, so a run allocates nothing.
  struct Batch {
    Job job;
    void* context;
    int unclaimed;
    std::atomic<int> unfinished;
    Batch* next = nullptr;
  };

  void start_threads(int helpers) {
    try {
      while (std::ssize(threads_) < helpers) threads_.emplace_back([this] { serve(); });
    } catch (const std::exception&) {
      // Out of threads or memory. The caller does whatever the threads that we have leave over.
    }
  }

  void serve() {
    const auto called = [this] { return waiting_ != nullptr || stopping_; };
    for (;;) {
      spin_briefly(called);
      std::unique_lock lock(mutex_);
      work_arrived_.wait(lock, called);
      if (stopping_) return;
      run_one(*waiting_, lock);
    }
  }

  void run_one(Batch& batch, std::unique_lock<std::mutex>& lock) {
    const int index = --batch.unclaimed;
    if (index == 0) withdraw(batch);
    lock.unlock();
    inside_job = true;
    batch.job(batch.context, index);
    inside_job = false;
    lock.lock();
    if (--batch.unfinished == 0) batch_finished_.notify_all();
  }

  void withdraw(const Batch& batch) {
    Batch* before = waiting_;
    if (before == &batch) {
      waiting_ = batch.next;
      return;
    }
    while (before->next != &batch) before = before->next;
    before->next = batch.next;
  }

  const int fork_depth_ = fork_depth;
  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable batch_finished_;
  std::vector<std::thread> threads_;
  // Written under the mutex; atomic for those who spin.
  std::atomic<Batch*> waiting_ = nullptr;
  std::atomic<bool> stopping_ = false;
};

ThreadPool::ThreadPool(int threads) { resize(threads); }

ThreadPool::~ThreadPool() {
  const Crew* crew = crew_;
  if (crew != nullptr && crew->belongs_to_this_process()) delete crew;
}

void ThreadPool::resize(int threads) { threads_ = checked_threads("ThreadPool", threads); }

int ThreadPool::concurrency() const { return inside_job ? 1 : threads_.load(); }

// A parent's crew is abandoned, not destroyed: its threads are gone and its mutex may be held.
ThreadPool::Crew& ThreadPool::crew() {
  Crew* current = crew_;
  if (current != nullptr && current->belongs_to_this_process()) return *current;
  auto fresh = std::make_unique<Crew>();
  return crew_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

void ThreadPool::run(int count, Job job, void* context) {
  const int helpers = std::min(count, concurrency()) - 1;
  if (helpers > 0) return crew().run(count, job, context, helpers);
  for (int index = 0; index < count; ++index) job(context, index);
}

namespace {

ThreadPool& default_pool() {
  return never_destroyed([] { return ThreadPool(default_thread_count()); });
}

}  // namespace

Executor& default_executor() { return default_pool(); }
void set_num_threads(int threads) {
  default_pool().resize(checked_threads("set_num_threads", threads));
}
int get_num_threads() { return default_pool().size(); }

}  // namespace voxlane
