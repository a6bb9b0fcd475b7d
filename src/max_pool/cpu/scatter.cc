// The gradient: a task owns a tile of it, zeroes that, and adds the outputs whose argmax lies
// there.

#include <bit>
#include <optional>

#include "max_pool/cpu/kernels.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "max_pool/cpu/scatter.cc"
#include <hwy/foreach_target.h>

#include "simd/convert-inl.h"
#include "simd/stream-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::pooling::HWY_NAMESPACE {
namespace {

using namespace simd::HWY_NAMESPACE;

template <class D, class Index>
HWY_INLINE hn::Vec<D> load_as_int64(D d, const Index* from) {
  if constexpr (std::is_same_v<Index, int64_t>) {
    return hn::LoadU(d, from);
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<Index, D>(), from));
  }
}

/// Turns indices into the addresses of a tile's sums. An index is a number whose digits are an
/// element's coordinates. Those of neighbouring axes count as one digit where that is enough.
class Decoder {
 public:
  Decoder(const Scatter& problem, const Region& tile, const Box& sums) {
    for (int index = problem.rank - 1; index >= 0; --index) {
      const int axis = problem.order.spatial_axis(index);
      if (problem.axes[axis].size > 1) {
        add_outer(
            {problem.axes[axis].index_step, tile[axis], sums.strides[axis] * size_of(sums.dtype)});
      }
    }
  }

  struct Digit {
    int64_t step = 1;
    Range owned{0, 1};
    /// In bytes.
    int64_t stride = 0;
  };

  /// If the tile's part of a plane is one range of indices, whose sums are evenly spaced.
  const Digit* only_digit() const { return count_ <= 1 ? digits_.data() : nullptr; }

  /// The sums of output i count from `origin + starts[i]`. One that is not the tile's gets an
  /// address in `spill`, since a branch would be a toss of a coin. Returns how many those are.
  template <class Index>
  HWY_NOINLINE int64_t decode(const Index* indices, int64_t count, std::uintptr_t origin,
                              const int64_t* starts, double* spill, int64_t* addresses) const {
    return count_ == 3   ? decode<3>(indices, count, origin, starts, spill, addresses)
           : count_ == 2 ? decode<2>(indices, count, origin, starts, spill, addresses)
                         : decode<1>(indices, count, origin, starts, spill, addresses);
  }

 private:
  void add_outer(const Digit& outer) {
    if (count_ > 0) {
      Digit& inner = digits_[count_ - 1];
      const int64_t base = outer.step / inner.step;
      if (outer.owned.size() == 1 ||
          (inner.owned.size() == base && outer.stride == base * inner.stride)) {
        inner.owned.begin += outer.owned.begin * base;
        inner.owned.end += (outer.owned.end - 1) * base;
        return;
      }
    }
    digits_[count_++] = outer;
  }

