#include <optional>

#include "cuda/sums.cuh"
#include "strided_copy/cuda/kernels.cuh"
#include "strided_copy/cuda/problem.h"

namespace voxlane::cuda {
namespace {

LoopNest loops_of(const Copying& problem) {
  const int parts = parts_of(problem.dense.dtype);
  LoopNest loops;
  for (int axis = 0; axis < problem.dense.rank(); ++axis) {
    if (problem.view.size[axis] == 1) continue;
    Loop loop{problem.view.size[axis], problem.view.stride[axis] * parts,
              problem.dense.strides[axis] * parts};
    if (problem.backward) std::swap(loop.from, loop.to);
    loops.push(loop);
  }
  loops.push({parts, 1, 1});
  return loops;
}

void count_indices(const Copying& problem, Needs& needs) {
  const int parts = parts_of(problem.dense.dtype);
  const auto span = [&](const Dims& strides) {
    return span_of(problem.view.size, strides)->size();
  };
  needs.index(parts * std::max({problem.dense.elements(), span(problem.dense.strides),
                                span(problem.view.stride)}));
}

/// One copy, with its pointers, since their alignment decides how wide its words can be.
class Mover {
 public:
  Mover(const LoopNest& loops, int size, const void* source, void* target)
      : outer_(loops), row_(outer_.pop()), size_(size), source_(source), target_(target) {
    while (size_ < 16 && packs(&Loop::from, source_, 2) && packs(&Loop::to, target_, 2)) {
      double_words();
    }
  }

  bool transposes() const { return across().has_value(); }

  template <class Index>
  void launch(const Stream& stream) const {
    switch (size_) {
      case 1: return launch<Word<1>, Index>(stream);
      case 2: return launch<Word<2>, Index>(stream);
      case 4: return launch<Word<4>, Index>(stream);
      case 8: return launch<Word<8>, Index>(stream);
      default: return launch<Word<16>, Index>(stream);
    }
  }

 private:
  /// Whether one side's rows divide into contiguous, aligned packs.
  bool packs(int64_t Loop::*side, const void* data, int width) const {
    bool whole = row_.*side == 1 && row_.extent % width == 0 &&
                 reinterpret_cast<std::uintptr_t>(data) % (width * size_) == 0;
    for (int level = 0; level < outer_.depth(); ++level) whole &= outer_[level].*side % width == 0;
    return whole;
  }

  void double_words() {
    LoopNest halved;
    for (int level = 0; level < outer_.depth(); ++level) {
      halved.push({outer_[level].extent, outer_[level].from / 2, outer_[level].to / 2});
    }
    halved.push({row_.extent / 2, 1, 1});
    row_ = halved.pop();
    outer_ = halved;
    size_ *= 2;
  }

  /// The loop along the source's rows, if they cross the target's and both are long.
  std::optional<int> across() const {
    constexpr int long_row = 16;
    if (row_.to != 1 || row_.extent < long_row || std::abs(row_.from) <= 1) return std::nullopt;
    for (int level = 0; level < outer_.depth(); ++level) {
      if (outer_[level].from == 1 && outer_[level].extent >= long_row) return level;
    }
    return std::nullopt;
  }

  template <class Element, class Index>
  void launch(const Stream& stream) const {
    if (const auto level = across()) return transpose<Element, Index>(*level, stream);
    constexpr int width = pack_width<Element>;
    if (packs(&Loop::to, target_, width)) return gather<Element, width, Index>(stream);
    gather<Element, 1, Index>(stream);
  }

  template <class Element, int Width, class Index>
  void gather(const Stream& stream) const {
    using Kernel = Gather<Element, Width, Index>;
    LoopNest loops = outer_;
    loops.push({row_.extent / Width, row_.from * Width, row_.to * Width});
    const int64_t threads = ceil_div(loops.steps(), Kernel::packs_per_thread);
    stream.launch(Kernel{Walk<Index>(loops), static_cast<Index>(loops.steps()),
                         static_cast<Index>(threads), static_cast<Index>(row_.from),
                         static_cast<const Element*>(source_), static_cast<Element*>(target_)},
                  threads);
  }

  template <class Element, class Index>
  void transpose(int level, const Stream& stream) const {
    using Kernel = Transpose<Element, Index>;
    LoopNest others = outer_;
    const Loop column = others.remove(level);
    const Counter<Index, 3> blocks({others.steps(), ceil_div(column.extent, Kernel::side),
                                    ceil_div(row_.extent, Kernel::side)});
    stream.launch(Kernel{blocks, Walk<Index>(others), static_cast<Index>(column.extent),
                         static_cast<Index>(row_.extent), static_cast<Index>(row_.from),
                         static_cast<Index>(column.to), static_cast<const Element*>(source_),
                         static_cast<Element*>(target_)},
                  blocks.count() * block_threads);
  }

