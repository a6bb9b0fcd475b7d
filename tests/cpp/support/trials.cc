#include "support/trials.h"

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <numeric>

#include "core/dtype.h"

namespace voxlane::testing {
namespace {

/// The most that rounding to a type changes a value.
double rounding_of(DType dtype, double value) {
  switch (dtype) {
    case DType::float16: return std::max(std::abs(value) * 0x1p-11, 0x1p-25);
    case DType::bfloat16: return std::abs(value) * 0x1p-8;
    case DType::float32: return std::abs(value) * 0x1p-24;
    case DType::float64: return std::abs(value) * 0x1p-53;
    default: return 0.5;
  }
}

/// Adds a line to the file that VOXLANE_HASHES names, if any, by which two builds can be compared.
void record_hash(Isa isa, const TensorDesc& desc, const std::vector<std::byte>& bits) {
  const char* path = std::getenv("VOXLANE_HASHES");
  if (path == nullptr) return;
  static std::ofstream file(path, std::ios::app);
  const auto* test = ::testing::UnitTest::GetInstance()->current_test_info();
  const std::string_view bytes(reinterpret_cast<const char*>(bits.data()), bits.size());
  file << test->test_suite_name() << '.' << test->name() << ' ' << name_of(isa) << ' ' << desc
       << ' ' << std::hash<std::string_view>()(bytes) << '\n'
       << std::flush;  // Or a fork would repeat it.
}

}  // namespace

DType Random::float_type() {
  return pick({DType::float32, DType::float32, DType::float64, DType::float16, DType::bfloat16});
}

DType Random::small_integer_type() {
  return pick({DType::uint8, DType::int8, DType::uint16, DType::int16});
}

Dims Random::spatial(int rank) {
  const int64_t longest = std::array{400, 40, 11}[rank - 1];
  Dims sizes;
  for (int axis = 0; axis < rank; ++axis)
    sizes.push_back(chance(0.2) ? between(1, 3) : between(4, longest));
  if (rank == 3 && chance(0.3)) sizes = {between(1, 5), between(1, 5), between(16, 50)};
  return sizes;
}

Dims Random::batch_and_channels() {
  if (chance(0.02)) return {between(0, 1), 0};
  return {chance(0.02) ? 0 : between(1, 3), pick<int64_t>({1, 1, 1, 2, 3, 3, 4, 5, 8, 13, 19, 37})};
}

TensorDesc Random::desc(DType dtype, const Dims& shape) {
  if (chance(0.65))
    return TensorDesc::dense(dtype, shape,
                             chance(0.6) ? Layout::channels_first : Layout::channels_last);
  std::vector<int> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (chance(0.4)) std::shuffle(order.begin(), order.end(), engine_);
  TensorDesc result{dtype, shape, shape};
  int64_t stride = chance(0.2) ? 2 : 1;
  for (const int axis : order) {
    result.strides[axis] = chance(0.2) ? -stride : stride;
    stride = stride * std::max<int64_t>(shape[axis], 1) + (chance(0.3) ? between(1, 5) : 0);
  }
  return result;
}

Tensor Random::output(DType dtype, const Dims& shape) {
  const TensorDesc layout = desc(dtype, shape);
  return Tensor(layout, chance(0.5));
}

Tensor Random::input(DType dtype, const Dims& shape) {
  TensorDesc layout = desc(dtype, shape);
  if (!shape.empty() && chance(0.08))
    layout.strides[static_cast<int>(between(0, shape.size() - 1))] = 0;
  Tensor tensor(layout, chance(0.5));
  const double scale = is_integer(dtype) ? std::ldexp(1, std::min(8 * size_of(dtype), 50)) : 1;
  tensor.generate(
      [&] { return dtype == DType::boolean ? double(chance(0.5)) : real(-scale, scale); });
  return tensor;
}

Tensor Random::tangled(DType dtype, const Dims& shape, int64_t reach) {
  TensorDesc layout{dtype, shape, {}};
  while (layout.strides.size() < shape.size())
    layout.strides.push_back(chance(0.2) ? 1 : between(-reach, reach));
  return Tensor(layout, chance(0.5));
}

void on_each_isa(const std::function<void(const Tuning&)>& test) {
  for (const Isa isa : available_isas()) {
    SCOPED_TRACE(name_of(isa));
    test({.max_isa = isa});
  }
}

void for_each_seed(int count, const std::function<void(Random&)>& trial) {
  for (int seed = 0; seed < count && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    trial(random);
  }
}

void expect_close(const Expected& expected) {
  const DType dtype = expected.tensor.desc().dtype;
  const Values actual = expected.tensor.values();
  ASSERT_EQ(actual.shape, expected.values.shape);
  double largest = is_integer(dtype) ? std::ldexp(1, 8 * size_of(dtype)) : 1;
  for (const double value : expected.values.data) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const double slack =
      expected.roundings * rounding_of(dtype == DType::float64 ? dtype : DType::float32, largest);
  for (std::size_t i = 0; i < actual.data.size(); ++i) {
    const double exact = expected.values.data[i];
    const double value = actual.data[i];
    if (expected.only_where_finite && !std::isfinite(exact)) continue;
    if (value == rounded(exact, dtype) || (std::isnan(value) && std::isnan(exact))) continue;
    ASSERT_TRUE(slack > 0 && std::abs(value - exact) <= rounding_of(dtype, exact) + slack)
        << "element " << i << " of " << expected.tensor.desc() << " is " << value << ", expected "
        << exact << ", off by " << value - exact;
  }
}

void check(const std::function<Planned(const Tuning&)>& make,
           const std::vector<Expected>& results) {
  static ThreadPool pool(7);
  // Tiny caches make even these small problems split into many tiles and tasks.
  constexpr std::array<std::pair<int, std::size_t>, 4> splits{
      {{1, 0}, {2, 32768}, {3, 512}, {7, 4096}}};
  for (const Isa isa : available_isas()) {
    std::vector<std::vector<std::byte>> first_bits;
    for (const auto& [threads, cache_bytes] : splits) {
      const Planned planned =
          make({.threads = threads, .max_isa = isa, .cache_bytes = cache_bytes});
      SCOPED_TRACE(planned.plan.describe());
      // One that starts a byte after a cache line is aligned by skipping all of its slack but the
      // last byte. With that byte in the guard page, nothing lies between the two.
      const std::size_t bytes = planned.plan.workspace_bytes();
      const bool at_end = threads != 2 && bytes > 0;
      const GuardedMemory workspace(at_end ? bytes - 1 : bytes, at_end);
      workspace.poison();
      planned.run({.workspace = {workspace.bytes().data(), bytes}, .executor = &pool});
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (threads == 1) {
          expect_close(results[i]);
          first_bits.push_back(results[i].tensor.bits());
          record_hash(isa, results[i].tensor.desc(), first_bits.back());
        }
        ASSERT_TRUE(results[i].tensor.bits() == first_bits[i]) << "the split changed result " << i;
        ASSERT_TRUE(results[i].tensor.wipe()) << "a gap in result " << i << " was written";
      }
      if (::testing::Test::HasFailure()) return;
    }
  }
}

}  // namespace voxlane::testing
