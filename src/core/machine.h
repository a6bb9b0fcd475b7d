#pragma once

// What the operating system and the environment say about this process.

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string_view>

namespace voxlane {

/// `VOXLANE_NUM_THREADS`, else `OMP_NUM_THREADS`, else the processors that affinity and quota leave
/// to this process.
int default_thread_count();

/// The first count of an `OMP_NUM_THREADS`, which lists one for each level of nesting. The variable
/// is OpenMP's, so a value that makes no sense here is no error.
std::optional<int> openmp_thread_count(std::string_view setting);

/// The tightest CPU quota, in processors, of the control groups that `membership` lists (in the
/// format of /proc/self/cgroup) under the mount point `root`.
std::optional<int> cgroup_quota(const std::filesystem::path& membership,
                                const std::filesystem::path& root);

std::size_t l2_cache_bytes();

/// The last level is taken to be this many times L2, unless it is known to be less.
inline constexpr std::size_t shared_caches = 64;
std::size_t shared_cache_bytes();

/// Whether `VOXLANE_VERBOSE` asks for a line per run.
bool verbose();

}  // namespace voxlane
