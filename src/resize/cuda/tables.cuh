#pragma once

// The plan's tap tables, laid out for the kernel in one block, which each run uploads.

#include <limits>
#include <vector>

#include "cuda/program.cuh"
#include "resize/cuda/kernel.cuh"
#include "resize/tap_table.h"

namespace voxlane::cuda {

template <class Real>
class Tables {
 public:
  Tables(const std::array<resizing::TapTable, 3>& tables, const Volume& target)
      : depth_(add_axis({tables[0], target.extents[depth_axis]})),
        height_(add_bands({tables[1], target.extents[height_axis]})),
        width_(add_axis({tables[2], target.extents[width_axis]})) {}

  std::span<const Word<16>> words() const { return words_; }

  // Each takes the address of the uploaded block.
  template <class Index>
  AxisTaps<Real, Index> depth(const Word<16>* block) const {
    return taps<Index>(depth_, block);
  }
  template <class Index>
  AxisTaps<Real, Index> width(const Word<16>* block) const {
    return taps<Index>(width_, block);
  }
  Bands<Real> height(const Word<16>* block) const {
    return {reinterpret_cast<const TapSpan*>(block + height_.spans),
            reinterpret_cast<const int32_t*>(block + height_.rows),
            reinterpret_cast<const Pack<Real, band_rows>*>(block + height_.weights)};
  }

 private:
  /// A table, or the identity that an empty one stands for.
  struct Source {
    const resizing::TapTable& table;
    int64_t outputs;

    TapSpan span(int64_t output) const {
      if (table.is_identity()) return {static_cast<int32_t>(output), 1};
      return {table.spans()[output].first, table.spans()[output].count};
    }
    Real weight(int64_t output, int tap) const {
      return table.is_identity() ? 1 : table.weights<Real>()[table.spans()[output].weights + tap];
    }
  };

  /// Where an axis's arrays start, in words.
  struct Placed {
    int64_t outputs;
    int64_t spans;
    int64_t weights;
    int64_t rows;
  };

  template <class Index>
  static AxisTaps<Real, Index> taps(const Placed& axis, const Word<16>* block) {
    return {reinterpret_cast<const TapSpan*>(block + axis.spans),
            reinterpret_cast<const Real*>(block + axis.weights), static_cast<Index>(axis.outputs)};
  }

  template <class T>
  int64_t add(const std::vector<T>& values) {
    const int64_t start = std::ssize(words_);
    const int64_t bytes = std::ssize(values) * sizeof(T);
    words_.resize(start + ceil_div(bytes, 16));
    if (bytes > 0) memcpy(words_.data() + start, values.data(), bytes);
    return start;
  }

  Placed add_axis(const Source& axis) {
    std::vector<TapSpan> spans(axis.outputs);
    std::vector<Real> weights(axis.outputs *
                              round_up(std::max<int64_t>(axis.table.widest(), 1), 2));
    for (int64_t output = 0; output < axis.outputs; ++output) {
      spans[output] = axis.span(output);
      for (int tap = 0; tap < spans[output].count; ++tap) {
        weights[tap * axis.outputs + output] = axis.weight(output, tap);
      }
    }
    return {axis.outputs, add(spans), add(weights), 0};
  }

  Placed add_bands(const Source& axis) {
    std::vector<TapSpan> spans;
    std::vector<int32_t> rows;
    std::vector<Pack<Real, band_rows>> weights;
    for (int64_t band = 0; band < ceil_div(axis.outputs, band_rows); ++band) {
      const Range outputs = piece(axis.outputs, band_rows, band);
      const auto start = std::ssize(rows);
      for (int64_t output = outputs.begin; output < outputs.end; ++output) {
        const TapSpan span = axis.span(output);
        for (int tap = 0; tap < span.count; ++tap) {
          // Spans only move forwards, so a row that is not listed yet belongs at the end.
          const auto entry =
              std::lower_bound(rows.begin() + start, rows.end(), span.first + tap) - rows.begin();
          if (entry == std::ssize(rows)) {
            rows.push_back(span.first + tap);
            weights.push_back(Pack<Real, band_rows>::of(NAN));
          }
          weights[entry][static_cast<int>(output - outputs.begin)] = axis.weight(output, tap);
        }
      }
      if (std::ssize(rows) > std::numeric_limits<int32_t>::max()) {
        throw std::runtime_error("the height has 2^31 taps or more, expected fewer on cuda");
      }
      spans.push_back(
          {static_cast<int32_t>(start), static_cast<int32_t>(std::ssize(rows) - start)});
    }
    return {axis.outputs, add(spans), add(weights), add(rows)};
  }

  std::vector<Word<16>> words_;
  Placed depth_;
  Placed height_;
  Placed width_;
};

}  // namespace voxlane::cuda
