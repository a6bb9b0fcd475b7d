// Plans and runs each operator and its gradient through the C interface. Beyond what the sanitizers
// and guard pages catch, a call must succeed or be refused with a message, write every element of
// its results and nothing between them, and give the same bits however its work is split.

#include <cmath>
#include <cstdio>
#include <cstring>

#include "c_api/arguments.h"
#include "choices.h"
#include "core/dtype.h"
#include "core/layout.h"
#include "support/tensor.h"

namespace voxlane::fuzzing {
namespace {

using testing::GuardedMemory;
using testing::Tensor;
using Owner = std::unique_ptr<VoxlanePlan, decltype(&voxlane_plan_destroy)>;
using Maybe = std::optional<Described>;

void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "expected %s; last error: %s\n", what, voxlane_last_error());
  std::abort();
}

bool succeeded(VoxlaneStatus status) {
  if (status == VOXLANE_OK) return true;
  expect(status == VOXLANE_REFUSED, "a refusal");
  expect(std::strstr(voxlane_last_error(), ": ") != nullptr, "a message that names its subject");
  return false;
}

TensorDesc desc_of(const VoxlaneTensor& tensor) {
  return c_api::Arguments("fuzz").desc("tensor", &tensor);
}

bool is_small(const TensorDesc& desc) {
  const std::optional<Range> span = span_of(desc.shape, desc.strides);
  return desc.elements() <= 1 << 14 && span && span->size() <= 1 << 18;
}

/// Runs jobs last to first on this thread, so that a finding can be replayed.
void run_in_reverse(void* /*pool*/, int count, VoxlaneJob job, void* argument) {
  while (count-- > 0) job(argument, count);
}

/// A plan's tensors, in memory.
class Operands {
 public:
  Operands(Choices& c, const std::vector<Maybe>& described, size_t inputs)
      : described_(described), inputs_(inputs) {
    for (const Maybe& operand : described) {
      std::optional<Tensor>& tensor = tensors_.emplace_back();
      if (!operand) continue;
      TensorDesc desc = desc_of(operand->tensor());
      if (desc.dtype == DType::uint32) desc.dtype = DType::int32;  // Which Tensor can fill.
      tensor.emplace(desc, c.below(2) == 0);
      const double scale = c.among({1.0, 0.5, 4.0, 32.0});
      if (tensors_.size() > inputs) continue;
      const bool whole = !is_float(tensor->desc().dtype);  // Mostly good indices, then.
      tensor->generate([&] {
        const double value = c.element(scale);
        return whole ? std::fmin(std::abs(value), 1e9) : value;
      });
    }
  }

  /// Returns the results' bytes, or nothing if the data is refused. Leaves the results poisoned.
  std::optional<std::vector<std::byte>> run(const Owner& plan, size_t workspace_bytes) const {
    std::array<VoxlaneTensor, 5> seen{};
    std::vector<const VoxlaneTensor*> pointers(tensors_.size());
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const std::optional<Tensor>& tensor = tensors_[i];
      const Maybe& described = described_[i];
      if (!tensor || !described) continue;
      seen[i] = described->tensor();
      seen[i].data = tensor->data();
      pointers[i] = &seen[i];
    }
    const GuardedMemory workspace(workspace_bytes, true);
    workspace.poison();
    const VoxlaneExecutor executor{sizeof executor, run_in_reverse, nullptr, 8};
    const VoxlaneRunContext context{sizeof context, workspace.bytes().data(), workspace_bytes,
                                    &executor, nullptr};
    const bool ran = succeeded(voxlane_run(plan.get(), pointers.data(), pointers.size(), &context));

    std::vector<std::byte> bytes;
    for (const std::optional<Tensor>& result : std::span(tensors_).subspan(inputs_)) {
      if (!result) continue;
      const std::vector<std::byte> bits = result->bits();
      bytes.insert(bytes.end(), bits.begin(), bits.end());
      expect(result->wipe(), "the gaps in a result to be untouched");
    }
    return ran ? std::optional(bytes) : std::nullopt;
  }

  void zero_results() const {
    for (const std::optional<Tensor>& result : std::span(tensors_).subspan(inputs_)) {
      if (result) result->generate([] { return 0; });
    }
  }

 private:
  std::vector<Maybe> described_;
  size_t inputs_;
  std::vector<std::optional<Tensor>> tensors_;
};

