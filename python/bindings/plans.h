#pragma once

#include "host.h"

namespace voxlane::python {

/// Gives Host a method for each plan.
void define_plans(nb::module_& module, nb::class_<Host>& host);

}  // namespace voxlane::python
