#pragma once

#include <nanobind/nanobind.h>

namespace voxlane::python {

/// Defines `Replayer`, which wraps a Python function that checks its arguments and runs one plan
/// on them. For small tensors, the checks and the planning take far longer than the run. So a call
/// with the layouts and options of an earlier one runs that call's plan, and skips the function.
void define_replayer(nanobind::module_& module);

}  // namespace voxlane::python
