// Finds the largest channel of a resize, without storing the channels.

#include "cuda/labels.cuh"
#include "resize/cuda/programs.cuh"
#include "resize/cuda/tables.cuh"

namespace voxlane::scalar {
#include "resize/argmax-body.h"
}

namespace voxlane::cuda {
namespace {

/// A thread makes one column of a band for each channel in turn, with the bits that a resize would
/// store, and keeps the leaders in registers.
template <class T, class I>
struct FindLeaders {
  using Index = I;
  using Real = RealFor<T>;
  using Filter = BandFilter<T, Real, Index, 1, 1, 2>;
  using Lean = std::bool_constant<is_narrow<Index> && std::is_same_v<Real, float>>;

  Sites<Index> sites;
  Filter filter;
  int32_t channels;
  Index target_rows;
  Labels target;
  Strides<Index> target_strides;

  VOXLANE_BODY void operator()(Index thread) const {
    const auto [item, outer, z, band, x, inner] = sites[thread];
    const auto place = filter.place(z, band, x);
    auto leads = Pack<Real, band_rows>::of(-INFINITY);
    auto leaders = Pack<Real, band_rows>::of(0);
    VOXLANE_UNROLLED_BY(1) for (int32_t channel = 0; channel < channels; ++channel) {
      const auto sums = filter.sums_at(item, channel, place);
      VOXLANE_UNROLLED for (int row = 0; row < band_rows; ++row) {
        const Real value = widen(narrow<T>(sums[row][0]));
        if (scalar::takes_lead(value, static_cast<Real>(channel), leads[row], leaders[row])) {
          leads[row] = value;
          leaders[row] = static_cast<Real>(channel);
        }
      }
    }
    VOXLANE_UNROLLED for (int row = 0; row < band_rows; ++row) {
      const Index y = band * band_rows + row;
      if (y >= target_rows) break;
      target.store(static_cast<int32_t>(leaders[row]), target_strides.at(item, 0, {z, y, x}));
    }
  }
};

template <class T>
class Argmax final : public BasicProgram {
 public:
  explicit Argmax(const Resizing& problem)
      : source_(problem.source), target_(problem.target), tables_(problem, needs()) {}

  size_t table_bytes() const override { return tables_.bytes(); }

  void run(const Run& run) const override {
    tables_.upload(run);
    needs().visit_index([&]<class Index>() {
      using Kernel = FindLeaders<T, Index>;
      const Kernel kernel{target_.sites<Index>(1, band_rows, 1),
                          tables_.template filter<typename Kernel::Filter>(run),
                          static_cast<int32_t>(source_.extents[channel_axis]),
                          static_cast<Index>(target_.extents[height_axis]),
                          Labels(run.data[1], target_.dtype),
                          target_.strides_as<Index>()};
      Stream(run.stream).launch(kernel, kernel.sites.count());
    });
  }

 private:
  std::string kernel() const override { return "argmax"; }

  Volume source_;
  Volume target_;
  Tables<T> tables_;
};

}  // namespace

std::unique_ptr<Program> argmax_program(const Resizing& problem) {
  return visit_float(problem.source.dtype, [&]<class T>() -> std::unique_ptr<Program> {
    return std::make_unique<Argmax<T>>(problem);
  });
}

}  // namespace voxlane::cuda