  // Few targets can divide or multiply lanes of int64. A double holds every index of a plane that
  // fits in memory, and near `bias` its bits count as an integer's do.
  template <int Digits, class Index>
  HWY_INLINE int64_t decode(const Index* indices, int64_t count, std::uintptr_t origin,
                            const int64_t* starts, double* spill, int64_t* addresses) const {
    constexpr double bias = 0x1.8p52;
    struct {
      double step, inverse, begin, end, stride;
    } digits[Digits];
    double first = bias;
    for (int k = 0; k < Digits; ++k) {
      const auto [step, owned, stride] = digits_[k];
      digits[k] = {double(step), 1 / double(step), double(owned.begin), double(owned.end),
                   double(stride)};
      first -= digits[k].begin * digits[k].stride;
    }
    int64_t owned = 0;
    const auto decode_at = [&]<class D>(D d, int64_t at) HWY_ATTR VOXLANE_INLINED {
      const hn::RebindToSigned<D> di;
      const auto bias_bits = hn::BitCast(di, hn::Set(d, bias));
      auto rest = hn::BitCast(d, load_as_int64(di, indices + at) + bias_bits) - hn::Set(d, bias);
      auto offset = hn::Set(d, first);
      auto is_owned = hn::FirstN(d, lanes<D>);
      VOXLANE_UNROLL for (int k = Digits - 1; k >= 0; --k) {
        const auto inverse = hn::Set(d, digits[k].inverse);
        const auto digit =
            k == 0 ? rest : hn::Floor(hn::MulAdd(rest, inverse, inverse * hn::Set(d, 0.5)));
        rest = hn::NegMulAdd(digit, hn::Set(d, digits[k].step), rest);
        offset = hn::MulAdd(digit, hn::Set(d, digits[k].stride), offset);
        is_owned = hn::And(is_owned, hn::And(hn::Ge(digit, hn::Set(d, digits[k].begin)),
                                             hn::Lt(digit, hn::Set(d, digits[k].end))));
      }
      const auto own = hn::BitCast(di, offset) + hn::LoadU(di, starts + at) +
                       (hn::Set(di, static_cast<int64_t>(origin)) - bias_bits);
      const auto other =
          hn::Set(di, std::bit_cast<std::intptr_t>(spill)) + hn::ShiftLeft<3>(hn::Iota(di, 0));
      hn::StoreU(blend_lanes(hn::RebindMask(di, is_owned), own, other), di, addresses + at);
      owned += static_cast<int64_t>(hn::CountTrue(d, is_owned));
    };
    int64_t at = 0;
    for (; at + lanes<Narrow<double>> <= count; at += lanes<Narrow<double>>)
      decode_at(Narrow<double>(), at);
    for (; at < count; ++at) decode_at(Single<double>(), at);
    return count - owned;
  }

