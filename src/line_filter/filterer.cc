#include "line_filter/filterer.h"

namespace voxlane::filtering {
namespace {

/// A strip of lines is walked several times, and takes this part of L2.
constexpr int64_t strips_per_cache = 8;
/// A tile of several steps may spill from L2, since the next level is still faster than memory.
constexpr int64_t caches_per_tile = 2;

}  // namespace

Filterer::Filterer(const char* name, Direction direction, const TensorDesc& from,
                   const Tuning& tuning)
    : Operation(name, tuning), direction_(direction) {
  expect_cpu("this operator, which has no CUDA kernels");
  const char* operand = is_backward() ? "grad_output" : "input";
  from_ = add_input(operand, from);
  expect_spatial(operand, from.shape, 31);
  is_backward() ? expect_gradient_type(operand, from.dtype) : expect_real_type(operand, from.dtype);
  allow_in_place();
}

void Filterer::plan(std::vector<LineFilter> filters, DType real, Rounding rounding,
                    DType target_dtype, const OutputDesc& target_desc) {
  expect_rounding(rounding);
  Dims shape = from_.shape;
  for (int axis = 0; axis < spatial_rank(); ++axis) {
    shape[2 + axis] = filters[axis].exit(is_backward()).size();
  }
  const char* operand = is_backward() ? "grad_input" : "output";
  const TensorDesc to = add_output(operand, dense_like(target_dtype, shape, from_), target_desc);
  is_backward() ? expect_gradient_type(operand, to.dtype) : expect_real_type(operand, to.dtype);
  if (to.elements() == 0) return;

  const BoxOrder order(to, {});
  const auto add_step = [&](LineFilter filter, int axis) {
    steps_.push_back({{std::move(filter), is_backward(), axis, real, rounding}, {}, {}});
  };
  for (int axis = 0; axis < spatial_rank(); ++axis) {
    if (!filters[axis].is_identity()) add_step(std::move(filters[axis]), order.spatial_axis(axis));
  }
  const Box from = Box::of(from_, order);
  if (steps_.empty()) {
    // A copy is left. Its lines are the shortest that there are.
    const auto axis =
        static_cast<int>(std::ranges::min_element(from.extents) - from.extents.begin());
    add_step(identity(from.extents[axis]), axis);
  }
  connect_steps(from, Box::of(to, order));

  for (Range steps{0, 1}; steps.begin < std::ssize(steps_); steps = {steps.end, steps.end + 1}) {
    while (steps.end < std::ssize(steps_) && can_fuse({steps.begin, steps.end + 1})) ++steps.end;
    add_sweep(steps);
  }
}

// A step reads whole lines before it writes them, so all can work in place, even as lines change
// their length.
void Filterer::connect_steps(const Box& from, const Box& to) {
  const DType real = steps_.front().pass.real;
  Extents largest = to.extents;
  for (int axis = 0; axis < box_rank; ++axis) {
    if (axis != steps_.front().pass.axis)
      largest[axis] = std::max(largest[axis], from.extents[axis]);
  }
  shares_ = steps_.size() > 1 && (to.dtype != real || largest != to.extents);
  if (shares_) reserve_shared(volume(largest) * size_of(real));
  const Box between = shares_ ? Box::dense(nullptr, real, largest) : to;

  Box current = from;
  for (Step& step : steps_) {
    step.from = current;
    step.to = &step == &steps_.back() ? to : between;
    step.to.extents = current.extents;
    step.to.extents[step.pass.axis] = to.extents[step.pass.axis];
    current = step.to;
  }
}

Extents Filterer::least_tile(Range steps) const {
  const Step& first = steps_[steps.begin];
  Extents tile{1, 1, 1, 1, 1};
  for (const int axis : {first.from.innermost(), first.to.innermost()}) {
    tile[axis] = std::min(first.to.extents[axis], 4 * few_lines);
  }
  for (int64_t i = steps.begin; i < steps.end; ++i) tile[steps_[i].pass.axis] = 1;
  return tile;
}

int64_t Filterer::whole(Range steps) const {
  int64_t elements = 1;
  for (int64_t i = steps.begin; i < steps.end; ++i) {
    elements *= steps_[i].to.extents[steps_[i].pass.axis];
  }
  return elements;
}

bool Filterer::can_fuse(Range steps) const {
  const Step& last = steps_[steps.end - 1];
  const int64_t tile = whole(steps) * volume(least_tile(steps));
  const int64_t elements = volume(last.to.extents);
  // With fewer than two tiles each, threads would wait longer than a second sweep takes.
  const int64_t tasks =
      std::min<int64_t>(machine().tasks_for(static_cast<double>(elements)), 2 * machine().threads);
  return tile * size_of(last.pass.real) <= caches_per_tile * machine().cache_bytes &&
         elements / tile >= tasks;
}

void Filterer::add_sweep(Range steps) {
  const Step& last = steps_[steps.end - 1];
  const int64_t size = size_of(last.pass.real);
  Extents extents = last.to.extents;
  const int64_t elements = volume(extents);
  int64_t wanted = elements / machine().tasks_for(static_cast<double>(elements));
  if (steps.size() > 1) wanted = std::min(wanted, machine().cache_bytes / 2 / size);
  wanted = std::max(wanted / whole(steps), steps.size() > 1 ? 1 : few_lines);

  for (int64_t i = steps.begin; i < steps.end; ++i) extents[steps_[i].pass.axis] = 1;
  Extents tile = least_tile(steps);
  for (int axis = box_rank - 1; axis >= 0; --axis) {
    const int64_t most = std::max(tile[axis], wanted / (volume(tile) / tile[axis]));
    tile[axis] = ceil_div(extents[axis], ceil_div(extents[axis], most));
  }
  sweeps_.push_back({steps, Tiling(extents, tile)});

  for (int64_t i = steps.begin; i < steps.end; ++i) {
    Pass& pass = steps_[i].pass;
    const int64_t line_bytes = pass.filter.room(pass.transposed) * size;
    const int64_t lines = volume(tile) * whole(steps) / whole({i, i + 1});
    // Long lines outgrow the cache sooner than leave lanes empty, unless they are too few.
    const int64_t fitting = machine().cache_bytes / strips_per_cache / line_bytes;
    const int64_t least = std::min(round_up(lines, few_lines), 4 * cache_line / size);
    pass.capacity = std::max(fitting, 2 * lines > few_lines ? least : 1);
    pass.reads_cold = i == steps.begin;
    reserve(sweeps_.back().tiling.tasks(),
            pass.capacity * line_bytes + room_for_segments(pass.filter) * size);
  }
}

size_t Filterer::table_bytes() const {
  size_t bytes = 0;
  for (const Step& step : steps_) bytes += step.pass.filter.table_bytes();
  return bytes;
}

std::string Filterer::choices() const {
  Dims passes;
  Dims tasks;
  for (const Sweep& sweep : sweeps_) {
    passes.push_back(sweep.steps.size());
    tasks.push_back(sweep.tiling.tasks());
  }
  return text("kernel=lines in=", steps_.front().pass.real, " passes=", passes, " tasks=", tasks,
              " index=64");
}

void Filterer::execute(const Pointers& data, const Team& team) const {
  void* between = shares_ ? team.shared() : data[target];
  for (const Sweep& sweep : sweeps_) {
    team.for_each(sweep.tiling.tasks(), [&](int64_t task, std::byte* scratch) {
      const auto tile_of = [&](const Box& box, void* start) {
        Region region = sweep.tiling.region(task);
        for (int64_t i = sweep.steps.begin; i < sweep.steps.end; ++i) {
          region[steps_[i].pass.axis] = {0, box.extents[steps_[i].pass.axis]};
        }
        return box.at(start, region);
      };
      for (int64_t i = sweep.steps.begin; i < sweep.steps.end; ++i) {
        const auto& [pass, from, to] = steps_[i];
        filter_lines(machine().isa, pass, tile_of(from, i == 0 ? data[source] : between),
                     tile_of(to, i + 1 == std::ssize(steps_) ? data[target] : between), scratch);
      }
    });
  }
}

}  // namespace voxlane::filtering
