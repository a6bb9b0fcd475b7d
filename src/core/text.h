#pragma once

#include <algorithm>
#include <array>
#include <locale>
#include <sstream>
#include <string>
#include <string_view>

#include "voxlane/error.h"

namespace voxlane {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << std::boolalpha;
  out.precision(15);
  (out << ... << parts);
  return std::move(out).str();
}

/// Throws "subject: parts...", where the subject is an operator or a setting.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view subject, const Parts&... parts) {
  throw Error(text(subject, ": ", parts...));
}

inline constexpr std::string_view invalid_name = "(invalid)";

/// `names` follows the order of the enumerators.
template <class Enum, std::size_t Count>
std::string_view name_in(const std::array<const char*, Count>& names, Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < Count ? names[index] : invalid_name;
}

}  // namespace voxlane
