#pragma once

// The boundary between the core library, which validates every problem, and the CUDA library, which
// is loaded on first use. Neither links to the other.

#include <array>
#include <memory>
#include <string>

#include "core/arithmetic.h"

namespace voxlane::cuda {

struct Run {
  /// In the order in which the operation declared them.
  std::array<void*, 5> data;
  /// Aligned to a cache line.
  std::byte* workspace;
  void* stream;
};

/// The kernels of one plan. It owns nothing on a device, so it runs on any, and a captured graph
/// may outlive it. Failures are thrown as `std::runtime_error`.
class Program {
 public:
  virtual ~Program() = default;

  virtual int64_t workspace_bytes() const = 0;
  virtual size_t table_bytes() const { return 0; }
  /// The kernel and the index width, for the log.
  virtual std::string choices() const = 0;
  virtual void run(const Run& run) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// The current device, or why there is none.
  virtual std::string device() const = 0;

  /// `problem` is valid and has something to write. It is a struct of its operator's
  /// `cuda/problem.h`, whose `typeid` has the name `type`.
  virtual std::unique_ptr<Program> plan(const char* type, const void* problem) const = 0;
};

/// The CUDA library's one symbol. It returns null for any release but its own.
using Entry = const Backend*(const char* release);
inline constexpr const char* entry_name = "voxlane_cuda_backend";

/// Loads the library. `subject` heads the error if there is none.
const Backend& backend(const char* subject);

}  // namespace voxlane::cuda
