#pragma once

#include "cuda/volume.cuh"
#include "max_pool/cuda/windows.cuh"

namespace voxlane::cuda {

/// The argmax tensor, of either type.
template <class Index>
struct Indices {
  void* data;
  bool is_int64;
  Strides<Index> strides;
  Lanes<Index> lanes;

  template <int Width>
  VOXLANE_BODY void store(const Pack<Index, Width>& cells, Index at) const {
    if (is_int64) return write_lanes(as<int64_t>(cells), static_cast<int64_t*>(data) + at, lanes);
    write_lanes(as<int32_t>(cells), static_cast<int32_t*>(data) + at, lanes);
  }

  template <int Width>
  VOXLANE_BODY Pack<int64_t, Width> load(Index at, int count) const {
    if (is_int64) return read_lanes<Width>(static_cast<const int64_t*>(data) + at, lanes, count);
    return as<int64_t>(read_lanes<Width>(static_cast<const int32_t*>(data) + at, lanes, count));
  }

  template <class To, class From, int Width>
  static VOXLANE_BODY Pack<To, Width> as(const Pack<From, Width>& from) {
    Pack<To, Width> to;
    VOXLANE_UNROLLED for (int lane = 0; lane < Width; ++lane) to[lane] =
        static_cast<To>(from[lane]);
    return to;
  }
};

/// A thread scans one window of `Width` channels in row-major order, a patch of `Rows` × `Columns`
/// loads at a time. With several rows, a patch must be as wide as the window.
template <class T, class I, int Width, int Rows, int Columns>
struct Reduce {
  using Index = I;
  using Values = Pack<RealFor<T>, Width>;

  Sites<Index> sites;
  Axes<Index> axes;
  const T* input;
  Strides<Index> input_strides;
  T* output;
  Strides<Index> output_strides;
  Lanes<Index> output_lanes;
  /// Null if they are not wanted.
  Indices<Index> indices;

  VOXLANE_BODY void operator()(Index thread) const {
    const auto [item, outer, d, h, w, inner] = sites[thread];
    const Index channel = (outer + inner) * Width;
    const auto depth = axes[0].taps(d);
    const auto height = axes[1].taps(h);
    const auto width = axes[2].taps(w);

    auto best = Values::of(-INFINITY);
    auto argmax = Pack<Index, Width>::of(cell_at(axes, depth.begin, height.begin, width.begin));
    VOXLANE_UNROLLED_BY(1) for (Index z = depth.begin; z < depth.end; z += depth.step) {
      VOXLANE_UNROLLED_BY(1) for (Index y = height.begin; y < height.end; y += Rows * height.step) {
        VOXLANE_UNROLLED_BY(1)
        for (Index x = width.begin; x < width.end; x += Columns * width.step) {
          const auto ys = height.template from<Rows>(y);
          const auto xs = width.template from<Columns>(x);
          Values patch[Rows * Columns];
          VOXLANE_UNROLLED for (int k = 0; k < Rows * Columns; ++k) {
            const Point<Index> tap{z, ys[k / Columns], xs[k % Columns]};
            patch[k] = load<Width>(input + input_strides.at(item, channel, tap));
          }
          VOXLANE_UNROLLED for (int k = 0; k < Rows * Columns; ++k) {
            keep_larger(patch[k], cell_at(axes, z, ys[k / Columns], xs[k % Columns]), best, argmax);
          }
        }
      }
    }
    store(best, output + output_strides.at(item, channel, {d, h, w}), output_lanes);
    if (indices.data != nullptr)
      indices.store(argmax, indices.strides.at(item, channel, {d, h, w}));
  }

  static VOXLANE_BODY void keep_larger(const Values& values, Index cell, Values& best,
                                       Pack<Index, Width>& argmax) {
    VOXLANE_UNROLLED for (int lane = 0; lane < Width; ++lane) {
      bool wins = std::isnan(values[lane]);
      wins |= values[lane] > best[lane];  // With `||` the compiler would branch.
      best[lane] = wins ? values[lane] : best[lane];
      argmax[lane] = wins ? cell : argmax[lane];
    }
  }
};

/// The gradient as a gather. A thread owns a pack of it, along the channels or the width, and adds
/// in row-major order the windows whose argmax is there. An index is only ever compared, so no
/// value of it can lead outside a buffer. One that its window does not span makes the gradient NaN
/// at that window's corner.
template <class T, class I, Axis Along>
struct Route {
  using Index = I;
  using Real = RealFor<T>;
  static constexpr int width = pack_width<T>;
  static constexpr int channels = Along == channel_axis ? width : 1;
  static constexpr int columns = Along == width_axis ? width : 1;

  Sites<Index> sites;
  Axes<Index> axes;
  Index plane;
  /// Along the pack's axis.
  Index extent;
  const T* grad_output;
  Strides<Index> output_strides;
  Lanes<Index> output_lanes;
  Indices<Index> indices;
  T* grad_input;
  Strides<Index> input_strides;
  Lanes<Index> input_lanes;

  VOXLANE_BODY void operator()(Index thread) const {
    const auto [item, outer, z, y, pack, inner] = sites[thread];
    const Index channel = (outer + inner) * channels;
    const Index x = pack * columns;
    const Index left = extent - (Along == width_axis ? x : channel);
    VOXLANE_ASSERT(left > 0);
    const int count = left < width ? static_cast<int>(left) : width;
    const Index cell = cell_at(axes, z, y, x);
    const Point<Index> first{axes[0].first_reader(z), axes[1].first_reader(y),
                             axes[2].first_reader(x)};
    const Point<Index> end{axes[0].end_of_readers(z, axes[0].count),
                           axes[1].end_of_readers(y, axes[1].count),
                           axes[2].end_of_readers(x + columns - 1, axes[2].count)};

    auto sums = Pack<Real, width>::of(0);
    VOXLANE_UNROLLED_BY(1) for (Index d = first[0]; d < end[0]; ++d) {
      VOXLANE_UNROLLED_BY(1) for (Index h = first[1]; h < end[1]; ++h) {
        const bool has_corners = axes[0].corner(d) == z && axes[1].corner(h) == y;
        VOXLANE_UNROLLED_BY(1) for (Index w = first[2]; w < end[2]; ++w) {
          const Point<Index> window{d, h, w};
          const auto argmax =
              indices.template load<channels>(indices.strides.at(item, channel, window), count);
          auto terms = load<channels>(grad_output + output_strides.at(item, channel, window),
                                      output_lanes, count);
          const Index corner = axes[2].corner(w) - x;
          const bool checks = has_corners && corner >= 0 && corner < columns;
          VOXLANE_UNROLLED for (int c = 0; c < channels; ++c) {
            const bool in_plane = static_cast<uint64_t>(argmax[c]) < static_cast<uint64_t>(plane);
            Index column = in_plane ? static_cast<Index>(argmax[c]) - cell : -1;
            if (checks && !(in_plane && spans(window, static_cast<Index>(argmax[c])))) {
              column = corner;
              terms[c] = NAN;
            }
            VOXLANE_UNROLLED for (int k = 0; k < columns; ++k) {
              if (column == k) sums[c + k] += terms[c];
            }
          }
        }
      }
    }
    store(sums, grad_input + input_strides.at(item, channel, {z, y, x}), input_lanes, count);
  }

  VOXLANE_BODY bool spans(const Point<Index>& window, Index cell) const {
    return axes[2].spans(window[2], cell) && axes[1].spans(window[1], cell) &&
           axes[0].spans(window[0], cell);
  }
};

}  // namespace voxlane::cuda
