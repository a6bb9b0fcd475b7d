#include "grid_sample/mapped.h"

#include "grid_sample/sampler.h"

namespace voxlane::sampling {
namespace {

constexpr const char* name = "mapped_sample";

PointMap read_map(const ConstTensorView& matrix, int rank, bool clamps_inside,
                  const Tuning& tuning) {
  if (tuning.device != Device::cpu) fail(name, "the device is cuda, expected cpu");
  const TensorDesc& desc = matrix.desc;
  const int64_t components = desc.rank() == 2 ? desc.shape[1] - rank - 2 : -1;
  if (desc.dtype != DType::float64 || components < 0 || components > max_axes ||
      desc.shape[0] != rank || rank > max_axes) {
    fail(name, "matrix is ", desc, ", expected float64 of shape (rank, components + rank + 2)");
  }
  PointMap map{.components = static_cast<int>(components), .clamps_inside = clamps_inside};
  for (int axis = 0; axis < rank; ++axis) {
    auto next = [&, column = 0]() mutable {
      const auto* entries = static_cast<const double*>(matrix.data);
      const double entry = entries[axis * desc.strides[0] + column++ * desc.strides[1]];
      return bounded(entry, entry);
    };
    PointMap::Row& row = map.rows[axis];
    std::generate_n(row.per_component.begin(), components, std::ref(next));
    std::generate_n(row.per_index.begin(), rank, std::ref(next));
    row.start = next();
    row.tolerance = next();
  }
  return map;
}

GridSampleOptions as_displacements(const MappedSampleOptions& options) {
  GridSampleOptions result = in_pixels(options.sampling);
  result.coords = Coords::displacement;
  result.indexing = Indexing::ij;
  if (options.clamps_inside) {
    if (result.padding != Padding::constant)
      fail(name, "padding is ", name_of(result.padding), ", expected constant to clamp inside");
    // The taps of a clamped point are all inside, unless they are cubic's.
    if (result.mode == Mode::cubic) result.padding = Padding::border;
  }
  return result;
}

}  // namespace

MappedSample::MappedSample(const TensorDesc& input, const TensorDesc& field,
                           const ConstTensorView& matrix, const MappedSampleOptions& options,
                           const OutputDesc& output, const Tuning& tuning)
    : Plan(std::make_shared<Forward>(
          name, input,
          Points{.desc = field,
                 .map = read_map(matrix, input.rank() - 2, options.clamps_inside, tuning)},
          as_displacements(options), output, tuning)) {}

const TensorDesc& MappedSample::output_desc() const { return operation().desc(Forward::output); }

void MappedSample::run(const void* input, const void* field, void* output,
                       const RunContext& context) const {
  operation().run({input, field, output}, context);
}

}  // namespace voxlane::sampling
