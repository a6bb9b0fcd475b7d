// Resizes by blending, forward and backward.

#include "resize/cuda/programs.cuh"
#include "resize/cuda/tables.cuh"

namespace voxlane::cuda {
namespace {

/// Beyond this many taps on an axis, a float32 sum taken in order would drift.
constexpr int most_float_taps = 64;

/// A thread stores one band.
template <class T, class Sum, class I, int Channels, int Columns, int Taps>
struct Blend {
  using Index = I;
  using Filter = BandFilter<T, Sum, Index, Channels, Columns, Taps>;
  using Lean = std::bool_constant<is_narrow<Index>>;

  Sites<Index> sites;
  Filter filter;
  Index target_rows;
  T* target;
  Strides<Index> target_strides;

  VOXLANE_BODY void operator()(Index thread) const {
    const auto [item, outer, z, band, pack, inner] = sites[thread];
    const Index channel = (outer + inner) * Channels;
    const Index x = pack * Columns;
    const auto sums = filter.sums_at(item, channel, filter.place(z, band, x));
    VOXLANE_UNROLLED for (int row = 0; row < band_rows; ++row) {
      const Index y = band * band_rows + row;
      if (y < target_rows) store(sums[row], target + target_strides.at(item, channel, {z, y, x}));
    }
  }
};

template <class T>
class Resize final : public BasicProgram {
  using Real = RealFor<T>;

 public:
  explicit Resize(const Resizing& problem)
      : source_(problem.source),
        target_(problem.target),
        tables_(problem, needs()),
        width_taps_(problem.tables[2].widest()) {
    for (const auto& table : problem.tables) long_sums_ |= table.widest() > most_float_taps;
    const resizing::TapTable& width = problem.tables[2];
    for (int64_t x = 0; x < width.outputs(); ++x) has_gaps_ |= width.spans()[x].count == 0;
  }

  size_t table_bytes() const override { return tables_.bytes(); }

  void run(const Run& run) const override {
    tables_.upload(run);
    needs().visit_index([&]<class Index>() { choose_variant<Index>(run); });
  }

 private:
  std::string kernel() const override { return long_sums_ ? "blend-long" : "blend"; }

  template <class Index>
  void choose_variant(const Run& run) const {
    if (long_sums_) return blend<double, Index, 1, 1, 0>(run);
    if constexpr (is_narrow<Index>) {
      // A band of eight halves would take twice the registers.
      constexpr int width = pack_width<Real>;
      if (source_.has_packs(channel_axis, width, run.data[0]) &&
          target_.has_packs(channel_axis, width, run.data[1])) {
        return blend<Real, Index, width, 1, 0>(run);
      }
      // When shrinking, packs of columns would spread a warp's loads over many cache lines.
      const bool grows = target_.extents[width_axis] >= source_.extents[width_axis];
      if (width_taps_ <= 2 && grows && !has_gaps_ &&
          target_.has_packs(width_axis, width, run.data[1])) {
        return blend<Real, Index, 1, width, 2>(run);
      }
      if (width_taps_ <= 2) return blend<Real, Index, 1, 1, 2>(run);
      if (width_taps_ <= 4) return blend<Real, Index, 1, 1, 4>(run);
    }
    blend<Real, Index, 1, 1, 0>(run);
  }

  template <class Sum, class Index, int Channels, int Columns, int Taps>
  void blend(const Run& run) const {
    using Kernel = Blend<T, Sum, Index, Channels, Columns, Taps>;
    const Kernel kernel{target_.sites<Index>(Channels, band_rows, Columns),
                        tables_.template filter<typename Kernel::Filter>(run),
                        static_cast<Index>(target_.extents[height_axis]),
                        static_cast<T*>(run.data[1]), target_.strides_as<Index>()};
    Stream(run.stream).launch(kernel, kernel.sites.count());
  }

  Volume source_;
  Volume target_;
  Tables<T> tables_;
  int64_t width_taps_;
  bool long_sums_ = false;
  /// Whether some column has no tap.
  bool has_gaps_ = false;
};

}  // namespace

std::unique_ptr<Program> blend_program(const Resizing& problem) {
  return visit_float(problem.source.dtype, [&]<class T>() -> std::unique_ptr<Program> {
    return std::make_unique<Resize<T>>(problem);
  });
}

}  // namespace voxlane::cuda
