#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <functional>

namespace voxlane::testing {

/// Under a sanitizer, the child of a busy process can inherit a held lock of the sanitizer's own.
/// qemu-user aborts when such a child starts a thread.
#ifdef VOXLANE_FRAGILE_FORK
inline constexpr bool can_fork_beside_threads = false;
#else
inline constexpr bool can_fork_beside_threads = true;
#endif

/// Whether `test` returns true in a forked child, or exits with 0, rather than crash or hang.
inline bool holds_in_a_child(const std::function<bool()>& test) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(200);
    _exit([&]() noexcept { return test(); }() ? 0 : 1);  // NOLINT(bugprone-exception-escape)
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace voxlane::testing