  /// Innermost first.
  std::array<Digit, 3> digits_;
  int count_ = 0;
};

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
  Adder(const Scatter& problem, const Extents& outputs, const Region& tile, const Box& sums)
      : problem_(problem), outputs_(outputs), decoder_(problem, tile, sums) {
    for (int level = 0; level < box_rank; ++level) {
      const int axis = problem.walk[level];
      const bool has_planes = problem.axes[axis].index_step == 0;
      steps_[level] = {problem.grad_output.strides[axis], problem.indices.strides[axis],
                       has_planes ? sums.strides[axis] * int64_t{sizeof(Real)} : 0};
    }
    plan_block();
  }

  const Extents& outputs() const { return outputs_; }

  /// Returns how many belonged to the tile. Meanwhile, it steps through `next`.
  int64_t add(const void* gradients, const void* indices, void* sums, simd::Lookahead next) {
    gradients_ = static_cast<const T*>(gradients);
    indices_ = static_cast<const Index*>(indices);
    sums_ = std::bit_cast<std::uintptr_t>(sums);
    next_ = next;
    return volume(outputs_) - walk(0, {});
  }

 private:
  /// 32 rounds of eight share a block's set-up, and each of its tables takes 2 KiB.
  static constexpr int64_t max_block = 256;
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
      gathers_gradients_ |= chunk_ > 1 && step.gradient != inner_;
      gathers_indices_ |= chunk_ > 1 && step.index != inner_;
      has_planes_ |= chunk_ > 1 && step.start != 0;
      if (chunk_ < extent) break;
    }
    // Two full blocks ahead, along the innermost level that is long enough for that.
    int64_t steps = chunk_ * ceil_div(2 * max_block, size);
    for (int level = split_; level >= 0; --level) {
      const int64_t extent = outputs_[problem_.walk[level]];
      if (extent > 1) ahead_ = Place().moved(steps_[level], steps);
      if (2 * steps <= extent) break;
      steps = ceil_div(steps, extent);
    }
  }

  // These return how many outputs were not the tile's.

  int64_t walk(int level, Place at) {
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
    const std::uintptr_t origin = sums_ + at.start;
    const auto add_all = [&](const auto& add) HWY_ATTR VOXLANE_INLINED {
      for_each_gradient(gradients, count, at, add);
    };

    int64_t missed = 0;
    const Decoder::Digit* digit = decoder_.only_digit();
    if (digit == nullptr || straddles_) {
      int64_t addresses[max_block];
      missed = decoder_.decode(indices, count, origin, starts_.data(), spill_.data(), addresses);
      add_all([&](int64_t i, Real value) { *std::bit_cast<Real*>(addresses[i]) += value; });
    } else {
      const auto add_owned = [&, owned = digit->owned](auto sum_of) HWY_ATTR VOXLANE_INLINED {
        add_all([&](int64_t i, Real value) {
          const uint64_t element = static_cast<uint64_t>(indices[i]) - owned.begin;
          if (HWY_LIKELY(element < static_cast<uint64_t>(owned.size()))) {
            *sum_of(element, i) += value;
          } else {
            ++missed;
          }
        });
      };
      if (!has_planes_ && digit->stride == sizeof(Real)) {
        add_owned([sums = std::bit_cast<Real*>(origin)](uint64_t element, int64_t) {
          return sums + element;
        });
      } else {
        add_owned(
            [origin, stride = digit->stride, starts = starts_.data()](uint64_t element, int64_t i) {
              return std::bit_cast<Real*>(origin + element * stride + starts[i]);
            });
      }
    }
    straddles_ = missed > 0;
    return missed;
  }

  template <class Element>
  static const Element* gather(const Element* from, const std::array<int64_t, max_block>& offsets,
                               int64_t count, Element* to) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; ++i) to[i] = from[offsets[i]];
    return to;
  }

  /// The loop is bound by its loads and stores. Taking the gradients from a vector's lanes spares
  /// one in four, and a sixth of the time.
  template <class Add>
  HWY_INLINE void for_each_gradient(const T* gradients, int64_t count, Place at, const Add& add) {
    using Block = hn::Full128<Real>;
    const void* later_gradients =
        simd::beyond(gradients_ + at.gradient, ahead_.gradient * int64_t{sizeof(T)});
    const void* later_indices =
        simd::beyond(indices_ + at.index, ahead_.index * int64_t{sizeof(Index)});
    simd::Lookahead next = next_;
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
      next.step<4>();
      simd::prefetch(later_gradients, i * int64_t{sizeof(T)});
      simd::prefetch(later_indices, i * int64_t{sizeof(Index)});
      VOXLANE_UNROLL for (int k = 0; k < 8; k += lanes<Block>) {
        const auto values = settle_nans(load(Block(), gradients + i + k));
        add(i + k, hn::GetLane(values));
        add(i + k + 1, hn::GetLane(hn::Broadcast<1>(values)));
        if constexpr (lanes<Block> == 4) {
          add(i + k + 2, hn::GetLane(hn::Broadcast<2>(values)));
          add(i + k + 3, hn::GetLane(hn::Broadcast<3>(values)));
        }
      }
    }
    for (; i < count; ++i) add(i, hn::GetLane(settle_nans(load(Single<Real>(), gradients + i))));
    next_ = next;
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
  Place ahead_;
  // From a block's first output to each of the others.
  std::array<int64_t, max_block> gradient_offsets_;
  std::array<int64_t, max_block> index_offsets_;
  std::array<int64_t, max_block> starts_;
  bool gathers_gradients_ = false;
  bool gathers_indices_ = false;
  bool has_planes_ = false;

  const T* gradients_ = nullptr;
  const Index* indices_ = nullptr;
  std::uintptr_t sums_ = 0;
  simd::Lookahead next_;
  /// Whether the last block's windows reached beyond the tile.
  bool straddles_ = false;
  std::array<double, lanes<Narrow<double>>> spill_{};
};

/// Where a tile is a stack of planes, a few at a time are zeroed, summed and written out in L1.
Extents group_of(const Scatter& problem, Extents tile) {
  constexpr int64_t sums_in_l1 = 4096;  // In float32, half of 32 KiB.
  for (int axis = 0; axis < box_rank; ++axis) {
    if (tile[axis] == 1) continue;
    const auto outside = std::ranges::find_if(problem.walk, [&](int own) { return tile[own] > 1; });
    if (problem.axes[axis].index_step != 0 || *outside != axis) break;
    tile[axis] = std::clamp<int64_t>(sums_in_l1 * tile[axis] / volume(tile), 1, tile[axis]);
  }
  return tile;
}

