#pragma once

// Where the points come from. Only this file knows their units, their order of axes and
// `align_corners`.

#include <algorithm>
#include <limits>

#include "core/arithmetic.h"
#include "voxlane/grid_sample.h"
#include "voxlane/mapped_sample.h"

namespace voxlane::sampling {

inline constexpr int max_axes = 3;

/// A PointMap is the general case. The others are those of its cases that need no float64.
enum class Source : std::uint8_t {
  grid,
  displacement,  ///< Added to each point's own index.
  theta,         ///< A matrix for each batch item.
  map,
};

/// The position in elements is fma((value + shift) * before, after, offset). The scale stands in
/// `after` where PyTorch fuses it and in `before` where it does not, so that ties fall its way.
struct Units {
  double shift = 0;
  double before = 1;
  double after = 1;
  double offset = 0;

  constexpr double rate() const { return before * after; }
};

constexpr double centre(int64_t size) { return static_cast<double>(size - 1) / 2; }

/// Keeps the products of a finite entry of a matrix finite, so that its points are merely far away.
constexpr double bounded(double entry, double scaled) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return -infinity < entry && entry < infinity ? std::clamp(scaled, -0x1p100, 0x1p100) : entry;
}

struct Points {
  Source source = Source::grid;
  /// Of a grid. The other sources give elements.
  bool normalized = false;
  bool align_corners = false;
  Indexing indexing = Indexing::xy;
  /// Whether theta takes indices to indices, rather than normalized coordinates.
  bool theta_in_pixels = false;

  static constexpr Points of_grid(const GridSampleOptions& options) {
    return {options.coords == Coords::displacement ? Source::displacement : Source::grid,
            options.coords == Coords::normalized, options.align_corners, options.indexing};
  }

  /// Which of a point's components moves along an axis.
  constexpr int component(int axis, int rank) const {
    return indexing == Indexing::ij ? axis : rank - 1 - axis;
  }

  /// The elements between normalized coordinates 0 and 1.
  constexpr double half_span(int64_t size) const {
    return static_cast<double>(align_corners ? size - 1 : size) / 2;
  }

  /// The elements between theta's coordinates 0 and 1.
  constexpr double affine_unit(int64_t size) const { return theta_in_pixels ? 1 : half_span(size); }

  /// The input elements per output element that a 1 in theta stands for.
  constexpr double affine_rate(int64_t input_size, int64_t output_size) const {
    return affine_unit(input_size) / std::max(affine_unit(output_size), 0.5);
  }

  /// The index at which theta's coordinate is 0.
  constexpr double affine_origin(int64_t size) const { return theta_in_pixels ? 0 : centre(size); }

  /// Kernels count outputs from their centre. This is what a factor of that count adds to the
  /// start, and so also what the start's gradient adds to the factor's.
  constexpr double affine_lever(double factor, int64_t output_size) const {
    return theta_in_pixels ? factor * centre(output_size) : 0;
  }

  constexpr Units units(int rank, int64_t size) const {
    if (!normalized) return {};
    Units result{.shift = 1, .offset = align_corners ? 0 : -0.5};
    (rank == 2 ? result.after : result.before) = half_span(size);
    return result;
  }

  constexpr Boundary boundary(Padding padding) const {
    switch (padding) {
      case Padding::border: return Boundary::clamp;
      case Padding::reflection:
        return align_corners ? Boundary::mirror_centre : Boundary::mirror_edge;
      case Padding::wrap: return Boundary::wrap;
      default: return Boundary::fill;
    }
  }
};

}  // namespace voxlane::sampling
