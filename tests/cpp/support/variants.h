#pragma once

// For tests that spell out their numbers: one small problem, put before each kernel.

#include "support/trials.h"

namespace voxlane::testing {

using Numbers = std::vector<double>;

inline constexpr std::array sampling_modes{Mode::nearest, Mode::linear, Mode::cubic};
inline constexpr std::array paddings{Padding::zeros, Padding::border, Padding::reflection,
                                     Padding::wrap, Padding::constant};

struct Sampled {
  /// Whether every number is zero.
  bool is_nothing() const;
  friend bool operator==(const Sampled&, const Sampled&) = default;

  Numbers output;
  Numbers grad_input;
  Numbers grad_grid;
};

/// Forward and backward. `grad_output` repeats.
Sampled run_sampling(const Tensor& x, const Tensor& grid, const GridSampleOptions& options,
                     const Tuning& tuning, const Numbers& grad_output = {1});

/// What decides the kernel, beside the options.
struct Variant {
  /// A batch of one, whose values repeat in row-major order.
  Tensor tensor(const Dims& spatial, const Numbers& values) const;
  /// Each channel, and in 3D each of four slices, is the same image.
  Tensor image(int64_t height, int64_t width, const Numbers& values) const;
  /// These (x, y), with z = 0 in 3D, repeated to fill some vectors and part of another.
  Tensor grid(const Numbers& points) const;

  int rank;
  DType dtype;
  int64_t channels;
  Layout layout;
  Tuning tuning;
};

/// In 2D and 3D, with each float type, few and many channels, both layouts and each instruction
/// set.
void for_each_variant(const std::function<void(const Variant&)>& test);

}  // namespace voxlane::testing
