#include <cstdlib>
#include <limits>
#include <utility>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/convert.cc"
#include <hwy/foreach_target.h>

#include "simd/convert-inl.h"
#include "simd/shuffle-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxlane::simd::HWY_NAMESPACE {
namespace {

enum class Scratch { is_source, is_target };

template <class Real, class From, class To>
void copy_rows(const From* from, To* to, Loop rows, int64_t columns) {
  for (int64_t row = 0; row < rows.extent; ++row, from += rows.from, to += rows.to) {
    cover<4>(Wide<Real>(), columns, [=]<int Vectors, class D>(D d, int64_t at) HWY_ATTR {
      hn::Vec<D> values[Vectors];
      VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) values[i] =
          load(d, from + at + i * lanes<D>);
      store_all<Vectors>(values, d, to + at);
    });
  }
}

template <class Real, class From, class To>
void fill_rows(const From* from, To* to, Loop rows, int64_t columns) {
  for (int64_t row = 0; row < rows.extent; ++row, from += rows.from, to += rows.to) {
    const Real value = load_one<Real>(from);
    cover<1>(Wide<Real>(), columns,
             [=]<int>(auto d, int64_t at) HWY_ATTR { store(hn::Set(d, value), d, to + at); });
  }
}

template <class Real, class From, class To>
void copy_elements(const From* from, To* to, Loop rows, Loop columns) {
  if (rows.extent > columns.extent) std::swap(rows, columns);
  const Single<Real> d;
  for (int64_t row = 0; row < rows.extent; ++row, from += rows.from, to += rows.to) {
    for (int64_t i = 0; i < columns.extent; ++i) {
      store(load(d, from + i * columns.from), d, to + i * columns.to);
    }
  }
}

// `read` and `written` below mean what they do in `transpose`.

template <int Pitch, class Real, class From, class To>
void deinterleave(const From* from, To* to, Loop read, Loop written) {
  const Narrow<Real> d;
  constexpr int width = lanes<Narrow<Real>>;
  VOXLANE_ASSERT(written.extent >= width && written.from == Pitch && read.extent <= Pitch);
  for (int64_t next = 0; next < written.extent; next += width) {
    const int64_t at = std::min(next, written.extent - width);
    Real converted[Pitch * width];
    const Real* source = converted;
    if constexpr (std::is_same_v<From, Real>) {
      source = from + at * Pitch;
    } else {
      VOXLANE_UNROLL for (int i = 0; i < Pitch * width; i += width) {
        store(load(d, from + at * Pitch + i), d, converted + i);
      }
    }
    hn::Vec<Narrow<Real>> v[Pitch];
    if constexpr (Pitch == 2) hn::LoadInterleaved2(d, source, v[0], v[1]);
    if constexpr (Pitch == 3) hn::LoadInterleaved3(d, source, v[0], v[1], v[2]);
    if constexpr (Pitch == 4) hn::LoadInterleaved4(d, source, v[0], v[1], v[2], v[3]);
    VOXLANE_UNROLL for (int i = 0; i < Pitch; ++i) {
      if (i < read.extent) store(v[i], d, to + i * read.to + at);
    }
  }
}

template <int Pitch, class Real, class From, class To>
void interleave(const From* from, To* to, Loop read, Loop written) {
  const Narrow<Real> d;
  constexpr int width = lanes<Narrow<Real>>;
  VOXLANE_ASSERT(read.extent >= width && read.to == Pitch && written.extent <= Pitch);
  for (int64_t next = 0; next < read.extent; next += width) {
    const int64_t at = std::min(next, read.extent - width);
    hn::Vec<Narrow<Real>> v[Pitch];
    VOXLANE_UNROLL for (int i = 0; i < Pitch; ++i) {
      v[i] = i < written.extent ? load(d, from + i * written.from + at) : hn::Zero(d);
    }
    Real unconverted[Pitch * width];
    Real* target = unconverted;
    if constexpr (std::is_same_v<To, Real>) target = to + at * Pitch;
    if constexpr (Pitch == 2) hn::StoreInterleaved2(v[0], v[1], d, target);
    if constexpr (Pitch == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, target);
    if constexpr (Pitch == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, target);
    if constexpr (!std::is_same_v<To, Real>) {
      VOXLANE_UNROLL for (int i = 0; i < Pitch * width; i += width) {
        store(load(d, unconverted + i), d, to + at * Pitch + i);
      }
    }
  }
}

template <class Real, class From, class To>
void copy_across(const From* from, To* to, Loop read, Loop written, Scratch scratch) {
  constexpr int width = lanes<Narrow<Real>>;
  const int64_t shorter = std::min(read.extent, written.extent);
  if (shorter >= width) return transpose(Narrow<Real>(), from, to, read, written);

  if (written.extent >= width && (written.from == read.extent ||
                                  (scratch == Scratch::is_source && written.from > read.extent))) {
    if (written.from == 2) return deinterleave<2, Real>(from, to, read, written);
    if (written.from == 3) return deinterleave<3, Real>(from, to, read, written);
    if (written.from == 4) return deinterleave<4, Real>(from, to, read, written);
  }
  if (read.extent >= width &&
      (read.to == written.extent || (scratch == Scratch::is_target && read.to > written.extent))) {
    if (read.to == 2) return interleave<2, Real>(from, to, read, written);
    if (read.to == 3) return interleave<3, Real>(from, to, read, written);
    if (read.to == 4) return interleave<4, Real>(from, to, read, written);
  }
  using Block = hn::Full128<Real>;
  if (shorter >= lanes<Block>) return transpose(Block(), from, to, read, written);
  copy_elements<Real>(from, to, read, written);
}

