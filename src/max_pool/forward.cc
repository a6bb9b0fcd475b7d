#include <limits>

#include "core/kernel_list.h"
#include "max_pool/pooler.h"

namespace voxlane::pooling {

struct Kernel {
  const char* name;
  bool (*applies)(const Reduction&);
  TileDriver (*plan)(Reduction&, const Machine&);
  void (*run)(Isa, const Reduction&, const TileTask&);
};

namespace {

/// The taps of a window on the axes that a scan's lanes do not run along.
double scanned_taps(const Reduction& p) {
  double taps = 1;
  for (int axis = 0; axis < 4; ++axis) taps *= static_cast<double>(p.axes[axis].kernel);
  return taps;
}

/// In taps per output.
double cost_of_passes(const Reduction& p) {
  // A pass stores a value and an index to its buffer, and both are loaded again. At 0, which
  // sends 3x3x3 windows to the passes, those take 1.4 to 2.4 times as long.
  constexpr int64_t buffer_cost = 4;
  double cost = 0;
  for (const PassAxes& pass : p.passes) {
    const Axis& axis = p.axes[pass.axis];
    cost = cost * static_cast<double>(std::min(axis.stride, axis.kernel)) +
           static_cast<double>(axis.kernel + buffer_cost);
  }
  return cost;
}

bool can_scan(const Reduction& p, Layout layout) {
  const bool has_rows = p.input.strides[4] == 1 && p.output.extents[4] >= Sweep::short_run;
  // Even where they are not wanted, indices may settle ties, in lanes of 32 bits.
  const bool is_small = std::ranges::all_of(p.axes, [](const Axis& axis) {
    return axis.size * axis.index_step <= std::numeric_limits<int32_t>::max();
  });
  return p.order.layout() == layout && is_float(p.input.dtype) && has_rows && is_small &&
         std::ranges::count(p.passes, 0, &PassAxes::axis) == 0 &&
         scanned_taps(p) <= max_scanned_taps;
}

bool scans_channels(const Reduction& p) {
  return can_scan(p, Layout::channels_last) && scanned_taps(p) <= cost_of_passes(p);
}

bool scans_pairs(const Reduction& p) {
  const Axis& width = p.axes[4];
  const int64_t outputs = p.output.extents[4];
  const double taps = scanned_taps(p) * static_cast<double>(width.kernel);
  return can_scan(p, Layout::channels_first) && width.stride == 2 && width.extent() <= 2 &&
         width.whole({0, outputs}).size() == outputs && taps <= max_scanned_taps &&
         taps <= cost_of_passes(p);
}

// Columns come first, so it takes indices to tell which of two equal zeros is the earlier. Settling
// such ties makes a tap on the width cost two.
bool scans_columns(const Reduction& p) {
  const Axis& width = p.axes[4];
  const double cost =
      scanned_taps(p) * static_cast<double>(width.stride) + 2 * static_cast<double>(width.kernel);
  // Without indices, passes are faster, unless the first is between neighbouring rows. It then does
  // little but wait for memory, which stands idle through the others.
  const bool pays = p.carries_indices || p.passes[0].axis == 3;
  return can_scan(p, Layout::channels_first) && pays && width.stride <= 2 &&
         width.extent() <= max_scanned_extent && cost <= cost_of_passes(p);
}

template <Scan Lanes>
TileDriver plan_scan(Reduction& p, const Machine& machine) {
  p.scan = Lanes;
  p.stages_output = p.output.strides[4] != 1 ||
                    (p.carries_indices &&
                     (p.indices.strides[4] != 1 || size_of(p.indices.dtype) < size_of(p.real)));
  return {p, machine, [&](const Extents& /*footprint*/, const Extents& tile) {
            const int64_t lines =
                Lanes == Scan::columns ? 2 * scanned_room(scanned_pitch(p.axes[4], tile[4])) : 0;
            return TileDriver::BufferBytes{
                lines * size_of(p.real),
                p.stages_output ? staging_bytes(p.output, p.real, tile) : 0};
          }};
}

// Narrow types are converted while they are transposed, which only a first pass along rows needs.
TileDriver plan_passes(Reduction& p, const Machine& machine) {
  const bool starts_along_rows =
      p.passes[0].axis == 4 && p.order.layout() == Layout::channels_first;
  p.stages_input = !p.input.has_rows() ||
                   (p.input.dtype != p.real && (!starts_along_rows || p.input.extents[4] == 1));
  p.stages_output = p.carries_indices || p.output.dtype != p.real || !p.output.has_rows();
  p.strip_elements = strip_elements;
  return {p, machine};
}

constexpr Kernel kernels[] = {{"scan", scans_channels, plan_scan<Scan::channels>, scan_tile},
                              {"scan", scans_pairs, plan_scan<Scan::pairs>, scan_tile},
                              {"scan", scans_columns, plan_scan<Scan::columns>, scan_tile},
                              {"reduce", always, plan_passes, reduce_tile}};

}  // namespace

Forward::Forward(const TensorDesc& input_desc, const MaxPoolOptions& options,
                 const OutputDesc& output_desc, const OutputDesc& indices_desc,
                 const Tuning& tuning)
    : Pooler("max_pool", input_desc.shape, options, tuning) {
  const TensorDesc from = batched(add_input("input", input_desc));
  if (!is_blendable(from.dtype)) {
    refuse("input has type ", from.dtype, ", expected a float type or an integer of 8 or 16 bits");
  }
  Reduction& p = problem_;
  p.carries_indices = options.index_dtype.has_value();
  const DType index_dtype = options.index_dtype.value_or(DType::int64);
  expect_index_type("index_dtype", index_dtype);
  const TensorDesc to = batched(
      add_output("output", dense_like(input_desc, from.dtype, output_shape(), p.carries_indices),
                 output_desc));
  const TensorDesc argmax = batched(
      add_output("indices", dense_like(input_desc, index_dtype, output_shape(), p.carries_indices),
                 indices_desc, p.carries_indices));
  if (on_cuda())
    plan_for_cuda(false, from, to, p.carries_indices ? OutputDesc(argmax) : std::nullopt);
  if (on_cuda() || to.elements() == 0) return;

  // A pass that reduces nothing still adds its axis to the indices.
  Dims pooled;
  for (int index = 0; index < rank(); ++index) {
    if (!axis(index).is_identity() || (p.carries_indices && axis(index).size > 1))
      pooled.push_back(index);
  }
  p.order = BoxOrder::for_filtering(from, pooled);
  // Lanes fill better along the result's rows than along a few channels.
  if (Box::of(from, p.order).extents[4] < Sweep::short_run &&
      to.shape[rank() + 1] >= Sweep::short_run && to.strides[rank() + 1] == 1)
    p.order = BoxOrder::of(to);
  const bool is_row_major = p.order == BoxOrder::of(from) || p.order == BoxOrder::of(to);
  p.input = Box::of(from, p.order);
  p.output = Box::of(to, p.order);
  p.indices = Box::of(argmax, p.order);
  const bool wide = p.carries_indices && plane_size() - 1 > std::numeric_limits<int32_t>::max();
  p.real = wide ? DType::float64 : real_for(from.dtype);

  for (int index = 0; index < box_rank; ++index) p.axes[index].size = p.input.extents[index];
  for (int index = rank() - 1; index >= 0; --index) {
    const int place = p.order.spatial_axis(index);
    p.axes[place] = axis(index);
    p.widest[place] = axis(index).extent();
    if (std::ranges::count(pooled, index) > 0) p.passes.push_back({place});
    if (p.passes.empty() && (is_row_major || pooled.empty())) p.passes.push_back({place});
  }

  kernel_ = &first_that_applies(kernels, p);
  driver_ = kernel_->plan(p, machine());
  reserve(driver_.tasks(), driver_.scratch_bytes());
}

std::string Forward::choices() const {
  return text("kernel=", kernel_->name, driver_.describe(problem_),
              " index=", 8 * size_of(problem_.real));
}

void Forward::execute(const Pointers& data, const Team& team) const {
  driver_.run(kernel_->run, problem_, {data[input], data[output], data[indices]}, team);
}

}  // namespace voxlane::pooling
