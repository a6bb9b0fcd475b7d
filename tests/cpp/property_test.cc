// Calls with any strides, and arguments that are now and then spoilt. One with none spoilt gives
// the reference's result. Any other is refused by a message that names a spoilt one, and writes
// nothing.

#include <cmath>
#include <numeric>
#include <set>

#include "reference/reference.h"
#include "support/trials.h"

namespace voxlane::testing {
namespace {

constexpr int seeds = 500;

int64_t offset_of(const Dims& index, const Dims& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

/// A tensor, and what the library is told about it.
struct Operand {
  Tensor tensor;
  TensorDesc desc;
  void* data;
};

/// The arguments of one call, drawn one after another.
class Call {
 public:
  Call(const char* name, Random& random) : name_(name), random_(random) {}

  void spoil(const char* argument) { spoilt_.push_back(::testing::HasSubstr(argument)); }

  template <class T>
  T option(const char* argument, const T& good, std::initializer_list<T> bad) {
    if (!random_.chance(0.04)) return good;
    spoil(argument);
    return random_.pick(bad);
  }

  Operand input(const char* argument, const Tensor& tensor) {
    if (tensor.desc().elements() > 0) read_ = tensor.data();
    return described(argument, tensor);
  }

  Operand output(const char* argument, DType dtype, const Dims& shape) {
    return output(argument, random_.chance(0.8) ? random_.output(dtype, shape)
                                                : random_.tangled(dtype, shape, 1000));
  }

  Operand output(const char* argument, const Tensor& tensor) {
    const Dims& shape = tensor.desc().shape;
    results_.push_back(tensor);
    std::set<int64_t> offsets;
    for_each_index(shape,
                   [&](const Dims& at) { offsets.insert(offset_of(at, tensor.desc().strides)); });
    if (std::ssize(offsets) < tensor.desc().elements()) spoil(argument);

    Operand operand = described(argument, tensor);
    if (read_ != nullptr && !offsets.empty())
      operand.data = option(argument, operand.data, {read_});
    operand.desc.shape = option(argument, operand.desc.shape, {join(shape, {1})});
    return operand;
  }

  /// For an input whose first element the call may not read.
  void forget_inputs() { read_ = nullptr; }

  /// `expected` has the values of each output in turn, and the roundings that it may be off by.
  void expect(const std::function<Planned(const Tuning&)>& make,
              const std::vector<std::pair<Values, double>>& expected) {
    if (spoilt_.empty()) {
      std::vector<Expected> results;
      results.reserve(results_.size());
      for (std::size_t i = 0; i < results_.size(); ++i)
        results.push_back({results_[i], expected[i].first, expected[i].second, true});
      ++accepted;
      return check(make, results);
    }
    using namespace ::testing;
    EXPECT_THAT([&] { make({}).run({}); },
                ThrowsMessage<Error>(
                    AllOf(StartsWith(name_ + ": "), HasSubstr("expected"), AnyOfArray(spoilt_))));
    for (const Tensor& result : results_) EXPECT_THAT(result.bits(), Each(std::byte{0xff}));
    ++refused;
  }

  static inline int accepted = 0;
  static inline int refused = 0;

 private:
  Operand described(const char* argument, const Tensor& tensor) {
    Operand operand{tensor, tensor.desc(), tensor.data()};
    auto& [dtype, shape, strides] = operand.desc;
    if (!random_.chance(0.06) || shape.empty() || tensor.desc().elements() == 0) return operand;
    spoil(argument);
    const int axis = static_cast<int>(random_.between(0, shape.size() - 1));
    switch (random_.between(0, 5)) {
      case 0: dtype = DType{99}; break;
      case 1: shape[axis] = random_.pick<int64_t>({-1, INT64_MIN, INT64_MAX}); break;
      case 2: strides.push_back(1); break;
      case 3:
        shape[axis] = std::max<int64_t>(shape[axis], 2);
        strides[axis] = random_.pick<int64_t>({INT64_MIN, INT64_MAX, int64_t{1} << 56});
        break;
      case 4: operand.data = static_cast<std::byte*>(operand.data) + 1; break;
      default: operand.data = nullptr;
    }
    return operand;
  }

  std::string name_;
  Random& random_;
  std::vector<::testing::Matcher<std::string>> spoilt_;
  std::vector<Tensor> results_;
  void* read_ = nullptr;
};

/// Each outcome must be common, or the test would prove little.
void for_many_calls(const std::function<void(Random&)>& trial) {
  Call::accepted = Call::refused = 0;
  for_each_seed(seeds, trial);
  EXPECT_GT(Call::accepted, seeds / 4);
  EXPECT_GT(Call::refused, seeds / 4);
}

Dims small_sizes(Random& random, int rank) {
  Dims sizes;
  for (int axis = 1; axis <= rank; ++axis) sizes.push_back(random.between(1, axis < rank ? 5 : 20));
  return sizes;
}

Dims small_shape(Random& random, int rank) {
  return join({random.pick({0, 1, 1, 1, 1, 1, 2, 2}), random.pick({0, 1, 1, 1, 2, 3, 4, 9, 16})},
              small_sizes(random, rank));
}

/// With strides that may show an element many times, and with a share of values that are not
/// finite.
Tensor data(Random& random, DType dtype, const Dims& shape, double faults = 0) {
  Tensor tensor =
      random.chance(0.6) ? random.output(dtype, shape) : random.tangled(dtype, shape, 9);
  tensor.generate([&] {
    return random.chance(faults) ? random.pick<double>({NAN, INFINITY}) : random.real(-1, 1);
  });
  return tensor;
}

int random_rank(Random& random) { return static_cast<int>(random.between(1, 3)); }

GridSampleOptions sampling_options(Random& random) {
  const auto padding = static_cast<Padding>(random.between(0, 4));
  return {.mode = static_cast<Mode>(random.between(0, 2)),
          .padding = padding,
          .align_corners = random.chance(0.5),
          .coords = static_cast<Coords>(random.between(0, 2)),
          .indexing = static_cast<Indexing>(random.between(0, 1)),
          .fill = padding == Padding::zeros ? 0 : random.pick({0.0, -0.5})};
}

template <class Options>
Options spoil_sampling(Call& call, Options options) {
  options.mode = call.option("mode", options.mode, {Mode::area, Mode::lanczos, Mode{200}});
  if (options.padding == Padding::zeros) options.fill = call.option<double>("fill", 0, {1, NAN});
  options.padding = call.option("padding", options.padding, {Padding{5}, Padding{255}});
  return options;
}

TEST(Property, GridSample) {
  for_many_calls([](Random& random) {
    const int rank = random_rank(random);
    const DType dtype = random.float_type();
    const Dims shape = small_shape(random, rank);
    const Dims points = small_sizes(random, rank);
    const Dims output = join(slice(shape, 0, 2), points);
    const GridSampleOptions good = sampling_options(random);
    const double faults = random.pick({0.0, 0.02});
    const Tensor image = data(random, dtype, shape, faults);
    const Tensor gradient = data(random, dtype, output, faults);
    const Tensor walk = data(random, dtype, join(join({shape[0]}, points), {rank}));
    // Sixteenths, which every type locates exactly.
    const int64_t reach = good.coords == Coords::normalized ? 24 : 100;
    walk.generate([&] {
      return random.chance(faults) ? NAN : static_cast<double>(random.between(-reach, reach)) / 16;
    });
    const auto expected =
        reference::grid_sample(image.values(), walk.values(), gradient.values(), good);

    const bool backward = random.chance(0.5);
    Call call(backward ? "grid_sample_backward" : "grid_sample", random);
    GridSampleOptions options = spoil_sampling(call, good);
    options.coords = call.option("coords", good.coords, {Coords{3}});
    options.indexing = call.option("indexing", good.indexing, {Indexing{2}});
    options.derivative[0] = call.option("derivative", 0, {-1, INT32_MIN});
    const Operand x = call.input("input", image);
    const Operand grid = call.input("grid", walk);
    if (!backward) {
      const Operand y = call.output("output", dtype, output);
      return call.expect(
          [&](const Tuning& tuning) {
            return planned(GridSample(x.desc, grid.desc, options, y.desc, tuning), x.data,
                           grid.data, y.data);
          },
          {{expected.output, 16}});
    }
    const Operand dy = call.input("grad_output", gradient);
    const Operand dx = call.output("grad_input", dtype, shape);
    const Operand dgrid = call.output("grad_grid", dtype, walk.desc().shape);
    call.expect(
        [&](const Tuning& tuning) {
          return planned(GridSampleBackward(dy.desc, x.desc, grid.desc, options, {.desc = dx.desc},
                                            {.desc = dgrid.desc}, tuning),
                         dy.data, x.data, grid.data, dx.data, dgrid.data);
        },
        {{expected.grad_input, 128}, {expected.grad_grid, 64 * std::ranges::max(slice(shape, 2))}});
  });
}

TEST(Property, AffineSample) {
  for_many_calls([](Random& random) {
    // In float64, a rounded position is most unlikely to cross into another cell.
    constexpr DType dtype = DType::float64;
    const int rank = random_rank(random);
    const Dims shape = small_shape(random, rank);
    const Dims output = join(slice(shape, 0, 2), small_sizes(random, rank));
    const GridSampleOptions drawn = sampling_options(random);
    const AffineSampleOptions good{drawn.mode, drawn.padding, drawn.align_corners, drawn.fill};
    const Tensor image = data(random, dtype, shape);
    const Tensor gradient = data(random, dtype, output);
    const Tensor map = random.input(dtype, {shape[0], rank, rank + 1});
    const auto expected =
        reference::affine_sample(image.values(), map.values(), gradient.values(), good);

    const bool backward = random.chance(0.5);
    Call call(backward ? "affine_sample_backward" : "affine_sample", random);
    const AffineSampleOptions options = spoil_sampling(call, good);
    const Operand x = call.input("input", image);
    const Operand theta = call.input("theta", map);
    if (!backward) {
      const Dims size =
          call.option("size", output, {slice(output, 1), join({-1}, slice(output, 3))});
      const Operand y = call.output("output", dtype, output);
      return call.expect(
          [&](const Tuning& tuning) {
            return planned(AffineSample(x.desc, theta.desc, size, options, y.desc, tuning), x.data,
                           theta.data, y.data);
          },
          {{expected.output, 512}});
    }
    const Operand dy = call.input("grad_output", gradient);
    const Operand dx = call.output("grad_input", dtype, shape);
    const Operand dtheta = call.output("grad_theta", dtype, map.desc().shape);
    call.expect(
        [&](const Tuning& tuning) {
          return planned(AffineSampleBackward(dy.desc, x.desc, theta.desc, options,
                                              {.desc = dx.desc}, {.desc = dtheta.desc}, tuning),
                         dy.data, x.data, theta.data, dx.data, dtheta.data);
        },
        {{expected.grad_input, 512}, {expected.grad_grid, 8192}});
  });
}

TEST(Property, Resize) {
  for_many_calls([](Random& random) {
    const DType dtype = random.float_type();
    const Dims shape = small_shape(random, random_rank(random));
    const bool backward = random.chance(0.5);
    ResizeOptions options{.mode = static_cast<Mode>(random.between(0, 6))};
    // Powers of two, so that float32 chooses the elements that the reference does.
    for (const int64_t inputs : slice(shape, 2)) {
      const int64_t most = options.mode == Mode::inter_area ? inputs : 2 * inputs;
      options.size.push_back(int64_t{1} << std::ilogb(random.between(1, most)));
    }
    Call call(backward ? "resize_backward" : "resize", random);
    const bool interpolates = options.mode == Mode::linear || options.mode == Mode::cubic;
    if (random.chance(0.2)) {
      options.align_corners = true;
      if (!interpolates) call.spoil("align_corners");
    } else if (random.chance(0.3)) {
      options.antialias = true;
      if (!interpolates && options.mode != Mode::lanczos) call.spoil("antialias");
    }
    const Tensor given =
        data(random, dtype, backward ? join(slice(shape, 0, 2), options.size) : shape);
    Values expected = given.values();
    for (int axis = 0; axis < options.size.size(); ++axis) {
      const Values matrix =
          reference::resize_matrix(shape[2 + axis], options.size[axis], 0, options);
      expected = reference::multiply_axis(expected, 2 + axis, matrix, backward);
    }

    options.mode = call.option("mode", options.mode, {Mode{99}, Mode{255}});
    options.size = call.option("size", options.size, {{}, {0}, {-4}, {INT64_MAX}, {1, 1, 1, 1}});
    options.scale = call.option<std::vector<double>>("scale_factor", {}, {{NAN}, {0}, {1e300}});
    options.recompute_scale = call.option("recompute_scale_factor", false, {true});
    const Operand from = call.input(backward ? "grad_output" : "input", given);
    const Operand to = call.output(backward ? "grad_input" : "output", dtype, expected.shape);
    call.expect(
        [&](const Tuning& tuning) {
          return backward
                     ? planned(ResizeBackward(from.desc, shape, options, to.desc, tuning),
                               from.data, to.data)
                     : planned(Resize(from.desc, options, to.desc, tuning), from.data, to.data);
        },
        {{expected, 64}});
  });
}

TEST(Property, BoxFilter) {
  for_many_calls([](Random& random) {
    const DType dtype = random.float_type();
    const Dims shape = small_shape(random, random_rank(random));
    const bool backward = random.chance(0.5);
    const Tensor given = data(random, dtype, shape, random.pick({0.0, 0.02}));
    BoxFilterOptions options{.boundary = {static_cast<Boundary>(random.between(0, 4))}};
    Values expected = given.values();
    for (int axis = 2; axis < shape.size(); ++axis) {
      const int64_t size = random.between(1, 7);
      options.size.push_back(size);
      const Values matrix = reference::box_matrix(shape[axis], size, 0, options.boundary[0]);
      expected = reference::filter_axis(expected, axis, matrix, 0, backward);
    }

    Call call(backward ? "box_filter_backward" : "box_filter", random);
    options.size = call.option("size", options.size, {{}, {0}, {INT64_MAX}, {1, 1, 1, 1}});
    options.origin = call.option("origin", options.origin, {{4}, {INT64_MIN}, {0, 0, 0, 0}});
    options.boundary = call.option("boundary", options.boundary, {{Boundary{99}}});
    options.rounding = call.option("rounding", options.rounding, {Rounding{3}});
    const Operand from = call.input(backward ? "grad_output" : "input", given);
    call.forget_inputs();  // It may run in place.
    const Operand to = call.output(backward ? "grad_input" : "output", dtype, shape);
    call.expect(
        [&](const Tuning& tuning) {
          return backward
                     ? planned(BoxFilterBackward(from.desc, options, to.desc, tuning), from.data,
                               to.data)
                     : planned(BoxFilter(from.desc, options, to.desc, tuning), from.data, to.data);
        },
        {{expected, 32}});
  });
}

TEST(Property, MaxPool) {
  for_many_calls([](Random& random) {
    const int rank = random_rank(random);
    const DType dtype = random.float_type();
    const Tensor image = data(random, dtype, small_shape(random, rank), random.pick({0.0, 0.2}));
    const Dims shape = image.desc().shape;
    MaxPoolOptions options{
        .ceil_mode = random.chance(0.5), .rank = rank, .index_dtype = DType::int32};
    for (int axis = 0; axis < rank; ++axis) {
      options.kernel.push_back(random.between(1, std::min<int64_t>(shape[2 + axis] + 1, 5)));
      options.stride.push_back(random.between(1, 3));
      options.dilation.push_back(random.pick({1, 1, 1, 1, 2, 5}));
      options.padding.push_back(random.between(0, options.kernel[axis] / 2));
      options.padding_end.push_back(random.between(0, options.kernel[axis] * 2 / 3));
    }
    const auto pooled = reference::max_pool(image.values(), options);
    const reference::Pooled expected =
        pooled.value_or(reference::Pooled{Values(shape), Values(shape)});
    const Dims output = expected.output.shape;

    const bool backward = random.chance(0.5);
    Call call(backward ? "max_pool_backward" : "max_pool", random);
    if (!pooled) call.spoil("window");
    const Dims too_many{1, 1, 1, 1};
    options.kernel = call.option("kernel_size", options.kernel, {{}, {0}, {INT64_MAX}, too_many});
    options.stride = call.option("stride", options.stride, {{0}, {INT64_MIN}, too_many});
    options.dilation = call.option("dilation", options.dilation, {{0}, {int64_t{1} << 31}});
    options.padding = call.option("padding", options.padding, {{-1}, {INT64_MAX}});
    if (!backward) {
      const Operand x = call.input("input", image);
      const Operand y = call.output("output", dtype, output);
      const Operand indices = call.output("indices", DType::int32, output);
      return call.expect(
          [&](const Tuning& tuning) {
            return planned(MaxPool(x.desc, options, y.desc, indices.desc, tuning), x.data, y.data,
                           indices.data);
          },
          {{expected.output, 0}, {expected.indices, 0}});
    }
    const Operand dy = call.input("grad_output", data(random, dtype, output));
    const Operand indices = call.input("indices", random.output(DType::int64, output));
    indices.tensor.assign(expected.indices);
    const Operand dx = call.output("grad_input", dtype, shape);
    call.expect(
        [&](const Tuning& tuning) {
          return planned(MaxPoolBackward(dy.desc, indices.desc, shape, options, dx.desc, tuning),
                         dy.data, indices.data, dx.data);
        },
        {{reference::max_pool_backward(dy.tensor.values(), expected.indices, shape), 32}});
  });
}

TEST(Property, StridedCopy) {
  for_many_calls([](Random& random) {
    const DType dtype = random.float_type();
    const Dims shape{random.between(1, 600)};
    StridedView view{.size = small_sizes(random, static_cast<int>(random.between(0, 4))),
                     .offset = random.between(0, shape[0] / 2)};
    while (view.stride.size() < view.size.size()) view.stride.push_back(random.between(-4, 12));

    const bool backward = random.chance(0.5);
    Call call(backward ? "strided_copy_backward" : "strided_copy", random);
    const Tensor storage(TensorDesc::dense(dtype, shape), random.chance(0.5));
    if (!backward) storage.generate([&] { return random.real(-1, 1); });
    const Tensor gradient = data(random, dtype, view.size);
    const Values given = (backward ? gradient : storage).values();
    Values expected(backward ? shape : view.size);
    bool inside = true;
    for_each_index(view.size, [&](const Dims& at) {
      const Dims place{view.offset + offset_of(at, view.stride)};
      inside &= place[0] >= 0 && place[0] < shape[0];
      if (inside) expected[backward ? place : at] += given[backward ? at : place];
    });
    if (!inside) call.spoil("the view");

    view.offset = call.option<int64_t>("storage_offset", view.offset, {-1, INT64_MAX, INT64_MIN});
    view.stride = call.option("stride", view.stride, {join(view.stride, {1})});
    const Operand from =
        call.input(backward ? "grad_output" : "input", backward ? gradient : storage);
    call.forget_inputs();
    const Operand to =
        backward ? call.output("grad_input", storage) : call.output("output", dtype, view.size);
    call.expect(
        [&](const Tuning& tuning) {
          return backward
                     ? planned(StridedCopyBackward(from.desc, shape, view, to.desc, tuning),
                               from.data, to.data)
                     : planned(StridedCopy(from.desc, view, to.desc, tuning), from.data, to.data);
        },
        {{expected, backward ? 64 : 0}});
  });
}

}  // namespace
}  // namespace voxlane::testing
