#pragma once

// An operator lists its kernels from the most special to the most general. Each entry has a
// predicate, `applies`, and the last one's is `always`.

#include <algorithm>

namespace voxlane {

inline constexpr auto always = [](const auto&... /*problem*/) { return true; };

template <class List, class... Problem>
const auto& first_that_applies(const List& kernels, const Problem&... problem) {
  return *std::ranges::find_if(kernels, [&](const auto& k) { return k.applies(problem...); });
}

}  // namespace voxlane
