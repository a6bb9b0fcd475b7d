#include "core/layout.h"

#include <cstdlib>

namespace voxlane {
namespace {

/// Asks whether a sum of bounded multiples of strides can land in a range.
class StrideSum {
 public:
  /// Adds the term `stride * k` for any k in [low, high].
  void add(int64_t stride, int64_t low, int64_t high) {
    if (low == high && low == 0) return;
    least_ += std::min(stride * low, stride * high);
    if (stride == 0 || low == high) return;
    const Term term{std::abs(stride), high - low};
    int at = 0;
    while (at < size_ && terms_[at].stride > term.stride) ++at;
    if (at < size_ && terms_[at].stride == term.stride) {
      terms_[at].most += term.most;
      return;
    }
    for (int i = size_++; i > at; --i) terms_[i] = terms_[i - 1];
    terms_[at] = term;
  }

  bool can_reach(Range target) {
    int64_t reach = 0;
    for (int i = 0; i < size_; ++i) reach += terms_[i].stride * terms_[i].most;
    return search(0, reach, {target.begin - least_, target.end - least_});
  }

 private:
  struct Term {
    int64_t stride;
    int64_t most;
  };

  // Largest stride first, since it leaves the fewest choices. `reach` is the most that the terms
  // from `first` on can add.
  bool search(int first, int64_t reach, Range target) {
    if (first == size_) return target.contains(0);
    const auto [stride, most] = terms_[first];
    const int64_t rest = reach - stride * most;
    const int64_t last = std::min(most, floor_div(target.end - 1, stride));
    for (int64_t k = std::max<int64_t>(0, -floor_div(rest - target.begin, stride)); k <= last;
         ++k) {
      if (--patience_ < 0) return true;
      if (search(first + 1, rest, {target.begin - k * stride, target.end - k * stride}))
        return true;
    }
    return false;
  }

  std::array<Term, size_t{2} * max_rank> terms_{};
  int size_ = 0;
  int64_t least_ = 0;
  int patience_ = 1 << 20;
};

}  // namespace

std::optional<Range> span_of(const Dims& shape, const Dims& strides) {
  if (std::ranges::count(shape, 0) > 0) return Range{};
  Range span{0, 1};
  for (int axis = 0; axis < shape.size(); ++axis) {
    int64_t& side = strides[axis] < 0 ? span.begin : span.end;
    const auto moved = checked_mul_add(shape[axis] - 1, strides[axis], side);
    if (!moved || *moved < -max_elements || *moved > max_elements) return std::nullopt;
    side = *moved;
  }
  if (span.size() > max_elements) return std::nullopt;
  return span;
}

Layout suggested_layout(const TensorDesc& desc) {
  const int rank = desc.rank();
  if (rank < 3 || desc.strides[1] == 0 || desc.elements() == 0) return Layout::channels_first;
  // From the channels outwards, each axis must step over all of the one before it.
  int64_t covered = 0;
  for (int step = 0; step < rank; ++step) {
    const int axis = step == 0 ? 1 : (step == rank - 1 ? 0 : rank - step);
    const int64_t stride = std::abs(std::max(desc.strides[axis], -max_elements));
    // A plane of one element fits both layouts.
    const bool ambiguous = axis == 0 && covered == desc.strides[1];
    if (stride < covered || ambiguous) return Layout::channels_first;
    covered = stride * desc.shape[axis];
  }
  return Layout::channels_last;
}

bool is_dense(const TensorDesc& desc, Layout layout) {
  const TensorDesc dense = TensorDesc::dense(desc.dtype, desc.shape, layout);
  for (int axis = 0; axis < desc.rank(); ++axis) {
    if (desc.shape[axis] > 1 && desc.strides[axis] != dense.strides[axis]) {
      return desc.elements() == 0;
    }
  }
  return true;
}

TensorDesc dense_like(DType dtype, const Dims& shape, const TensorDesc& like) {
  // Innermost first. An axis that does not move takes the stride of the one after it.
  std::array<std::pair<int64_t, int>, max_rank> order{};
  int64_t stride = 0;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (like.shape[axis] > 1 && like.strides[axis] != 0) stride = std::abs(like.strides[axis]);
    order[axis] = {stride, -axis};
  }
  std::ranges::sort(order.begin(), order.begin() + shape.size());
  TensorDesc desc{dtype, shape, shape};
  stride = 1;
  for (const auto& entry : std::span(order.data(), shape.size())) {
    const int axis = -entry.second;
    desc.strides[axis] = stride;
    // An overflow is left for the plan to report, which can name the argument.
    stride = checked_mul_add(stride, std::max<int64_t>(shape[axis], 1)).value_or(0);
  }
  return desc;
}

Dims tail(const Dims& dims, int first) {
  return Dims(std::span(dims.begin() + std::min(first, dims.size()), dims.end()));
}

bool overlaps_itself(const Dims& shape, const Dims& strides) {
  if (std::ranges::count(shape, 0) > 0) return false;
  // Two elements that meet differ first on some axis, by a positive step.
  for (int first = 0; first < shape.size(); ++first) {
    if (shape[first] == 1) continue;
    StrideSum gap;
    gap.add(strides[first], 1, shape[first] - 1);
    for (int axis = first + 1; axis < shape.size(); ++axis) {
      gap.add(strides[axis], 1 - shape[axis], shape[axis] - 1);
    }
    if (gap.can_reach({0, 1})) return true;
  }
  return false;
}

bool overlap(const void* a_data, const TensorDesc& a, const void* b_data, const TensorDesc& b) {
  StrideSum gap;
  const auto add = [&](const TensorDesc& desc, int64_t scale) {
    for (int axis = 0; axis < desc.rank(); ++axis) {
      if (desc.shape[axis] > 1) gap.add(desc.strides[axis] * scale, 0, desc.shape[axis] - 1);
    }
  };
  add(a, size_of(a.dtype));
  add(b, -size_of(b.dtype));
  const auto apart = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(b_data) -
                                          reinterpret_cast<std::uintptr_t>(a_data));
  return gap.can_reach({apart - size_of(a.dtype) + 1, apart + size_of(b.dtype)});
}

}  // namespace voxlane
