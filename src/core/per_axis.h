#pragma once

// Options that have one value for all spatial axes, or one for each.

#include <optional>
#include <vector>

#include "core/text.h"
#include "voxlane/boundary.h"

namespace voxlane {

/// Reads them for one axis, and refuses bad ones in the name of an operator.
struct AxisOptions {
  const char* subject;
  int axis;
  int rank;

  /// An empty list stands for `missing`, if there is such a value.
  template <class Value, class List>
  Value value(const char* name, const List& list, std::optional<Value> missing = {}) const {
    const auto count = static_cast<int>(list.size());
    if (count == 0 && missing) return *missing;
    if (count != 1 && count != rank)
      fail(subject, name, " has ", count, " values, expected ", rank == 1 ? "" : "1 or ", rank);
    return list[count == 1 ? 0 : axis];
  }

  /// Of a smoothing filter, which has no use for those that are rules for points.
  Boundary boundary(const std::vector<Boundary>& list) const {
    const auto own = value<Boundary>("boundary", list, Boundary::mirror_edge);
    if (own > Boundary::wrap) {
      fail(subject, "boundary is ", name_of(own),
           ", expected fill, clamp, mirror_centre, mirror_edge or wrap");
    }
    return own;
  }
};

/// For the log and for messages.
template <class List>
std::string names_of(const List& values, std::string_view if_empty = "") {
  std::string names;
  for (const auto value : values) names += text(names.empty() ? "" : ",", name_of(value));
  return names.empty() ? std::string(if_empty) : names;
}

}  // namespace voxlane
