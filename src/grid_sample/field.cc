#include "grid_sample/field.h"

#include "grid_sample/sampler.h"

namespace voxlane::sampling {
namespace {

constexpr const char* name = "field_sample";

FieldMap read_map(const ConstTensorView& matrix, int rank, const Tuning& tuning) {
  if (tuning.device != Device::cpu) fail(name, "the device is cuda, expected cpu");
  const TensorDesc& desc = matrix.desc;
  const int64_t components = desc.rank() == 2 ? desc.shape[1] - rank - 1 : 0;
  if (desc.dtype != DType::float64 || components < 1 || components > max_axes ||
      desc.shape[0] != rank || rank > max_axes) {
    fail(name, "matrix is ", desc, ", expected float64 of shape (rank, components + rank + 1)");
  }
  FieldMap map{static_cast<int>(components)};
  const auto* entries = static_cast<const double*>(matrix.data);
  for (int row = 0; row < rank; ++row) {
    for (int64_t column = 0; column < desc.shape[1]; ++column) {
      const double entry = entries[row * desc.strides[0] + column * desc.strides[1]];
      map.rows[row][column] = bounded(entry, entry);
    }
  }
  return map;
}

GridSampleOptions as_displacements(const AffineSampleOptions& options) {
  GridSampleOptions result = in_pixels(options);
  result.coords = Coords::displacement;
  result.indexing = Indexing::ij;
  return result;
}

}  // namespace

FieldSample::FieldSample(const TensorDesc& input, const TensorDesc& field,
                         const ConstTensorView& matrix, const AffineSampleOptions& options,
                         const OutputDesc& output, const Tuning& tuning)
    : Plan(std::make_shared<Forward>(
          name, input,
          Points{.desc = field, .field_map = read_map(matrix, input.rank() - 2, tuning)},
          as_displacements(options), output, tuning)) {}

const TensorDesc& FieldSample::output_desc() const { return operation().desc(Forward::output); }

void FieldSample::run(const void* input, const void* field, void* output,
                      const RunContext& context) const {
  operation().run({input, field, output}, context);
}

}  // namespace voxlane::sampling