/// Tries one planning function, and returns how it describes its first result.
template <size_t Inputs, size_t Results, class Create, class Options>
Maybe exercise(Choices& c, Create create, const Described (&inputs)[Inputs], Options options,
               const Maybe (&results)[Results]) {
  options.struct_size = sizeof options - (c.rarely() ? 8 : 0);
  std::vector<Maybe> operands(std::begin(inputs), std::end(inputs));
  operands.insert(operands.end(), std::begin(results), std::end(results));

  const int32_t isa = c.option(5);
  const auto plan = [&](int32_t threads, size_t cache_bytes) {
    std::array<VoxlaneTensor, Inputs + Results> held{};
    const auto at = [&](size_t i) -> const VoxlaneTensor* {
      const Maybe& operand = operands[i];
      return operand ? &(held[i] = operand->tensor()) : nullptr;
    };
    const VoxlaneTuning tuning{sizeof tuning, threads, isa, cache_bytes};
    VoxlanePlan* made = nullptr;
    const VoxlaneStatus status = [&]<size_t... I, size_t... R>(std::index_sequence<I...>,
                                                               std::index_sequence<R...>) {
      return create(at(I)..., &options, at(Inputs + R)..., &tuning, &made);
    }
    (std::make_index_sequence<Inputs>(), std::make_index_sequence<Results>());
    expect(succeeded(status) == (made != nullptr), "a plan if and only if it succeeds");
    return Owner(made, voxlane_plan_destroy);
  };
  const std::array plans{plan(1, 1 << 20), plan(1 + c.option(8), size_t{1} << c.below(20))};
  if (!plans[0] || !plans[1]) return std::nullopt;

  std::array<size_t, 2> workspaces{};
  for (size_t i = 0; i < plans.size(); ++i) {
    const char* line = nullptr;
    expect(voxlane_plan_describe(plans[i].get(), &line) == VOXLANE_OK, "a description");
    expect(voxlane_plan_workspace_bytes(plans[i].get(), &workspaces[i]) == VOXLANE_OK, "a size");
  }
  for (size_t index = 0; index < Results; ++index) {
    VoxlaneTensor t;
    if (!succeeded(voxlane_plan_result(plans[0].get(), index, &t))) continue;
    operands[Inputs + index] = {
        t.dtype, {t.shape, t.shape + t.ndim}, {t.strides, t.strides + t.ndim}};
  }
  const bool small = std::ranges::all_of(operands, [](const Maybe& operand) {
    return !operand || is_small(desc_of(operand->tensor()));
  });
  if (small && std::ranges::max(workspaces) <= 1 << 24) {
    const Operands tensors(c, operands, Inputs);
    const auto first = tensors.run(plans[0], workspaces[0]);
    tensors.zero_results();
    expect(tensors.run(plans[1], workspaces[1]) == first, "the same bits from both plans");
  }
  return operands[Inputs];
}

Described like(Choices& c, const Described& other) { return c.tensor(other.dtype, other.shape); }
Maybe maybe_like(Choices& c, const Described& other) {
  return c.below(4) < 3 ? Maybe(like(c, other)) : std::nullopt;
}

/// A forward pass's result, which may have another type than the plan would choose.
Described result_like(Choices& c, const Described& chosen) {
  return c.tensor(c.below(4) < 3 ? chosen.dtype : c.dtype(), chosen.shape);
}

int32_t sampling_mode(Choices& c) {
  return c.below(3) < 2 ? c.option(3) : VOXLANE_MODE_SPLINE2 + c.option(5);
}

Described image(Choices& c, int rank) {
  return c.tensor(c.dtype(), c.spatial({c.number(1, 3), c.number(1, c.among({2, 5, 36}))}, rank));
}

/// A grid or a theta, whose shape goes on from its batch.
Described coordinates(Choices& c, const Described& x, Sizes shape) {
  shape.insert(shape.begin(), c.below(3) < 2 && !x.shape.empty() ? x.shape[0] : c.number(1, 3));
  return c.tensor(c.below(4) < 3 ? x.dtype : c.dtype(), shape);
}

void sample_on_grid(Choices& c, int rank) {
  const Described x = image(c, rank);
  Sizes shape = c.spatial({}, rank);
  shape.push_back(rank);
  const Described grid = coordinates(c, x, shape);
  VoxlaneGridSampleOptions o{
      0, sampling_mode(c), c.option(5), c.option(2), c.option(3), c.option(2), {}, 0, c.option(2)};
  if (c.below(4) == 3) o.derivative[c.below(3)] = c.option(5);
  if (c.below(4) == 3) o.fill = c.real();
  const Maybe y = exercise(c, voxlane_plan_grid_sample, {x, grid}, o, {Maybe()});
  if (!y) return;
  exercise(c, voxlane_plan_grid_sample, {x, grid}, o, {result_like(c, *y)});
  exercise(c, voxlane_plan_grid_sample_backward, {like(c, *y), x, grid}, o,
           {maybe_like(c, x), maybe_like(c, grid)});
}

