#include <bit>
#include <cstdlib>
#include <limits>
#include <tuple>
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

enum class Scratch { is_source, is_target, is_neither };

template <class Real, class From, class To>
void copy_rows(const From* from, To* to, Loop rows, int64_t columns) {
  for (int64_t row = 0; row < rows.extent; ++row, from += rows.from, to += rows.to) {
    for_each_vector<4>(Wide<Real>(), columns, [=]<int Vectors, class D>(D d, int64_t at) HWY_ATTR {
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
    for_each_vector<1>(Wide<Real>(), columns, [=]<int>(auto d, int64_t at) HWY_ATTR {
      store(hn::Set(d, value), d, to + at);
    });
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
  const Square<Real> d;
  constexpr int width = lanes<Square<Real>>;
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
    hn::Vec<Square<Real>> v[Pitch];
    load_interleaved<Pitch>(d, source, v);
    VOXLANE_UNROLL for (int i = 0; i < Pitch; ++i) {
      if (i < read.extent) store(v[i], d, to + i * read.to + at);
    }
  }
}

template <int Pitch, class Real, class From, class To>
void interleave(const From* from, To* to, Loop read, Loop written) {
  const Square<Real> d;
  constexpr int width = lanes<Square<Real>>;
  VOXLANE_ASSERT(read.extent >= width && read.to == Pitch && written.extent <= Pitch);
  for (int64_t next = 0; next < read.extent; next += width) {
    const int64_t at = std::min(next, read.extent - width);
    hn::Vec<Square<Real>> v[Pitch];
    VOXLANE_UNROLL for (int i = 0; i < Pitch; ++i) {
      v[i] = i < written.extent ? load(d, from + i * written.from + at) : hn::Zero(d);
    }
    Real unconverted[Pitch * width];
    Real* target = unconverted;
    if constexpr (std::is_same_v<To, Real>) target = to + at * Pitch;
    store_interleaved<Pitch>(v, d, target);
    if constexpr (!std::is_same_v<To, Real>) {
      VOXLANE_UNROLL for (int i = 0; i < Pitch * width; i += width) {
        store(load(d, unconverted + i), d, to + at * Pitch + i);
      }
    }
  }
}

template <class Real, class From, class To>
void copy_across(const From* from, To* to, Loop read, Loop written, Scratch scratch) {
  constexpr int width = lanes<Square<Real>>;
  const int64_t shorter = std::min(read.extent, written.extent);
  if (shorter >= width) {
    // The processor does not foresee rows that are pages apart, so ask for the next few.
    constexpr int64_t page = 4096;
    const Offsets ahead{width * written.from, width * read.to};
    const int64_t apart =
        std::max(std::abs(written.from) * sizeof(From), std::abs(read.to) * sizeof(To));
    if (apart >= page && scratch == Scratch::is_neither)
      return transpose<true>(Square<Real>(), from, to, read, written, ahead);
    return transpose(Square<Real>(), from, to, read, written);
  }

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

template <class Real, bool Transposes = true, class From, class To>
HWY_NOINLINE void copy_matrix(const From* from, To* to, Loop rows, Loop columns, Scratch scratch) {
  if (columns.extent == 1 || (rows.extent > 1 && rows.to == 1)) std::swap(rows, columns);
  if (rows.from == columns.from * columns.extent && rows.to == columns.to * columns.extent) {
    columns.extent *= std::exchange(rows.extent, 1);
  }
  if (columns.to == 1) {
    if (columns.from == 1) return copy_rows<Real>(from, to, rows, columns.extent);
    if (columns.from == 0) return fill_rows<Real>(from, to, rows, columns.extent);
    if constexpr (Transposes) {
      if (rows.from == 1 && rows.extent > 1)
        return copy_across<Real>(from, to, rows, columns, scratch);
    }
  }
  copy_elements<Real>(from, to, rows, columns);
}

/// Whether lanes of Real can load and store T.
template <class T, class Real>
inline constexpr bool fits_lanes = sizeof(T) <= (std::is_integral_v<T> ? 2 : sizeof(Real));

/// Converts without transposing. An integer target needs whole numbers that were saturated as
/// floats.
template <class Real, class From, class To>
void convert_rows(const From* from, To* to, Loop rows, Loop columns) {
  if constexpr (fits_lanes<From, Real> && fits_lanes<To, Real>) {
    copy_matrix<Real, false>(from, to, rows, columns, {});
  } else {
    for (int64_t row = 0; row < rows.extent; ++row, from += rows.from, to += rows.to) {
      for (int64_t i = 0; i < columns.extent; ++i) {
        // A wide integer's limit rounds up as a float, and would then overflow.
        constexpr To most = std::numeric_limits<To>::max();
        const From value = from[i * columns.from];
        const bool overflows = std::is_integral_v<To> && value >= static_cast<From>(most);
        to[i * columns.to] = overflows ? most : static_cast<To>(value);
      }
    }
  }
}

/// Makes whole numbers, and 0 of a NaN. A store saturates an integer; a float is kept in
/// [least, most], and may be rounded in place.
template <class Real, class To>
HWY_NOINLINE void round_rows(const Real* from, To* to, Loop rows, int64_t columns,
                             Rounding rounding, Real least = 0, Real most = 0) {
  // With all of a half, the number just below a half would round up.
  const Real nudge =
      rounding == Rounding::half_away ? Real{0.5} - std::numeric_limits<Real>::epsilon() / 4 : 0;
  if (rows.from == columns && rows.to == columns) columns *= std::exchange(rows.extent, 1);
  for (int64_t row = 0; row < rows.extent; ++row, from += rows.from, to += rows.to) {
    for_each_vector<4>(
        Wide<Real>(), columns, [=]<int Vectors, class D>(D d, int64_t at) HWY_ATTR VOXLANE_INLINED {
          hn::Vec<D> values[Vectors];
          VOXLANE_UNROLL for (int i = 0; i < Vectors; ++i) {
            auto x = hn::LoadU(d, from + at + i * lanes<D>);
            x = hn::IfThenZeroElse(hn::IsNaN(x), x);
            if (rounding != Rounding::half_even)
              x = hn::Trunc(x + hn::CopySign(hn::Set(d, nudge), x));
            if constexpr (std::is_same_v<To, Real>)
              x = hn::Round(hn::Min(hn::Max(x, hn::Set(d, least)), hn::Set(d, most)));
            values[i] = x;
          }
          store_all<Vectors>(values, d, to + at);
        });
  }
}

// The rarer pairs of types take two steps, with a stage in L1 between them: one step changes the
// order of the elements, and the other their type. That spares a transpose for each pair.
constexpr int64_t stage_elements = 2048;

/// Calls `copy(offsets, rows, columns)` for parts that fit the stage. Their columns are the loop
/// with the shorter stride `in_tensor`.
template <class Copy>
void for_each_stage(Loop rows, Loop columns, int64_t Loop::*in_tensor, const Copy& copy) {
  const auto distance = [&](const Loop& loop) {
    return loop.extent > 1 ? std::abs(loop.*in_tensor) : std::numeric_limits<int64_t>::max();
  };
  if (rows.extent == 0 || columns.extent == 0) return;
  if (distance(rows) < distance(columns)) std::swap(rows, columns);
  const int64_t width = std::min(columns.extent, rows.extent <= 4 ? stage_elements / 4 : 128);
  const int64_t height = stage_elements / width;
  for (int64_t row = 0; row < rows.extent; row += height) {
    for (int64_t i = 0; i < columns.extent; i += width) {
      copy(Offsets{row * rows.from + i * columns.from, row * rows.to + i * columns.to},
           Loop{std::min(height, rows.extent - row), rows.from, rows.to},
           Loop{std::min(width, columns.extent - i), columns.from, columns.to});
    }
  }
}

template <class Real, class T>
void read_staged(const T* from, Real* to, Loop all_rows, Loop all_columns) {
  for_each_stage(all_rows, all_columns, &Loop::from,
                 [=](Offsets at, Loop rows, Loop columns) HWY_ATTR {
                   if (columns.to == 1)
                     return convert_rows<Real>(from + at.from, to + at.to, rows, columns);
                   HWY_ALIGN Real stage[stage_elements];
                   const int64_t width = columns.extent;
                   convert_rows<Real>(from + at.from, stage, {rows.extent, rows.from, width},
                                      {width, columns.from, 1});
                   copy_matrix<Real>(stage, to + at.to, {rows.extent, width, rows.to},
                                     {width, 1, columns.to}, Scratch::is_target);
                 });
}

template <class Real, class T>
void write_staged(const Real* from, void* to, DType dtype, Loop all_rows, Loop all_columns,
                  Rounding rounding) {
  // Whether rounding and converting contiguous rows is one step.
  constexpr bool packs =
      std::is_integral_v<T> && fits_lanes<T, Real> && std::is_same_v<Real, float>;
  if constexpr (packs) {
    if (dtype != DType::boolean && all_columns.from == 1 && all_columns.to == 1)
      return round_rows(from, static_cast<T*>(to), all_rows, all_columns.extent, rounding);
  }
  for_each_stage(
      all_rows, all_columns, &Loop::to, [=](Offsets at, Loop rows, Loop columns) HWY_ATTR {
        HWY_ALIGN Real stage[stage_elements];
        const int64_t width = columns.extent;
        const Real* source = from + at.from;
        if (columns.from != 1) {
          copy_matrix<Real>(source, stage, {rows.extent, rows.from, width},
                            {width, columns.from, 1}, Scratch::is_source);
          source = stage;
          rows.from = width;
        }
        if constexpr (packs) {
          if (dtype != DType::boolean && columns.to == 1)
            return round_rows(source, static_cast<T*>(to) + at.to, rows, width, rounding);
        }
        if constexpr (std::is_integral_v<T>) {
          const T most = dtype == DType::boolean ? 1 : std::numeric_limits<T>::max();
          round_rows<Real>(source, stage, {rows.extent, rows.from, width}, width, rounding,
                           std::numeric_limits<T>::min(), most);
          source = stage;
          rows.from = width;
        }
        convert_rows<Real>(source, static_cast<T*>(to) + at.to, rows, {width, 1, columns.to});
      });
}

template <class From, class To>
void assign_elements(const From* from, To* to, Loop rows, Loop columns) {
  for (int64_t row = 0; row < rows.extent; ++row, from += rows.from, to += rows.to) {
    for (int64_t i = 0; i < columns.extent; ++i)
      to[i * columns.to] = static_cast<To>(from[i * columns.from]);
  }
}

/// Calls `copy(offsets, rows, columns)` for matrices that hold the shortest strides of both boxes.
template <class Copy>
void for_each_matrix(const Box& from, const Box& to, int64_t Loop::*in_scratch, const Copy& copy) {
  LoopNest nest = loops_over(from, to);
  const Loop columns = nest.pop();
  const Loop rows = nest.pop_least([&](const Loop& loop) {
    // A matrix may spill into short gaps, so no other loop may lie in them.
    const bool straddles =
        in_scratch != nullptr && loop.*in_scratch <= 4 && &loop != &nest[nest.depth() - 1];
    return straddles ? std::numeric_limits<int64_t>::max()
                     : std::min(std::abs(loop.from), std::abs(loop.to));
  });
  for (const Offsets at : nest) copy(at, rows, columns);
}

}  // namespace

template <class Real>
void read_matrix(const void* from, DType dtype, Real* to, Loop rows, Loop columns) {
  visit_element(dtype, [&]<class T>() HWY_ATTR {
    if constexpr (fits_lanes<T, Real> && std::is_same_v<RealFor<T>, Real>) {
      copy_matrix<Real>(static_cast<const T*>(from), to, rows, columns, Scratch::is_target);
    } else {
      read_staged(static_cast<const T*>(from), to, rows, columns);
    }
  });
}

template <class Real>
void write_matrix(const Real* from, void* to, DType dtype, Loop rows, Loop columns,
                  Rounding rounding) {
  visit_element(dtype, [&]<class T>() HWY_ATTR {
    if constexpr (!std::is_integral_v<T> && std::is_same_v<RealFor<T>, Real>) {
      copy_matrix<Real>(from, static_cast<T*>(to), rows, columns, Scratch::is_source);
    } else {
      write_staged<Real, T>(from, to, dtype, rows, columns, rounding);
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
void write_box(const Box& scratch, const Box& tensor, Rounding rounding) {
  for_each_matrix(scratch, tensor, &Loop::from, [&](Offsets at, Loop rows, Loop columns) HWY_ATTR {
    write_matrix(static_cast<const Real*>(scratch.data) + at.from,
                 advance(tensor.data, tensor.dtype, at.to), tensor.dtype, rows, columns, rounding);
  });
}

void move_matrix(const void* from, DType from_type, void* to, DType to_type, Loop rows,
                 Loop columns) {
  const auto move_as = [&]<class From, class To = From>() HWY_ATTR {
    copy_matrix<From>(static_cast<const From*>(from), static_cast<To*>(to), rows, columns,
                      Scratch::is_neither);
  };
  if (from_type != to_type) {
    if (to_type == DType::int64) return move_as.operator()<int32_t, int64_t>();
    return assign_elements(static_cast<const int64_t*>(from), static_cast<int32_t*>(to), rows,
                           columns);
  }
  visit_size(from_type, [&]<class Element>() HWY_ATTR {
    constexpr size_t size = sizeof(Element);
    if constexpr (size < 16) {
      // Floats are there already, and loading and storing them changes no bit.
      using Word = std::tuple_element_t<std::countr_zero(size),
                                        std::tuple<uint8_t, uint16_t, float, double>>;
      if ((std::bit_cast<std::uintptr_t>(from) | std::bit_cast<std::uintptr_t>(to)) % size == 0)
        return move_as.template operator()<Word>();
    }
    assign_elements(static_cast<const Element*>(from), static_cast<Element*>(to), rows, columns);
  });
}

void move_box(const Box& from, const Box& to) {
  for_each_matrix(from, to, nullptr, [&](Offsets at, Loop rows, Loop columns) HWY_ATTR {
    move_matrix(advance(from.data, from.dtype, at.from), from.dtype,
                advance(to.data, to.dtype, at.to), to.dtype, rows, columns);
  });
}

template void read_matrix(const void*, DType, float*, Loop, Loop);
template void read_matrix(const void*, DType, double*, Loop, Loop);
template void write_matrix(const float*, void*, DType, Loop, Loop, Rounding);
template void write_matrix(const double*, void*, DType, Loop, Loop, Rounding);
template void read_box<float>(const Box&, const Box&);
template void read_box<double>(const Box&, const Box&);
template void write_box<float>(const Box&, const Box&, Rounding);
template void write_box<double>(const Box&, const Box&, Rounding);

}  // namespace voxlane::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
