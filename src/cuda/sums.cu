#include "cuda/sums.cuh"

#include "cuda/elements.cuh"
#include "cuda/indexing.cuh"

namespace voxlane::cuda {
namespace {

constexpr int terms_per_thread = 64;

/// A thread takes every `parts`-th term, so that its neighbours take the ones between.
template <class T, class I>
struct SumParts {
  using Index = I;

  /// The sum, the part, and the sum again: whichever lies closer in memory counts fastest.
  Counter<Index, 3> threads;
  Walk<Index> kept;
  Walk<Index> summed;
  Index terms;
  Index parts;
  bool magnitudes;
  const T* source;
  double* sums;

  VOXLANE_BODY void operator()(Index thread) const {
    const auto [outer, part, inner] = threads[thread];
    const T* first = source + kept[outer + inner].from;
    constexpr int together = 8;
    double sum = 0;
    for (int64_t next = part; next < terms; next += int64_t{together} * parts) {
      RealFor<T> values[together];
      VOXLANE_UNROLLED for (int k = 0; k < together; ++k) {
        const int64_t term = next + int64_t{k} * parts;
        values[k] = term < terms ? widen(read(first + summed[static_cast<Index>(term)].from)) : 0;
      }
      VOXLANE_UNROLLED for (const auto value : values) {
        sum += magnitudes ? (std::isfinite(value) ? std::abs(value) : 0) : value;
      }
    }
    sums[(outer + inner) * parts + part] = sum;
  }
};

int64_t innermost_stride(const LoopNest& loops) {
  return loops.depth() > 0 ? std::abs(loops[loops.depth() - 1].from) : max_elements;
}

LoopNest one_loop(int64_t extent, int64_t stride) {
  LoopNest loops;
  loops.push({extent, stride, 0});
  return loops;
}

}  // namespace

Sums::Sums(DType dtype, const LoopNest& kept, const LoopNest& summed, Of terms, Needs& needs) {
  Level level{dtype, terms, kept, sorted_by(&Loop::from, summed), 0, {}};
  while (true) {
    const int64_t parts = ceil_div(level.summed.steps(), terms_per_thread);
    level.parts = parts;
    level.sums = needs.buffer(kept.steps() * parts, sizeof(double));
    levels_.push_back(level);
    if (parts == 1) return;
    level = {DType::float64, Of::values, one_loop(kept.steps(), parts), one_loop(parts, 1), 0, {}};
  }
}

Sums Sums::of_rows(DType dtype, int64_t rows, int64_t columns, Needs& needs) {
  return {dtype, one_loop(rows, columns), one_loop(columns, 1), Of::values, needs};
}

double* Sums::run(void* data, const Run& run, const Needs& needs) const {
  for (const Level& level : levels_) {
    const int64_t count = level.kept.steps();
    const bool along = innermost_stride(level.summed) <= innermost_stride(level.kept);
    const auto launch = [&]<class T, class Index>() {
      const SumParts<T, Index> kernel{
          Counter<Index, 3>({along ? count : 1, level.parts, along ? 1 : count}),
          Walk<Index>(level.kept),
          Walk<Index>(level.summed),
          static_cast<Index>(level.summed.steps()),
          static_cast<Index>(level.parts),
          level.terms == Of::finite_magnitudes,
          static_cast<const T*>(data),
          level.sums.in<double>(run)};
      Stream(run.stream).launch(kernel, kernel.threads.count());
    };
    needs.visit_types(level.dtype, launch);
    data = level.sums.in(run);
  }
  return static_cast<double*>(data);
}

}  // namespace voxlane::cuda
