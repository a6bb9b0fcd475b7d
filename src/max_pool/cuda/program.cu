#include "cuda/program.cuh"
#include "max_pool/cuda/kernels.cuh"
#include "max_pool/cuda/problem.h"

namespace voxlane::cuda {
namespace {

class Pool final : public BasicProgram {
 public:
  explicit Pool(const Pooling& problem)
      : backward_(problem.backward),
        axes_(problem.axes),
        input_(problem.input),
        output_(problem.output) {
    needs().index(problem.input);
    needs().index(problem.output);
    if (problem.indices) {
      needs().index(*problem.indices);
      indices_ = Volume(*problem.indices);
    }
    // Loops step up to a patch of taps beyond a window.
    for (const pooling::Axis& axis : axes_) {
      needs().index(axis.size + axis.padding + axis.stride + axis.extent() + 4 * axis.dilation);
    }
  }

  void run(const Run& run) const override {
    needs().visit_types(input_.dtype, [&]<class T, class Index>() {
      if (!backward_) return choose_patch<T, Index>(run);
      if (input_.is_channels_last()) return route<T, Index, channel_axis>(run);
      route<T, Index, width_axis>(run);
    });
  }

 private:
  std::string kernel() const override { return backward_ ? "route" : "reduce"; }

  template <class Index>
  Axes<Index> axes() const {
    return {{{axes_[0], output_.extents[depth_axis]},
             {axes_[1], output_.extents[height_axis]},
             {axes_[2], output_.extents[width_axis]}}};
  }

  template <class Index>
  Indices<Index> indices(void* data, int width) const {
    if (!indices_) return {};
    return {data, indices_->dtype == DType::int64, indices_->strides_as<Index>(),
            indices_->lanes<Index>(channel_axis, width, data)};
  }

  template <class T, class Index>
  void choose_patch(const Run& run) const {
    if constexpr (is_narrow<Index>) {
      constexpr int width = pack_width<T>;
      if (input_.has_packs(channel_axis, width, run.data[0])) {
        return reduce<T, Index, width, 1, 3>(run);
      }
      if (axes_[1].kernel > 1 && axes_[2].kernel <= 2) return reduce<T, Index, 1, 2, 2>(run);
      if (axes_[1].kernel > 1 && axes_[2].kernel == 3) return reduce<T, Index, 1, 3, 3>(run);
    }
    reduce<T, Index, 1, 1, 4>(run);
  }

  template <class T, class Index, int Width, int Rows, int Columns>
  void reduce(const Run& run) const {
    const Reduce<T, Index, Width, Rows, Columns> kernel{
        output_.sites<Index>(Width, 1, 1),
        axes<Index>(),
        static_cast<const T*>(run.data[0]),
        input_.strides_as<Index>(),
        static_cast<T*>(run.data[1]),
        output_.strides_as<Index>(),
        output_.lanes<Index>(channel_axis, Width, run.data[1]),
        indices<Index>(run.data[2], Width)};
    Stream(run.stream).launch(kernel, kernel.sites.count());
  }

  template <class T, class Index, Axis Along>
  void route(const Run& run) const {
    using Kernel = Route<T, Index, Along>;
    const Kernel kernel{input_.sites<Index>(Kernel::channels, 1, Kernel::columns),
                        axes<Index>(),
                        static_cast<Index>(input_.plane()),
                        static_cast<Index>(input_.extents[Along]),
                        static_cast<const T*>(run.data[0]),
                        output_.strides_as<Index>(),
                        output_.lanes<Index>(channel_axis, Kernel::channels, run.data[0]),
                        indices<Index>(run.data[1], Kernel::channels),
                        static_cast<T*>(run.data[2]),
                        input_.strides_as<Index>(),
                        input_.lanes<Index>(Along, Kernel::width, run.data[2])};
    Stream(run.stream).launch(kernel, kernel.sites.count());
  }

  bool backward_;
  std::array<pooling::Axis, 3> axes_;
  Volume input_;
  Volume output_;
  std::optional<Volume> indices_;
};

}  // namespace

std::unique_ptr<Program> program_for(const Pooling& problem) {
  return std::make_unique<Pool>(problem);
}

}  // namespace voxlane::cuda
