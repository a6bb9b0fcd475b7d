#include "choices.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

namespace voxlane::fuzzing {
namespace {

using Real = std::numeric_limits<double>;
using Integer = std::numeric_limits<int64_t>;

constexpr std::array wild_reals{Real::quiet_NaN(),
                                Real::infinity(),
                                -Real::infinity(),
                                3e38,
                                -1e300,
                                1e-40,
                                2147483648.0,
                                -0.0};

}  // namespace

VoxlaneTensor Described::tensor() const {
  return {.data = nullptr,
          .device = {device_type, 0},
          .ndim = static_cast<int32_t>(shape.size()),
          .dtype = dtype,
          .shape = shape.data(),
          .strides = strides.empty() ? nullptr : strides.data(),
          .byte_offset = 0};
}

int Choices::next() {
  if (bytes_.empty()) return 0;
  const int byte = bytes_.front();
  bytes_ = bytes_.subspan(1);
  return byte;
}

int64_t Choices::number(int64_t low, int64_t high) {
  if (!rarely()) return low + below(static_cast<int>(high - low + 1));
  constexpr int64_t one = 1;
  const auto wild = among<int64_t>({0, -1, (one << 23) - 1, one << 23, (one << 31) - 1, one << 31,
                                    one << 32, one << 56, Integer::max(), Integer::min()});
  return !long_axes_ && wild > 0 && wild < one << 31 ? 1000 : wild;
}

double Choices::real() { return rarely() ? wild_reals[below(wild_reals.size())] : next() / 50.0; }

VoxlaneDataType Choices::dtype() {
  if (rarely()) return {uint8_t(below(8)), uint8_t(next()), uint16_t(below(3))};
  if (below(4) < 3) {
    return among<VoxlaneDataType>({{VOXLANE_FLOAT, 32, 1},
                                   {VOXLANE_FLOAT, 64, 1},
                                   {VOXLANE_FLOAT, 16, 1},
                                   {VOXLANE_BFLOAT, 16, 1}});
  }
  return {among<uint8_t>({VOXLANE_UINT, VOXLANE_INT, VOXLANE_BOOL, VOXLANE_COMPLEX}),
          among<uint8_t>({8, 16, 32, 64, 128}), 1};
}

Sizes Choices::spatial(Sizes front, int rank) {
  const int longest = rank == 1 ? 256 : (rank == 2 ? 40 : 12);
  for (int axis = 0; axis < rank; ++axis) front.push_back(number(1, longest));
  return front;
}

Sizes Choices::strides(const Sizes& shape) {
  const int kind = below(5);
  if (kind == 0 || shape.size() < 2) return {};
  std::vector<int> inner_first(shape.size());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  if (kind == 1) std::rotate(inner_first.begin(), inner_first.end() - 2, inner_first.end() - 1);
  for (size_t i = 1; kind > 2 && i < shape.size(); ++i) {
    std::swap(inner_first[i], inner_first[below(static_cast<int>(i) + 1)]);
  }
  Sizes result(shape.size());
  uint64_t stride = 1;  // It may wrap.
  for (const int axis : inner_first) {
    const int64_t step = kind % 2 == 0 ? among({1, 1, 1, 1, 2, -1, -3, 0}) : 1;
    result[axis] = rarely() ? number(-9, 9) : static_cast<int64_t>(stride * step);
    stride *= static_cast<uint64_t>(shape[axis]) * std::max<int64_t>(std::abs(step), 1);
  }
  return result;
}

Described Choices::tensor(VoxlaneDataType type, Sizes shape) {
  if (rarely()) type = dtype();
  if (rarely()) shape.resize(below(18), 1);
  if (rarely() && !shape.empty()) shape[below(static_cast<int>(shape.size()))] = number(0, 9);
  return {type, shape, strides(shape), rarely() ? below(16) : int{VOXLANE_CPU}};
}

double Choices::element(double scale) {
  if (data_.empty()) return 0;
  const size_t lap = elements_ / data_.size();
  const auto byte = static_cast<int8_t>(data_[elements_++ % data_.size()] + 37 * lap);
  return byte == -128 ? wild_reals[elements_ % wild_reals.size()] : byte * scale / 64;
}

}  // namespace voxlane::fuzzing
