#include <cstdlib>

#include "strided_copy/cpu/kernels.h"
#include "strided_copy/cuda/problem.h"
#include "voxlane/strided_copy.h"

namespace voxlane {
namespace striding {
namespace {

/// What the forward and backward plans share: a view that is known to lie inside its storage.
class Viewer : public Operation {
 protected:
  Viewer(const char* name, const StridedView& view, const Tuning& tuning)
      : Operation(name, tuning), view_(view) {}

  /// `storage` is the range of offsets that exist.
  void check_view(Range storage) {
    check_shape("size", view_.size);
    if (view_.stride.size() != view_.size.size()) {
      refuse("stride is ", view_.stride, ", expected one value for each of size ", view_.size);
    }
    const std::optional<Range> span = span_of(view_.size, view_.stride);
    if (!span || view_.offset > max_elements || view_.offset < -max_elements) {
      refuse("the view with ", options(), " overflows, expected offsets within 2^56");
    }
    const Range used{view_.offset + span->begin, view_.offset + span->end};
    if (!used.empty() && (used.begin < storage.begin || used.end > storage.end)) {
      refuse("the view with ", options(), " reaches elements ", used.begin, " to ", used.end - 1,
             ", expected it to stay within the storage's ", storage.size(), " elements from ",
             storage.begin);
    }
    strides_ = view_.stride;
    for (int axis = 0; axis < strides_.size(); ++axis) {
      if (view_.size[axis] == 1) strides_[axis] = 0;
    }
  }

  const StridedView& view() const { return view_; }
  const Dims& strides() const { return strides_; }

 private:
  std::string options() const override {
    return text("size=", view_.size, " stride=", view_.stride, " storage_offset=", view_.offset);
  }

  StridedView view_;
  Dims strides_;
};

class Forward final : public Viewer {
 public:
  enum Operand : std::uint8_t { storage, output };

  Forward(const TensorDesc& storage_desc, const StridedView& view, const OutputDesc& output_desc,
          const Tuning& tuning)
      : Viewer("strided_copy", view, tuning) {
    const TensorDesc from = add_input("input", storage_desc);
    check_view(span_of(from.shape, from.strides).value_or(Range{}));
    const TensorDesc to =
        add_output("output", TensorDesc::dense(from.dtype, view.size), output_desc);
    // The view may show the gaps between the input's own elements.
    if (to.elements() > 0) touches(storage, {from.dtype, view.size, strides()}, view.offset);
    if (on_cuda()) {
      offload(cuda::Copying{false, view, to});
      return;
    }
    copy_ = Copy(view.size, strides(), to.strides, from.dtype, machine());
    reserve(copy_.tasks(), 0);
  }

 private:
  std::string choices() const override { return copy_.describe(); }

  void execute(const Pointers& data, const Team& team) const override {
    copy_.run(advance(data[storage], desc(storage).dtype, view().offset), data[output], team);
  }

  Copy copy_;
};

class Backward final : public Viewer {
 public:
  enum Operand : std::uint8_t { grad_output, grad_storage };

  Backward(const TensorDesc& grad_output_desc, const Dims& storage_shape, const StridedView& view,
           const OutputDesc& grad_storage_desc, const Tuning& tuning)
      : Viewer("strided_copy_backward", view, tuning) {
    const TensorDesc from = add_input("grad_output", grad_output_desc);
    if (!is_complex(from.dtype)) expect_gradient_type("grad_output", from.dtype);
    const TensorDesc to =
        add_output("grad_input", TensorDesc::dense(from.dtype, storage_shape), grad_storage_desc);
    if (!is_dense(to))
      refuse("grad_input has strides ", to.strides, ", expected it contiguous, as a storage is");
    check_view({0, to.elements()});
    expect_shape("grad_output", from.shape, view.size);

    if (on_cuda()) {
      offload(cuda::Copying{true, view, from, to.elements()});
    } else if (!overlaps_itself(view.size, strides())) {
      plan_copy(from, to);
    } else if (const std::optional<TensorDesc> distinct = without_broadcasts(from)) {
      Dims spread = distinct->strides;
      for (int axis = 0; axis < spread.size(); ++axis)
        spread[axis] *= distinct->shape[axis] > 1 ? 1 : 0;
      plan_sums(from, spread, 0, distinct->elements());
      plan_copy(*distinct, to);
      reserve_shared(distinct->elements() * size_of(from.dtype));
    } else {
      plan_sums(from, strides(), view.offset, to.elements());
    }
  }

 private:
  /// A dense tensor with an element for each one that the view shows, if they are few and repeat by
  /// broadcasts alone. Summing into that follows the gradient's order, however the view is
  /// permuted.
  std::optional<TensorDesc> without_broadcasts(const TensorDesc& from) const {
    constexpr int64_t most_bytes = 4 << 20;
    Dims shape = from.shape;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (strides()[axis] == 0) shape[axis] = 1;
    }
    const TensorDesc distinct = TensorDesc::dense(from.dtype, shape);
    if (distinct.elements() > most_bytes / size_of(from.dtype) || overlaps_itself(shape, strides()))
      return std::nullopt;
    return distinct;
  }

