#include <cstdlib>
#include <limits>

#include "grid_sample/cpu/kernels.h"
#include "grid_sample/sampler.h"

namespace voxlane::sampling {

namespace {

/// The channels of a voxel in a tile: a number, half a vector, a vector, and a cache line of
/// float32.
constexpr std::array tile_widths{1, 4, 8, 16};
/// The fewest with which a thread that is done early can take over part of another's work.
constexpr int64_t slabs_per_thread = 2;
/// A tile of joined items is zeroed, summed and written at once, so it is kept near L1.
constexpr int64_t joined_tiles_per_cache = 16;
/// The strips of a lone channel. They decide the order of its sums, so this is not derived from the
/// cache. Wider tiles fill their cache lines with fewer points, and gain nothing from strips.
constexpr int64_t added_strip_blocks = 32;
/// Keys are tested a word of bits at a time.
constexpr int64_t keys_per_test = 64;

}  // namespace

Backward::Backward(const char* name, const TensorDesc& grad_output_desc,
                   const TensorDesc& input_desc, const PointOperand& points,
                   const GridSampleOptions& options, const Gradient& input_gradient,
                   const Gradient& grid_gradient, const Tuning& tuning)
    : Sampler(name, input_desc, points, options, grad_output_desc.dtype, tuning, true) {
  if (input_gradient.wanted) expect_gradient_type("input", input_desc.dtype);
  if (grid_gradient.wanted) expect_gradient_type("grid", points.desc.dtype);
  const TensorDesc given = add_input("grad_output", grad_output_desc);
  expect_gradient_type("grad_output", given.dtype);
  expect_shape("grad_output", given.shape, output_shape());

  const auto add_gradient = [&](const char* operand, const TensorDesc& of,
                                const Gradient& gradient) {
    return add_output(operand, TensorDesc::dense(of.dtype, of.shape), gradient.desc,
                      gradient.wanted);
  };
  const TensorDesc of_input = add_gradient("grad_input", input_desc, input_gradient);
  const TensorDesc of_grid =
      add_gradient(problem().is_affine() ? "grad_theta" : "grad_grid", points.desc, grid_gradient);
  // Under nearest nothing of the input is read, so its order must not decide that of the sums.
  if (!problem().filter.blends()) arrange_for(of_input);
  arrange(given, problem().is_affine() ? given : components_first(of_grid));
  if (on_cuda()) {
    cuda::Sampling sampling = for_cuda(given);
    if (input_gradient.wanted) sampling.grad_input = of_input;
    if (grid_gradient.wanted) sampling.grad_grid = of_grid;
    offload(sampling);
    return;
  }
  wants_grid_ = grid_gradient.wanted && of_grid.elements() > 0;
  if (!problem().is_affine())
    set_grid(PointTensor::of(grid_desc(), problem().visit, problem().joins_items()));
  plan_grad_output(given);
  const TensorDesc by_point = components_first(of_grid);
  const bool has_points = wants_grid_ && !problem().is_affine();
  cut_strips(has_points ? PointTile::bytes_per_point(by_point, problem().visit) : 0);
  if (input_gradient.wanted && of_input.elements() > 0) plan_input_gradient(of_input);
  if (wants_grid_) {
    if (problem().filter.blends()) source_ = plan_source(shared_);
    plan_grid_gradient(by_point);
  }
  plan_sorting(shared_, {.reads = wants_grid_, .scatters = input_gradient.wanted});
  reserve_shared(shared_.bytes());
}

// A slab's points come in no order that a tile could serve.
void Backward::plan_grad_output(const TensorDesc& given) {
  const AxisOrder& visit = problem().visit;
  TensorDesc read = given;
  if ((lies_across(given, visit) && !fills_lines(given)) || given.strides[0] == 1) {
    read = copy_desc(given, visit, given.dtype);
    grad_output_copy_ = plan_copy(given, read, shared_);
  }
  set_output(PointTensor::of(read, visit, problem().joins_items()));
}

void Backward::plan_input_gradient(const TensorDesc& gradient) {
  const TensorDesc& sums = prefilters() ? read_desc() : gradient;
  plan_slabs(sums);
  if (!prefilters()) return;
  reserve_nested(transposed_prefilter_.emplace(sums, prefilter_options(), gradient, tuning()));
  sums_at_ = shared_.add(sums.elements() * size_of(sums.dtype));
}

void Backward::plan_slabs(const TensorDesc& gradient) {
  const Problem& p = problem();
  Slabs& s = slabs_;
  s.batch_stride = gradient.strides[0];
  s.channel_stride = gradient.strides[1];
  for (int axis = 0; axis < p.rank; ++axis)
    s.strides[axis] = gradient.strides[2 + p.axes[axis].index];
  s.width = *std::lower_bound(tile_widths.begin(), tile_widths.end() - 1, p.channels);
  s.patches = p.has_patches() && fits_one_load(p.filter.taps);
  s.strips = s.width == 1 ? p.strips_of(added_strip_blocks) : Strips::none(p.blocks());
  s.channel_groups = ceil_div(p.channels, s.width);

  const int64_t voxel_bytes = int64_t{s.width} * size_of(p.real);
  const int64_t planes = p.input_batch * s.channel_groups;
  const double work = static_cast<double>(p.batch) * static_cast<double>(p.point_count) *
                      static_cast<double>(p.channels + taps_per_locate) * p.stencil();
  const int64_t worthwhile = machine().tasks_for(work + static_cast<double>(gradient.elements()));
  const auto per_plane = [&](int64_t tasks) {
    return planes % machine().threads == 0 ? 1 : ceil_div(std::min(worthwhile, tasks), planes);
  };
  // The grid's gradient takes about as long, and occupies the other threads.
  const bool shares = wants_grid_ && p.filter.blends();
  const int64_t owners = shares ? ceil_div(machine().threads, 2) : machine().threads;
  if (p.joins_items() && p.input_batch > 1) {
    s.keep_whole(p);
    s.items = std::clamp<int64_t>(
        machine().cache_bytes / joined_tiles_per_cache / voxel_bytes / p.voxels(), 1,
        ceil_div(p.input_batch, worthwhile));
  } else if (per_plane(owners) == 1 && s.patches && s.matches_tile(p) && !p.is_list()) {
    // This needs neither keys nor memory. A list's points would find nothing of it in the cache.
    s.keep_whole(p);
    s.in_place = true;
  } else {
    s.cut(p, machine().cache_bytes,
          {per_plane(machine().threads), per_plane(slabs_per_thread * machine().threads)});
  }
  thick_slabs_ = s.for_scattered(p, machine().cache_bytes, per_plane(owners));
  const int64_t size = p.axes[s.keying.axis].size;
  const int64_t slices = thick_slabs_.thickness + 2 * s.margin(p.filter.taps);
  const int64_t tile_voxels = s.items * std::min(size, slices) * (p.voxels() / size) + p.stencil();
  if (tile_voxels > std::numeric_limits<int32_t>::max() / s.width) {
    refuse("input has shape ", gradient.shape,
           ", expected a slab of it to hold fewer than 2^31 sums");
  }
  reserve(tasks_of(s), block_bytes(p) + (s.in_place ? 0 : tile_voxels * voxel_bytes));

  if (s.count == 1) return;
  const int64_t blocks = p.grid_batch * p.blocks();
  key_tasks_ = tasks_for(blocks, 0);
  reserve(key_tasks_, block_bytes(p));
  keys_at_ = shared_.add((p.grid_batch * p.point_count + keys_per_test) * int64_t{sizeof(Key)});
  key_ranges_at_ = shared_.add(blocks * int64_t{sizeof(KeyRange)});
}

void Backward::plan_grid_gradient(const TensorDesc& gradient) {
  const Problem& p = problem();
  ScratchLayout scratch;
  scratch.add(block_bytes(p));
  grad_grid_ = p.is_affine() ? PointTile(PointTensor::of(gradient, row_major))
                             : PointTile(gradient, p, scratch);
  packing_ = Packing(p, shared_);
  const int64_t blocks = p.grid_batch * p.blocks();
  grid_tasks_ = tasks_for(blocks, p.channels * (p.batch / p.grid_batch));
  reserve(grid_tasks_, scratch.bytes());
  if (p.is_affine()) partials_at_ = shared_.add(blocks * p.rank * (p.rank + 1) * size_of(p.real));
}

/// Whether most of a sample of the points lie some slices from the next.
bool Backward::are_far_apart(const Keys& keys) const {
  constexpr int samples = 256;      // The share that is far is then known to within 3%.
  constexpr int shared_slices = 2;  // Points that are so near read some of the same elements.
  const int64_t pairs = problem().grid_batch * problem().point_count - 1;
  int far = 0;
  for (int i = 0; pairs > 0 && i < samples; ++i) {
    const Key* pair = keys.of_points + std::min(share(pairs, samples, i).begin, pairs - 1);
    far += std::abs(pair[1] - pair[0]) > shared_slices ? 1 : 0;
  }
  return 2 * far > samples;
}

std::string Backward::choices() const {
  std::string line = wants_grid_ ? describe_kernel(grid_tasks_) : "";
  if (tasks_of(slabs_) == 0) return line;
  Dims tile{slabs_.width};
  for (int axis = 0; axis < problem().rank; ++axis) {
    tile.push_back(axis == slabs_.keying.axis ? slabs_.thickness : problem().axes[axis].size);
  }
  return text(line, wants_grid_ ? " and " : "", "kernel=slabs tile=", tile,
              slabs_.in_place ? " sums=in_place" : "", " tasks=", tasks_of(slabs_), " index=32");
}

void Backward::execute(const Pointers& data, const Team& team) const {
  const Call call{problem(), make(source_, data[input], team), data[grid],
                  const_cast<void*>(make(grad_output_copy_, data[grad_output], team))};
  void* sums = transposed_prefilter_ ? team.shared() + sums_at_ : data[grad_input];
  const GridGradient of_grid{&grad_grid_.tensor(), wants_grid_ ? data[grad_grid] : nullptr,
                             team.shared() + partials_at_};
  sorting().run(machine().isa, team, call, of_grid, [&](const Call& own, const GridGradient& to) {
    find_gradients(own, sums, to, team);
  });
  if (transposed_prefilter_) run_nested(*transposed_prefilter_, {sums, data[grad_input]}, team);
}

void Backward::find_gradients(const Call& call, void* of_read, const GridGradient& of_grid,
                              const Team& team) const {
  const Isa isa = machine().isa;
  const int64_t blocks = problem().grid_batch * problem().blocks();

  Keys keys;
  if (key_tasks_ > 0) {
    keys = {buffer_at<Key>(team.shared(), keys_at_),
            buffer_at<KeyRange>(team.shared(), key_ranges_at_)};
  }
  team.for_each(key_tasks_, [&](int64_t task, std::byte* scratch) {
    find_keys(isa, call, {slabs_, of_read, keys}, share(blocks, key_tasks_, task), scratch);
  });
  const bool scattered = key_tasks_ > 0 && are_far_apart(keys);

  // Neither gradient needs the other, so the grid's fills the time that the slabs leave idle.
  const InputGradient of_input{scattered ? thick_slabs_ : slabs_, of_read, keys};
  const auto sum_slab = [&](int64_t task, std::byte* scratch) {
    scatter(isa, call, of_input, task, scratch);
  };
  const Tasks slabs(tasks_of(of_input.slabs), sum_slab);
  if (!wants_grid_) return team.run(slabs, {});
  const auto visit_blocks = [&](const Call& own, Range steps, std::byte* scratch) {
    for_each_tile(problem(), steps, [&](Range part, int64_t item, Range points) {
      const GridGradient tiled{of_grid.tensor, grad_grid_.data_for(of_grid.data, points, scratch),
                               of_grid.partials};
      grid_gradient(isa, own, tiled, part, scratch);
      grad_grid_.move(isa, Way::out, of_grid.data, item, points, scratch);
    });
  };
  packing_.for_each(machine(), team, call, blocks, grid_tasks_, visit_blocks, slabs);
  if (problem().is_affine()) sum_theta_gradient(isa, call, of_grid);
}

}  // namespace voxlane::sampling