void sample_affinely(Choices& c, int rank) {
  const Described x = image(c, rank);
  const Described theta = coordinates(c, x, {rank, rank + 1});
  VoxlaneAffineSampleOptions o{0, {}, sampling_mode(c), c.option(5), c.option(2), 0, c.option(2)};
  std::ranges::copy(c.spatial({}, rank), o.size);
  if (c.below(4) == 3) o.fill = c.real();
  const Maybe y = exercise(c, voxlane_plan_affine_sample, {x, theta}, o, {Maybe()});
  if (!y) return;
  exercise(c, voxlane_plan_affine_sample, {x, theta}, o, {result_like(c, *y)});
  exercise(c, voxlane_plan_affine_sample_backward, {like(c, *y), x, theta}, o,
           {maybe_like(c, x), maybe_like(c, theta)});
}

void sample_on_map(Choices& c, int rank) {
  const Described x = image(c, rank);
  Sizes shape = c.spatial({}, c.below(4) < 3 ? rank : 1 + c.below(3));
  shape.push_back(c.number(0, 3));
  const Described field = coordinates(c, x, shape);
  VoxlaneMappedSampleOptions o{
      0, {}, {}, {}, {}, sampling_mode(c), c.option(8), 0, c.option(2), c.option(3), c.option(2)};
  for (int axis = 0; axis < rank; ++axis) {
    o.per_component[axis][c.below(3)] = c.real();
    o.per_index[axis][c.below(3)] = c.real() - 2;
    o.start[axis] = c.real();
    if (c.below(4) == 3) o.tolerance[axis] = c.real() / 100;
  }
  if (c.below(4) == 3) o.fill = c.real();
  const Maybe y = exercise(c, voxlane_plan_mapped_sample, {x, field}, o, {Maybe()});
  if (y) exercise(c, voxlane_plan_mapped_sample, {x, field}, o, {result_like(c, *y)});
}

void sample_axes(Choices& c, int rank) {
  c.avoid_long_axes();
  const Described x = image(c, rank);
  VoxlaneAxisSampleOptions o{0,           {}, {},          {},         {}, sampling_mode(c),
                             c.option(8), 0,  c.option(2), c.option(3)};
  std::ranges::copy(c.spatial({}, rank), o.size);
  for (int axis = 0; axis < rank; ++axis) {
    o.step[axis] = c.real() - 1;
    o.start[axis] = c.among({1, -1, 30}) * c.real();
    if (c.below(4) == 3) o.before[axis] = c.real();
  }
  if (c.below(4) == 3) o.fill = c.real();
  const Maybe y = exercise(c, voxlane_plan_axis_sample, {x}, o, {Maybe()});
  if (y) exercise(c, voxlane_plan_axis_sample, {x}, o, {result_like(c, *y)});
}

void resize(Choices& c, int rank) {
  c.avoid_long_axes();
  const Described x = image(c, rank);
  VoxlaneResizeOptions o{0,           {},          {},          c.option(12), c.option(2),
                         c.option(2), c.option(2), c.option(2), c.option(2),  {}};
  for (int32_t& mode : o.modes) mode = c.below(2) == 0 ? o.mode : c.option(12);
  const bool by_size = c.below(2) == 0;
  if (by_size || c.rarely()) std::ranges::copy(c.spatial({}, rank), o.size);
  for (int axis = 0; !by_size && axis < rank; ++axis) o.scale[axis] = c.real();
  const Maybe y = exercise(c, voxlane_plan_resize, {x}, o, {Maybe()});
  if (!y) return;
  exercise(c, voxlane_plan_resize, {x}, o, {result_like(c, *y)});
  exercise(c, voxlane_plan_resize_argmax, {x}, o, {Maybe()});
  exercise(c, voxlane_plan_resize_backward, {like(c, *y)}, o, {like(c, x)});
}