  void plan_copy(const TensorDesc& from, const TensorDesc& to) {
    if (from.elements() < to.elements())
      zero_ = Copy({to.elements()}, {0}, {1}, to.dtype, machine());
    copy_ = Copy(from.shape, from.strides, strides(), to.dtype, machine());
    reserve(std::max(zero_.tasks(), copy_.tasks()), 0);
  }

  void plan_sums(const TensorDesc& from, const Dims& to, int64_t offset, int64_t storage_elements) {
    Summation& s = sums_;
    const int64_t parts = is_complex(from.dtype) ? 2 : 1;
    s.dtype = parts == 1 ? from.dtype
                         : (from.dtype == DType::complex64 ? DType::float32 : DType::float64);
    s.start.to = offset * parts;
    LoopNest loops;
    for (int axis = 0; axis < from.rank(); ++axis) {
      Loop loop{from.shape[axis], from.strides[axis] * parts, to[axis] * parts};
      if (loop.to < 0) {
        s.start = {s.start.from + (loop.extent - 1) * loop.from,
                   s.start.to + (loop.extent - 1) * loop.to};
        loop = {loop.extent, -loop.from, -loop.to};
      }
      loops.push(loop);
    }
    if (loops[loops.depth() - 1].to == 0 && loops[loops.depth() - 1].extent >= 8)
      s.summed = loops.pop();
    loops.push({parts, 1, 1});
    // Innermost goes the loop that moves least among those long enough to pay for their set-up.
    s.row = loops.pop_least([](const Loop& loop) {
      return loop.extent >= 16 && loop.to != 0 ? loop.to : 4 * max_elements - loop.extent;
    });
    while (loops.depth() > 0)
      s.outer.push(loops.pop_least([](const Loop& loop) { return -loop.to; }));
    s.reach[s.outer.depth()] = (s.row.extent - 1) * s.row.to;
    for (int level = s.outer.depth() - 1; level >= 0; --level) {
      s.reach[level] = s.reach[level + 1] + (s.outer[level].extent - 1) * s.outer[level].to;
    }

    sum_count_ = storage_elements * parts;
    const int64_t sum_bytes = sizeof(double);
    const int64_t wanted =
        machine().tasks_for(static_cast<double>(from.elements() + storage_elements));
    range_ =
        std::min(machine().cache_bytes / 2 / sum_bytes, round_up(ceil_div(sum_count_, wanted), 16));
    reserve(ranges(), range_ * sum_bytes);
  }

  int64_t ranges() const { return ceil_div(sum_count_, range_); }

  std::string choices() const override {
    if (ranges() > 0) return text("kernel=sum tile=", range_, " tasks=", ranges(), " index=64");
    return (copy_.tasks() > 0 ? copy_ : zero_).describe();
  }

  void execute(const Pointers& data, const Team& team) const override {
    const bool staged = ranges() > 0 && copy_.tasks() > 0;
    team.for_each(ranges(), [&](int64_t task, std::byte* scratch) {
      sum_range(machine().isa, sums_, data[grad_output],
                staged ? team.shared() : data[grad_storage], piece(sum_count_, range_, task),
                scratch);
    });
    alignas(16) static constexpr Bytes<16> zero{};
    zero_.run(&zero, data[grad_storage], team);
    if (copy_.tasks() == 0) return;
    copy_.run(staged ? team.shared() : data[grad_output],
              advance(data[grad_storage], desc(grad_storage).dtype, view().offset), team);
  }

  // A view without repeats is copied back over zeros.
  Copy zero_;
  Copy copy_;
  // One with repeats is summed: in the storage, or in shared memory that is then copied likewise.
  Summation sums_;
  int64_t sum_count_ = 0;
  int64_t range_ = 1;
};

}  // namespace
}  // namespace striding

using striding::Backward;
using striding::Forward;

StridedCopy::StridedCopy(const TensorDesc& storage, const StridedView& view,
                         const OutputDesc& output, const Tuning& tuning)
    : Plan(std::make_shared<Forward>(storage, view, output, tuning)) {}

const TensorDesc& StridedCopy::output_desc() const { return operation().desc(Forward::output); }

void StridedCopy::run(const void* storage, void* output, const RunContext& context) const {
  operation().run({storage, output}, context);
}

StridedCopyBackward::StridedCopyBackward(const TensorDesc& grad_output, const Dims& storage_shape,
                                         const StridedView& view, const OutputDesc& grad_storage,
                                         const Tuning& tuning)
    : Plan(std::make_shared<Backward>(grad_output, storage_shape, view, grad_storage, tuning)) {}

const TensorDesc& StridedCopyBackward::grad_storage_desc() const {
  return operation().desc(Backward::grad_storage);
}

void StridedCopyBackward::run(const void* grad_output, void* grad_storage,
                              const RunContext& context) const {
  operation().run({grad_output, grad_storage}, context);
}

void strided_copy(const ConstTensorView& storage, const TensorView& output, const StridedView& view,
                  const RunContext& context) {
  StridedCopy(storage.desc, view, output.desc, tuning_for(context))
      .run(storage.data, output.data, context);
}

void strided_copy_backward(const ConstTensorView& grad_output, const TensorView& grad_storage,
                           const StridedView& view, const RunContext& context) {
  StridedCopyBackward(grad_output.desc, grad_storage.desc.shape, view, grad_storage.desc,
                      tuning_for(context))
      .run(grad_output.data, grad_storage.data, context);
}

}  // namespace voxlane
