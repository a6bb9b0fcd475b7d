#pragma once

#include "cuda/volume.cuh"
#include "max_pool/geometry.h"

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
  std::array<pooling::Axis, 3> axes;
  const T* input;
  Strides<Index> input_strides;
  T* output;
  Strides<Index> output_strides;
  Lanes<Index> output_lanes;
  /// Null if they are not wanted.
  Indices<Index> indices;

  struct Taps {
    Index begin;
    Index end;
    Index step;
    Index index_step;

    /// Past the window's end the last tap repeats, which changes neither maximum nor argmax.
    template <int Count>
    VOXLANE_BODY std::array<Index, Count> from(Index tap) const {
      std::array<Index, Count> taps;
      VOXLANE_UNROLLED for (int k = 0; k < Count; ++k) {
        taps[k] = tap;
        if (tap + step < end) tap += step;
      }
      return taps;
    }
  };

  VOXLANE_BODY Taps taps_of(int axis, Index window) const {
    const Range taps = axes[axis].taps(window);
    return {static_cast<Index>(taps.begin), static_cast<Index>(taps.end),
            static_cast<Index>(axes[axis].dilation), static_cast<Index>(axes[axis].index_step)};
  }

  VOXLANE_BODY void operator()(Index thread) const {
    const auto [item, outer, d, h, w, inner] = sites[thread];
    const Index channel = (outer + inner) * Width;
    const Taps depth = taps_of(0, d);
    const Taps height = taps_of(1, h);
    const Taps width = taps_of(2, w);

    auto best = Values::of(-INFINITY);
    auto argmax = Pack<Index, Width>::of(depth.begin * depth.index_step +
                                         height.begin * height.index_step + width.begin);
    VOXLANE_UNROLLED_BY(1) for (Index z = depth.begin; z < depth.end; z += depth.step) {
      VOXLANE_UNROLLED_BY(1) for (Index y = height.begin; y < height.end; y += Rows * height.step) {
        VOXLANE_UNROLLED_BY(1)
        for (Index x = width.begin; x < width.end; x += Columns * width.step) {
          const auto ys = height.template from<Rows>(y);
          const auto xs = width.template from<Columns>(x);
          VOXLANE_UNROLLED for (int k = 0; k < Rows * Columns; ++k) {
            const Point<Index> tap{z, ys[k / Columns], xs[k % Columns]};
            keep_larger(load<Width>(input + input_strides.at(item, channel, tap)),
                        z * depth.index_step + tap[1] * height.index_step + tap[2], best, argmax);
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
      const bool wins = values[lane] > best[lane] || std::isnan(values[lane]);
      best[lane] = wins ? values[lane] : best[lane];
      argmax[lane] = wins ? cell : argmax[lane];
    }
  }
};

/// One axis of the windows, seen from the input.
template <class Index>
class Readers {
 public:
  Readers(const pooling::Axis& axis, int64_t windows)
      : size_(axis.size),
        stride_(axis.stride),
        padding_(static_cast<Index>(axis.padding)),
        extent_(static_cast<Index>(axis.extent())),
        windows_(static_cast<Index>(windows)) {}

  // `pooling::Axis::readers`, without its divisions.
  VOXLANE_BODY Index first(Index input) const {
    return input + padding_ < extent_ ? 0 : stride_.divide(input + padding_ - extent_) + 1;
  }
  VOXLANE_BODY Index end(Index last_input) const {
    return std::min<Index>(stride_.divide(last_input + padding_) + 1, windows_);
  }

  /// The first input that a window spans.
  VOXLANE_BODY Index corner(Index window) const { return std::max<Index>(start(window), 0); }

  /// Takes this axis's digit off a flat index, and says whether the window spans it.
  VOXLANE_BODY bool spans(Index window, Index& cell) const {
    const Index within = size_.take_digit(cell) - start(window);
    return within >= 0 && within < extent_;
  }

  VOXLANE_BODY Index size() const { return size_.divisor(); }

 private:
  VOXLANE_BODY Index start(Index window) const { return window * stride_.divisor() - padding_; }

  Divider<Index> size_;
  Divider<Index> stride_;
  Index padding_;
  Index extent_;
  Index windows_;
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
  std::array<Readers<Index>, 3> axes;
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
    const int count = left < width ? static_cast<int>(left) : width;
    const Index cell = (z * axes[1].size() + y) * axes[2].size() + x;
    const Point<Index> first{axes[0].first(z), axes[1].first(y), axes[2].first(x)};
    const Point<Index> end{axes[0].end(z), axes[1].end(y), axes[2].end(x + columns - 1)};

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
