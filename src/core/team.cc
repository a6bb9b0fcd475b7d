#include "core/team.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>

namespace voxlane {
namespace {

/// Each worker starts on its own queue of consecutive tasks, and joins the others when it has run
/// out. Tasks that are handed out in turn instead would have two threads fault in, and zero, the
/// same huge page.
class Queues {
 public:
  Queues(const Tasks& tasks, int workers)
      : tasks_(tasks), count_(tasks.count() > 0 ? std::min(workers, max_queues) : 0) {
    for (int i = 0; i < count_; ++i) {
      const Range range = share(tasks.count(), count_, i);
      queues_[i].next.store(range.begin, std::memory_order_relaxed);
      queues_[i].end = range.end;
    }
  }

  void drain(int worker, std::byte* scratch) {
    for (int i = 0; i < count_; ++i) {
      Queue& queue = queues_[(worker + i) % count_];
      for (int64_t task = 0;
           (task = queue.next.fetch_add(1, std::memory_order_relaxed)) < queue.end;) {
        tasks_.run(task, scratch);
      }
    }
  }

 private:
  static constexpr int max_queues = 64;
  struct alignas(cache_line) Queue {
    std::atomic<int64_t> next;
    int64_t end;
  };

  std::array<Queue, max_queues> queues_;
  const Tasks& tasks_;
  int count_;
};

/// Gives a worker its caller's rounding and flush-to-zero modes, on which the bits depend.
class BorrowedFloatModes {
 public:
  explicit BorrowedFloatModes(const std::fenv_t& modes) {
    std::fegetenv(&own_);
    std::fesetenv(&modes);
  }
  BorrowedFloatModes(const BorrowedFloatModes&) = delete;
  BorrowedFloatModes& operator=(const BorrowedFloatModes&) = delete;
  ~BorrowedFloatModes() { std::fesetenv(&own_); }

 private:
  std::fenv_t own_{};
};

}  // namespace

void Team::run(const Tasks& coarse, const Tasks& fine) const {
  int workers = static_cast<int>(std::min<int64_t>(workers_, coarse.count() + fine.count()));
  if (workers > 1) workers = std::min(workers, executor_->concurrency());
  if (workers <= 1) {
    for (const Tasks* tasks : {&coarse, &fine}) {
      for (int64_t task = 0; task < tasks->count(); ++task) tasks->run(task, scratch_);
    }
    return;
  }

  std::array<Queues, 2> stages{Queues(coarse, workers), Queues(fine, workers)};
  std::fenv_t modes{};
  std::fegetenv(&modes);
  auto work = [&](int worker) {
    const BorrowedFloatModes borrowed(modes);
    for (Queues& stage : stages) stage.drain(worker, scratch_ + worker * scratch_bytes_);
  };
  executor_->run(
      workers, [](void* job, int worker) { (*static_cast<decltype(work)*>(job))(worker); }, &work);
}

}  // namespace voxlane
