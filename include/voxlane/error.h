#pragma once

#include <stdexcept>

namespace voxlane {

/// Bad arguments, or bad data met during a run. The message names the operator, the argument, its
/// value and what was expected.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// No memory for a workspace or a table, whose sizes the caller's arguments set.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace voxlane
