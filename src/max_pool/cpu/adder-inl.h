// The inner loop of the gradient, which adds each output to the sum at its argmax.

#if defined(VOXLANE_MAX_POOL_ADDER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_MAX_POOL_ADDER_INL_H
#undef VOXLANE_MAX_POOL_ADDER_INL_H
#else
#define VOXLANE_MAX_POOL_ADDER_INL_H
#endif

#include <bit>

#include "max_pool/cpu/decoder-inl.h"
#include "simd/shuffle-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::pooling::HWY_NAMESPACE {

/// An output's offsets: of its gradient, of its index, and in bytes, of its plane's sums.
struct Place {
  int64_t gradient = 0;
  int64_t index = 0;
  int64_t start = 0;

  Place moved(const Place& step, int64_t by) const {
    return {gradient + by * step.gradient, index + by * step.index, start + by * step.start};
  }
};

/// Adds a box of outputs to its sums, a block at a time. A block takes in as many inner axes as
/// fit, so short rows and few channels cost nothing.
template <class T, class Index>
class Adder {
  using Real = RealFor<T>;

 public:
  Adder(const Scatter& problem, const Extents& outputs, const Box& sums)
      : problem_(problem), outputs_(outputs), decoder_(problem, sums) {
    for (int level = 0; level < box_rank; ++level) {
      const int axis = problem.walk[level];
      const bool has_planes = problem.axes[axis].index_step == 0;
      steps_[level] = {problem.grad_output.strides[axis], problem.indices.strides[axis],
                       has_planes ? sums.strides[axis] * int64_t{sizeof(Real)} : 0};
    }
    plan_block();
  }

  /// Returns how many belonged to the sums.
  int64_t add(const T* gradients, const Index* indices, Decoder::Origin origin) {
    gradients_ = gradients;
    indices_ = indices;
    origin_ = origin;
    return volume(outputs_) - walk(0, {});
  }

 private:
  /// 64 rounds of eight share a block's set-up, and each of its tables takes 4 KiB.
  static constexpr int64_t max_block = 512;
  /// From this many contiguous outputs on, a set-up costs less than gathering them would.
  static constexpr int64_t min_block = 32;

  void plan_block() {
    gradient_offsets_[0] = index_offsets_[0] = starts_[0] = 0;
    int64_t size = 1;
    for (int level = box_rank - 1; level >= 0; --level) {
      const int64_t extent = outputs_[problem_.walk[level]];
      if (extent == 1) continue;
      const Place step = steps_[level];
      const int64_t most = step.index != size && size >= min_block ? 1 : max_block / size;
      split_ = level;
      inner_ = size;
      chunk_ = std::min(extent, most);
      size *= chunk_;
      for (int64_t i = inner_; i < size; ++i) {
        gradient_offsets_[i] = gradient_offsets_[i - inner_] + step.gradient;
        index_offsets_[i] = index_offsets_[i - inner_] + step.index;
        starts_[i] = starts_[i - inner_] + step.start;
      }
      if (!gathers_gradients_ && !gathers_indices_) run_ = inner_;
      gathers_gradients_ |= chunk_ > 1 && step.gradient != inner_;
      gathers_indices_ |= chunk_ > 1 && step.index != inner_;
      has_planes_ |= chunk_ > 1 && step.start != 0;
      if (chunk_ < extent) break;
    }
    // A full block ahead, along the innermost level that is long enough for that.
    int64_t steps = chunk_ * ceil_div(max_block, size);
    for (int level = split_; level >= 0; --level) {
      const int64_t extent = outputs_[problem_.walk[level]];
      if (extent > 1) ahead_ = Place().moved(steps_[level], steps);
      if (2 * steps <= extent) break;
      steps = ceil_div(steps, extent);
    }
  }

  // These return how many outputs were not the box's.

  int64_t walk(int level, Place at) {
    while (level < split_ && outputs_[problem_.walk[level]] == 1) ++level;
    const int64_t extent = outputs_[problem_.walk[level]];
    int64_t missed = 0;
    for (int64_t i = 0; i < extent; i += level < split_ ? 1 : chunk_) {
      const Place own = at.moved(steps_[level], i);
      missed += level < split_ ? walk(level + 1, own)
                               : add_block(own, std::min(chunk_, extent - i) * inner_);
    }
    return missed;
  }

