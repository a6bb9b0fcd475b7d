// Compiles and links only while every name that this release added to the C++ interface can be used
// as it could then. Aggregates are filled by position, so that a member may be added only at the
// end.

#include <voxlane/voxlane.h>

#include <sstream>

using namespace voxlane;

template <class... Enumerators>
constexpr bool count_from(int next, Enumerators... enumerators) {
  return ((static_cast<int>(enumerators) == next++) && ...);
}

static_assert(count_from(7, Mode::spline2, Mode::spline3, Mode::spline4, Mode::spline5,
                         Mode::label));
static_assert(count_from(0, Boundary::fill, Boundary::clamp, Boundary::mirror_centre,
                         Boundary::mirror_edge, Boundary::wrap, Boundary::fill_past_edge,
                         Boundary::fill_past_centre, Boundary::wrap_centre));
static_assert(count_from(0, Rounding::half_even, Rounding::half_away, Rounding::toward_zero));
static_assert(std::is_base_of_v<Error, OutOfMemory>);

/// Designated initialisers must come in the members' order.
void fill_by_name() {
  [[maybe_unused]] const auto all = std::tuple(
      GridSampleOptions{.derivative{}, .prefilter{}},
      AffineSampleOptions{.fill{}, .prefilter{}, .coords{}, .indexing{}},
      ResizeOptions{.antialias{}, .prefilter{}, .modes{}},
      AxisPoints{.size{}, .step{}, .start{}, .before{}},
      AxisSampleOptions{
          .axes{}, .mode{}, .boundary{}, .fill{}, .prefilter{}, .rounding{}, .cropped_margin{}},
      PointMap::Row{.per_component{}, .per_index{}, .start{}, .tolerance{}}, PointMap{.rows{}},
      MappedSampleOptions{.mode{},
                          .boundary{},
                          .fill{},
                          .prefilter{},
                          .rounding{},
                          .skip_zero_weights{},
                          .cropped_margin{}},
      SplineFilterOptions{.order{}, .boundary{}, .axes{}, .margin{}, .crop{}, .fill{}, .rounding{}},
      GaussianFilterOptions{
          .sigma{}, .order{}, .radius{}, .truncate{}, .boundary{}, .fill{}, .rounding{}},
      BoxFilterOptions{.size{}, .origin{}, .boundary{}, .fill{}, .rounding{}});
}

template <class Filter, class Backward, class Options>
bool use_filter(const TensorDesc& d, void* p, const Options& options) {
  Filter(d, options, Filter(d, options).output_desc(), Tuning{}).run(p, p, RunContext{});
  Backward(d, options, Backward(d, options).grad_input_desc(), Tuning{}).run(p, p, RunContext{});
  return options == Options{};
}

/// Is never called: the C program beside it checks results.
void use_every_name(const TensorDesc& d, void* p) {
  const Dims dims{1, 2};
  const RunContext context;
  const Tuning tuning = tuning_for(context);
  const Window window{dims, dims};
  constexpr Boundary wrap = Boundary::wrap;
  constexpr Rounding away = Rounding::half_away;

  GridSample(d, d,
             {Mode::spline3, Padding::wrap, true, Coords::pixel, Indexing::ij, 0.5, {}, false},
             output_of_type(DType::float64))
      .run(p, p, p, context);
  const AffineSampleOptions affine{Mode::label, Padding::wrap, true,        0.5,
                                   false,       Coords::pixel, Indexing::ij};
  AffineSampleWindow(d.dtype, dims, {p, d}, dims, affine, window, tuning, DType::float64)
      .run(p, p, context);

  const PointMap map{{PointMap::Row{{1, 0, 0}, {0, 1, 0}, 0.5, 1e-6}}};
  const MappedSampleOptions mapped{Mode::spline3, wrap, 0.5, false, away, false, true};
  MappedSample(d, d, map, mapped, MappedSample(d, d, map).output_desc(), tuning)
      .run(p, p, p, context);
  const AxisSampleOptions axes{
      std::vector{AxisPoints{2, 0.5, 0.5, 0.5}}, Mode::spline3, wrap, 0.5, false, away, true};
  AxisSample(d, axes, AxisSample(d, axes).output_desc(), tuning).run(p, p, context);

  const ResizeOptions resizing{dims,  {},    Mode::linear, {},
                               false, false, false,        std::vector{Mode::label}};
  ResizeArgmax(d, resizing, ResizeArgmax(d, resizing).output_desc(), tuning).run(p, p, context);
  ExactNearest(d, d, dims, dims, tuning).run(p, p, context);
  ResizeWindow(d.dtype, dims, resizing, window, tuning, DType::float64).run(p, p, context);
  ResizeArgmaxWindow(d.dtype, dims, resizing, window, tuning, DType::uint8).run(p, p, context);

  use_filter<SplineFilter, SplineFilterBackward>(
      d, p, SplineFilterOptions{3, wrap, dims, 12, 12, 0.5, away});
  use_filter<GaussianFilter, GaussianFilterBackward>(
      d, p, GaussianFilterOptions{std::vector{0.5}, dims, dims, 0.5, std::vector{wrap}, 0.5, away});
  use_filter<BoxFilter, BoxFilterBackward>(
      d, p, BoxFilterOptions{dims, dims, std::vector{wrap}, 0.5, away});

  const Plan plan = AxisSample(d, axes);
  plan.run_operands(std::array<const void*, 2>{p, p}, context);
  advise_huge_pages(p, 1 << 22);
  std::ostringstream() << *plan.operand_desc(plan.operand_index("input")) << name_of(wrap)
                       << name_of(away) << (axes == AxisSampleOptions{});
}

int main() { return 0; }
