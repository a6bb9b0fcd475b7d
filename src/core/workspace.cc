#include "core/workspace.h"

#include <utility>

#include "core/text.h"
#include "voxlane/plan.h"

namespace voxlane {

BorrowedWorkspace::Block* BorrowedWorkspace::spare() {
  thread_local bool destroyed = false;
  struct Spare : Block {
    ~Spare() { destroyed = true; }
  };
  if (destroyed) return nullptr;
  thread_local Spare block;
  return &block;
}

// Taken out rather than shared: an executor may start another run on this thread meanwhile.
BorrowedWorkspace::BorrowedWorkspace(const char* subject, std::size_t bytes) {
  if (bytes == 0) return;
  if (Block* kept = spare(); kept != nullptr && kept->bytes >= bytes) {
    block_ = std::exchange(*kept, {});
    return;
  }
  block_.memory.reset(new (std::nothrow) std::byte[bytes]);
  if (!block_.memory) {
    throw OutOfMemory(text(subject, ": no memory for a workspace of ", bytes, " bytes"));
  }
  block_.bytes = bytes;
  advise_huge_pages(data(), bytes);
}

BorrowedWorkspace::~BorrowedWorkspace() {
  // A float32 copy of a scan of 256^3, and the scratch memory of many threads.
  constexpr std::size_t most_kept = 96 << 20;
  if (block_.bytes == 0 || block_.bytes > most_kept) return;
  if (Block* kept = spare()) *kept = std::move(block_);
}

}  // namespace voxlane
