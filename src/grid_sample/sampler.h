#pragma once

#include "core/operation.h"
#include "grid_sample/cuda/problem.h"
#include "grid_sample/kernel_list.h"
#include "grid_sample/packing.h"
#include "grid_sample/point_tile.h"
#include "grid_sample/problem.h"
#include "grid_sample/sorting.h"
#include "voxlane/spline_filter.h"
#include "voxlane/strided_copy.h"
#include "voxlane/window.h"

namespace voxlane::sampling {

/// The operand that the points come from.
struct PointOperand {
  /// A grid, theta or a field.
  const TensorDesc& desc;
  /// The output's size, given only with theta.
  std::optional<Dims> affine_size{};
  const char* size_name = "size";
  /// Both given only with a field.
  const PointMap* map = nullptr;
  const MappedSampleOptions* map_options = nullptr;
};

GridSampleOptions as_grid_options(const AffineSampleOptions& options);

/// For a copy of a tensor with its axes in an order, or for its coefficients.
TensorDesc copy_desc(const TensorDesc& tensor, const AxisOrder& order, DType dtype);

/// A nested plan that puts in shared memory what the kernels read in place of an operand.
struct StandIn {
  std::optional<Plan> plan;
  int64_t at = 0;
};

/// What the forward and backward plans share: they validate and describe the same problem.
class Sampler : public Operation {
 protected:
  /// Declares two operands: the input, then the grid or theta.
  Sampler(const char* name, const TensorDesc& input, const PointOperand& points,
          const GridSampleOptions& options, DType output_type, const Tuning& tuning,
          bool is_backward = false);

  Dims output_shape() const;
  /// Chooses the orders and the kernel, given the output or its gradient, and what is written for
  /// each point.
  void arrange(const TensorDesc& output, const TensorDesc& written);
  /// Makes `arrange` take this for the input.
  void arrange_for(const TensorDesc& tensor) { input_ = tensor; }
  /// `tile_bytes` is what a point takes in the tiles that are needed.
  void cut_strips(int64_t tile_bytes);
  const TensorDesc& grid_desc() const { return grid_; }
  void set_grid(const PointTensor& grid) { problem_.grid = grid; }
  void set_output(PointTensor output);
  const Problem& problem() const { return problem_; }
  /// Narrows an affine problem to a window of its output, read from `source` laid out as `input`.
  void crop(const Window& window, const Window& source, const TensorDesc& input);

  bool prefilters() const { return problem_.filter.degree > 0 && options_.prefilter; }
  SplineFilterOptions prefilter_options() const;
  const TensorDesc& read_desc() const { return read_; }
  StandIn plan_copy(const TensorDesc& from, const TensorDesc& to, ScratchLayout& shared);
  /// The input's coefficients or its copy, if there are any.
  StandIn plan_source(ScratchLayout& shared);
  /// Returns the stand-in, or the operand if none was planned.
  const void* make(const StandIn& stand_in, const void* operand, const Team& team) const;

  void plan_sorting(ScratchLayout& shared, Sorting::Passes passes);
  const Sorting& sorting() const { return sorting_; }

  /// `output` is the output or its gradient.
  cuda::Sampling for_cuda(const TensorDesc& output) const;

  /// Tasks for a pass over `blocks` that each visit `channels`.
  int64_t tasks_for(int64_t blocks, int64_t channels) const;
  const Kernel& kernel() const { return *kernel_; }
  std::string describe_kernel(int64_t tasks) const;

 private:
  std::string options() const override;

  void read_method(const PointOperand& points);
  void choose_real(const TensorDesc& input);
  void read_input(const TensorDesc& input);
  void choose_orders(const TensorDesc& output, const TensorDesc& written);
  void join_items();
  void read_axes(const AxisOrder& order);
  void set_strides(const TensorDesc& read);
  void read_grid(const char* name, const TensorDesc& grid);
  void read_map(const PointMap& map);
  void read_theta(const TensorDesc& theta, const char* size_name, const Dims& size);
  void read_batch_and_size(const char* name, const TensorDesc& points);
  void check_point_type(const char* name, DType dtype) const;
  void check_fill() const;

  GridSampleOptions options_;
  Problem problem_;
  const Kernel* kernel_ = nullptr;
  Sorting sorting_;
  /// (N, components, points...). Theta is none.
  TensorDesc grid_;
  /// The input, and what the kernels read: itself, a copy, or its coefficients.
  TensorDesc input_;
  TensorDesc read_;
  bool has_margins_ = false;
  bool copies_input_ = false;
};

class Forward : public Sampler {
 public:
  enum Operand : std::uint8_t { input, grid, output };

  Forward(const char* name, const TensorDesc& input_desc, const PointOperand& points,
          const GridSampleOptions& options, const OutputDesc& output_desc, const Tuning& tuning);

 protected:
  using Sampler::Sampler;
  TensorDesc add_result(const OutputDesc& output_desc);
  void plan(const TensorDesc& result);

 private:
  std::string choices() const override;
  void execute(const Pointers& data, const Team& team) const override;
  void sample(const Call& call, const Team& team) const;

  Packing packing_;
  StandIn source_;
  PointTile grid_tile_;
  PointTile output_tile_;
  int64_t tasks_ = 0;
};

class Backward final : public Sampler {
 public:
  enum Operand : std::uint8_t { input, grid, grad_output, grad_input, grad_grid };

  Backward(const char* name, const TensorDesc& grad_output_desc, const TensorDesc& input_desc,
           const PointOperand& points, const GridSampleOptions& options,
           const Gradient& input_gradient, const Gradient& grid_gradient, const Tuning& tuning);

 private:
  std::string choices() const override;
  void execute(const Pointers& data, const Team& team) const override;
  void find_gradients(const Call& call, void* of_read, const GridGradient& of_grid,
                      const Team& team) const;

  void plan_grad_output(const TensorDesc& given);
  void plan_input_gradient(const TensorDesc& gradient);
  void plan_slabs(const TensorDesc& gradient);
  void plan_grid_gradient(const TensorDesc& gradient);
  bool are_far_apart(const Keys& keys) const;
  int64_t tasks_of(const Slabs& slabs) const {
    return ceil_div(problem().input_batch, slabs.items) * slabs.channel_groups * slabs.count;
  }

  /// Which of these is used depends on the points, and changes no bit.
  Slabs slabs_;
  Slabs thick_slabs_;
  /// From the gradient of the coefficients, which the slabs then sum, to that of the input.
  std::optional<SplineFilterBackward> transposed_prefilter_;
  int64_t key_tasks_ = 0;
  StandIn source_;
  StandIn grad_output_copy_;
  PointTile grad_grid_;
  bool wants_grid_ = false;
  Packing packing_;
  int64_t grid_tasks_ = 0;

  ScratchLayout shared_;
  int64_t keys_at_ = 0;
  int64_t key_ranges_at_ = 0;
  int64_t partials_at_ = 0;
  int64_t sums_at_ = 0;
};

}  // namespace voxlane::sampling