template <class Forward, class Backward, class Options>
void filter(Choices& c, int rank, Forward forward, Backward backward, Options o) {
  const Described x = image(c, rank);
  o.rounding = c.option(3);
  if (c.below(4) == 3) o.fill = c.real();
  const Maybe y = exercise(c, forward, {x}, o, {Maybe()});
  if (!y) return;
  exercise(c, forward, {x}, o, {result_like(c, *y)});
  exercise(c, backward, {like(c, *y)}, o, {maybe_like(c, x)});
}

void filter_for_splines(Choices& c, int rank) {
  VoxlaneSplineFilterOptions o{0, c.option(6), c.option(8), {}, c.option(13), 0, 0, 0};
  o.crop = c.option(std::max(o.margin, 0) + 1);
  if (c.below(2) == 1) o.skip_axis[c.below(3)] = c.option(2);
  filter(c, rank, voxlane_plan_spline_filter, voxlane_plan_spline_filter_backward, o);
}

void filter_by_gaussian(Choices& c, int rank) {
  c.avoid_long_axes();
  VoxlaneGaussianFilterOptions o{};
  const bool by_radius = c.below(4) == 3;
  if (c.below(4) == 3) o.truncate = c.real();
  for (int axis = 0; axis < rank; ++axis) {
    o.sigma[axis] = c.real();
    o.order[axis] = c.number(0, c.among({0, 4}));
    if (by_radius) o.radius[axis] = c.number(0, 30);
    o.boundary[axis] = c.option(5);
  }
  filter(c, rank, voxlane_plan_gaussian_filter, voxlane_plan_gaussian_filter_backward, o);
}

void filter_by_box(Choices& c, int rank) {
  VoxlaneBoxFilterOptions o{};
  for (int axis = 0; axis < rank; ++axis) {
    o.size[axis] = c.number(1, c.among({4, 60}));
    if (c.below(4) == 3) o.origin[axis] = c.number(-2, 2);
    o.boundary[axis] = c.option(5);
  }
  filter(c, rank, voxlane_plan_box_filter, voxlane_plan_box_filter_backward, o);
}

void pool(Choices& c, int rank) {
  const Described x = c.below(4) < 3 ? image(c, rank) : c.tensor(c.dtype(), c.spatial({3}, rank));
  VoxlaneMaxPoolOptions o{0, {}, {}, {}, {}, {}, c.option(2), c.option(2), 32 * c.option(3)};
  for (int axis = 0; axis < rank; ++axis) {
    o.kernel[axis] = c.number(1, c.among({3, 9}));
    o.stride[axis] = c.number(1, 4);
    o.dilation[axis] = c.number(1, 3);
    o.padding[axis] = c.number(0, 2);
    o.padding_end[axis] = c.number(0, 2);
  }
  const Maybe y = exercise(c, voxlane_plan_max_pool, {x}, o, {Maybe(), Maybe()});
  if (!y) return;
  const Described indices =
      c.tensor({VOXLANE_INT, uint8_t(o.index_bits == 32 ? 32 : 64), 1}, y->shape);
  exercise(c, voxlane_plan_max_pool, {x}, o,
           {like(c, *y), o.index_bits != 0 ? Maybe(indices) : std::nullopt});
  exercise(c, voxlane_plan_max_pool_backward, {like(c, *y), indices}, o, {like(c, x)});
}

void copy(Choices& c, int rank) {
  const Described x = image(c, rank);
  Sizes size(c.rarely() ? c.below(18) : c.below(5));
  Sizes stride(size.size());
  for (size_t axis = 0; axis < size.size(); ++axis) {
    size[axis] = c.number(1, c.among({4, 70}));
    stride[axis] = c.number(0, c.among({2, 70}));
    if (c.below(4) == 3) stride[axis] = c.number(-9, -1);
  }
  const VoxlaneStridedCopyOptions o{0, std::ssize(size), size.data(), stride.data(),
                                    c.number(0, 255)};
  const Maybe y = exercise(c, voxlane_plan_strided_copy, {x}, o, {Maybe()});
  if (!y) return;
  exercise(c, voxlane_plan_strided_copy, {x}, o, {like(c, *y)});
  exercise(c, voxlane_plan_strided_copy_backward, {like(c, *y)}, o, {like(c, x)});
}

}  // namespace
}  // namespace voxlane::fuzzing

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  using namespace voxlane::fuzzing;
  Choices c({bytes, size});
  const auto family = c.among({sample_on_grid, sample_affinely, sample_on_map, sample_axes, resize,
                               filter_for_splines, filter_by_gaussian, filter_by_box, pool, copy});
  family(c, 1 + c.below(3));
  return 0;
}
