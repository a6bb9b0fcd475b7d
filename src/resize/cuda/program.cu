#include "resize/cuda/problem.h"
#include "resize/cuda/tables.cuh"

namespace voxlane::cuda {
namespace {

/// Beyond this many taps on an axis, a float32 sum taken in order would drift.
constexpr int most_float_taps = 64;

template <class T>
class Resize final : public BasicProgram {
  using Real = RealFor<T>;

 public:
  explicit Resize(const Resizing& problem)
      : backward_(problem.backward),
        source_(problem.source),
        target_(problem.target),
        tables_(problem.tables, target_),
        width_taps_(problem.tables[2].widest()),
        block_(needs().buffer(std::ssize(tables_.words()) * 4, 4)) {
    needs().index(problem.source);
    needs().index(problem.target);
    for (const auto& table : problem.tables) long_sums_ |= table.widest() > most_float_taps;
  }

  size_t table_bytes() const override { return tables_.words().size_bytes(); }

  void run(const Run& run) const override {
    Stream(run.stream).upload(tables_.words(), block_.in(run));
    needs().visit_index([&]<class Index>() { choose_variant<Index>(run); });
  }

 private:
  std::string kernel() const override { return long_sums_ ? "blend-long" : "blend"; }

  template <class Index>
  void choose_variant(const Run& run) const {
    if (long_sums_) return blend<double, Index, 1, 1, 0>(run);
    if constexpr (is_narrow<Index>) {
      constexpr int width = pack_width<T>;
      if (source_.has_packs(channel_axis, width, run.data[0]) &&
          target_.has_packs(channel_axis, width, run.data[1])) {
        return blend<Real, Index, width, 1, 0>(run);
      }
      // When shrinking, packs of columns would spread a warp's loads over many cache lines.
      const bool grows = target_.extents[width_axis] >= source_.extents[width_axis];
      // Eight columns of halves would leave registers for only one block at a time.
      constexpr int columns = std::min(width, 4);
      if (width_taps_ <= 2 && grows && target_.has_packs(width_axis, columns, run.data[1])) {
        return blend<Real, Index, 1, columns, 2>(run);
      }
      if (width_taps_ <= 2) return blend<Real, Index, 1, 1, 2>(run);
      if (width_taps_ <= 4) return blend<Real, Index, 1, 1, 4>(run);
    }
    blend<Real, Index, 1, 1, 0>(run);
  }

  template <class Sum, class Index, int Channels, int Columns, int Taps>
  void blend(const Run& run) const {
    const auto* block = block_.in<Word<16>>(run);
    const Blend<T, Sum, Index, Channels, Columns, Taps> kernel{
        target_.sites<Index>(Channels, band_rows, Columns),
        tables_.template depth<Index>(block),
        tables_.height(block),
        tables_.template width<Index>(block),
        static_cast<Index>(target_.extents[height_axis]),
        backward_ ? 0.0F : -0.0F,
        static_cast<const T*>(run.data[0]),
        source_.strides_as<Index>(),
        static_cast<T*>(run.data[1]),
        target_.strides_as<Index>()};
    Stream(run.stream).launch(kernel, kernel.sites.count());
  }

  bool backward_;
  Volume source_;
  Volume target_;
  Tables<Real> tables_;
  int64_t width_taps_;
  Buffer block_;
  bool long_sums_ = false;
};

}  // namespace

std::unique_ptr<Program> program_for(const Resizing& problem) {
  return visit_float(problem.source.dtype, [&]<class T>() -> std::unique_ptr<Program> {
    return std::make_unique<Resize<T>>(problem);
  });
}

}  // namespace voxlane::cuda
