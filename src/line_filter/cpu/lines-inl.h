// The steps of a LineFilter, on neighbouring lines in scratch memory, one line to a lane.

#if defined(VOXLANE_LINE_FILTER_LINES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLANE_LINE_FILTER_LINES_INL_H
#undef VOXLANE_LINE_FILTER_LINES_INL_H
#else
#define VOXLANE_LINE_FILTER_LINES_INL_H
#endif

#include "line_filter/cpu/kernels.h"
#include "simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::filtering::HWY_NAMESPACE {

using namespace simd::HWY_NAMESPACE;

/// The same element of each line. Each step waits for the one before it, so it takes several
/// vectors to keep the processor busy.
template <int Vectors, class D>
struct Row {
  using Real = hn::TFromD<D>;

  template <class Make>
  static HWY_INLINE Row of(const Make& make) {
    Row row;
    VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) row.v[i] = make(i);
    return row;
  }
  static HWY_INLINE Row all(double value) {
    return of([=](int) HWY_ATTR VOXLANE_INLINED { return hn::Set(D(), static_cast<Real>(value)); });
  }

  HWY_INLINE Row operator+(const Row& b) const {
    return of([&](int i) HWY_ATTR VOXLANE_INLINED { return hn::Add(v[i], b.v[i]); });
  }
  HWY_INLINE Row operator*(const Row& b) const {
    return of([&](int i) HWY_ATTR VOXLANE_INLINED { return hn::Mul(v[i], b.v[i]); });
  }
  HWY_INLINE Row operator/(const Row& b) const {
    return of([&](int i) HWY_ATTR VOXLANE_INLINED { return hn::Div(v[i], b.v[i]); });
  }
  HWY_INLINE Row plus_product(const Row& a, const Row& b) const {
    return of([&](int i) HWY_ATTR VOXLANE_INLINED { return hn::MulAdd(a.v[i], b.v[i], v[i]); });
  }
  HWY_INLINE Row settled() const {
    Row row = *this;
    settle_all<Vectors>(row.v);
    return row;
  }

  hn::Vec<D> v[Vectors];
};

template <int Vectors, class D>
class Lines {
 public:
  using Real = hn::TFromD<D>;

  /// `pitch` elements lie between one row and the next.
  Lines(Real* data, int64_t pitch) : data_(data), pitch_(pitch) {}

  HWY_NOINLINE void filter(const LineFilter& filter) const {
    for (const auto [index, source] : filter.margins) {
      set(index, source == LineFilter::from_fill ? R::all(filter.fill) : get(source));
    }
    for (const Recursion& recursion : filter.recursions) {
      const int64_t first = recursion.descends ? filter.extended() - 1 : 0;
      recurse(first, recursion.descends ? -1 : 1, filter.extended(), recursion.pole,
              gather(recursion.start));
    }
    if (filter.mean.size > 1) {
      average(filter, false, gather(filter.mean.excess));
    }
  }

  HWY_NOINLINE void filter_transposed(const LineFilter& filter) const {
    const int64_t length = filter.extended();
    const Range given{filter.entry(true), filter.entry(true) + filter.outputs.size()};
    for (int64_t i = 0; i < given.begin; ++i) set(i, R::all(0));
    for (int64_t i = given.end; i < filter.room(true); ++i) set(i, R::all(0));

    if (const MovingMean& mean = filter.mean; mean.size > 1) {
      const R total = mean.excess.empty() ? R::all(0) : sum(given);
      average(filter, true, R::all(0));
      scatter(mean.excess, (total / R::all(static_cast<double>(mean.size))).settled());
    }
    for (auto step = filter.recursions.rbegin(); step != filter.recursions.rend(); ++step) {
      // Each y passes its gradient back along the line, and the first hands its own to the start.
      const int64_t first = step->descends ? length - 1 : 0;
      const int64_t last = length - 1 - first;
      const R gain = R::all(1 - step->pole);
      recurse(last, step->descends ? 1 : -1, length, step->pole, gain * get(last));
      const R of_first = get(first) / gain;
      set(first, R::all(0));
      scatter(step->start, of_first);
    }
    for (const auto [index, source] : filter.margins) {
      if (source != LineFilter::from_fill) set(source, (get(source) + get(index)).settled());
    }
  }

 private:
  template <int, class>
  friend class Lines;
  using R = Row<Vectors, D>;

  /// A long sum in two levels, so that its rounding error does not grow with its length.
  class Sum {
   public:
    explicit HWY_INLINE Sum(const R& start) : whole_(start), part_(R::all(0)) {}

