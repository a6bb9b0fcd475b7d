#pragma once

#include <cstddef>
#include <memory>

namespace voxlane {

/// The workspace of a run that brought none. Each calling thread keeps its last one, unless it is
/// large, since fresh memory costs a fault per page.
class BorrowedWorkspace {
 public:
  /// `subject` heads the error if there is no memory.
  BorrowedWorkspace(const char* subject, std::size_t bytes);
  BorrowedWorkspace(const BorrowedWorkspace&) = delete;
  BorrowedWorkspace& operator=(const BorrowedWorkspace&) = delete;
  ~BorrowedWorkspace();

  std::byte* data() const { return block_.memory.get(); }

 private:
  struct Block {
    std::unique_ptr<std::byte[]> memory;
    std::size_t bytes = 0;
  };

  /// Null once the thread is ending, as it is for the destructors of statics.
  static Block* spare();

  Block block_;
};

}  // namespace voxlane
