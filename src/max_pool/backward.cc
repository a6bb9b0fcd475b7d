#include <atomic>

#include "max_pool/pooler.h"

namespace voxlane::pooling {

namespace {

// Both tiles look at a window that straddles them, so each is several times as thick as the windows
// overlap. With 2 for a slab, large volumes take 1.4 to 1.6 times as long, and with 32, 1.1 times.
constexpr int64_t overlaps_per_slab = 8;
constexpr int64_t overlaps_per_box = 2;
/// A bound on the workspace of a slab, in L2 caches.
constexpr int64_t max_staged_caches = 4;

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
  p.rank = rank();
  p.order = BoxOrder(to, {});
  p.grad_output = Box::of(batched(from), p.order);
  p.indices = Box::of(batched(argmax), p.order);
  p.grad_input = Box::of(to, p.order);
  for (int index = 0; index < rank(); ++index) p.axes[p.order.spatial_axis(index)] = axis(index);
  const Extents ranks =
      Box::of(voxlane::dense_like(to.dtype, to.shape, batched(argmax)), p.order).strides;
  std::ranges::stable_sort(p.walk, std::greater(), [&](int own) { return ranks[own]; });
  plan_tiles();
}

void Backward::plan_tiles() {
  Scatter& p = problem_;
  const Box& target = p.grad_input;
  const bool crosses = p.indices.is_transposed();
  const bool holds_sums = target.dtype == real_for(target.dtype) && target.has_rows();
  // A slice of channels-last is too large to stage.
  if (holds_sums && (p.order.channel_axis() != 4 || crosses))
    streaming_ = Streaming(machine(), target.dtype, volume(target.extents));
  p.in_place = holds_sums && !crosses;
  const bool stages = !p.in_place || streaming_.is_used();

  // Slabs are best, since each is one range of indices. They may outgrow the cache.
  const std::optional<Extents> slab = crosses ? std::nullopt : slab_limits();
  if (slab) tiling_ = tiling_with(*slab);
  const int64_t wanted = machine().tasks_for(static_cast<double>(volume(target.extents)) / 2);
  if (!slab || leaves_idle(tiling_.tasks(), wanted, machine().threads) ||
      (stages && sum_bytes(tiling_.tile()) > max_staged_caches * machine().cache_bytes))
    tiling_ = tiling_with(box_limits());
  reserve(tiling_.tasks(), stages ? sum_bytes(p.padded(tiling_.tile())) : 0);
}

int64_t Backward::sum_bytes(const Extents& tile) const {
  return volume(tile) * size_of(real_for(problem_.grad_input.dtype));
}

Extents Backward::box_limits() const {
  Extents least{};
  for (int index = 0; index < box_rank; ++index)
    least[index] = overlaps_per_box * problem_.overlap(index);
  return least;
}

// There are none unless the outermost axis in memory is that of the indices too.
std::optional<Extents> Backward::slab_limits() const {
  const auto& axes = problem_.axes;
  const auto outermost = std::ranges::find_if(axes, [](const Axis& own) { return own.size > 1; });
  if (outermost == axes.end() || outermost->size * outermost->index_step != plane_size())
    return std::nullopt;
  Extents least = problem_.grad_input.extents;
  for (int index = 0; index <= outermost - axes.begin(); ++index)
    least[index] = overlaps_per_slab * problem_.overlap(index);
  return least;
}

Tiling Backward::tiling_with(const Extents& least) const {
  const Scatter& p = problem_;
  Tiling::Constraints constraints{
      std::bind_front(&Scatter::readers, &p),
      [&](const Extents& /*outputs*/, const Extents& tile) { return sum_bytes(tile); }, least};
  if (p.indices.is_transposed()) constraints.across = p.indices.innermost();
  std::ranges::transform(p.axes, constraints.grain.begin(),
                         [](const Axis& cut) { return std::min(cut.stride, cut.extent()); });
  return {p.grad_input.extents, p.order, constraints, machine()};
}

std::string Backward::choices() const {
  return text("kernel=",
              streaming_.is_used() ? "stream-scatter"
              : problem_.in_place  ? "scatter"
                                   : "scatter-staged",
              " tile=", problem_.order.restore(tiling_.tile()), " tasks=", tiling_.tasks(),
              " index=64");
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
