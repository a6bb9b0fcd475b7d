#include "grid_sample/point_tile.h"

#include "simd/lookahead.h"
#include "strided_copy/copy.h"

namespace voxlane::sampling {

PointTile::PointTile(const TensorDesc& desc, const Problem& problem, const Machine& machine,
                     ScratchLayout& scratch)
    : PointTile(PointTensor::of(desc, problem.visit, problem.joins_items())) {
  if (!problem.has_tiles || bytes_per_point(desc, problem.visit) == 0) return;
  machine_ = machine;
  machine_.threads = 1;
  desc_ = desc;
  desc_.shape[0] = 1;
  for (int place = 0; place < problem.output_rank; ++place) {
    desc_.shape[2 + place] = desc.shape[2 + problem.visit[place]];
    desc_.strides[2 + place] = desc.strides[2 + problem.visit[place]];
  }

  // Components that lie side by side follow each other row by row, so that one transpose moves them
  // and the tensor's innermost axis as one. Others get a plane each.
  const int last = desc_.rank() - 1;
  const int64_t components = desc_.shape[1];
  const int64_t row = desc_.shape[last];
  const int64_t rows = problem.strips.width() * block_points / row + 2;
  const bool by_row = components > 1 && desc_.strides[1] == 1;
  tile_strides_ = desc_.shape;
  tile_strides_[0] = 0;
  tile_strides_[1] = by_row ? row : rows * row;
  tile_strides_[last] = 1;
  int64_t stride = by_row ? components * row : row;
  for (int axis = last - 1; axis > 1; stride *= desc_.shape[axis--]) tile_strides_[axis] = stride;
  // A kernel may load a vector from the last point.
  tile_at_ = scratch.add(rows * row * components * size_of(desc.dtype) + cache_line);
  tensor_ = PointTensor::of({desc_.dtype, desc_.shape, tile_strides_}, row_major);
}

void* PointTile::data_for(const void* data, Range points, std::byte* scratch) const {
  if (!is_used()) return const_cast<void*>(data);
  const int last = desc_.rank() - 1;
  // The rows before the first lie before the tile, and are not touched.
  const int64_t skipped = points.begin / desc_.shape[last] * tile_strides_[last - 1];
  return const_cast<void*>(simd::beyond(scratch + tile_at_, -skipped * size_of(desc_.dtype)));
}

/// Calls `visit(box, offsets)` for boxes that together are the `points` of the axes from `axis` on.
template <class Visit>
void PointTile::for_each_box(Dims box, int axis, Range points, Offsets at,
                             const Visit& visit) const {
  if (points.empty()) return;
  int64_t slice = 1;
  for (const int64_t extent : tail(box, axis + 1)) slice *= extent;
  const auto at_slice = [&](int64_t index) {
    return Offsets{at.from + index * desc_.strides[axis], at.to + index * tile_strides_[axis]};
  };
  const auto visit_part = [&](int64_t index) {
    const Range part{std::max<int64_t>(points.begin - index * slice, 0),
                     std::min(points.end - index * slice, slice)};
    for_each_box(box, axis + 1, part, at_slice(index), visit);
  };
  const Range whole{ceil_div(points.begin, slice), points.end / slice};
  box[axis] = 1;
  if (points.begin % slice != 0) visit_part(whole.begin - 1);
  if (points.end % slice != 0 && whole.begin <= whole.end) visit_part(whole.end);
  box[axis] = whole.size();
  if (!whole.empty()) visit(box, at_slice(whole.begin));
}

void PointTile::read(const void* data, int64_t item, Range points, std::byte* scratch) const {
  if (!is_used()) return;
  void* tile = data_for(data, points, scratch);
  const DType dtype = desc_.dtype;
  for_each_box(desc_.shape, 2, points, {item * desc_.strides[0], 0},
               [&](const Dims& box, Offsets at) {
                 striding::Copy(box, desc_.strides, tile_strides_, dtype, machine_)
                     .run(advance(data, dtype, at.from), advance(tile, dtype, at.to));
               });
}

void PointTile::write(void* data, int64_t item, Range points, std::byte* scratch) const {
  if (!is_used()) return;
  const void* tile = data_for(data, points, scratch);
  const DType dtype = desc_.dtype;
  for_each_box(desc_.shape, 2, points, {item * desc_.strides[0], 0},
               [&](const Dims& box, Offsets at) {
                 striding::Copy(box, tile_strides_, desc_.strides, dtype, machine_)
                     .run(advance(tile, dtype, at.to), advance(data, dtype, at.from));
               });
}

}  // namespace voxlane::sampling
