#pragma once

// Loads and stores: of one element, of 16 bytes of them, and of a type known only at run time.

#include "cuda/primitives.cuh"

namespace voxlane::cuda {

/// The elements in the widest access.
template <class T>
inline constexpr int pack_width = 16 / sizeof(T);

/// Neighbours in memory, aligned so that they move together.
template <class T, int Width>
struct alignas(Width * sizeof(T) < 16 ? Width * sizeof(T) : 16) Pack {
  T lanes[Width];

  VOXLANE_BODY T& operator[](int lane) { return lanes[lane]; }
  VOXLANE_BODY const T& operator[](int lane) const { return lanes[lane]; }

  static VOXLANE_BODY Pack of(T value) {
    Pack pack;
    VOXLANE_UNROLLED for (int lane = 0; lane < Width; ++lane) pack[lane] = value;
    return pack;
  }
};

/// Reads in words as wide as the type's alignment.
template <class T>
VOXLANE_BODY T read(const T* from) {
  using Unit = Word<alignof(T)>;
  constexpr int count = sizeof(T) / alignof(T);  // NOLINT(misc-redundant-expression): may be 1
  Unit words[count];
  VOXLANE_UNROLLED for (int i = 0; i < count; ++i) {
    words[i] = read_word(reinterpret_cast<const Unit*>(from) + i);
  }
  T value;
  memcpy(&value, words, sizeof value);
  return value;
}

template <class T>
VOXLANE_BODY void write(T value, T* to) {
  using Unit = Word<alignof(T)>;
  constexpr int count = sizeof(T) / alignof(T);  // NOLINT(misc-redundant-expression): may be 1
  Unit words[count];
  memcpy(words, &value, sizeof value);
  VOXLANE_UNROLLED for (int i = 0; i < count; ++i) reinterpret_cast<Unit*>(to)[i] = words[i];
}

/// How the lanes of a pack lie in a tensor.
template <class Index>
struct Lanes {
  Index stride = 1;
  /// Whether every pack is whole, contiguous and aligned.
  bool packed = true;
};

/// Lanes from `count` on repeat the first.
template <int Width, class T, class Index>
VOXLANE_BODY Pack<T, Width> read_lanes(const T* from, Lanes<Index> lanes, int count = Width) {
  if (Width > 1 && lanes.packed) return read(reinterpret_cast<const Pack<T, Width>*>(from));
  Pack<T, Width> pack;
  VOXLANE_UNROLLED for (int lane = 0; lane < Width; ++lane) {
    pack[lane] = read(from + (lane < count ? lane : 0) * lanes.stride);
  }
  return pack;
}

template <int Width, class T, class Index>
VOXLANE_BODY void write_lanes(const Pack<T, Width>& pack, T* to, Lanes<Index> lanes,
                              int count = Width) {
  if (Width > 1 && lanes.packed) return write(pack, reinterpret_cast<Pack<T, Width>*>(to));
  VOXLANE_UNROLLED for (int lane = 0; lane < Width; ++lane) {
    if (lane == 0 || lane < count) to[lane * lanes.stride] = pack[lane];
  }
}

/// Rounds to nearest even.
template <class T, class Real>
VOXLANE_BODY T narrow(Real value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return to_float16(static_cast<float>(value));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return to_bfloat16(static_cast<float>(value));
  } else {
    return static_cast<T>(value);
  }
}

template <int Width, class T, class Index = int>
VOXLANE_BODY Pack<RealFor<T>, Width> load(const T* from, Lanes<Index> lanes = {},
                                          int count = Width) {
  const Pack<T, Width> stored = read_lanes<Width>(from, lanes, count);
  Pack<RealFor<T>, Width> values;
  VOXLANE_UNROLLED for (int lane = 0; lane < Width; ++lane) values[lane] = widen(stored[lane]);
  return values;
}

template <int Width, class Real, class T, class Index = int>
VOXLANE_BODY void store(const Pack<Real, Width>& values, T* to, Lanes<Index> lanes = {},
                        int count = Width) {
  Pack<T, Width> stored;
  VOXLANE_UNROLLED for (int lane = 0; lane < Width; ++lane) stored[lane] = narrow<T>(values[lane]);
  write_lanes(stored, to, lanes, count);
}

/// `sums += weight * values`, with one rounding.
template <int Width, class Sum, class Real, class Value>
VOXLANE_BODY void add_product(Real weight, const Pack<Value, Width>& values,
                              Pack<Sum, Width>& sums) {
  VOXLANE_UNROLLED for (int lane = 0; lane < Width; ++lane) {
    sums[lane] = std::fma(Sum{weight}, Sum{values[lane]}, sums[lane]);
  }
}

/// Elements of any float type, seen as Real. Outside a hot loop, a branch that all threads take
/// alike is a fair price for a third of the kernels.
template <class Real>
struct Floats {
  void* data = nullptr;
  DType dtype = DType::float32;

  /// Calls `visit(elements)` with a pointer of the right type.
  template <class Visit>
  VOXLANE_BODY void visit(const Visit& visit) const {
    if (dtype == DType::float32) return visit(static_cast<float*>(data));
    if (dtype == DType::float64) return visit(static_cast<double*>(data));
    if (dtype == DType::float16) return visit(static_cast<Float16*>(data));
    visit(static_cast<BFloat16*>(data));
  }

  template <class Index>
  VOXLANE_BODY Real load(Index at) const {
    Real value = 0;
    visit([&](const auto* elements) { value = static_cast<Real>(widen(read(elements + at))); });
    return value;
  }

  template <class Index>
  VOXLANE_BODY void store(Real value, Index at) const {
    visit([&](auto* elements) {
      elements[at] = narrow<std::remove_pointer_t<decltype(elements)>>(value);
    });
  }
};

}  // namespace voxlane::cuda
