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
/// In channels-last, slabs that are too few or too large may be cut across the channels. That
/// makes short rows, which only pay where there are many outputs for boxes to look at twice.
constexpr int64_t min_slab_channels = 32;
constexpr int64_t max_inputs_per_output = 4;

// How many groups of sums fit the L2 cache.

/// A group stays in L1, and its stores overlap the next one's loads. With 1, a gradient of 64 MiB
/// takes 1.3 times as long.
constexpr int64_t groups_per_cache = 32;
/// A plane up to this size is not cut, since its parts would differ in size and need a set-up each.
/// With 32, a gradient of planes of 22x17x16 takes 1.5 times as long.
constexpr int64_t uncut_planes_per_cache = 8;
/// Up to this size, one range of indices is better than a smaller box, which must decode them.
constexpr int64_t slab_groups_per_cache = 4;
/// One that is transposed needs long runs both ways.
constexpr int64_t crossing_groups_per_cache = 2;

}  // namespace

// A cut repeats no work if it falls between planes, or between windows that do not overlap.
Extents Scatter::group_of(Extents tile, bool whole_planes) const {
  const int64_t room = cached_sums / (across() ? crossing_groups_per_cache : groups_per_cache);
  for (int axis = 0; axis < box_rank && volume(tile) > room; ++axis) {
    if (tile[axis] == 1 || axis == across()) continue;
    const Axis& cut = axes[axis];
    const bool shortens_rows = axis == box_rank - 1 && volume(tile) > tile[axis];
    const bool keeps_plane = whole_planes || volume(tile) <= cached_sums / uncut_planes_per_cache;
    if (cut.extent() > cut.stride || shortens_rows || (keeps_plane && cut.index_step != 0)) break;
    const int64_t steps = std::max<int64_t>(room / (volume(tile) / tile[axis]) / cut.stride, 1);
    tile[axis] = std::min(tile[axis], steps * cut.stride);
    if (tile[axis] > 1 && volume(tile) <= cached_sums / slab_groups_per_cache) break;
  }
  return tile;
}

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
  const bool crosses = p.across().has_value();
  const bool holds_sums = target.dtype == real_for(target.dtype) && target.has_rows();
  // A slice of channels-last is too large to stage.
  if (holds_sums && (p.order.channel_axis() != 4 || crosses))
    p.streaming = Streaming(machine(), target.dtype, volume(target.extents));
  p.cached_sums = machine().cache_bytes / size_of(real_for(target.dtype));
  p.in_place = holds_sums && !crosses;
  const bool stages = !p.in_place || p.streaming.is_used();

  const int64_t wanted = machine().tasks_for(static_cast<double>(volume(target.extents)) / 2);
  const auto suits = [&](const Tiling& slabs) {
    return !leaves_idle(slabs.tasks(), wanted, machine().threads) &&
           (!stages || sum_bytes(slabs.tile()) <= max_staged_caches * machine().cache_bytes);
  };
  const bool is_sparse = volume(target.extents) / max_inputs_per_output > volume(p.indices.extents);
  // Slabs are best, since each is one range of indices. They may outgrow the cache.
  std::optional<Extents> slab = crosses ? std::nullopt : slab_limits();
  while (slab && !suits(p.tiling = tiling_with(*slab))) {
    int64_t& channels = (*slab)[p.order.channel_axis()];
    if (is_sparse || (channels /= 2) < min_slab_channels) slab.reset();
  }
  if (!slab) p.tiling = tiling_with(box_limits());
  // A task zeroes its scratch memory once for all of its tiles.
  tasks_ = std::min(p.tiling.tasks(), round_up(wanted, machine().threads));
  reserve(tasks_, stages ? staging_bytes(p.indices, real_for(target.dtype), p.tiling.tile()) : 0);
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
      [&](const Extents& /*outputs*/, const Extents& tile) { return sum_bytes(tile); }, least,
      p.across()};
  std::ranges::transform(p.axes, constraints.grain.begin(),
                         [](const Axis& cut) { return std::min(cut.stride, cut.extent()); });
  return {p.grad_input.extents, p.order, constraints, machine()};
}

std::string Backward::choices() const {
  const Scatter& p = problem_;
  return text("kernel=",
              p.streaming.is_used() ? "stream-scatter"
              : p.in_place          ? "scatter"
                                    : "scatter-staged",
              " tile=", p.order.restore(p.tiling.tile()), " tasks=", tasks_, " index=64");
}

// An argmax lies in its window, so at first each tile looks at those that reach it. If some are
// left over, the indices came from elsewhere and every tile looks at all; any still left over are
// bad.
void Backward::execute(const Pointers& data, const Team& team) const {
  for (const bool all : {false, true}) {
    std::atomic<int64_t> added = 0;
    team.for_each(tasks_, [&](int64_t task, std::byte* scratch) {
      added += scatter_tiles(machine().isa, problem_,
                             {data[grad_output], data[indices], data[grad_input],
                              share(problem_.tiling.tasks(), tasks_, task), all, scratch});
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
