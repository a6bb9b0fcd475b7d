#pragma once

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

/// A thread makes a band of `Channels` × `Columns` lanes, of which one is 1. It filters each source
/// row along the width and depth once, and adds the result to all the rows that read it. So every
/// mode and both passes go through memory once, with no shared memory.
///
/// With `Taps` not 0, no output has more along the width, and their weights stay in registers. All
/// variants add in the same order.
template <class T, class Sum, class I, int Channels, int Columns, int Taps>
struct Blend {
  using Index = I;
  using Real = RealFor<T>;
  using Sums = Pack<Sum, Channels * Columns>;

  Sites<Index> sites;
  AxisTaps<Real, Index> depth;
  Bands<Real> height;
  AxisTaps<Real, Index> width;
  Index target_rows;
  /// The empty sum: -0 where a copied element must keep its sign.
  Sum zero;
  const T* source;
  Strides<Index> source_strides;
  T* target;
  Strides<Index> target_strides;

  struct Column {
    TapSpan span;
    Real weights[Taps > 0 ? Taps : 1];
    Index offsets[Taps > 0 ? Taps : 1];
  };

  VOXLANE_BODY Index offset(const Column& column, int tap) const {
    return (tap < column.span.count ? column.span.first + tap : 0) * source_strides.spatial[2];
  }

  VOXLANE_BODY void operator()(Index thread) const {
    const auto [item, outer, z, band, pack, inner] = sites[thread];
    const Index channel = (outer + inner) * Channels;
    const Index x = pack * Columns;
    Column columns[Columns];
    VOXLANE_UNROLLED for (int lane = 0; lane < Columns; ++lane) {
      columns[lane].span = read(width.spans + x + lane);
      VOXLANE_ASSERT(Taps == 0 || columns[lane].span.count <= Taps);
      VOXLANE_UNROLLED for (int k = 0; k < Taps; ++k) {
        columns[lane].weights[k] = width.weight(x + lane, k);
        columns[lane].offsets[k] = offset(columns[lane], k);
      }
    }
    const TapSpan slices = read(depth.spans + z);
    const TapSpan entries = read(height.spans + band);

    Sums sums[band_rows];
    // NOLINTNEXTLINE(modernize-loop-convert): by row, like the other loops over the band.
    VOXLANE_UNROLLED for (int row = 0; row < band_rows; ++row) sums[row] = Sums::of(zero);
    VOXLANE_UNROLLED_BY(1) for (int entry = 0; entry < entries.count; ++entry) {
      const Index y = read(height.rows + entries.first + entry);
      auto filtered = Sums::of(zero);
      VOXLANE_UNROLLED_BY(Taps == 2 && Columns == 1 ? 2 : 1)
      for (int k = 0; k < slices.count; ++k) {
        const Index line = source_strides.at(item, channel, {slices.first + k, y, 0});
        add_product(depth.weight(z, k), along_width(line, x, columns), filtered);
      }
      const auto weights = read(height.weights + entries.first + entry);
      VOXLANE_UNROLLED for (int row = 0; row < band_rows; ++row) {
        if (!std::isnan(weights[row])) add_product(weights[row], filtered, sums[row]);
      }
    }
    VOXLANE_UNROLLED for (int row = 0; row < band_rows; ++row) {
      const Index y = band * band_rows + row;
      if (y < target_rows) store(sums[row], target + target_strides.at(item, channel, {z, y, x}));
    }
  }

  VOXLANE_BODY Sums along_width(Index line, Index x, const Column (&columns)[Columns]) const {
    auto sums = Sums::of(zero);
    if constexpr (Taps == 0) {
      VOXLANE_UNROLLED_BY(4) for (int k = 0; k < columns[0].span.count; ++k) {
        add_product(width.weight(x, k), load<Channels>(source + (line + offset(columns[0], k))),
                    sums);
      }
    } else {
      VOXLANE_UNROLLED for (int lane = 0; lane < Columns; ++lane) {
        const Column& column = columns[lane];
        VOXLANE_UNROLLED for (int k = 0; k < Taps; ++k) {
          // A tap beyond the span is loaded from a safe place, so that no branch comes between the
          // loads. Its 0 × -0 changes no sum, not even a zero's sign.
          const Real value = widen(read(source + (line + column.offsets[k])));
          sums[lane] =
              std::fma(column.weights[k], k < column.span.count ? value : -0.0F, sums[lane]);
        }
      }
    }
    return sums;
  }
};

}  // namespace voxlane::cuda
