#include "resize/geometry.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace voxlane::resizing {
namespace {

double triangle(double distance) { return std::max(0.0, 1 - std::abs(distance)); }

double keys_cubic(double distance, double a) {
  const double x = std::abs(distance);
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

double lanczos3(double distance) {
  if (distance == 0) return 1;
  const double x = distance * std::numbers::pi;
  return std::abs(distance) < 3 ? 3 * std::sin(x) * std::sin(x / 3) / (x * x) : 0;
}

/// Computes the taps of one output after another.
class TapMaker {
 public:
  TapMaker(const Axis& axis, const Method& method)
      : axis_(axis),
        method_(method),
        last_(axis.inputs - 1),
        step_(axis.step<double>(method.align_corners)) {}

  /// Returns the first input, and leaves the weights in `weights()`.
  int64_t make(int64_t output) {
    weights_.clear();
    const bool keeps_size = axis_.inputs == axis_.outputs;
    switch (method_.mode) {
      case Mode::nearest:
      case Mode::nearest_exact: return single(nearest(output));
      case Mode::area: return area(output);
      case Mode::inter_area: return method_.two_tap_area ? two_tap_area(output) : coverage(output);
      default: break;
    }
    if (method_.antialias || method_.mode == Mode::lanczos) {
      return keeps_size ? single(output) : convolve(output);
    }
    if (keeps_size && (method_.mode != Mode::cubic || step_ == 1 || last_ == 0))
      return single(output);
    return interpolate(output);
  }

  std::span<const double> weights() const { return weights_; }

 private:
  int64_t single(int64_t input) {
    weights_.push_back(1);
    return input;
  }

  int64_t nearest(int64_t output) const {
    if (const auto [inputs, outputs] = axis_.exact_step; outputs > 0)
      return std::min((2 * output + 1) * inputs / (2 * outputs), last_);
    const bool exact = method_.mode == Mode::nearest_exact;
    if (method_.cuda_nearest) {
      if (method_.is_image && axis_.outputs == axis_.inputs) return output;
    } else if (method_.vectorised_nearest && !exact) {
      if (axis_.outputs == axis_.inputs) return output;
      if (axis_.outputs == 2 * axis_.inputs) return output / 2;
    }
    const double position = static_cast<double>(output) + (exact ? 0.5 : 0);
    // PyTorch rounds the index to float32, which is only harmless while that can count the axis.
    if (std::max(axis_.inputs, axis_.outputs) > 1 << 24) {
      return std::min(static_cast<int64_t>(position * step_), last_);
    }
    const bool in_float = method_.vectorised_nearest || method_.index_type == DType::float32;
    auto index = static_cast<float>(position * (in_float ? axis_.step<float>(false) : step_));
    if (exact && !method_.vectorised_nearest) {
      // The other kernel rounds the centre that linear would use.
      const double centre =
          in_float ? std::fma(axis_.step<float>(false), static_cast<float>(position), -0.5F)
                   : std::fma(step_, position, -0.5);
      index = static_cast<float>(std::max(centre, 0.0) + 0.5);
    }
    return std::min(static_cast<int64_t>(index), last_);
  }

  /// Cubic, or else linear, at one point. Taps beyond an end repeat the element there.
  int64_t interpolate(int64_t output) {
    const bool cubic = method_.mode == Mode::cubic;
    const auto index = static_cast<double>(output);
    double position = method_.align_corners ? step_ * index : step_ * (index + 0.5) - 0.5;
    // A rounding short of an element, a position would also tap the one before it. Among labels,
    // that tap settles ties as it does in SciPy.
    const double whole = std::round(position);
    if (method_.mode != Mode::label && std::abs(position - whole) <= 0x1p-50 * whole)
      position = whole;
    if (!cubic) position = std::max(position, 0.0);
    const int64_t cell = position < 0 ? -1 : std::min(static_cast<int64_t>(position), last_);
    const double t = std::clamp(position - static_cast<double>(cell), 0.0, 1.0);

    const int radius = cubic ? 2 : 1;
    const int64_t first = std::max<int64_t>(cell + 1 - radius, 0);
    for (int k = 1 - radius; k <= radius; ++k) {
      const double weight = cubic ? keys_cubic(k - t, -0.75) : triangle(k - t);
      if (std::clamp<int64_t>(cell + k, 0, last_) - first < std::ssize(weights_)) {
        weights_.back() += weight;
      } else {
        weights_.push_back(weight);
      }
    }
    return first;
  }

  /// Pillow's way: the kernel is cut off at the ends, and its weights are made to sum to 1.
  int64_t convolve(int64_t output) {
    const Mode mode = method_.mode;
    const double stretch = method_.antialias ? std::max(step_, 1.0) : 1;
    const double radius = (mode == Mode::linear ? 1 : (mode == Mode::cubic ? 2 : 3)) * stretch;
    const double centre = step_ * (static_cast<double>(output) + 0.5);
    const auto end =
        std::min(static_cast<int64_t>(std::floor(centre + radius + 0.5)), axis_.inputs);
    const auto first =
        std::clamp<int64_t>(static_cast<int64_t>(std::floor(centre - radius + 0.5)), 0, end);
    for (int64_t input = first; input < end; ++input) {
      const double x = (static_cast<double>(input) - centre + 0.5) / stretch;
      weights_.push_back(mode == Mode::linear
                             ? triangle(x)
                             : (mode == Mode::cubic ? keys_cubic(x, -0.5) : lanczos3(x)));
    }
    normalize();
    return first;
  }

  /// The mean of every input that the output touches, as in adaptive average pooling.
  int64_t area(int64_t output) {
    const int64_t first = output * axis_.inputs / axis_.outputs;
    weights_.resize(ceil_div((output + 1) * axis_.inputs, axis_.outputs) - first, 1);
    normalize();
    return first;
  }

  /// Each input weighs as much as the output covers of it. Like OpenCV, this ignores slivers.
  int64_t coverage(int64_t output) {
    constexpr double sliver = 1e-3;
    const double begin = step_ * static_cast<double>(output);
    const double end = std::min(begin + step_, static_cast<double>(axis_.inputs));
    const auto first = std::min(static_cast<int64_t>(begin + sliver), last_);
    for (auto input = static_cast<double>(first); input + sliver < end; ++input) {
      weights_.push_back((std::min(input + 1, end) - std::max(input, begin)) / (end - begin));
    }
    return first;
  }

  int64_t two_tap_area(int64_t output) {
    const auto first = static_cast<int64_t>(step_ * static_cast<double>(output));
    if (first >= last_) return single(last_);
    const double rate =
        axis_.scale > 0 ? axis_.scale : double(axis_.outputs) / double(axis_.inputs);
    const double beyond = static_cast<double>(output + 1) - static_cast<double>(first + 1) * rate;
    const double t = beyond > 0 ? beyond - std::floor(beyond) : 0;
    weights_ = {1 - t, t};
    return first;
  }

  void normalize() {
    const double total = std::accumulate(weights_.begin(), weights_.end(), 0.0);
    if (total == 0) return;
    for (double& weight : weights_) weight /= total;
  }

  Axis axis_;
  Method method_;
  int64_t last_;
  double step_;
  std::vector<double> weights_;
};

}  // namespace

TapTable table_for(const Axis& axis, const Method& method) {
  TapTable table(axis.inputs, axis.outputs, method.real, is_nearest(method.mode));
  TapMaker maker(axis, method);
  maker.make(axis.outputs / 2);
  table.reserve(axis.outputs, axis.outputs * std::ssize(maker.weights()));
  for (int64_t output = 0; output < axis.outputs; ++output) {
    const int64_t first = maker.make(output);
    table.append(first, maker.weights());
  }
  return table;
}

}  // namespace voxlane::resizing
