#pragma once

// What the passes share on the host: where the points come from, and which stencil they have.

#include "core/assert.h"
#include "cuda/program.cuh"
#include "grid_sample/axis_order.h"
#include "grid_sample/cuda/locate.cuh"
#include "grid_sample/cuda/problem.h"

namespace voxlane::cuda {

/// The operands' places in `Run::data`.
enum Operand : std::uint8_t { input_data, grid_data, output_data, grad_input_data, grad_grid_data };

/// The most channels, or packs of them, that a thread takes. More would spread the cost of locating
/// its point further, but leave small problems too few threads.
inline constexpr int channel_steps = 8;

class Points {
 public:
  Points(const Sampling& problem, Needs& needs);

  const Sampling& problem() const { return problem_; }
  const Volume& input() const { return input_; }
  const Volume& output() const { return output_; }
  int taps() const { return problem_.method.filter.taps; }
  int first_axis() const { return 5 - problem_.input.rank(); }
  /// From `first_axis()` to 2.
  const sampling::Axis& axis(int index) const { return axes_[index]; }

  /// Turns theta into the maps that `locator` points to.
  void prepare(const Run& run) const;

  /// For `items` batch items, and channels in `outer` × `inner` parts.
  template <class Index>
  Sites<Index> sites(int64_t items, int64_t outer, int64_t inner) const {
    return Sites<Index>({items, outer, output_.extents[depth_axis], output_.extents[height_axis],
                         output_.extents[width_axis], inner});
  }

  /// For a tensor with the grid's shape.
  template <class Real, class Index>
  GridView<Real, Index> field(const TensorDesc& desc, void* data) const {
    GridView<Real, Index> result{
        {data, desc.dtype}, Volume(sampling::components_first(desc)).strides_as<Index>(), {}};
    for (int index = first_axis(); index < 3; ++index) {
      result.components[index] = axes_[index].component * result.strides.channel;
    }
    return result;
  }

  template <class Real, class Index>
  Locator<Real, Index> locator(const Run& run, bool exact = false) const {
    Locator<Real, Index> result{};
    result.first_axis = first_axis();
    result.exact = exact;
    for (int index = first_axis(); index < 3; ++index) {
      result.axes[index] = AxisLocator<Real>(axes_[index]);
      result.centre[index] = static_cast<Real>(sampling::centre(output_.extents[2 + index]));
    }
    if (problem_.is_affine()) {
      result.maps = maps_.in<AffineMap<Real>>(run);
      result.maps_stride = problem_.grid.shape[0] > 1 ? 3 : 0;
    } else {
      result.grid = field<Real, Index>(problem_.grid, run.data[grid_data]);
      result.displaces = problem_.method.points.source == sampling::Source::displacement;
    }
    return result;
  }

  /// Calls `visit.template operator()<Rank>()`. To keep the kernels few, all problems with 64-bit
  /// indices take those of rank 3.
  template <class Index, class Visitor>
  void visit_rank(const Visitor& visit) const {
    if constexpr (is_narrow<Index>) {
      if (first_axis() > 0) return visit.template operator()<2>();
    }
    visit.template operator()<3>();
  }

  /// Calls `visit.template operator()<Taps>()`.
  template <class Visitor>
  void visit_taps(const Visitor& visit) const {
    VOXLANE_ASSERT(taps() == 1 || taps() == 2 || taps() == max_device_taps);
    if (taps() == 1) return visit.template operator()<1>();
    if (taps() == 2) return visit.template operator()<2>();
    visit.template operator()<max_device_taps>();
  }

  /// Calls `visit.template operator()<StencilShape>()`.
  template <class Index, class Visitor>
  void visit_shape(const Visitor& visit) const {
    visit_rank<Index>([&]<int Rank>() {
      visit_taps([&]<int Count>() { visit.template operator()<StencilShape<Rank, Count>>(); });
    });
  }

  /// Calls `visit.template operator()<T, Index, StencilShape, Width>()` for a kernel that reads the
  /// input, `Width` channels at a time.
  template <class Visitor>
  void visit_reading(const Run& run, const Needs& needs, const Visitor& visit) const {
    needs.visit_types(input_.dtype, [&]<class T, class Index>() {
      visit_shape<Index>([&]<class S>() {
        // Sixteen taps of eight halves would outgrow the registers.
        constexpr int width = S::taps == 4 ? pack_width<RealFor<T>> : pack_width<T>;
        if constexpr (is_narrow<Index> && S::taps > 1 && S::slices < 4) {
          if (input_.has_packs(channel_axis, width, run.data[input_data])) {
            return visit.template operator()<T, Index, S, width>();
          }
        }
        visit.template operator()<T, Index, S, 1>();
      });
    });
  }

 private:
  Sampling problem_;
  Volume input_;
  Volume output_;
  std::array<sampling::Axis, 3> axes_;
  Buffer maps_;
};

}  // namespace voxlane::cuda
