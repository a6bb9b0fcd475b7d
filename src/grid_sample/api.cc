// The public classes of sampling.

#include "grid_sample/sampler.h"
#include "voxlane/affine_sample.h"

namespace voxlane {
namespace {

using sampling::as_grid_options;
using sampling::Backward;
using sampling::Forward;
using sampling::PointOperand;

Gradient gradient_of(const std::optional<TensorView>& view) {
  return view ? Gradient{.desc = view->desc} : Gradient{.wanted = false};
}

void* data_of(const std::optional<TensorView>& view) { return view ? view->data : nullptr; }

}  // namespace

std::string_view name_of(Padding padding) {
  return name_in(std::array{"zeros", "border", "reflection", "wrap", "constant"}, padding);
}

std::string_view name_of(Coords coords) {
  return name_in(std::array{"normalized", "pixel", "displacement"}, coords);
}

std::string_view name_of(Indexing indexing) { return name_in(std::array{"xy", "ij"}, indexing); }

GridSample::GridSample(const TensorDesc& input, const TensorDesc& grid,
                       const GridSampleOptions& options, const OutputDesc& output,
                       const Tuning& tuning)
    : Plan(std::make_shared<Forward>("grid_sample", input, PointOperand{grid}, options, output,
                                     tuning)) {}

const TensorDesc& GridSample::output_desc() const { return operation().desc(Forward::output); }

void GridSample::run(const void* input, const void* grid, void* output,
                     const RunContext& context) const {
  operation().run({input, grid, output}, context);
}

MappedSample::MappedSample(const TensorDesc& input, const TensorDesc& field, const PointMap& map,
                           const MappedSampleOptions& options, const OutputDesc& output,
                           const Tuning& tuning)
    : Plan(std::make_shared<Forward>(
          "mapped_sample", input, PointOperand{.desc = field, .map = &map, .map_options = &options},
          GridSampleOptions{.mode = options.mode,
                            .padding = Padding::constant,
                            .fill = options.fill,
                            .prefilter = options.prefilter},
          output, tuning)) {}

const TensorDesc& MappedSample::output_desc() const { return operation().desc(Forward::output); }

void MappedSample::run(const void* input, const void* field, void* output,
                       const RunContext& context) const {
  operation().run({input, field, output}, context);
}

GridSampleBackward::GridSampleBackward(const TensorDesc& grad_output, const TensorDesc& input,
                                       const TensorDesc& grid, const GridSampleOptions& options,
                                       const Gradient& grad_input, const Gradient& grad_grid,
                                       const Tuning& tuning)
    : Plan(std::make_shared<Backward>("grid_sample_backward", grad_output, input,
                                      PointOperand{grid}, options, grad_input, grad_grid, tuning)) {
}

const TensorDesc& GridSampleBackward::grad_input_desc() const {
  return operation().desc(Backward::grad_input);
}

const TensorDesc& GridSampleBackward::grad_grid_desc() const {
  return operation().desc(Backward::grad_grid);
}

void GridSampleBackward::run(const void* grad_output, const void* input, const void* grid,
                             void* grad_input, void* grad_grid, const RunContext& context) const {
  operation().run({input, grid, grad_output, grad_input, grad_grid}, context);
}

AffineSample::AffineSample(const TensorDesc& input, const TensorDesc& theta, const Dims& size,
                           const AffineSampleOptions& options, const OutputDesc& output,
                           const Tuning& tuning)
    : Plan(std::make_shared<Forward>("affine_sample", input, PointOperand{theta, size},
                                     as_grid_options(options), output, tuning)) {}

const TensorDesc& AffineSample::output_desc() const { return operation().desc(Forward::output); }

void AffineSample::run(const void* input, const void* theta, void* output,
                       const RunContext& context) const {
  operation().run({input, theta, output}, context);
}

AffineSampleBackward::AffineSampleBackward(const TensorDesc& grad_output, const TensorDesc& input,
                                           const TensorDesc& theta,
                                           const AffineSampleOptions& options,
                                           const Gradient& grad_input, const Gradient& grad_theta,
                                           const Tuning& tuning)
    : Plan(std::make_shared<Backward>("affine_sample_backward", grad_output, input,
                                      PointOperand{theta, grad_output.shape, "grad_output's shape"},
                                      as_grid_options(options), grad_input, grad_theta, tuning)) {}

const TensorDesc& AffineSampleBackward::grad_input_desc() const {
  return operation().desc(Backward::grad_input);
}

const TensorDesc& AffineSampleBackward::grad_theta_desc() const {
  return operation().desc(Backward::grad_grid);
}

void AffineSampleBackward::run(const void* grad_output, const void* input, const void* theta,
                               void* grad_input, void* grad_theta,
                               const RunContext& context) const {
  operation().run({input, theta, grad_output, grad_input, grad_theta}, context);
}

void grid_sample(const ConstTensorView& input, const ConstTensorView& grid,
                 const TensorView& output, const GridSampleOptions& options,
                 const RunContext& context) {
  GridSample(input.desc, grid.desc, options, output.desc, tuning_for(context))
      .run(input.data, grid.data, output.data, context);
}

void grid_sample_backward(const ConstTensorView& grad_output, const ConstTensorView& input,
                          const ConstTensorView& grid, const std::optional<TensorView>& grad_input,
                          const std::optional<TensorView>& grad_grid,
                          const GridSampleOptions& options, const RunContext& context) {
  GridSampleBackward(grad_output.desc, input.desc, grid.desc, options, gradient_of(grad_input),
                     gradient_of(grad_grid), tuning_for(context))
      .run(grad_output.data, input.data, grid.data, data_of(grad_input), data_of(grad_grid),
           context);
}

void affine_sample(const ConstTensorView& input, const ConstTensorView& theta,
                   const TensorView& output, const AffineSampleOptions& options,
                   const RunContext& context) {
  AffineSample(input.desc, theta.desc, output.desc.shape, options, output.desc, tuning_for(context))
      .run(input.data, theta.data, output.data, context);
}

void affine_sample_backward(const ConstTensorView& grad_output, const ConstTensorView& input,
                            const ConstTensorView& theta,
                            const std::optional<TensorView>& grad_input,
                            const std::optional<TensorView>& grad_theta,
                            const AffineSampleOptions& options, const RunContext& context) {
  AffineSampleBackward(grad_output.desc, input.desc, theta.desc, options, gradient_of(grad_input),
                       gradient_of(grad_theta), tuning_for(context))
      .run(grad_output.data, input.data, theta.data, data_of(grad_input), data_of(grad_theta),
           context);
}

}  // namespace voxlane
