#include <atomic>

#include "core/kernel_list.h"
#include "max_pool/pooler.h"

namespace voxlane::pooling {

/// They differ in where the sums are made.
struct BackwardKernel {
  const char* name;
  bool (*applies)(const TensorDesc& gradient, const BoxOrder&, const Streaming&);
  bool in_place = false;
  bool streams = false;
};

namespace {

/// A tile that is this many times as thick as the windows' overlap looks at an eighth twice. With
/// 2, large volumes take 1.4 to 1.6 times as long, and with 32, 1.1 times.
constexpr int64_t overlaps_per_tile = 8;
/// A bound on the workspace: in halves of the L2 cache, which is what a tile should fill.
constexpr int64_t max_staged_caches = 8;

bool holds_sums(const TensorDesc& gradient, const BoxOrder& order, const Streaming& /*streaming*/) {
  return gradient.dtype == real_for(gradient.dtype) && is_dense(gradient, order.layout());
}

// A slice of channels-last is too large to stage.
bool streams(const TensorDesc& gradient, const BoxOrder& order, const Streaming& streaming) {
  return holds_sums(gradient, order, streaming) && order.layout() == Layout::channels_first &&
         streaming.is_used();
}

constexpr BackwardKernel backward_kernels[] = {{"stream-scatter", streams, true, true},
                                               {"scatter", holds_sums, true},
                                               {"scatter-staged", always}};

}  // namespace

Backward::Backward(const TensorDesc& grad_output_desc, const TensorDesc& indices_desc,
                   const Dims& input_shape, const MaxPoolOptions& options,
                   const OutputDesc& grad_input_desc, const Tuning& tuning)
    : Pooler("max_pool_backward", input_shape, options, tuning) {
  const TensorDesc from = add_input("grad_output", grad_output_desc);
  const TensorDesc argmax = add_input("indices", indices_desc);
  expect_gradient_type("grad_output", from.dtype);
  expect_index_type("the type of indices", argmax.dtype);
  expect_shape("grad_output", from.shape, output_shape());
  expect_shape("indices", argmax.shape, output_shape());
  // The indices have the forward pass's layout, whatever the gradient's.
  const TensorDesc to = batched(add_output(
      "grad_input", dense_like(indices_desc, from.dtype, input_shape, false), grad_input_desc));
  if (on_cuda()) plan_for_cuda(true, to, batched(from), batched(argmax));
  if (on_cuda() || to.elements() == 0) return;

  Scatter& p = problem_;
  p.order = BoxOrder::of(to);
  p.grad_output = Box::of(batched(from), p.order);
  p.indices = Box::of(batched(argmax), p.order);
  p.grad_input = Box::of(to, p.order);
  for (int index = 0; index < rank(); ++index) p.axes[p.order.spatial_axis(index)] = axis(index);
  const Streaming streaming(machine(), to);
  kernel_ = &first_that_applies(backward_kernels, to, p.order, streaming);
  p.in_place = kernel_->in_place;
  if (kernel_->streams) streaming_ = streaming;

  tiling_ = Tiling(p.grad_input.extents, choose_tile());
  reserve(tiling_.tasks(), !stages() ? 0 : volume(tiling_.tile()) * size_of(real_for(to.dtype)));
}

// Cuts from the outside in, so that a tile of a dense gradient is contiguous.
Extents Backward::choose_tile() const {
  const Scatter& p = problem_;
  Extents tile = p.grad_input.extents;
  const int64_t elements = volume(tile);
  const int64_t per_task = ceil_div(elements, machine().tasks_for(static_cast<double>(elements)));
  const int64_t cached = machine().cache_bytes / 2 / size_of(real_for(p.grad_input.dtype));
  // Windows that straddle tiles are looked at by both. To be several windows thick, a tile may
  // outgrow the cache, but not a thread's share.
  const int64_t share = machine().threads > 1 && per_task < elements
                            ? ceil_div(elements, machine().threads)
                            : elements;
  const int64_t most = stages() ? std::min(share, max_staged_caches * cached) : share;
  for (int index = 0; index <= p.order.width_axis(); ++index) {
    const Axis& cut = p.axes[index];
    const int64_t slice = volume(tile) / tile[index];
    int64_t extent = std::min(per_task, cached) / slice;
    if (cut.extent() > 1) {
      const int64_t thick = std::max(overlaps_per_tile * (cut.extent() - cut.stride), cut.stride);
      extent = std::max(extent, std::min(thick, most / slice));
      if (extent > cut.stride) extent -= extent % cut.stride;
    }
    tile[index] = std::clamp<int64_t>(extent, 1, tile[index]);
    if (extent >= 1) break;
  }
  return tile;
}

std::string Backward::choices() const {
  return text("kernel=", kernel_->name, " tile=", problem_.order.restore(tiling_.tile()),
              " tasks=", tiling_.tasks(), " index=64");
}

// An argmax lies in its window, so at first each tile looks at those that reach it. If some are
// left over, the indices came from elsewhere and every tile looks at all; any still left over are
// bad.
void Backward::execute(const Pointers& data, const Team& team) const {
  for (const bool all : {false, true}) {
    std::atomic<int64_t> added = 0;
    team.for_each(tiling_.tasks(), [&](int64_t task, std::byte* scratch) {
      added += scatter_tile(
          machine().isa, problem_,
          {data[grad_output], data[indices], data[grad_input], streaming_.includes(task)},
          tiling_.region(task), all, scratch);
    });
    if (added == volume(problem_.indices.extents)) return;
  }
  report_bad_index(data[indices]);
}

void Backward::report_bad_index(const void* data) const {
  const Box& box = problem_.indices;
  for (const Offsets at : loops_over(box, box)) {
    const int64_t index = box.dtype == DType::int32 ? static_cast<const int32_t*>(data)[at.from]
                                                    : static_cast<const int64_t*>(data)[at.from];
    if (!Range{0, plane_size()}.contains(index)) {
      refuse("indices holds ", index, ", expected values from 0 to ", plane_size() - 1);
    }
  }
  refuse("indices changed during the run, expected them to stay as they were");
}

}  // namespace voxlane::pooling
