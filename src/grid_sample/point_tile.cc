#include "grid_sample/point_tile.h"

#include "simd/lookahead.h"

namespace voxlane::sampling {
namespace {

// The axes of a box. Components that lie side by side in the tensor follow each other row by row in
// the tile, so that one transpose moves them and the tensor's own rows as one axis.
constexpr int component_axis = 3;
constexpr std::array point_axes{1, 2, 4};

/// Calls `visit(region)` for regions that together are some `points` of the axes from `place` on.
template <class Visit>
void for_each_region(Region region, int place, Range points, const Visit& visit) {
  int64_t slice = 1;
  for (int inner = place + 1; inner < max_axes; ++inner) slice *= region[point_axes[inner]].size();
  const auto visit_part = [&](int64_t index) {
    region[point_axes[place]] = {index, index + 1};
    const Range part{std::max<int64_t>(points.begin - index * slice, 0),
                     std::min(points.end - index * slice, slice)};
    for_each_region(region, place + 1, part, visit);
  };
  const Range whole{ceil_div(points.begin, slice), points.end / slice};
  if (points.begin % slice != 0) visit_part(whole.begin - 1);
  if (points.end % slice != 0 && whole.begin <= whole.end) visit_part(whole.end);
  region[point_axes[place]] = whole;
  if (!whole.empty()) visit(region);
}

}  // namespace

PointTile::PointTile(const TensorDesc& desc, const Problem& problem, ScratchLayout& scratch)
    : PointTile(PointTensor::of(desc, problem.visit, problem.joins_items())) {
  if (!problem.has_tiles || bytes_per_point(desc, problem.visit) == 0) return;
  is_used_ = true;
  whole_ = {nullptr,
            desc.dtype,
            {desc.shape[0], 1, 1, desc.shape[1], 1},
            {desc.strides[0], 0, 0, desc.strides[1], 0}};
  for (int place = 0; place < problem.output_rank; ++place) {
    const int axis = point_axes[max_axes - problem.output_rank + place];
    whole_.extents[axis] = desc.shape[2 + problem.visit[place]];
    whole_.strides[axis] = desc.strides[2 + problem.visit[place]];
  }

  const auto [items, slices, height, components, row] = whole_.extents;
  const int64_t rows = problem.strips.width() * block_points / row + 2;
  const bool by_row = desc.strides[1] == 1;
  const int64_t pitch = by_row ? components * row : row;
  tile_ = whole_;
  tile_.strides = {0, height * pitch, pitch, by_row ? row : rows * row, 1};
  // A kernel may load a vector from the last point.
  tile_at_ = scratch.add(rows * row * components * size_of(desc.dtype) + cache_line);
  tensor_ = PointTensor::of({desc.dtype,
                             {1, components, slices, height, row},
                             {0, tile_.strides[component_axis], height * pitch, pitch, 1}},
                            row_major);
}

void* PointTile::data_for(const void* data, Range points, std::byte* scratch) const {
  if (!is_used_) return const_cast<void*>(data);
  // The rows before the first lie before the tile, and are not touched.
  const int64_t skipped =
      points.begin / tile_.extents[point_axes[2]] * tile_.strides[point_axes[1]];
  return const_cast<void*>(simd::beyond(scratch + tile_at_, -skipped * size_of(tile_.dtype)));
}

void PointTile::move(Isa isa, Way way, const void* data, int64_t item, Range points,
                     std::byte* scratch) const {
  if (!is_used_) return;
  Region all = region_of(whole_.extents);
  all[0] = {item, item + 1};
  for_each_region(all, 0, points, [&](const Region& region) {
    const Box tensor = whole_.at(const_cast<void*>(data), region);
    const Box tile = tile_.at(data_for(data, points, scratch), region);
    way == Way::in ? move_points(isa, tensor, tile) : move_points(isa, tile, tensor);
  });
}

}  // namespace voxlane::sampling
