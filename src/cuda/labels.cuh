#pragma once

// Labels of any real type. They are only compared and moved, so their size is all that counts.

#include "core/vote.h"
#include "cuda/elements.cuh"

namespace voxlane::cuda {

/// A label is the bits of an element, below zeros. As in Floats, the type is known only at run
/// time.
struct Labels {
  Labels(void* elements, DType dtype) : data(elements), size(size_of(dtype)) {}

  /// Calls `visit(elements)` with a pointer to unsigned integers.
  template <class Visit>
  VOXLANE_BODY void visit(const Visit& visit) const {
    if (size == 1) return visit(static_cast<std::uint8_t*>(data));
    if (size == 2) return visit(static_cast<uint16_t*>(data));
    if (size == 4) return visit(static_cast<uint32_t*>(data));
    visit(static_cast<uint64_t*>(data));
  }

  template <class Index>
  VOXLANE_BODY void store(int64_t label, Index at) const {
    visit([&](auto* elements) {
      elements[at] = static_cast<std::remove_pointer_t<decltype(elements)>>(label);
    });
  }

  void* data;
  int size;
};

/// The label that holds a number.
inline int64_t label_of(double value, DType dtype) {
  return visit_element(dtype, [&]<class T>() {
    const T element = narrow<T>(value);
    int64_t label = 0;
    memcpy(&label, &element, sizeof element);
    return label;
  });
}

/// One axis of a linear stencil among labels.
template <class Index>
struct LabelTaps {
  /// Both are inside the tensor, even where a tap is not live and stands for the fill.
  Index offsets[2];
  bool live[2];
  /// Of the first tap. The second has the rest of 1.
  double weight;
  bool second_is_nearest;
};

/// Reads stencils, and votes on those that hold several labels.
struct Voter {
  Voter(void* data, DType dtype, double fill_value = 0)
      : input(data, dtype), order(dtype), fill(label_of(fill_value, dtype)) {}

  template <int Axes, class Index>
  VOXLANE_BODY int64_t vote(Index plane, const LabelTaps<Index> (&axes)[Axes]) const {
    constexpr int corners = 1 << Axes;
    int64_t labels[corners];
    int64_t nearest = 0;
    input.visit([&](const auto* elements) {
      // Bit 0 of a corner says whether its tap on the last axis is the second.
      const auto label_at = [&](int corner) {
        Index at = plane;
        bool live = true;
        VOXLANE_UNROLLED for (int axis = 0; axis < Axes; ++axis) {
          const bool second = (corner >> (Axes - 1 - axis) & 1) != 0;
          at += second ? axes[axis].offsets[1] : axes[axis].offsets[0];
          live &= second ? axes[axis].live[1] : axes[axis].live[0];
        }
        const auto label = static_cast<int64_t>(read(elements + at));
        return live ? label : fill;
      };
      VOXLANE_UNROLLED for (int k = 0; k < corners; ++k) labels[k] = label_at(k);
      int corner = 0;
      VOXLANE_UNROLLED for (const auto& axis : axes) corner = 2 * corner + axis.second_is_nearest;
      nearest = label_at(corner);
    });

    bool mixed = false;
    VOXLANE_UNROLLED for (const int64_t label : labels) mixed |= label != nearest;
    if (!mixed) return nearest;
    double weights[Axes];
    VOXLANE_UNROLLED for (int axis = 0; axis < Axes; ++axis) weights[axis] = axes[axis].weight;
    return scalar::elect(weights, labels, nearest, order);
  }

  Labels input;
  scalar::LabelOrder<int64_t> order;
  int64_t fill;
};

}  // namespace voxlane::cuda
