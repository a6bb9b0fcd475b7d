#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace voxlane {

/// Instruction sets, weakest first. `fallback` is SSSE3 on x86 and portable C++ elsewhere.
enum class Isa : std::uint8_t { fallback, neon, avx2, avx512 };

std::string_view name_of(Isa isa);

/// The sets that this build holds, this processor runs and `VOXLANE_ISA` allows, weakest first.
/// Plans use the last one.
const std::vector<Isa>& available_isas();

}  // namespace voxlane
