// The label mode, the fused argmax, and a mode for each axis.

#include <cmath>
#include <set>

#include "core/dtype.h"
#include "reference/reference.h"
#include "support/trials.h"

namespace voxlane::testing {
namespace {

using enum DType;

DType label_type(Random& random) {
  return random.pick(
      {random.float_type(), random.small_integer_type(), boolean, int32, uint32, int64, uint64});
}

/// Runs of a few labels, so that stencils hold one, two or many.
Tensor label_map(Random& random, DType dtype, const Dims& shape) {
  const Tensor labels = random.output(dtype, shape);
  const double change = random.pick({0.02, 0.2, 1.0});
  const int64_t most = random.pick({1, 2, 6});
  labels.generate([&, label = 0.0]() mutable {
    if (random.chance(change)) label = 20 * static_cast<double>(random.between(-2, most - 2));
    return label;
  });
  return labels;
}

/// The rule itself. `blend` interpolates one label's indicator, and is told the fill's.
Values vote(const Values& input, double fill, const Values& nearest,
            const std::function<Values(const Values&, double)>& blend) {
  std::set<double> labels(input.data.begin(), input.data.end());
  labels.insert(fill);
  Values winners = nearest;
  std::vector<double> leads(nearest.data.size(), -1);
  for (const double label : labels) {
    Values indicator = input;
    for (double& value : indicator.data) value = value == label ? 1 : 0;
    const Values shares = blend(indicator, fill == label ? 1 : 0);
    for (size_t i = 0; i < leads.size(); ++i) {
      if (shares.data[i] > leads[i] || (shares.data[i] == leads[i] && label == nearest.data[i])) {
        leads[i] = shares.data[i];
        winners.data[i] = label;
      }
    }
  }
  return winners;
}

/// One axis after another. The label mode stands for `in_place_of_label`.
Values resize_by_axis(Values values, const Dims& shape, const ResizeOptions& options,
                      Mode in_place_of_label = Mode::linear) {
  for (int axis = 2; axis < shape.size(); ++axis) {
    const Mode mode = options.modes[axis - 2];
    // A mode that copies an axis of unchanged size does so whatever the scale.
    if (mode == Mode::label && shape[axis] == values.shape[axis]) continue;
    const Values matrix =
        reference::resize_matrix(values.shape[axis], shape[axis], options.scale[axis - 2],
                                 {.mode = mode == Mode::label ? in_place_of_label : mode});
    values = reference::multiply_axis(values, axis, matrix, false);
  }
  return values;
}

/// Each step is a sum of a few powers of two, so that shares are exact and ties are many.
ResizeOptions exact_options(Random& random, const Dims& space, std::initializer_list<Mode> modes) {
  ResizeOptions options;
  for (const int64_t size : space) {
    const double scale = random.pick({0.25, 0.5, 0.5, 0.8, 1.0, 1.6, 2.0});
    options.scale.push_back(static_cast<double>(size) * scale < 1 ? 2 : scale);
    options.modes.push_back(random.pick(modes));
  }
  return options;
}

TEST(Labels, ResizeMatchesTheReference) {
  for_each_seed(120, [](Random& random) {
    const Dims space = random.spatial(static_cast<int>(random.between(1, 3)));
    const Dims planes{random.between(1, 2), random.pick({1, 1, 3})};
    const Tensor x = label_map(random, label_type(random), join(planes, space));
    const ResizeOptions options =
        exact_options(random, space, {Mode::label, Mode::label, Mode::label, Mode::nearest_exact});
    const Dims shape = Resize(x.desc(), options).output_desc().shape;
    const Values expected =
        vote(x.values(), 0, resize_by_axis(x.values(), shape, options, Mode::nearest_exact),
             [&](const Values& shares, double) { return resize_by_axis(shares, shape, options); });
    const Tensor y = random.output(x.desc().dtype, shape);
    check(
        [&](const Tuning& tuning) {
          return planned(Resize(x.desc(), options, y.desc(), tuning), x.data(), y.data());
        },
        {{y, expected}});
  });
}

TEST(Labels, SamplingMatchesTheReference) {
  for_each_seed(120, [](Random& random) {
    const int rank = static_cast<int>(random.between(1, 3));
    const Dims space = random.spatial(rank);
    const Dims planes{random.between(1, 2), random.between(1, 2)};
    const Tensor x = label_map(random, label_type(random), join(planes, space));
    const auto padding = static_cast<Padding>(random.between(0, 4));
    const GridSampleOptions options{
        .mode = Mode::label,
        .padding = padding,
        .align_corners = random.chance(0.5),
        .coords = Coords::pixel,
        .indexing = Indexing::ij,
        .fill = padding == Padding::constant ? (x.desc().dtype == boolean ? 1.0 : 20.0) : 0};
    const Dims points = random.spatial(rank);
    const Tensor grid =
        random.output(real_for(x.desc().dtype), join(join({planes[0]}, points), {rank}));
    grid.generate([&, count = 0]() mutable {
      const int64_t size = space[count++ % rank];
      return random.chance(0.01) ? NAN : static_cast<double>(random.between(-6, 4 * size + 2)) / 4;
    });

    const Dims shape = join(planes, points);
    const auto sample = [&](const Values& values, Mode mode, double fill) {
      GridSampleOptions own = options;
      own.mode = mode;
      own.fill = fill;
      if (padding == Padding::zeros) own.padding = Padding::constant;
      return reference::grid_sample(values, grid.values(), Values(shape), own).output;
    };
    const Values expected =
        vote(x.values(), options.fill, sample(x.values(), Mode::nearest, options.fill),
             [&](const Values& shares, double fill) { return sample(shares, Mode::linear, fill); });
    const Tensor y = random.output(x.desc().dtype, shape);
    check(
        [&](const Tuning& tuning) {
          return planned(GridSample(x.desc(), grid.desc(), options, y.desc(), tuning), x.data(),
                         grid.data(), y.data());
        },
        {{y, expected}});
  });
}

TEST(Resize, TakesAModeForEachAxis) {
  for_each_seed(40, [](Random& random) {
    const Dims space = random.spatial(static_cast<int>(random.between(2, 3)));
    const Tensor x = random.input(random.float_type(), join({1, 2}, space));
    const ResizeOptions options = exact_options(
        random, space, {Mode::nearest_exact, Mode::linear, Mode::cubic, Mode::area, Mode::lanczos});
    const Dims shape = Resize(x.desc(), options).output_desc().shape;
    const Tensor y = random.output(x.desc().dtype, shape);
    check(
        [&](const Tuning& tuning) {
          return planned(Resize(x.desc(), options, y.desc(), tuning), x.data(), y.data());
        },
        {{y, resize_by_axis(x.values(), shape, options), 16}});
  });
}

/// Mostly far below one channel, which changes now and then, so that tiles skip some of the rest.
Tensor scores(Random& random, DType dtype, const Dims& shape) {
  const Tensor tensor = random.output(dtype, shape);
  const double odd = random.pick({0.0, 0.0, 0.002});
  const double noise = random.pick({0.0, 0.01, 30.0});
  const int64_t run = random.between(1, 300);
  Values values(shape);
  const int64_t plane = std::ssize(values.data) / (shape[0] * shape[1]);
  for (int64_t i = 0; double& value : values.data) {
    value = (i % plane / run % shape[1] == i / plane % shape[1] ? 40 : 5) + random.real(0, noise);
    if (is_float(dtype) && random.chance(odd))
      value = random.pick<double>({NAN, INFINITY, -INFINITY, std::numeric_limits<float>::lowest()});
    ++i;
  }
  tensor.assign(values);
  return tensor;
}

TEST(ResizeArgmax, IsTheArgmaxOfResize) {
  for_each_seed(80, [](Random& random) {
    const Dims space = random.spatial(static_cast<int>(random.between(1, 3)));
    const int64_t channels = random.pick({1, 2, 3, 9, 17});
    const DType dtype =
        random.pick({random.float_type(), random.float_type(), random.small_integer_type()});
    const Tensor x = scores(random, dtype, join({random.between(1, 2), channels}, space));
    ResizeOptions options;
    for (const int64_t size : space) {
      options.size.push_back(random.between(1, 2 * size));
      options.modes.push_back(random.chance(0.8) ? Mode::linear : Mode::nearest_exact);
    }
    const Tensor y =
        random.output(random.pick({uint8, int16, int64}), join({x.desc().shape[0]}, options.size));
    on_each_isa([&](Tuning tuning) {
      const Resize resize(x.desc(), options, {}, tuning);
      const Tensor resized(resize.output_desc());
      resize.run(x.data(), resized.data());
      Values expected(y.desc().shape);
      const std::vector<double> blends = resized.values().data;
      const int64_t plane = std::ssize(expected.data) / expected.shape[0];
      for (int64_t i = 0; i < std::ssize(expected.data); ++i) {
        const auto at = [&](int64_t c) {
          return blends[(i / plane * channels + c) * plane + i % plane];
        };
        int64_t best = 0;
        for (int64_t c = 1; c < channels && !std::isnan(at(best)); ++c) {
          if (!(at(c) <= at(best))) best = c;
        }
        expected.data[i] = static_cast<double>(best);
      }
      for (const size_t cache_bytes : {0, 4096}) {
        tuning.cache_bytes = cache_bytes;
        ResizeArgmax(x.desc(), options, y.desc(), tuning).run(x.data(), y.data());
        expect_close({y, expected});
        EXPECT_TRUE(y.wipe());
      }
    });
  });
}

}  // namespace
}  // namespace voxlane::testing