  HWY_NOINLINE int64_t add_block(Place at, int64_t count) {
    const T* gradients = gradients_ + at.gradient;
    const Index* indices = indices_ + at.index;
    T gathered_gradients[max_block];
    Index gathered_indices[max_block];
    if (gathers_gradients_)
      gradients = gather(gradients, gradient_offsets_, count, gathered_gradients);
    if (gathers_indices_) indices = gather(indices, index_offsets_, count, gathered_indices);
    const Decoder::Origin origin{origin_.index, origin_.address + at.start};
    const Place later = at.moved(ahead_, 1);

    int64_t missed = 0;
    if (const uint64_t row = decoder_.row(sizeof(Real)); row > 0 && !has_planes_ && !straddles_) {
      auto* sums = std::bit_cast<Real*>(origin.address);
      for_each_gradient(gradients, count, later, [&](int64_t i, Real value) {
        const uint64_t element = static_cast<uint64_t>(indices[i]) - origin.index;
        if (HWY_LIKELY(element < row)) {
          const Real sum = sums[element] + value;
          sums[opaque(element)] = sum;  // Spares an instruction in eight.
        } else {
          ++missed;
        }
      });
    } else {
      HWY_ALIGN int64_t addresses[max_block];
      missed = decoder_.decode(indices, count, origin, starts_.data(), !straddles_, addresses);
      for_each_gradient(gradients, count, later, [&](int64_t i, Real value) {
        *std::bit_cast<Real*>(addresses[i]) += value;
      });
    }
    straddles_ = missed > 0;
    return missed;
  }

  /// Copies whole runs where they fill a vector.
  template <class Element>
  HWY_INLINE const Element* gather(const Element* from,
                                   const std::array<int64_t, max_block>& offsets, int64_t count,
                                   Element* to) const {
    constexpr int64_t width = Sweep::short_run;
    if (const int64_t run = run_; run >= width) {
      for (int64_t start = 0; start < count; start += run) {
        const Element* source = from + offsets[start];
        for (int64_t next = 0; next < run; next += width) {
          const int64_t i = std::min(next, run - width);
          std::memcpy(to + start + i, source + i, width * sizeof(Element));
        }
      }
    } else {
      _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; ++i) to[i] = from[offsets[i]];
    }
    return to;
  }

  /// The loop is bound by its loads and stores. Taking the gradients from a vector's lanes spares
  /// one in four, and a sixth of the time.
  template <class Add>
  HWY_INLINE void for_each_gradient(const T* gradients, int64_t count, Place later,
                                    const Add& add) const {
    using D = Narrow<Real>;
    const void* later_gradients = simd::beyond(gradients_, later.gradient * int64_t{sizeof(T)});
    const void* later_indices = simd::beyond(indices_, later.index * int64_t{sizeof(Index)});
    const auto add_lanes = [&](int64_t i, hn::Vec128<Real> values) HWY_ATTR VOXLANE_INLINED {
      add(i, hn::GetLane(values));
      add(i + 1, hn::GetLane(hn::Broadcast<1>(values)));
      if constexpr (block_lanes<D> == 4) {
        add(i + 2, hn::GetLane(hn::Broadcast<2>(values)));
        add(i + 3, hn::GetLane(hn::Broadcast<3>(values)));
      }
    };
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
      simd::prefetch(later_gradients, i * int64_t{sizeof(T)});
      simd::prefetch(later_indices, i * int64_t{sizeof(Index)});
      VOXLANE_UNROLL for (int k = 0; k < 8; k += lanes<D>) {
        const auto values = settle_nans(load(D(), gradients + i + k));
        if constexpr (lanes<D> == block_lanes<D>) {
          add_lanes(i + k, values);
        } else {
          add_lanes(i + k, hn::LowerHalf(hn::Half<D>(), values));
          add_lanes(i + k + block_lanes<D>, hn::UpperHalf(hn::Half<D>(), values));
        }
      }
    }
    for (; i < count; ++i) add(i, hn::GetLane(settle_nans(load(Single<Real>(), gradients + i))));
  }

  const Scatter& problem_;
  Extents outputs_;
  Decoder decoder_;
  /// By level of the walk.
  std::array<Place, box_rank> steps_;
  /// A block is `chunk_` steps of the level `split_`, each of which has `inner_` outputs.
  int split_ = box_rank - 1;
  int64_t chunk_ = 1;
  int64_t inner_ = 1;
  /// In a block that is gathered, so many outputs follow each other in both tensors.
  int64_t run_ = 1;
  Place ahead_;
  // From a block's first output to each of the others.
  std::array<int64_t, max_block> gradient_offsets_;
  std::array<int64_t, max_block> index_offsets_;
  HWY_ALIGN std::array<int64_t, max_block> starts_;
  bool gathers_gradients_ = false;
  bool gathers_indices_ = false;
  bool has_planes_ = false;

  const T* gradients_ = nullptr;
  const Index* indices_ = nullptr;
  Decoder::Origin origin_;
  /// Whether the last block's windows reached beyond the box.
  bool straddles_ = false;
};

}  // namespace voxlane::pooling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
