// The gradient: a task owns tiles of it, and adds to their zeros the outputs whose argmax lies
// there.

#include <bit>
#include <optional>

#include "max_pool/cpu/kernels.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "max_pool/cpu/scatter.cc"
#include <hwy/foreach_target.h>

#include "max_pool/cpu/adder-inl.h"
#include "simd/convert-inl.h"
#include "simd/stream-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::pooling::HWY_NAMESPACE {
namespace {

/// Writes out a row of sums. Meanwhile it zeroes as many from `spent` on, which lags behind them so
/// as to stay aligned: stores across cache lines would double the time. Returns the new `spent`.
template <bool Streams, class Real, class T>
HWY_INLINE Real* drain(const Real* sums, T* to, int64_t count, Real* spent) {
  const Wide<Real> d;
  constexpr int width = lanes<Wide<Real>>;
  const auto write_end = [=](Range end) HWY_ATTR VOXLANE_INLINED {
    if (end.empty()) return;
    for_each_vector<1>(d, end.size(), [=]<int>(auto part, int64_t at) HWY_ATTR VOXLANE_INLINED {
      store(hn::LoadU(part, sums + end.begin + at), part, to + end.begin + at);
    });
  };
  constexpr int vectors = Streams ? std::max<int>(cache_line / sizeof(Real) / width, 1) : 4;
  Range middle = Streams ? whole_lines(to, count) : Range{0, count - count % (vectors * width)};
  write_end({0, middle.begin});
  for (int64_t at = middle.begin; at < middle.end; at += vectors * width) {
    hn::Vec<Wide<Real>> values[vectors];
    VOXLANE_UNROLL for (int i = 0; i < vectors; ++i) values[i] =
        hn::LoadU(d, sums + at + i * width);
    store_all<vectors, Streams>(values, d, to + at);
    VOXLANE_UNROLL for (int i = 0; i < vectors; ++i, spent += width)
        hn::Store(hn::Zero(d), d, spent);
  }
  write_end({middle.end, count});
  return spent;
}

/// Takes tiles a group at a time, so that the sums are made and written out in L1.
template <class T, class Index>
class Scatterer {
  using Real = RealFor<T>;

 public:
  Scatterer(const Scatter& problem, const ScatterTask& task) : problem_(problem), task_(task) {}

  /// Returns how many outputs it added.
  int64_t run() {
    for (int64_t index = task_.tiles.begin; index < task_.tiles.end; ++index) {
      const Region tile = problem_.tiling.region(index);
      if (streams_ != problem_.streaming.includes(index)) shape_.reset();
      streams_ = problem_.streaming.includes(index);
      // In place, one long fill is faster than several short ones.
      group_ = problem_.group_of(extents_of(tile), task_.looks_at_all || in_place());
      for (int axis = 0; axis < box_rank; ++axis) own(axis, tile[axis]);
      cut(tile, 0);
    }
    if (problem_.streaming.is_used()) hwy::FlushStream();
    return added_;
  }

 private:
  /// What is worked out once for all groups of the same extents.
  struct Shape {
    Shape(const Scatter& problem, const Extents& own_outputs, const Box& own_sums)
        : outputs(own_outputs), sums(own_sums), rows(loops_over(sums, problem.grad_input)) {
      if (rows.depth() > 0 && rows[rows.depth() - 1].to == 1) row = rows.pop().extent;
      if (volume(outputs) > 0) adder.emplace(problem, outputs, sums);
    }

    Extents outputs;
    Box sums;
    /// From the sums to the gradient.
    LoopNest rows;
    int64_t row = 1;
    std::optional<Adder<T, Index>> adder;
  };

  bool in_place() const { return problem_.in_place && !streams_; }

  void own(int axis, Range inputs) {
    const bool looks_at_all = task_.looks_at_all && problem_.axes[axis].index_step != 0;
    const Range outputs =
        looks_at_all ? Range{0, problem_.indices.extents[axis]} : problem_.readers(axis, inputs);
    if (inputs.size() != inputs_[axis].size() || outputs.size() != outputs_[axis].size())
      shape_.reset();
    inputs_[axis] = inputs;
    outputs_[axis] = outputs;
  }

