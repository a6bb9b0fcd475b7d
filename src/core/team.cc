#include "core/team.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>

namespace voxlane {
namespace {

/// Consecutive tasks, which one worker starts on and others join when they have run out. Tasks that
/// are handed out in turn instead would have two threads fault in, and zero, the same huge page.
struct alignas(cache_line) Queue {
  std::atomic<int64_t> next;
  int64_t end;
};

constexpr int max_queues = 64;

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

void Team::distribute(int64_t tasks, Call call, const void* closure) const {
  int workers = static_cast<int>(std::min<int64_t>(workers_, tasks));
  if (workers > 1) workers = std::min(workers, executor_->concurrency());
  if (workers <= 1) {
    for (int64_t task = 0; task < tasks; ++task) call(closure, task, scratch_);
    return;
  }

  std::array<Queue, max_queues> queues;
  const int queue_count = std::min(workers, max_queues);
  for (int i = 0; i < queue_count; ++i) {
    const Range range = share(tasks, queue_count, i);
    queues[i].next.store(range.begin, std::memory_order_relaxed);
    queues[i].end = range.end;
  }
  std::fenv_t modes{};
  std::fegetenv(&modes);

  auto work = [&](int worker) {
    const BorrowedFloatModes borrowed(modes);
    for (int i = 0; i < queue_count; ++i) {
      Queue& queue = queues[(worker + i) % queue_count];
      for (int64_t task = 0;
           (task = queue.next.fetch_add(1, std::memory_order_relaxed)) < queue.end;) {
        call(closure, task, scratch_ + worker * scratch_bytes_);
      }
    }
  };
  executor_->run(
      workers, [](void* job, int worker) { (*static_cast<decltype(work)*>(job))(worker); }, &work);
}

}  // namespace voxlane
