#include "grid_sample/kernel_list.h"

#include "core/kernel_list.h"
#include "grid_sample/packing.h"

namespace voxlane::sampling {
namespace {

/// The gradients have kernels of their own only for floats.
bool converts_taps(const Problem& p) {
  return p.real != real_for(p.dtype) || (p.is_backward && !is_float(p.dtype));
}

/// Rows of 5 or 6 taps are compiled only for what splines mostly do: to blend their coefficients.
bool reads_patches(const Problem& p) {
  const int taps = p.filter.taps;
  const bool compiled = fits_one_load(taps) || (taps > 4 && p.dtype == p.real && !p.is_backward);
  return p.filter.blends() && compiled && p.has_patches() && !p.wide && p.strides[p.rank - 1] == 1;
}

bool reads_interleaved(const Problem& p) {
  return p.filter.blends() && fits_one_load(p.filter.taps) && !p.is_backward && p.has_patches() &&
         !p.wide && p.channel_stride == 1 && p.strides[p.rank - 1] == p.channels;
}

constexpr std::array<Kernel, 8> kernels{{
    {"votes", [](const Problem& p) { return p.votes; }, Reading::taps, vote},
    {"converted", converts_taps, Reading::taps, blend_converted},
    {"copies", [](const Problem& p) { return !p.filter.blends() && p.output.dtype == p.dtype; },
     Reading::copies, copy_nearest},
    {"channels",
     [](const Problem& p) { return p.channel_stride == 1 && p.channels >= min_channel_lanes; },
     Reading::channels, blend},
    {"packed", Packing::pays, Reading::packed, blend},
    {"patches", reads_patches, Reading::patches, blend},
    {"interleaved", reads_interleaved, Reading::interleaved, blend},
    {"taps", always, Reading::taps, blend},
}};

}  // namespace

const Kernel& choose_kernel(const Problem& problem) { return first_that_applies(kernels, problem); }

}  // namespace voxlane::sampling