  void cut(const Region& tile, int axis) {
    while (axis < box_rank && group_[axis] >= tile[axis].size()) ++axis;
    if (axis == box_rank) return scatter_group();
    const Axis& windows = problem_.axes[axis];
    // Each cut falls between two windows.
    const int64_t lead = (tile[axis].begin + windows.padding) % windows.stride;
    for (int64_t at = tile[axis].begin - lead; at < tile[axis].end; at += group_[axis]) {
      own(axis, {std::max(at, tile[axis].begin), std::min(at + group_[axis], tile[axis].end)});
      cut(tile, axis + 1);
    }
  }

  /// Scratch memory holds zeros between one group and the next.
  Box room_for_sums() {
    const Extents extents = extents_of(inputs_);
    if (in_place()) return {nullptr, dtype_of<Real>, extents, problem_.grad_input.strides};
    const Box sums = staging_for(problem_.indices, task_.scratch, dtype_of<Real>, extents);
    if (const int64_t more = extents[0] * sums.strides[0] - zeroed_; more > 0) {
      fill_zeros(buffer_at<Real>(task_.scratch, 0) + zeroed_, more);
      zeroed_ += more;
    }
    return sums;
  }

  void scatter_group() {
    if (!shape_) shape_.emplace(problem_, extents_of(outputs_), room_for_sums());
    Shape& shape = *shape_;
    T* target = static_cast<T*>(task_.grad_input) + problem_.grad_input.offset_of(inputs_);
    auto* sums = static_cast<Real*>(in_place() ? target : shape.sums.data);
    if (in_place()) {
      for (const Offsets at : shape.rows) fill_zeros(sums + at.from, shape.row);
    }
    if (shape.adder) {
      int64_t first_index = 0;
      for (int axis = 0; axis < box_rank; ++axis)
        first_index += inputs_[axis].begin * problem_.axes[axis].index_step;
      added_ += shape.adder->add(
          static_cast<const T*>(task_.grad_output) + problem_.grad_output.offset_of(outputs_),
          static_cast<const Index*>(task_.indices) + problem_.indices.offset_of(outputs_),
          {first_index, std::bit_cast<std::uintptr_t>(sums)});
    }
    if (!in_place()) write_out(shape, sums, target);
  }

  void write_out(const Shape& shape, Real* sums, T* target) {
    Real* spent = sums;
    if (shape.row < Sweep::short_run) {
      write_box<Real>(shape.sums, problem_.grad_input.at(task_.grad_input, inputs_));
    } else {
      const int depth = shape.rows.depth();
      const int64_t two_rows = depth > 0 ? 2 * shape.rows[depth - 1].to * int64_t{sizeof(T)} : 0;
      for (const Offsets at : shape.rows) {
        // The ends of a row go through the cache, and a miss would hold up the stores after it.
        T* row = target + at.to;
        simd::prefetch(row + shape.row - 1);
        for (const T* end : {row, row + shape.row - 1}) simd::prefetch(end, two_rows);
        spent = streams_ ? drain<std::is_same_v<T, Real>>(sums + at.from, row, shape.row, spent)
                         : drain<false>(sums + at.from, row, shape.row, spent);
      }
    }
    fill_zeros(spent, sums + shape.sums.extents[0] * shape.sums.strides[0] - spent);
  }

  const Scatter& problem_;
  const ScatterTask& task_;
  // Of the tile.
  bool streams_ = false;
  Extents group_{};
  // Of the group.
  Region inputs_;
  Region outputs_;
  std::optional<Shape> shape_;

  int64_t zeroed_ = 0;
  int64_t added_ = 0;
};

int64_t scatter_any_tiles(const Scatter& problem, const ScatterTask& task) {
  return visit_float(problem.grad_output.dtype, [&]<class T>() HWY_ATTR {
    return problem.indices.dtype == DType::int32 ? Scatterer<T, int32_t>(problem, task).run()
                                                 : Scatterer<T, int64_t>(problem, task).run();
  });
}

}  // namespace
}  // namespace voxlane::pooling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::pooling {

int64_t scatter_tiles(Isa isa, const Scatter& problem, const ScatterTask& task) {
  return VOXLANE_CHOOSE(isa, scatter_any_tiles)(problem, task);
}

}  // namespace voxlane::pooling
#endif
