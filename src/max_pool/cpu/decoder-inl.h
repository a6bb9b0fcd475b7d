// From the index of a maximum to the address of its sum.

#if defined(VOXLANE_MAX_POOL_DECODER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_MAX_POOL_DECODER_INL_H
#undef VOXLANE_MAX_POOL_DECODER_INL_H
#else
#define VOXLANE_MAX_POOL_DECODER_INL_H
#endif

#include <bit>

#include "max_pool/cpu/kernels.h"
#include "simd/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::pooling::HWY_NAMESPACE {

using namespace simd::HWY_NAMESPACE;

template <class D, class Index>
HWY_INLINE hn::Vec<D> load_as_int64(D d, const Index* from) {
  if constexpr (std::is_same_v<Index, int64_t>) {
    return hn::LoadU(d, from);
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<Index, D>(), from));
  }
}

/// Turns indices into the addresses of a box's sums. Counted from the box's first, an index is a
/// number whose digits are an element's coordinates. Those of neighbouring axes count as one digit
/// where that is enough.
class Decoder {
 public:
  Decoder(const Scatter& problem, const Box& sums) {
    for (int index = problem.rank - 1; index >= 0; --index) {
      const int axis = problem.order.spatial_axis(index);
      if (problem.axes[axis].size > 1) {
        add_outer({problem.axes[axis].index_step, sums.extents[axis],
                   sums.strides[axis] * size_of(sums.dtype)});
      }
    }
  }

  /// The index of the box's first element, and the address of its sum.
  struct Origin {
    int64_t index = 0;
    std::uintptr_t address = 0;
  };

  /// How many indices the box has in a plane, if they are one range and their sums one row. Else 0.
  int64_t row(int64_t sum_bytes) const {
    return count_ <= 1 && digits_[0].stride == sum_bytes ? digits_[0].extent : 0;
  }

  /// The sums of output i lie `starts[i]` beyond the origin's. One that is not the box's gets the
  /// address of a spare sum, since a branch would be a toss of a coin. Returns how many those are.
  template <class Index>
  HWY_NOINLINE int64_t decode(const Index* indices, int64_t count, Origin origin,
                              const int64_t* starts, bool expects_all, int64_t* addresses) {
    if (count_ <= 1 && expects_all && decode_owned(indices, count, origin, starts, addresses))
      return 0;
    return count_ == 3   ? decode<3>(indices, count, origin, starts, addresses)
           : count_ == 2 ? decode<2>(indices, count, origin, starts, addresses)
                         : decode<1>(indices, count, origin, starts, addresses);
  }

 private:
  struct Digit {
    int64_t step = 1;
    int64_t extent = 1;
    /// In bytes.
    int64_t stride = 0;
  };

  void add_outer(const Digit& outer) {
    if (count_ > 0) {
      Digit& inner = digits_[count_ - 1];
      const int64_t base = outer.step / inner.step;
      if (outer.extent == 1 || (inner.extent == base && outer.stride == base * inner.stride)) {
        inner.extent *= outer.extent;
        return;
      }
    }
    digits_[count_++] = outer;
  }

  /// The short way, for a single digit of 32 bits. It fails unless all outputs are the box's.
  template <class Index>
  HWY_INLINE bool decode_owned(const Index* indices, int64_t count, Origin origin,
                               const int64_t* starts, int64_t* addresses) const {
    const Narrow<int64_t> d;
    const Narrow<uint32_t> halves;
    constexpr int width = lanes<Narrow<int64_t>>;
    const Digit digit = digits_[0];
    if (count < width || (digit.extent | digit.stride) >> 32 != 0) return false;
    const auto last = hn::BitCast(halves, hn::Set(d, digit.extent - 1));
    const auto stride = hn::BitCast(halves, hn::Set(d, digit.stride));
    auto most = last;
    const auto decode_at = [&](int64_t at) HWY_ATTR VOXLANE_INLINED {
      const auto element =
          hn::BitCast(halves, load_as_int64(d, indices + at) - hn::Set(d, origin.index));
      most = hn::Max(most, element);
      hn::StoreU(hn::BitCast(d, hn::MulEven(element, stride)) + hn::LoadU(d, starts + at) +
                     hn::Set(d, static_cast<int64_t>(origin.address)),
                 d, addresses + at);
    };
    _Pragma("GCC unroll 4") for (int64_t at = 0; at < count - width; at += width) decode_at(at);
    decode_at(count - width);
    return hn::AllTrue(halves, hn::Eq(most, last));
  }

  // Few targets can divide or multiply lanes of int64. A double holds every index of a plane that
  // fits in memory, and near `bias` its bits count as an integer's do.
  template <int Digits, class Index>
  HWY_INLINE int64_t decode(const Index* indices, int64_t count, Origin origin,
                            const int64_t* starts, int64_t* addresses) {
    constexpr double bias = 0x1.8p52;
    constexpr auto bias_bits = std::bit_cast<int64_t>(bias);
    struct {
      double step, inverse, extent, stride;
    } digits[Digits];
    for (int k = 0; k < Digits; ++k) {
      const auto [step, extent, stride] = digits_[k];
      digits[k] = {double(step), 1 / double(step), double(extent), double(stride)};
    }
    int64_t owned = 0;
    const auto decode_at = [&]<class D>(D d, int64_t at) HWY_ATTR VOXLANE_INLINED {
      const hn::RebindToSigned<D> di;
      auto offset = hn::Set(d, bias);
      auto rest =
          hn::BitCast(d, load_as_int64(di, indices + at) + hn::Set(di, bias_bits - origin.index)) -
          offset;
      auto is_owned = hn::Ge(rest, hn::Zero(d));
      VOXLANE_UNROLL for (int k = Digits - 1; k >= 0; --k) {
        const auto inverse = hn::Set(d, digits[k].inverse);
        const auto digit =
            k == 0 ? rest : hn::Floor(hn::MulAdd(rest, inverse, inverse * hn::Set(d, 0.5)));
        rest = hn::NegMulAdd(digit, hn::Set(d, digits[k].step), rest);
        offset = hn::MulAdd(digit, hn::Set(d, digits[k].stride), offset);
        is_owned = hn::And(is_owned, hn::Lt(digit, hn::Set(d, digits[k].extent)));
      }
      const auto own = hn::BitCast(di, offset) + hn::LoadU(di, starts + at) +
                       hn::Set(di, static_cast<int64_t>(origin.address - bias_bits));
      const auto other = hn::Set(di, std::bit_cast<std::intptr_t>(spare_.data())) +
                         hn::ShiftLeft<3>(hn::Iota(di, 0));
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
  std::array<double, lanes<Narrow<double>>> spare_{};
};

}  // namespace voxlane::pooling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
