#pragma once

#include "core/operation.h"
#include "voxlane/window.h"

namespace voxlane {

/// What an Operation behind a WindowPlan also is.
class Windowed {
 public:
  Windowed() = default;
  Windowed(const Windowed&) = delete;
  Windowed& operator=(const Windowed&) = delete;
  virtual ~Windowed() = default;

  virtual void run_window(const void* input, void* output, const RunContext& context) const = 0;

  const Window& source() const { return source_; }
  const TensorDesc& source_desc() const { return source_desc_; }
  const TensorDesc& window_desc() const { return window_desc_; }

 protected:
  /// Checks that `window` lies in `whole`, the operator's output.
  void set_window(const char* subject, const TensorDesc& whole, const Window& window);
  void set_source(const TensorDesc& whole, std::span<const Range> ranges);

 private:
  Window source_;
  TensorDesc source_desc_;
  TensorDesc window_desc_;
};

}  // namespace voxlane
