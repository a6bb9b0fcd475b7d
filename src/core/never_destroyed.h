#pragma once

#include <atomic>
#include <memory>

namespace voxlane {

/// What the lambda `make` returns, made on first use and never destroyed. A local static would not
/// do: a `fork` can leave its lock held, and `exit` destroys it under threads that still use it.
/// Threads that race may each make a value, and all get the same one.
template <class Make>
auto& never_destroyed(const Make& make) {
  using Value = decltype(make());
  static constinit std::atomic<Value*> kept = nullptr;
  Value* current = kept;
  if (current != nullptr) return *current;
  std::unique_ptr<Value> fresh(new Value(make()));
  return kept.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

}  // namespace voxlane
