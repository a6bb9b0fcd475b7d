// Resizing that only selects elements. A row that repeats the one before it is copied whole, so
// little is left for vectors to gain.

#include <cstring>

#include "resize/cpu/kernels.h"

namespace voxlane::resizing {
namespace {

/// Copies the rows of one tile: its width and, in channels-last, its channels.
template <class Element>
class RowPicker {
 public:
  RowPicker(const Problem& problem, const Region& tile, int64_t* offsets)
      : offsets_(offsets), width_(tile[problem.order.width_axis()].size()) {
    const int axis = problem.order.width_axis();
    int64_t first_channel = 0;
    if (axis == 3) {
      channels_ = {tile[4].size(), problem.input.strides[4], problem.output.strides[4]};
      first_channel = tile[4].begin;
    }
    if (channels_.extent == 1) channels_ = {1, 1, 1};
    step_ = problem.output.strides[axis];
    dense_ = channels_.to == 1 && (step_ == channels_.extent || width_ == 1);
    by_pixel_ = !dense_ || (channels_.from == 1 && channels_.extent * sizeof(Element) >= 32);
    for (int64_t i = tile[axis].begin; i < tile[axis].end; ++i) {
      const int64_t pixel = problem.window(axis, {i, i + 1}).begin * problem.input.strides[axis] +
                            first_channel * problem.input.strides[4];
      for (int64_t c = 0; c < (by_pixel_ ? 1 : channels_.extent); ++c) {
        *offsets++ = pixel + c * channels_.from;
      }
    }
  }

  void pick(const Element* from, Element* to) {
    const int64_t count = width_ * channels_.extent;
    if (dense_ && from == last_from_ && count >= 16) {
      std::memcpy(to, last_to_, count * sizeof(Element));
    } else if (by_pixel_) {
      for (int64_t i = 0; i < width_; ++i) copy_pixel(from + offsets_[i], to + i * step_);
    } else {
      const int64_t* offsets = offsets_;
#pragma GCC unroll 8
      for (int64_t i = 0; i < count; ++i) to[i] = from[offsets[i]];
    }
    last_from_ = from;
    last_to_ = to;
  }

 private:
  void copy_pixel(const Element* from, Element* to) const {
    const Loop channels = channels_;
    if (channels.from == 1 && channels.to == 1) {
      std::memcpy(to, from, channels.extent * sizeof(Element));
    } else {
      for (int64_t c = 0; c < channels.extent; ++c) to[c * channels.to] = from[c * channels.from];
    }
  }

  const int64_t* offsets_;
  int64_t width_;
  Loop channels_;
  int64_t step_ = 0;
  bool dense_ = false;
  bool by_pixel_ = false;
  const Element* last_from_ = nullptr;
  const Element* last_to_ = nullptr;
};

template <class Element>
void pick_rows(const Problem& problem, const Region& tile, int axis, const Element* from,
               Element* to, RowPicker<Element>& picker) {
  const bool innermost = axis + 1 == problem.order.width_axis();
  for (int64_t i = tile[axis].begin; i < tile[axis].end; ++i, to += problem.output.strides[axis]) {
    const Element* source = from + problem.window(axis, {i, i + 1}).begin * problem.input.strides[axis];
    if (innermost) {
      picker.pick(source, to);
    } else {
      pick_rows(problem, tile, axis + 1, source, to, picker);
    }
  }
}

}  // namespace

void pick_tile(const Problem& problem, const void* input, void* output, const Region& tile,
               std::byte* scratch) {
  visit_size(problem.input.dtype, [&]<class Element>() {
    RowPicker<Element> picker(problem, tile, reinterpret_cast<int64_t*>(scratch));
    pick_rows(problem, tile, 0, static_cast<const Element*>(input),
              static_cast<Element*>(problem.output.at(output, tile).data), picker);
  });
}

}  // namespace voxlane::resizing
