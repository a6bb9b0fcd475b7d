#pragma once

// The plan's tap tables, laid out for the kernel in one block, which each run uploads.

#include <limits>
#include <vector>

#include "cuda/program.cuh"
#include "resize/cuda/band_filter.cuh"
#include "resize/cuda/problem.h"

namespace voxlane::cuda {

template <class T>
class Tables {
  using Real = RealFor<T>;

 public:
  Tables(const Resizing& problem, Needs& needs)
      : backward_(problem.backward),
        source_(problem.source),
        depth_(add_axis(source_of(problem, depth_axis))),
        height_(add_bands(source_of(problem, height_axis))),
        width_(add_axis(source_of(problem, width_axis))),
        block_(needs.buffer(std::ssize(words_) * 4, 4)) {
    needs.index(problem.source);
    needs.index(problem.target);
  }

  size_t bytes() const { return std::span(words_).size_bytes(); }
  void upload(const Run& run) const { Stream(run.stream).upload(words_, block_.in(run)); }

  /// A BandFilter over the run's source.
  template <class Filter>
  Filter filter(const Run& run) const {
    const auto* block = block_.in<Word<16>>(run);
    return {taps<typename Filter::Index>(depth_, block),
            {reinterpret_cast<const TapSpan*>(block + height_.spans),
             reinterpret_cast<const int32_t*>(block + height_.rows),
             reinterpret_cast<const Pack<Real, band_rows>*>(block + height_.weights)},
            taps<typename Filter::Index>(width_, block),
            backward_ ? 0.0F : -0.0F,
            static_cast<const T*>(run.data[0]),
            source_.strides_as<typename Filter::Index>()};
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

  static Source source_of(const Resizing& problem, Axis axis) {
    return {problem.tables[axis - depth_axis], Volume(problem.target).extents[axis]};
  }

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

  template <class Entry>
  int64_t add(const std::vector<Entry>& values) {
    const int64_t start = std::ssize(words_);
    const int64_t bytes = std::ssize(values) * sizeof(Entry);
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

  bool backward_;
  Volume source_;
  std::vector<Word<16>> words_;
  Placed depth_;
  Placed height_;
  Placed width_;
  Buffer block_;
};

}  // namespace voxlane::cuda
