#pragma once

#include "core/tiling.h"
#include "line_filter/cpu/kernels.h"

namespace voxlane::filtering {

enum class Direction : std::uint8_t { forward, backward };

/// What stands behind the plans that filter whole lines, along one axis after another. The axes are
/// taken in their own order, so that the bits do not depend on the strides.
class Filterer : public Operation {
 public:
  enum Operand : std::uint8_t { source, target };

  size_t table_bytes() const override;

 protected:
  /// Declares the source, which is the input or the output's gradient.
  Filterer(const char* name, Direction direction, const TensorDesc& from, const Tuning& tuning);

  bool is_backward() const { return direction_ == Direction::backward; }
  int spatial_rank() const { return from_.rank() - 2; }
  int64_t length(int spatial_axis) const { return from_.shape[2 + spatial_axis]; }

  /// Declares the target, and divides the work. There is one filter for each spatial axis.
  void plan(std::vector<LineFilter> filters, DType real, Rounding rounding, DType target_dtype,
            const OutputDesc& target_desc);

 private:
  /// A pass and the whole boxes that it reads and writes, with their axes in memory order.
  struct Step {
    Pass pass;
    Box from;
    Box to;
  };

  /// Consecutive steps that are taken tile by tile, so that only the first waits for memory.
  struct Sweep {
    Range steps;
    /// It does not cut the axes of these steps, and gives them one element.
    Tiling tiling;
  };

  std::string choices() const override;
  void execute(const Pointers& data, const Team& team) const override;

  void connect_steps(const Box& from, const Box& to);
  /// The least tile on which some steps work well, with 1 on their axes.
  Extents least_tile(Range steps) const;
  /// The elements of the whole lines, planes or volumes that some steps need.
  int64_t whole(Range steps) const;
  bool can_fuse(Range steps) const;
  void add_sweep(Range steps);

  Direction direction_;
  TensorDesc from_;
  std::vector<Step> steps_;
  std::vector<Sweep> sweeps_;
  /// Whether what lies between two steps is kept in shared memory, and not in the target.
  bool shares_ = false;
};

}  // namespace voxlane::filtering