template <class Real, class From, class To>
HWY_NOINLINE void copy_matrix(const From* from, To* to, Loop rows, Loop columns, Scratch scratch) {
  if (columns.extent == 1 || (rows.extent > 1 && rows.to == 1)) std::swap(rows, columns);
  if (rows.from == columns.from * columns.extent && rows.to == columns.to * columns.extent) {
    columns.extent *= std::exchange(rows.extent, 1);
  }
  if (columns.to == 1) {
    if (columns.from == 1) return copy_rows<Real>(from, to, rows, columns.extent);
    if (columns.from == 0) return fill_rows<Real>(from, to, rows, columns.extent);
    // Transposing narrow types into doubles is too rare to earn its code.
    if constexpr (std::is_same_v<RealFor<From>, RealFor<To>>) {
      if (rows.from == 1 && rows.extent > 1)
        return copy_across<Real>(from, to, rows, columns, scratch);
    }
  }
  copy_elements<Real>(from, to, rows, columns);
}

/// Calls `copy(offsets, rows, columns)` for matrices that hold the shortest strides of both boxes.
template <class Copy>
void for_each_matrix(const Box& from, const Box& to, int64_t Loop::*in_scratch, const Copy& copy) {
  LoopNest nest = loops_over(from, to);
  const Loop columns = nest.pop();
  const Loop rows = nest.pop_least([&](const Loop& loop) {
    // A matrix may spill into short gaps, so no other loop may lie in them.
    const bool straddles = loop.*in_scratch <= 4 && &loop != &nest[nest.depth() - 1];
    return straddles ? std::numeric_limits<int64_t>::max()
                     : std::min(std::abs(loop.from), std::abs(loop.to));
  });
  for (const Offsets at : nest) copy(at, rows, columns);
}

}  // namespace

template <class Real>
void read_matrix(const void* from, DType dtype, Real* to, Loop rows, Loop columns) {
  const auto read = [&]<class T>() HWY_ATTR {
    const auto* source = static_cast<const T*>(from);
    if constexpr (sizeof(T) > sizeof(Real) || (std::is_integral_v<T> && sizeof(T) > 2)) {
      // Only a grid can be wider than the lanes, or of such integers.
      for (int64_t row = 0; row < rows.extent; ++row) {
        for (int64_t i = 0; i < columns.extent; ++i) {
          to[row * rows.to + i * columns.to] =
              static_cast<Real>(source[row * rows.from + i * columns.from]);
        }
      }
    } else {
      copy_matrix<Real>(source, to, rows, columns, Scratch::is_target);
    }
  };
  if (dtype == DType::int32) return read.template operator()<int32_t>();
  if (dtype == DType::int64) return read.template operator()<int64_t>();
  visit_blendable(dtype, read);
}

template <class Real>
void write_matrix(const Real* from, void* to, DType dtype, Loop rows, Loop columns) {
  VOXLANE_ASSERT(is_blendable(dtype) && size_of(dtype) <= int{sizeof(Real)});
  visit_blendable(dtype, [&]<class T>() HWY_ATTR {
    if constexpr (sizeof(T) <= sizeof(Real)) {
      copy_matrix<Real>(from, static_cast<T*>(to), rows, columns, Scratch::is_source);
    }
  });
}

template <class Real>
void read_box(const Box& tensor, const Box& scratch) {
  for_each_matrix(tensor, scratch, &Loop::to, [&](Offsets at, Loop rows, Loop columns) HWY_ATTR {
    read_matrix(advance(tensor.data, tensor.dtype, at.from), tensor.dtype,
                static_cast<Real*>(scratch.data) + at.to, rows, columns);
  });
}

template <class Real>
void write_box(const Box& scratch, const Box& tensor) {
  for_each_matrix(scratch, tensor, &Loop::from, [&](Offsets at, Loop rows, Loop columns) HWY_ATTR {
    write_matrix(static_cast<const Real*>(scratch.data) + at.from,
                 advance(tensor.data, tensor.dtype, at.to), tensor.dtype, rows, columns);
  });
}

template void read_matrix(const void*, DType, float*, Loop, Loop);
template void read_matrix(const void*, DType, double*, Loop, Loop);
template void write_matrix(const float*, void*, DType, Loop, Loop);
template void write_matrix(const double*, void*, DType, Loop, Loop);
template void read_box<float>(const Box&, const Box&);
template void read_box<double>(const Box&, const Box&);
template void write_box<float>(const Box&, const Box&);
template void write_box<double>(const Box&, const Box&);

}  // namespace voxlane::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
