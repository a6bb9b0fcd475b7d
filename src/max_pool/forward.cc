#include <limits>

#include "max_pool/pooler.h"

namespace voxlane::pooling {

Forward::Forward(const TensorDesc& input_desc, const MaxPoolOptions& options,
                 const OutputDesc& output_desc, const OutputDesc& indices_desc,
                 const Tuning& tuning)
    : Pooler("max_pool", input_desc.shape, options, tuning) {
  const TensorDesc from = batched(add_input("input", input_desc));
  if (!is_blendable(from.dtype)) {
    refuse("input has type ", from.dtype, ", expected a float type or an integer of 8 or 16 bits");
  }
  Reduction& p = problem_;
  p.wants_indices = options.index_dtype.has_value();
  const DType index_dtype = options.index_dtype.value_or(DType::int64);
  expect_index_type("index_dtype", index_dtype);
  const TensorDesc to = batched(add_output(
      "output", dense_like(input_desc, from.dtype, output_shape(), p.wants_indices), output_desc));
  const TensorDesc argmax = batched(
      add_output("indices", dense_like(input_desc, index_dtype, output_shape(), p.wants_indices),
                 indices_desc, p.wants_indices));
  if (on_cuda())
    plan_for_cuda(false, from, to, p.wants_indices ? OutputDesc(argmax) : std::nullopt);
  if (on_cuda() || to.elements() == 0) return;

  p.order = BoxOrder::of(from);
  p.input = Box::of(from, p.order);
  p.output = Box::of(to, p.order);
  p.indices = Box::of(argmax, p.order);
  const bool wide = p.wants_indices && plane_size() - 1 > std::numeric_limits<int32_t>::max();
  p.real = wide ? DType::float64 : real_for(from.dtype);
  // Narrow types are converted while they are transposed, which only channels-first needs.
  p.staged = !p.input.has_rows() ||
             (from.dtype != p.real && p.order.layout() == Layout::channels_last) ||
             (from.dtype != p.real && axis(rank() - 1).size == 1);

  for (int index = 0; index < box_rank; ++index) p.axes[index].size = p.input.extents[index];
  for (int index = rank() - 1; index >= 0; --index) {
    const int place = p.order.spatial_axis(index);
    p.axes[place] = axis(index);
    // A pass that reduces nothing still adds its axis to the indices.
    const bool needed = !axis(index).is_identity() || (p.wants_indices && axis(index).size > 1);
    if (needed || index == rank() - 1) p.passes.push_back(place);
  }

  scans_ = scans();
  if (scans_) {
    plan_scan();
    return;
  }
  const Tiling::Needs needs{
      .window = [&](int index, Range outputs) { return p.axes[index].window(outputs); },
      .bytes =
          [&](const Extents& window, const Extents& tile) {
            return buffer_sizes(window, tile).total() * (p.wants_indices ? 2 : 1);
          }};
  tiling_ = Tiling(p.output.extents, p.order, needs, machine());
  plan_scratch();
}

// Counted in taps per output, where a pass costs about four more for its buffer.
bool Forward::scans() const {
  const Reduction& p = problem_;
  const bool has_rows = p.input.strides[4] == 1 && p.output.strides[4] == 1 &&
                        p.output.extents[4] >= Sweep::short_run;
  const bool indices_fit = !p.wants_indices || (p.indices.strides[4] == 1 &&
                                                size_of(p.indices.dtype) >= size_of(p.real));
  if (!is_float(p.input.dtype) || !has_rows || !indices_fit || plane_size() > int64_t{1} << 30)
    return false;

  double taps = 1;
  double passes = 0;
  for (const int64_t index : p.passes) {
    const Axis& a = p.axes[index];
    taps *= static_cast<double>(index == 4 ? 1 : a.kernel);
    passes = passes * static_cast<double>(std::min(a.stride, a.kernel)) +
             static_cast<double>(a.kernel + 4);
  }
  if (taps > max_scanned_taps) return false;
  if (p.order.layout() == Layout::channels_last) return taps <= passes;
  // Columns come first, so it takes indices to tell which of two equal zeros is the earlier.
  const Axis& width = p.axes[4];
  return p.wants_indices && width.stride <= 2 && width.extent() <= max_scanned_extent &&
         taps * static_cast<double>(width.stride) + 2 * static_cast<double>(width.kernel) <= passes;
}

void Forward::plan_scan() {
  const Reduction& p = problem_;
  const auto bytes = [&](const Extents& /*window*/, const Extents& tile) {
    if (p.order.layout() == Layout::channels_last) return int64_t{0};
    const int64_t pitch = scanned_pitch(p.axes[4], tile[4]);
    return 2 * std::max(pitch, scanned_elements) * size_of(p.real);
  };
  tiling_ = Tiling(p.output.extents, p.order,
                   {[&](int index, Range outputs) { return p.axes[index].window(outputs); }, bytes},
                   machine());
  reserve(tiling_.tasks(), bytes(tiling_.window(), tiling_.tile()));
}

// Mirrors the turns that `reduce_tile` takes with its two buffers.
BufferSizes Forward::buffer_sizes(Extents from, const Extents& to) const {
  BufferSizes sizes;
  if (problem_.staged) sizes.use(volume(from) * size_of(problem_.real));
  for (const int64_t index : problem_.passes) {
    from[index] = to[index];
    sizes.use(volume(from) * size_of(problem_.real));
  }
  return sizes;
}

void Forward::plan_scratch() {
  Reduction& p = problem_;
  ScratchLayout scratch;
  p.memory.add_buffers(scratch, buffer_sizes(tiling_.window(), tiling_.tile()));
  p.memory.add_strips(scratch, strip_elements, p.real, tiling_, p.passes,
                      [&](int64_t index) { return p.axes[index].extent(); });
  p.indices_after = p.wants_indices ? scratch.bytes() : 0;
  reserve(tiling_.tasks(), scratch.bytes() + p.indices_after);
}

std::string Forward::choices() const {
  std::string passes;
  for (const int64_t index : problem_.passes) passes += "WHD"[problem_.order.width_axis() - index];
  return text("kernel=", scans_ ? "scan" : "reduce-" + passes,
              " tile=", problem_.order.restore(tiling_.tile()), " tasks=", tiling_.tasks(),
              " index=", 8 * size_of(problem_.real));
}

void Forward::execute(const Pointers& data, const Team& team) const {
  team.for_each(tiling_.tasks(), [&](int64_t task, std::byte* scratch) {
    (scans_ ? scan_tile : reduce_tile)(machine().isa, problem_,
                                       {data[input], data[output], data[indices]},
                                       tiling_.region(task), scratch);
  });
}

}  // namespace voxlane::pooling