    /// Returns the sum so far.
    HWY_INLINE R add(const R& term) {
      constexpr unsigned terms_per_part = 32;
      part_ = part_ + term;
      const R total = whole_ + part_;
      if (HWY_LIKELY(++terms_ % terms_per_part != 0)) return total;
      // The next part starts with what this total lost (Kahan's compensation).
      part_ = R::of([&](int i) HWY_ATTR VOXLANE_INLINED {
        const auto lost = hn::Sub(part_.v[i], hn::Sub(total.v[i], whole_.v[i]));
        return hn::IfThenElseZero(hn::IsFinite(lost), lost);
      });
      return whole_ = total;
    }

   private:
    R whole_;
    R part_;
    unsigned terms_ = 0;
  };

  HWY_INLINE R get(int64_t index) const {
    const Real* row = data_ + index * pitch_;
    return R::of([=](int i) HWY_ATTR VOXLANE_INLINED { return hn::Load(D(), row + i * lanes<D>); });
  }

  HWY_INLINE void set(int64_t index, const R& row) const {
    Real* to = data_ + index * pitch_;
    VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) hn::Store(row.v[i], D(), to + i * lanes<D>);
  }

  HWY_INLINE R sum(Range rows) const {
    R total = R::all(0);
    Sum running(total);
    for (int64_t i = rows.begin; i < rows.end; ++i) total = running.add(get(i));
    return total;
  }

  HWY_INLINE R gather(const std::vector<Term>& terms) const {
    R total = R::all(0);
    Sum running(total);
    for (const auto [index, weight] : terms) total = running.add(R::all(weight) * get(index));
    return total;
  }

  HWY_INLINE void scatter(const std::vector<Term>& terms, const R& value) const {
    for (const auto [index, weight] : terms) {
      set(index, get(index).plus_product(R::all(weight), value));
    }
  }

  HWY_INLINE void recurse(int64_t first, int direction, int64_t length, double pole, R y) const {
    const Lines line(data_ + first * pitch_, direction * pitch_);
    const R feedback = R::all(pole);
    const R gain = R::all(1 - pole);
    line.set(0, y);
    for (int64_t i = 1; i < length; ++i) {
      y = (gain * line.get(i)).plus_product(feedback, y);
      line.set(i, y);
    }
    // Any NaN has reached the end.
    if (HWY_LIKELY(!has_nan<Vectors>(y.v))) return;
    for (int64_t i = 0; i < length; ++i) line.set(i, line.get(i).settled());
  }

  HWY_INLINE void average(const LineFilter& filter, bool transposed, const R& excess) const {
    const MovingMean& mean = filter.mean;
    const int64_t outputs = transposed ? filter.extended() : filter.outputs.size();
    int64_t done = 0;
    if constexpr (lanes<D> == 1) {
      VOXLANE_ASSERT(pitch_ == 1);
      constexpr int count = lanes<Wide<Real>>;
      const int64_t segment = segment_of(mean);
      const Lines<1, Wide<Real>> segments(data_ + round_up(filter.room(transposed), count), count);
      const auto each = Row<1, Wide<Real>>::all(hn::GetLane(excess.v[0]));
      for (; room_for_segments(filter) > 0 && done + count * segment <= outputs;
           done += count * segment) {
        read_matrix(data_ + done, dtype_of<Real>, segments.data_,
                    {segment + mean.width - 1, 1, count}, {count, segment, 1});
        segments.average_blocks(mean, segment, each);
        write_matrix(segments.data_, data_ + done, dtype_of<Real>, {segment, count, 1},
                     {count, 1, segment});
      }
    }
    Lines(data_ + done * pitch_, pitch_).average_blocks(mean, outputs - done, excess);
  }

  /// With the line cut into blocks of the box's width, each box is the end of one block and the
  /// start of the next (van Herk's method). Nothing is ever subtracted, so neither an error nor a
  /// NaN outlives the boxes that hold it. It divides, so that a whole mean is exact.
  HWY_NOINLINE void average_blocks(const MovingMean& mean, int64_t outputs, const R excess) const {
    const Lines line = *this;
    const int64_t width = mean.width;
    const R size = R::all(static_cast<double>(mean.size));
    for (int64_t block = 0; block < outputs; block += width) {
      Sum suffix(excess);
      for (int64_t i = block + width - 1; i >= block; --i) line.set(i, suffix.add(line.get(i)));
      line.set(block, (line.get(block) / size).settled());
      Sum prefix(R::all(0));
      for (int64_t i = block + 1; i < std::min(block + width, outputs); ++i) {
        line.set(i, ((line.get(i) + prefix.add(line.get(i + width - 1))) / size).settled());
      }
    }
  }

  Real* data_;
  int64_t pitch_;
};

}  // namespace voxlane::filtering::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
