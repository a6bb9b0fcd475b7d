#pragma once

#include <cstdint>

namespace voxlane::simd {

/// While it lives, this thread's arithmetic gives 0 in place of a denormal, on which many
/// processors spend over a hundred cycles. The compiler may move inlined arithmetic past it, but
/// not a call.
class FlushDenormals {
 public:
  explicit FlushDenormals(bool wanted) : before_(modes()), wanted_(wanted) {
    if (wanted_) set_modes(before_ | flush);
  }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() {
    if (wanted_) set_modes(before_);
  }

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t flush = 1 << 15;
  static std::uint64_t modes() { return __builtin_ia32_stmxcsr(); }
  static void set_modes(std::uint64_t modes) { __builtin_ia32_ldmxcsr(modes); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t flush = 1 << 24;
  static std::uint64_t modes() {
    std::uint64_t modes = 0;
    asm volatile("mrs %0, fpcr" : "=r"(modes));
    return modes;
  }
  static void set_modes(std::uint64_t modes) {
    asm volatile("msr fpcr, %0" ::"r"(modes) : "memory");
  }
#else
  static constexpr std::uint64_t flush = 0;
  static std::uint64_t modes() { return 0; }
  static void set_modes(std::uint64_t /*modes*/) {}
#endif

  std::uint64_t before_;
  bool wanted_;
};

}  // namespace voxlane::simd