  LoopNest outer_;
  Loop row_;
  int size_;
  const void* source_;
  void* target_;
};

/// Forward, and the gradient of a view without repeats, which is copied back over zeros.
class Copy final : public BasicProgram {
 public:
  explicit Copy(const Copying& problem) : problem_(problem) {
    if (problem.dense.elements() == 0) return;
    loops_ = sorted_by(&Loop::to, loops_of(problem));
    count_indices(problem, needs());
  }

  void run(const Run& run) const override {
    const Stream stream(run.stream);
    const DType dtype = problem_.dense.dtype;
    void* source = run.data[0];
    void* target = run.data[1];
    if (problem_.backward && problem_.dense.elements() < problem_.storage_elements) {
      stream.clear(target, problem_.storage_elements * size_of(dtype));
    }
    if (problem_.dense.elements() == 0) return;
    void*& storage = problem_.backward ? target : source;
    storage = advance(storage, dtype, problem_.view.offset);
    const Mover copy = mover(source, target);
    needs().visit_index([&]<class Index>() { copy.launch<Index>(stream); });
  }

 private:
  Mover mover(const void* source, void* target) const {
    return {loops_, size_of(part_type(problem_.dense.dtype)), source, target};
  }

  std::string kernel() const override {
    return mover(nullptr, nullptr).transposes() ? "transpose" : "gather";
  }

  Copying problem_;
  LoopNest loops_;
};

/// The gradient of a view with repeats. A broadcast can put billions of terms on one element, so
/// those axes are summed first, by many threads.
class Accumulate final : public BasicProgram {
 public:
  explicit Accumulate(const Copying& problem)
      : dtype_(part_type(problem.dense.dtype)),
        elements_(problem.storage_elements * parts_of(problem.dense.dtype)),
        start_{0, problem.view.offset * parts_of(problem.dense.dtype)} {
    count_indices(problem, needs());
    needs().index(elements_);
    LoopNest broadcast;
    for (LoopNest loops = loops_of(problem); loops.depth() > 0;) {
      const Loop loop = loops.remove(0);
      (loop.to == 0 ? broadcast : moving_).push(ascending(loop, start_));
    }
    moving_ = sorted_by(&Loop::to, moving_);
    if (broadcast.depth() > 0) sums_.emplace(dtype_, moving_, broadcast, Sums::Of::values, needs());
  }

  void run(const Run& run) const override {
    Floats<double> source{advance(run.data[0], dtype_, start_.from), dtype_};
    if (sums_) source = {sums_->run(source.data, run, needs()), DType::float64};
    needs().visit_index([&]<class Index>() {
      Stream(run.stream).launch(collect<Index>(source, run.data[1]), elements_);
    });
  }

 private:
  template <class Index>
  Collect<Index> collect(Floats<double> source, void* storage) const {
    Collect<Index> kernel{moving_.depth(), {}, 0, 0, source, {storage, dtype_}};
    int64_t reach = 0;
    int64_t inner_steps = 1;
    for (int level = moving_.depth() - 1; level >= 0; --level) {
      const Loop& loop = moving_[level];
      kernel.levels[level] = {static_cast<Index>(loop.extent),
                              static_cast<Index>(sums_ ? inner_steps : loop.from),
                              Divider<Index>(loop.to), static_cast<Index>(reach)};
      reach += (loop.extent - 1) * loop.to;
      inner_steps *= loop.extent;
    }
    kernel.begin = static_cast<Index>(start_.to);
    kernel.end = static_cast<Index>(start_.to + reach + 1);
    return kernel;
  }

  std::string kernel() const override { return sums_ ? "sum-collect" : "collect"; }

  DType dtype_;
  int64_t elements_;
  Offsets start_;
  /// The loops that move through the storage, all forwards.
  LoopNest moving_;
  std::optional<Sums> sums_;
};

}  // namespace

std::unique_ptr<Program> program_for(const Copying& problem) {
  if (problem.backward && overlaps_itself(problem.view.size, problem.view.stride)) {
    return std::make_unique<Accumulate>(problem);
  }
  return std::make_unique<Copy>(problem);
}

}  // namespace voxlane::cuda
