#pragma once

#include <cassert>

/// What a kernel assumes of its plan. Debug and sanitizer builds check it. Unlike `assert`, it
/// counts as a use of its variables in a release build.
#ifdef NDEBUG
#define VOXLANE_ASSERT(...) static_cast<void>(false && (__VA_ARGS__))
#else
#define VOXLANE_ASSERT(...) assert((__VA_ARGS__))
#endif
