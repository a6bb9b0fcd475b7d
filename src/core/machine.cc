#include "core/machine.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <thread>

#include "core/arithmetic.h"
#include "core/never_destroyed.h"
#include "core/text.h"
#include "voxlane/plan.h"

namespace voxlane {
namespace {

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

int allowed_processors() {
#ifdef __linux__
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

std::optional<int> quota_of(const std::filesystem::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  // Version 2, then version 1. No limit is "max" in one and -1 in the other.
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(ceil_div(quota, period), max_threads));
}

/// What this build holds and this processor runs, weakest first. The compiler's own detection keeps
/// Highway a header-only dependency.
std::vector<Isa> runnable_isas() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("ssse3")) return {};
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    return {Isa::fallback};
  }
#ifndef VOXLANE_WITHOUT_AVX512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
    return {Isa::fallback, Isa::avx2, Isa::avx512};
  }
#endif
  return {Isa::fallback, Isa::avx2};
#elif defined(__ARM_NEON)
  return {Isa::neon};
#else
  return {Isa::fallback};
#endif
}

Isa isa_cap() {
  const std::string_view name = environment("VOXLANE_ISA");
  if (name.empty()) return Isa::avx512;
  for (const Isa isa : {Isa::fallback, Isa::neon, Isa::avx2, Isa::avx512}) {
    if (name == name_of(isa)) return isa;
  }
  fail("voxlane", "VOXLANE_ISA is '", name, "', expected fallback, neon, avx2 or avx512");
}

}  // namespace

std::optional<int> cgroup_quota(const std::filesystem::path& membership,
                                const std::filesystem::path& root) {
  std::optional<int> tightest;
  std::ifstream lines(membership);
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    if (!controllers.empty() && text(',', controllers, ',').find(",cpu,") == std::string::npos) {
      continue;
    }
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      if (const auto quota = quota_of(root / controllers / group)) {
        tightest = std::min(*quota, tightest.value_or(*quota));
      }
      if (group.empty()) break;
    }
  }
  return tightest;
}

std::optional<int> openmp_thread_count(std::string_view setting) {
  std::istringstream outermost(std::string(setting.substr(0, setting.find(','))));
  int64_t threads = 0;
  char rest = 0;
  if (!(outermost >> threads) || threads < 1 || outermost >> rest) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(threads, max_threads));
}

int default_thread_count() {
  const std::string_view asked = environment("VOXLANE_NUM_THREADS");
  if (asked.empty()) {
    if (const auto threads = openmp_thread_count(environment("OMP_NUM_THREADS"))) return *threads;
    const int quota = cgroup_quota("/proc/self/cgroup", "/sys/fs/cgroup").value_or(max_threads);
    return std::clamp(allowed_processors(), 1, quota);
  }
  int threads = 0;
  const char* end = asked.data() + asked.size();
  if (std::from_chars(asked.data(), end, threads).ptr != end || threads < 1 ||
      threads > max_threads) {
    fail("voxlane", "VOXLANE_NUM_THREADS is '", asked, "', expected 1 to ", max_threads);
  }
  return threads;
}

size_t l2_cache_bytes() {
  return never_destroyed([] {
    int64_t reported = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    // Where it is very large, several cores share it.
    return reported > 0 ? std::clamp<size_t>(reported, 256 << 10, 2 << 20) : 512 << 10;
  });
}

size_t shared_cache_bytes() {
  return never_destroyed([] {
    // On AMD, sysconf adds up the caches of a whole socket, of which a core reaches only one.
    size_t kibibytes = 0;
    std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kibibytes;
    const size_t most = shared_caches * l2_cache_bytes();
    return kibibytes > 0 ? std::min(kibibytes << 10, most) : most;
  });
}

bool verbose() {
  return never_destroyed([] {
    const std::string_view value = environment("VOXLANE_VERBOSE");
    return !value.empty() && value != "0";
  });
}

void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  // Only twice the size of a huge page is sure to hold an aligned one.
  constexpr size_t huge_page = 2 << 20;
  if (bytes < 2 * huge_page) return;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t lead = -reinterpret_cast<std::uintptr_t>(data) % page;
  madvise(static_cast<std::byte*>(data) + lead, (bytes - lead) / page * page, MADV_HUGEPAGE);
#endif
}

std::string_view name_of(Isa isa) {
  return name_in(std::array{"fallback", "neon", "avx2", "avx512"}, isa);
}

const std::vector<Isa>& available_isas() {
  return never_destroyed([] {
    std::vector<Isa> isas = runnable_isas();
    if (isas.empty()) fail("voxlane", "this processor lacks SSSE3, the least that it needs");
    const Isa cap = std::max(isa_cap(), isas.front());
    std::erase_if(isas, [cap](Isa isa) { return isa > cap; });
    return isas;
  });
}

}  // namespace voxlane
