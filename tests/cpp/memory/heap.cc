#include "memory/heap.h"

#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <new>

namespace voxlane::testing::heap {
namespace {

std::atomic<std::int64_t> count = 0;
std::atomic<std::int64_t> in_use = 0;
thread_local Interruption* pending = nullptr;

void* allocate(std::size_t bytes) {
  if (pending != nullptr) pending->before_allocation();
  // So that a request for too much fails whatever the system's policy on overcommitting.
  void* memory = bytes < std::size_t{1} << 32 ? std::malloc(bytes) : nullptr;
  if (memory == nullptr) throw std::bad_alloc();
  ++count;
  in_use += malloc_usable_size(memory);
  return memory;
}

void* try_to_allocate(std::size_t bytes) noexcept {
  try {
    return allocate(bytes);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void release(void* memory) noexcept {
  in_use -= malloc_usable_size(memory);
  std::free(memory);
}

}  // namespace

std::int64_t allocations() { return count; }
std::int64_t bytes_in_use() { return in_use; }

Interruption::Interruption(int skipped, std::function<void()> action)
    : skipped_(skipped), action_(std::move(action)) {
  pending = this;
}

Interruption::~Interruption() { pending = nullptr; }

void Interruption::before_allocation() {
  if (skipped_-- == 0) action_();
}

}  // namespace voxlane::testing::heap

using namespace voxlane::testing::heap;

// A sanitizer has its own of each form that is not replaced.
void* operator new(std::size_t bytes) { return allocate(bytes); }
void* operator new[](std::size_t bytes) { return allocate(bytes); }
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return try_to_allocate(bytes);
}
void* operator new[](std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return try_to_allocate(bytes);
}
void operator delete(void* memory) noexcept { release(memory); }
void operator delete[](void* memory) noexcept { release(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { release(memory); }
void operator delete[](void* memory, std::size_t /*bytes*/) noexcept { release(memory); }
