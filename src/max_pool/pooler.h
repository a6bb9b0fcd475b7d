#pragma once

#include "max_pool/cpu/kernels.h"
#include "voxlane/max_pool.h"

namespace voxlane::pooling {

/// What the forward and backward plans share: the windows that the options describe.
class Pooler : public Operation {
 protected:
  Pooler(const char* name, const Dims& input_shape, const MaxPoolOptions& options,
         const Tuning& tuning);

  int rank() const { return rank_; }
  const Axis& axis(int index) const { return axes_[index]; }
  int64_t plane_size() const { return axes_[0].size * axes_[0].index_step; }
  const Dims& output_shape() const { return output_shape_; }

  /// With a batch axis, if it came without one.
  TensorDesc batched(const TensorDesc& desc) const;
  /// A dense tensor in the layout that PyTorch would give it after `like`. In 1D, only its kernel
  /// that finds indices follows channels-last.
  TensorDesc dense_like(const TensorDesc& like, DType dtype, const Dims& shape,
                        bool follows_1d) const;
  void expect_index_type(const char* name, DType dtype) const;
  /// For batched tensors, or in backward their gradients.
  void plan_for_cuda(bool backward, const TensorDesc& input, const TensorDesc& output,
                     const std::optional<TensorDesc>& indices);

 private:
  std::string options() const override;

  void find_rank(const Dims& input_shape);
  int64_t option(const char* name, const Dims& values, int index, int64_t missing,
                 int64_t least) const;
  void read_axis(int index, const Dims& input_shape);

  MaxPoolOptions options_;
  int rank_ = 0;
  std::array<Axis, 3> axes_;
  Dims output_shape_;
};

struct Kernel;

class Forward final : public Pooler {
 public:
  enum Operand : std::uint8_t { input, output, indices };

  Forward(const TensorDesc& input_desc, const MaxPoolOptions& options,
          const OutputDesc& output_desc, const OutputDesc& indices_desc, const Tuning& tuning);

 private:
  std::string choices() const override;
  void execute(const Pointers& data, const Team& team) const override;

  Reduction problem_;
  const Kernel* kernel_ = nullptr;
  TileDriver driver_;
};

class Backward final : public Pooler {
 public:
  enum Operand : std::uint8_t { grad_output, indices, grad_input };

  Backward(const TensorDesc& grad_output_desc, const TensorDesc& indices_desc,
           const Dims& input_shape, const MaxPoolOptions& options,
           const OutputDesc& grad_input_desc, const Tuning& tuning);

 private:
  std::string choices() const override;
  void execute(const Pointers& data, const Team& team) const override;

  void plan_tiles();
  int64_t sum_bytes(const Extents& tile) const;
  // The least extents of a tile.
  std::optional<Extents> slab_limits() const;
  Extents box_limits() const;
  Tiling tiling_with(const Extents& least) const;
  [[noreturn]] void report_bad_index(const void* data) const;

  Scatter problem_;
  int64_t tasks_ = 0;
};

}  // namespace voxlane::pooling
