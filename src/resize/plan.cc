#include <limits>

#include "core/workspace.h"
#include "resize/resizer.h"

namespace voxlane::resizing {
namespace {

struct Estimate {
  /// Loads and stores per input element.
  double cost = 0;
  int paired = -1;
};

/// Tiles of a large plane with long runs are a few cells across, so they overlap on the outer axes
/// that come after a pass, and repeat some of it.
double repeats(const Problem& p, std::span<const int64_t> order, int pass, int64_t run) {
  auto plane = static_cast<double>(run);
  for (const int64_t axis : order) plane *= static_cast<double>(p.tables[axis].inputs());
  if (run < min_cell_run || plane <= (1 << 15)) return 1;
  const auto overlapping = std::ranges::count_if(order.subspan(pass), [&](int64_t axis) {
    const TapTable& table = p.tables[axis];
    return axis < order[pass] && 2 * table.taps() > 3 * table.inputs();
  });
  return 1 + static_cast<double>(overlapping) / 8;
}

/// Where runs are short the width costs shuffles, which tends to put it where the data is smallest.
Estimate estimate(const Problem& p, std::span<const int64_t> order, int64_t run,
                  const Axis& width) {
  const auto pairs = [&](int64_t axis) {
    const int64_t inside = axis == p.order.width_axis() ? 1 : std::min(width.inputs, width.outputs);
    return is_mostly_pairs(p.tables[axis]) && run * inside >= min_cell_run;
  };
  // Rows are gathered once for each output that reads them, so only if few are shared.
  const auto halves = [&](int64_t axis) {
    const TapTable& table = p.tables[axis];
    return is_mostly_pairs(table) && table.inputs() >= 2 * table.outputs();
  };
  Estimate total;
  double elements = 1;
  for (int index = 0; index < std::ssize(order); ++index) {
    const int64_t axis = order[index];
    const TapTable& table = p.tables[axis];
    const double lines = elements / static_cast<double>(table.inputs());
    const double results = lines * static_cast<double>(table.outputs());
    total.cost +=
        (lines * static_cast<double>(table.taps()) + results) * repeats(p, order, index, run);
    if (axis == p.order.width_axis() && run < Sweep::short_run) {
      const bool gathers = run == 1 && LaneTable::suits(table);
      total.cost += gathers ? 5 * results : 3 * (elements + results);
    }
    if (total.paired < 0 && index > 0 && axis > order[index - 1]) {
      const bool by_rows = run == 1 && axis == p.order.width_axis() && LaneTable::suits(table) &&
                           halves(order[index - 1]) && halves(axis) &&
                           table.outputs() >= min_row_outputs;
      if (by_rows || (pairs(order[index - 1]) && pairs(axis))) {
        total.paired = index - 1;
        total.cost -= 2 * elements;
      }
    }
    elements = results;
  }
  return total;
}

}  // namespace

void Resizer::plan(const TensorDesc& from, const TensorDesc& to, const Filter& filter,
                   bool transposed) {
  if (on_cuda()) return plan_for_cuda(from, to, filter, transposed);
  if (to.elements() == 0) return;
  // The larger tensor sets the order, so that if one must be staged it is the smaller.
  const bool by_source =
      from.elements() > to.elements() && Box::of(from, BoxOrder::of(from)).has_rows();
  plan_passes(BoxOrder::of(by_source ? from : to), to.shape[1], filter, transposed);
  plan_tiles(from, to);
}

void Resizer::plan_passes(const BoxOrder& order, int64_t channels, const Filter& filter,
                          bool transposed) {
  Problem& p = problem_;
  p.order = order;
  const bool unchanged =
      std::ranges::all_of(axes_, [](const Axis& a) { return a.inputs == a.outputs; });
  try {
    for (int index = 0; index < std::ssize(axes_); ++index) {
      if (unchanged && filter.mode == Mode::inter_area) break;
      TapTable table(axes_[index], filter);
      const int axis = p.order.spatial_axis(index);
      p.tables[axis] = transposed ? table.transposed() : std::move(table);
      if (!p.tables[axis].is_identity()) p.passes.push_back(axis);
    }
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(text(name(), ": no memory for the taps of an axis of ",
                           std::ranges::max(axes_, {}, &Axis::outputs).outputs, " outputs"));
  }
  picks_ = p.passes.empty() || (!transposed && is_nearest(filter.mode));
  order_passes(order.layout() == Layout::channels_last ? channels : 1);
}

Range Resizer::crop(int axis, Range outputs) {
  const int placed = problem_.order.spatial_axis(axis);
  const Range inputs = problem_.window(placed, outputs);
  if (!problem_.tables[placed].is_identity()) problem_.tables[placed].crop(outputs);
  return inputs;
}

void Resizer::plan_tiles(const TensorDesc& from, const TensorDesc& to) {
  Problem& p = problem_;
  p.input = Box::of(from, p.order);
  p.output = Box::of(to, p.order);
  p.streaming = Streaming(machine(), to);
  if (!picks_) p.lane_table = LaneTable(p.tables[box_rank - 1], real_for(from.dtype));
  const Tiling::Needs needs{
      .window = [&](int axis, Range outputs) { return p.window(axis, outputs); },
      .bytes = [&](const Extents& input,
                   const Extents& output) { return buffer_sizes(input, output).total(); }};
  tiling_ = Tiling(p.output.extents, p.order, needs, machine());
  plan_scratch();
}

// The order changes the rounding, so it follows from the sizes and the layout alone.
void Resizer::order_passes(int64_t run) {
  Problem& p = problem_;
  std::vector<int64_t> order(p.passes.begin(), p.passes.end());
  double least = std::numeric_limits<double>::infinity();
  do {
    const auto [cost, paired] = estimate(p, order, run, axes_.back());
    if (cost < least) {
      least = cost;
      p.passes = Dims(order);
      p.paired = paired;
    }
  } while (std::ranges::next_permutation(order).found);
}

// Mirrors the turns that `blend_tile` takes with its two buffers.
BufferSizes Resizer::buffer_sizes(Extents from, const Extents& to) const {
  const Problem& p = problem_;
  BufferSizes sizes;
  if (picks_) {
    const int64_t row = to[4] * (p.order.width_axis() == 3 ? to[3] : 1);
    sizes.use(row * int64_t{sizeof(int64_t)});
    sizes.use(2 * round_up(row * size_of(p.input.dtype), 16));
    return sizes;
  }
  const int real = size_of(real_for(p.input.dtype));
  if (!p.input.has_rows()) sizes.use(volume(from) * real);
  for (int pass = 0; pass < p.passes.size(); ++pass) {
    from[p.passes[pass]] = to[p.passes[pass]];
    if (pass != p.paired && (pass + 1 < p.passes.size() || !p.output.has_rows()))
      sizes.use(volume(from) * real);
  }
  return sizes;
}

void Resizer::plan_scratch() {
  Problem& p = problem_;
  ScratchLayout scratch;
  scratch.add(cache_line);
  p.memory.add_buffers(scratch, buffer_sizes(tiling_.window(), tiling_.tile()));
  if (!picks_) {
    p.memory.add_strips(scratch, strip_elements, real_for(p.input.dtype), tiling_, p.passes,
                        [&](int64_t axis) { return p.tables[axis].widest(); });
  }
  reserve(tiling_.tasks(), scratch.bytes());
}

size_t Resizer::table_bytes() const {
  size_t bytes = Operation::table_bytes() + problem_.lane_table.bytes();
  for (const TapTable& table : problem_.tables) bytes += table.bytes();
  return bytes;
}

std::string Resizer::choices() const {
  std::string passes;
  for (const int64_t axis : problem_.passes) passes += "WHD"[problem_.order.width_axis() - axis];
  if (problem_.paired >= 0) passes.insert(passes.begin() + problem_.paired + 1, '+');
  return text("kernel=", picks_ ? "pick" : "blend-" + passes,
              " tile=", problem_.order.restore(tiling_.tile()), " tasks=", tiling_.tasks(),
              " index=64");
}

void Resizer::execute(const Pointers& data, const Team& team) const {
  team.for_each(tiling_.tasks(), [&](int64_t task, std::byte* scratch) {
    (picks_ ? pick_tile : blend_tile)(machine().isa, problem_,
                                      {data[source], data[target], tiling_.region(task),
                                       problem_.streaming.includes(task), scratch});
  });
}

}  // namespace voxlane::resizing
