#include "core/kernel_list.h"
#include "strided_copy/cuda/problem.h"
#include "strided_copy/view_operation.h"

namespace voxlane::striding {
namespace {

/// A bound on the workspace.
constexpr int64_t max_shared_bytes = 4 << 20;
// A loop pays for its set-up with two vectors of float64: of 256 bits to sum it, and else of 512.
constexpr int64_t min_summed_loop = 8;
constexpr int64_t min_row = 16;
/// So that no two tasks write to one cache line of float32.
constexpr int64_t sums_per_line = cache_line / sizeof(float);

}  // namespace

Backward::Backward(const TensorDesc& grad_output_desc, const Dims& storage_shape,
                   const StridedView& view, const OutputDesc& grad_storage_desc,
                   const Tuning& tuning)
    : ViewOperation("strided_copy_backward", view, tuning) {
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
    return;
  }
  struct Choice {
    bool (*applies)(const Backward&, const TensorDesc& gradient);
    void (Backward::*plan)(const TensorDesc& gradient, const TensorDesc& storage);
  };
  static constexpr Choice kernels[] = {
      {[](const Backward& b, const TensorDesc& g) {
         return !overlaps_itself(g.shape, b.strides());
       },
       &Backward::plan_copy},
      {[](const Backward& b, const TensorDesc& g) { return b.without_broadcasts(g).has_value(); },
       &Backward::plan_sums_and_copy},
      {always, &Backward::plan_sums_in_storage}};
  (this->*first_that_applies(kernels, *this, from).plan)(from, to);
}

void Backward::plan_sums_and_copy(const TensorDesc& from, const TensorDesc& to) {
  const TensorDesc distinct = without_broadcasts(from).value_or(from);
  Dims spread = distinct.strides;
  for (int axis = 0; axis < spread.size(); ++axis) spread[axis] *= distinct.shape[axis] > 1 ? 1 : 0;
  plan_sums(from, spread, 0, distinct.elements());
  plan_copy(distinct, to);
  reserve_shared(distinct.elements() * size_of(from.dtype));
}

void Backward::plan_sums_in_storage(const TensorDesc& from, const TensorDesc& to) {
  plan_sums(from, strides(), view().offset, to.elements());
}

std::optional<TensorDesc> Backward::without_broadcasts(const TensorDesc& from) const {
  Dims shape = from.shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (strides()[axis] == 0) shape[axis] = 1;
  }
  const TensorDesc distinct = TensorDesc::dense(from.dtype, shape);
  if (distinct.elements() > max_shared_bytes / size_of(from.dtype) ||
      overlaps_itself(shape, strides()))
    return std::nullopt;
  return distinct;
}

void Backward::plan_copy(const TensorDesc& from, const TensorDesc& to) {
  if (from.elements() < to.elements()) zero_ = Copy({to.elements()}, {0}, {1}, to.dtype, machine());
  copy_ = Copy(from.shape, from.strides, strides(), to.dtype, machine());
  reserve(std::max(zero_.tasks(), copy_.tasks()), 0);
}

void Backward::plan_sums(const TensorDesc& from, const Dims& to, int64_t offset,
                         int64_t storage_elements) {
  Summation& s = sums_;
  const int64_t parts = parts_of(from.dtype);
  s.dtype = part_type(from.dtype);
  s.start.to = offset * parts;
  LoopNest loops;
  for (int axis = 0; axis < from.rank(); ++axis) {
    loops.push(
        ascending({from.shape[axis], from.strides[axis] * parts, to[axis] * parts}, s.start));
  }
  const auto can_sum = [&](int level) {
    return level >= 0 && loops[level].to == 0 && loops[level].extent >= min_summed_loop;
  };
  if (can_sum(loops.depth() - 1)) s.summed = loops.pop();
  loops.push({parts, 1, 1});
  if (const int last = loops.depth() - 1; s.summed.extent == 1 && can_sum(last - 1)) {
    const Loop& row = loops[last];
    s.sums_rows =
        row.extent <= max_summed_row && row.from == 1 && loops[last - 1].from == row.extent;
  }
  if (s.sums_rows) {
    s.row = loops.pop();
    s.summed = loops.pop();
  } else {
    // Innermost goes the loop that moves least among those long enough to pay for their set-up.
    s.row = loops.pop_least([](const Loop& loop) {
      return loop.extent >= min_row && loop.to != 0 ? loop.to : 4 * max_elements - loop.extent;
    });
  }
  s.outer = sorted_by(&Loop::to, loops);
  s.reach[s.outer.depth()] = (s.row.extent - 1) * s.row.to;
  for (int level = s.outer.depth() - 1; level >= 0; --level) {
    s.reach[level] = s.reach[level + 1] + (s.outer[level].extent - 1) * s.outer[level].to;
  }

  sum_count_ = storage_elements * parts;
  const int64_t sum_bytes = sizeof(double);
  const int64_t wanted =
      machine().tasks_for(static_cast<double>(from.elements() + storage_elements));
  range_ = std::min(machine().cache_bytes / 2 / sum_bytes,
                    round_up(ceil_div(sum_count_, wanted), sums_per_line));
  reserve(ranges(), range_ * sum_bytes);
}

std::string Backward::choices() const {
  if (ranges() > 0) return text("kernel=sum tile=", range_, " tasks=", ranges(), " index=64");
  return (copy_.tasks() > 0 ? copy_ : zero_).describe();
}

void Backward::execute(const Pointers& data, const Team& team) const {
  const bool staged = ranges() > 0 && copy_.tasks() > 0;
  team.for_each(ranges(), [&](int64_t task, std::byte* scratch) {
    sum_range(machine().isa, sums_, data[grad_output], staged ? team.shared() : data[grad_storage],
              piece(sum_count_, range_, task), scratch);
  });
  alignas(16) static constexpr Bytes<16> zero{};
  zero_.run(&zero, data[grad_storage], team);
  if (copy_.tasks() == 0) return;
  copy_.run(staged ? team.shared() : data[grad_output],
            advance(data[grad_storage], desc(grad_storage).dtype, view().offset), team);
}

}  // namespace voxlane::striding