template <class Visit>
void for_each_row(const Box& from, const Box& to, const Visit& visit) {
  LoopNest rows = loops_over(from, to);
  const Loop row = rows.depth() > 0 && rows[rows.depth() - 1].to == 1 ? rows.pop() : Loop{};
  for (const Offsets at : rows)
    visit(advance(from.data, from.dtype, at.from), advance(to.data, to.dtype, at.to), row.extent);
}

template <class T, class Index>
int64_t scatter(const Scatter& problem, const ScatterData& data, const Region& tile, bool all,
                std::byte* scratch) {
  using Real = RealFor<T>;
  const Extents group = group_of(problem, extents_of(tile));
  const Tiling groups(extents_of(tile), group);
  constexpr int64_t max_prefetched_sums = 1 << 16;  // In float32, half an L2 of 512 KiB.
  const bool in_place = problem.in_place && !data.streams;
  Box sums =
      in_place ? problem.grad_input : Box::dense(scratch, dtype_of<Real>, problem.padded(group));
  std::optional<Adder<T, Index>> adder;
  int64_t added = 0;
  for (int64_t index = 0; index < groups.tasks(); ++index) {
    Region own = groups.region(index);
    Region outputs;
    for (int axis = 0; axis < box_rank; ++axis) {
      own[axis] = {tile[axis].begin + own[axis].begin, tile[axis].begin + own[axis].end};
      const bool looks_at_all = all && problem.axes[axis].index_step != 0;
      outputs[axis] =
          looks_at_all ? Range{0, problem.indices.extents[axis]} : problem.readers(axis, own[axis]);
    }
    const Box target = problem.grad_input.at(data.grad_input, own);
    sums.extents = target.extents;
    if (in_place) sums = target;

    simd::Lookahead next;
    for_each_row(sums, sums, [&](void* /*from*/, void* row, int64_t count) HWY_ATTR {
      fill_zeros(static_cast<Real*>(row), count);
      // The next planes follow these, and are worth prefetching if they are small.
      if (in_place && count == volume(group) && count <= max_prefetched_sums)
        next = {row, sums.dtype, count, {}, {count, 1}};
    });
    if (const Extents extents = extents_of(outputs); volume(extents) > 0) {
      if (!adder || adder->outputs() != extents) adder.emplace(problem, extents, own, sums);
      added += adder->add(problem.grad_output.at(data.grad_output, outputs).data,
                          problem.indices.at(data.indices, outputs).data, sums.data, next);
    }
    if (data.streams) {
      for_each_row(sums, target, [](void* from, void* to, int64_t count) HWY_ATTR {
        stream_bytes(from, to, count * int64_t{sizeof(Real)});
      });
    } else if (!in_place) {
      write_box<Real>(sums, target);
    }
  }
  if (data.streams) hwy::FlushStream();
  return added;
}

int64_t scatter_any_tile(const Scatter& problem, const ScatterData& data, const Region& tile,
                         bool all, std::byte* scratch) {
  return visit_float(problem.grad_output.dtype, [&]<class T>() HWY_ATTR {
    return problem.indices.dtype == DType::int32
               ? scatter<T, int32_t>(problem, data, tile, all, scratch)
               : scatter<T, int64_t>(problem, data, tile, all, scratch);
  });
}

}  // namespace
}  // namespace voxlane::pooling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlane::pooling {

int64_t scatter_tile(Isa isa, const Scatter& problem, const ScatterData& data, const Region& tile,
                     bool all, std::byte* scratch) {
  return VOXLANE_CHOOSE(isa, scatter_any_tile)(problem, data, tile, all, scratch);
}

}  // namespace voxlane::pooling
#endif
