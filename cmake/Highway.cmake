# Provides hwy::hwy: the system's Highway, or else a pinned release.
find_package(hwy 1.0.3 CONFIG QUIET)
if(hwy_FOUND)
  return()
endif()

message(STATUS "No system Highway (libhwy-dev): fetching it")
include(FetchContent)
FetchContent_Declare(highway
  GIT_REPOSITORY https://github.com/google/highway.git
  GIT_TAG 1.4.0
  GIT_SHALLOW ON
  SOURCE_SUBDIR headers-only)  # No such folder, so Highway's own build stays out of ours.
FetchContent_MakeAvailable(highway)

add_library(hwy::hwy INTERFACE IMPORTED)
target_include_directories(hwy::hwy INTERFACE "${highway_SOURCE_DIR}")
