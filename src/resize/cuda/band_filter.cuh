#pragma once

// The sums of a resize, for the kernels that store them and those that compare them.

#include "cuda/volume.cuh"

namespace voxlane::cuda {

struct alignas(8) TapSpan {
  int32_t first;
  int32_t count;
};

/// The taps of the depth or the width.
template <class Real, class Index>
struct AxisTaps {
  const TapSpan* spans;
  /// By tap and then by output, so that neighbouring threads read neighbouring weights. Zeros pad
  /// them to an even count.
  const Real* weights;
  Index outputs;

  VOXLANE_BODY Real weight(Index output, int tap) const {
    return read(weights + tap * outputs + output);
  }
};

/// The target's rows that one thread makes.
inline constexpr int band_rows = 4;

/// The taps of the height. A band lists each source row that any of its own rows reads, with a
/// weight for each of them, which is NaN for those that do not read it.
template <class Real>
struct Bands {
  const TapSpan* spans;
  const int32_t* rows;
  const Pack<Real, band_rows>* weights;
};

/// Makes a band of `Channels` × `Columns` lanes, of which one is 1. It filters each source row
/// along the width and depth once, and adds the result to all the rows that read it. So every mode
/// and both passes go through memory once, with no shared memory.
///
/// With `Taps` not 0, no output has more along the width, and their weights stay in registers. With
/// several columns, each has a tap. All variants add in the same order.
template <class T, class Sum, class I, int Channels, int Columns, int Taps>
struct BandFilter {
  using Index = I;
  using Real = RealFor<T>;
  using Sums = Pack<Sum, Channels * Columns>;

  AxisTaps<Real, Index> depth;
  Bands<Real> height;
  AxisTaps<Real, Index> width;
  /// The empty sum: -0 where a copied element must keep its sign.
  Sum zero;
  const T* source;
  Strides<Index> source_strides;

  struct Column {
    Index start;
    int count;
    Real weights[Taps > 0 ? Taps : 1];

    VOXLANE_BODY bool has(int tap) const { return (Columns > 1 && tap == 0) || tap < count; }
  };

  /// What a band's channels have in common.
  struct Place {
    Index z;
    Index x;
    TapSpan slices;
    TapSpan entries;
    Column columns[Columns];
  };

  VOXLANE_BODY Place place(Index z, Index band, Index x) const {
    Place result{z, x, read(depth.spans + z), read(height.spans + band), {}};
    VOXLANE_UNROLLED for (int lane = 0; lane < Columns; ++lane) {
      Column& column = result.columns[lane];
      const TapSpan span = read(width.spans + x + lane);
      VOXLANE_ASSERT((Taps == 0 || span.count <= Taps) && (Columns == 1 || span.count > 0));
      column.count = span.count;
      column.start = (column.has(0) ? span.first : 0) * source_strides.spatial[2];
      VOXLANE_UNROLLED for (int k = 0; k < Taps; ++k) column.weights[k] = width.weight(x + lane, k);
    }
    return result;
  }

  VOXLANE_BODY std::array<Sums, band_rows> sums_at(Index item, Index channel,
                                                   const Place& at) const {
    std::array<Sums, band_rows> sums;
    VOXLANE_UNROLLED for (int row = 0; row < band_rows; ++row) sums[row] = Sums::of(zero);
    VOXLANE_UNROLLED_BY(1)
    for (int entry = at.entries.first; entry < at.entries.first + at.entries.count; ++entry) {
      const Index y = read(height.rows + entry);
      auto filtered = Sums::of(zero);
      VOXLANE_UNROLLED_BY(Taps == 2 && Columns == 1 ? 2 : 1)
      for (int k = 0; k < at.slices.count; ++k) {
        const Index line = source_strides.at(item, channel, {at.slices.first + k, y, 0});
        add_product(depth.weight(at.z, k), along_width(line, at.x, at.columns), filtered);
      }
      const auto weights = read(height.weights + entry);
      VOXLANE_UNROLLED for (int row = 0; row < band_rows; ++row) {
        if (!std::isnan(weights[row])) add_product(weights[row], filtered, sums[row]);
      }
    }
    return sums;
  }

  VOXLANE_BODY Index offset(const Column& column, int tap) const {
    return column.start + (column.has(tap) ? tap * source_strides.spatial[2] : 0);
  }

  VOXLANE_BODY Sums along_width(Index line, Index x, const Column (&columns)[Columns]) const {
    auto sums = Sums::of(zero);
    if constexpr (Taps == 0) {
      VOXLANE_UNROLLED_BY(Channels == 1 ? 4 : 2) for (int k = 0; k < columns[0].count; ++k) {
        add_product(width.weight(x, k), load<Channels>(source + (line + offset(columns[0], k))),
                    sums);
      }
    } else {
      VOXLANE_UNROLLED for (int lane = 0; lane < Columns; ++lane) {
        const Column& column = columns[lane];
        VOXLANE_UNROLLED for (int k = 0; k < Taps; ++k) {
          // A tap beyond the span is loaded from a safe place, so that no branch comes between the
          // loads. Its 0 × -0 changes no sum, not even a zero's sign.
          const Real value = widen(read(source + (line + offset(column, k))));
          sums[lane] = std::fma(column.weights[k], column.has(k) ? value : -0.0F, sums[lane]);
        }
      }
    }
    return sums;
  }
};

}  // namespace voxlane::cuda
