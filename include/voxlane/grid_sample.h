#pragma once

#include <array>

#include "voxlane/mode.h"
#include "voxlane/plan.h"

namespace voxlane {

/// What lies outside the input.
enum class Padding : std::uint8_t {
  zeros,
  border,      ///< The nearest element.
  reflection,  ///< Mirrored at the edge; with `align_corners`, at the last element's centre.
  wrap,        ///< Periodic in the axis's size.
  constant,    ///< `fill`.
};

/// What the grid's values mean.
enum class Coords : std::uint8_t {
  normalized,    ///< -1 and 1 are the ends of the input.
  pixel,         ///< Element indices.
  displacement,  ///< Offsets in elements from each output's own index.
};

/// The order of the grid's last axis.
enum class Indexing : std::uint8_t {
  xy,  ///< x, y, z: the input's last axis first.
  ij,  ///< z, y, x: as the input's axes.
};

std::string_view name_of(Padding padding);
std::string_view name_of(Coords coords);
std::string_view name_of(Indexing indexing);

struct GridSampleOptions {
  Mode mode = Mode::linear;  ///< nearest, linear, cubic, a spline or label.
  Padding padding = Padding::zeros;
  bool align_corners = false;
  Coords coords = Coords::normalized;
  Indexing indexing = Indexing::xy;
  /// The value outside under `Padding::constant`, and of a point that is not finite, though
  /// `border` clamps an infinity. Must be 0 under `Padding::zeros`, and a value of the type for
  /// integer data.
  double fill = 0;
  /// How often to differentiate the result by each of the grid's components, each 0 or more.
  std::array<int, 3> derivative{};
  /// Of a spline: false says that the input is SplineFilter's result already.
  bool prefilter = true;
};

/// Samples `input` (N, C, spatial...) at the points of `grid` (N, points..., rank), which gives
/// (N, C, points...). The rank is 1, 2 or 3, and either batch may be 1. The points have 1 to 3
/// axes, or as displacements, `rank`. A spatial axis has fewer than 2^23 elements (2^30 in
/// float64). The grid may have any float type, and is rounded to the type of the sums as it is
/// read. Pixels and displacements may also be signed integers, uint8 or uint16. The output has the
/// input's type, unless `output` gives another real one.
class GridSample : public Plan {
 public:
  GridSample(const TensorDesc& input, const TensorDesc& grid, const GridSampleOptions& options = {},
             const OutputDesc& output = {}, const Tuning& tuning = {});

  const TensorDesc& output_desc() const;
  void run(const void* input, const void* grid, void* output, const RunContext& context = {}) const;
};

/// One result of a backward plan. A gradient that is not wanted costs nothing, and its pointer is
/// ignored.
struct Gradient {
  bool wanted = true;
  OutputDesc desc{};
};

/// The gradients of GridSample, which overwrite their buffers.
class GridSampleBackward : public Plan {
 public:
  GridSampleBackward(const TensorDesc& grad_output, const TensorDesc& input, const TensorDesc& grid,
                     const GridSampleOptions& options = {}, const Gradient& grad_input = {},
                     const Gradient& grad_grid = {}, const Tuning& tuning = {});

  const TensorDesc& grad_input_desc() const;
  const TensorDesc& grad_grid_desc() const;
  void run(const void* grad_output, const void* input, const void* grid, void* grad_input,
           void* grad_grid, const RunContext& context = {}) const;
};

/// Plans and runs in one call.
void grid_sample(const ConstTensorView& input, const ConstTensorView& grid,
                 const TensorView& output, const GridSampleOptions& options = {},
                 const RunContext& context = {});

void grid_sample_backward(const ConstTensorView& grad_output, const ConstTensorView& input,
                          const ConstTensorView& grid, const std::optional<TensorView>& grad_input,
                          const std::optional<TensorView>& grad_grid,
                          const GridSampleOptions& options = {}, const RunContext& context = {});

}  // namespace voxlane
