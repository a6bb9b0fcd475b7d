// Compiles and links only while every name of this release's C++ interface can be used as it could
// then. Aggregates are filled by position, so that a member may be added only at the end.

#include <voxlane/voxlane.h>

#include <sstream>

using namespace voxlane;

template <class... Enumerators>
constexpr bool count_from_zero(Enumerators... enumerators) {
  int next = 0;
  return ((static_cast<int>(enumerators) == next++) && ...);
}

static_assert(count_from_zero(DType::boolean, DType::uint8, DType::int8, DType::uint16,
                              DType::int16, DType::uint32, DType::int32, DType::uint64,
                              DType::int64, DType::float16, DType::bfloat16, DType::float32,
                              DType::float64, DType::complex64, DType::complex128));
static_assert(count_from_zero(Mode::nearest, Mode::linear, Mode::cubic, Mode::nearest_exact,
                              Mode::area, Mode::inter_area, Mode::lanczos));
static_assert(count_from_zero(Padding::zeros, Padding::border, Padding::reflection, Padding::wrap,
                              Padding::constant));
static_assert(count_from_zero(Coords::normalized, Coords::pixel, Coords::displacement));
static_assert(count_from_zero(Indexing::xy, Indexing::ij));
static_assert(count_from_zero(Isa::fallback, Isa::neon, Isa::avx2, Isa::avx512));
static_assert(count_from_zero(Device::cpu, Device::cuda));
static_assert(count_from_zero(Layout::channels_first, Layout::channels_last));
static_assert(max_rank >= 16 && max_threads >= 1024 && size_of(DType::int16) == 2);
static_assert(std::is_base_of_v<std::runtime_error, Error>);

struct Serial final : Executor {
  int concurrency() const override { return 1; }
  void run(int count, Job job, void* context) override {
    for (int i = 0; i < count; ++i) job(context, i);
  }
};

/// Designated initialisers must come in the members' order.
void fill_by_name() {
  [[maybe_unused]] const auto all = std::tuple(
      GridSampleOptions{
          .mode{}, .padding{}, .align_corners{}, .coords{}, .indexing{}, .fill{}, .derivative{}},
      AffineSampleOptions{.mode{}, .padding{}, .align_corners{}, .fill{}},
      ResizeOptions{.size{}, .scale{}, .mode{}, .align_corners{}, .recompute_scale{}, .antialias{}},
      MaxPoolOptions{.kernel{},
                     .stride{},
                     .padding{},
                     .dilation{},
                     .ceil_mode{},
                     .padding_end{},
                     .rank{},
                     .index_dtype{}},
      StridedView{.size{}, .stride{}, .offset{}}, Window{.start{}, .size{}},
      Gradient{.wanted{}, .desc{}}, Tuning{.threads{}, .max_isa{}, .cache_bytes{}, .device{}},
      RunContext{.workspace{}, .executor{}, .stream{}}, TensorDesc{.dtype{}, .shape{}, .strides{}},
      TensorView{.data{}, .desc{}}, ConstTensorView{.data{}, .desc{}});
}

/// Is never called: the C program beside it checks results.
void use_every_name(const TensorDesc& d, void* p) {
  Serial serial;
  const Dims dims{1, 2};
  const TensorView v{p, TensorDesc{DType::float32, dims, dims}};
  const Tuning tuning{1, Isa::avx2, 4096, Device::cpu};
  const RunContext context{std::span<std::byte>(), &serial, p};
  const Gradient gradient{true, OutputDesc(d)};
  const Window window{dims, dims};

  const GridSampleOptions sampling{Mode::cubic,  Padding::wrap, true,     Coords::pixel,
                                   Indexing::ij, 0.5,           {0, 0, 1}};
  GridSample(d, d, sampling, GridSample(d, d).output_desc(), tuning).run(p, p, p, context);
  const GridSampleBackward of_grid(d, d, d);
  GridSampleBackward(of_grid.grad_input_desc(), d, of_grid.grad_grid_desc(), sampling, gradient,
                     gradient, tuning)
      .run(p, p, p, p, p, context);
  grid_sample(v, v, v, sampling, context);
  grid_sample_backward(v, v, v, v, std::nullopt, sampling, context);

  const AffineSampleOptions affine{Mode::cubic, Padding::wrap, true, 0.5};
  AffineSample(d, d, dims, affine, AffineSample(d, d, dims).output_desc(), tuning)
      .run(p, p, p, context);
  const AffineSampleBackward of_theta(d, d, d);
  AffineSampleBackward(of_theta.grad_input_desc(), d, of_theta.grad_theta_desc(), affine, gradient,
                       gradient, tuning)
      .run(p, p, p, p, p, context);
  affine_sample(v, v, v, affine, context);
  affine_sample_backward(v, v, v, v, std::nullopt, affine, context);

  const ResizeOptions resizing{dims, std::vector{0.5}, Mode::area, std::optional(true), true, true};
  Resize(d, resizing, Resize(d, resizing).output_desc(), tuning).run(p, p, context);
  ResizeBackward(d, dims, resizing, ResizeBackward(d, dims, resizing).grad_input_desc(), tuning)
      .run(p, p, context);
  resize(v, v, resizing, context);
  resize_backward(v, v, resizing, context);

  const MaxPoolOptions pooling{dims, dims, dims, dims, true, dims, 2, DType::int32};
  const MaxPool pool(d, pooling);
  MaxPool(d, pooling, pool.output_desc(), pool.indices_desc(), tuning).run(p, p, p, context);
  MaxPoolBackward(d, d, dims, pooling, MaxPoolBackward(d, d, dims, pooling).grad_input_desc(),
                  tuning)
      .run(p, p, p, context);
  max_pool(v, v, std::nullopt, pooling, context);
  max_pool_backward(v, v, v, pooling, context);

  const StridedView view{dims, dims, 1};
  StridedCopy(d, view, StridedCopy(d, view).output_desc(), tuning).run(p, p, context);
  StridedCopyBackward(d, dims, view, StridedCopyBackward(d, dims, view).grad_storage_desc(), tuning)
      .run(p, p, context);
  strided_copy(v, v, view, context);
  strided_copy_backward(v, v, view, context);

  const WindowPlan part = ResizeWindow(DType::float32, dims, resizing, window, tuning);
  AffineSampleWindow(DType::float32, dims, v, dims, affine, part.source(), tuning)
      .run(p, p, context);

  ThreadPool threads(get_num_threads());
  threads.resize(threads.size() + threads.concurrency());
  set_num_threads(default_executor().concurrency());
  Dims grown{std::span<const std::int64_t>(dims.begin(), dims.end())};
  grown.push_back(grown[0] + grown.size() + d.rank() + d.elements());
  const Plan& plan = part;
  std::ostringstream() << plan.describe() << plan.workspace_bytes() << plan.table_bytes()
                       << part.input_desc() << part.output_desc() << grown << d.dtype
                       << TensorDesc::dense(d.dtype, dims, Layout::channels_last)
                       << name_of(d.dtype) << name_of(Mode::area) << name_of(Padding::wrap)
                       << name_of(Coords::pixel) << name_of(Indexing::ij)
                       << name_of(available_isas().back()) << describe_cuda() << grown.empty()
                       << (grown == dims) << (d == v.desc) << (window == part.source())
                       << (resizing == ResizeOptions{});
}

int main() { return 0; }
