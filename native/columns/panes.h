// Moves narrow values between columns and panes. A pane interleaves neighbouring columns into cells of up to
// sixteen bytes, so that one random move carries up to four values.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace unischema::panes {

// Every x86-64 and Arm processor has sixteen-byte vectors, so nothing here is chosen at run time.
constexpr size_t kVector = 16, kLine = 64;
using Words = uint32_t __attribute__((vector_size(kVector)));
using Longs = uint64_t __attribute__((vector_size(kVector)));

// Makes what was written past the cache visible to other threads.
inline void finish_writes() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

// A pane of `Count` columns, each `Width` bytes wide. Either there is one, or they fill a vector.
template <size_t Width, size_t Count>
struct Shape {
  static constexpr size_t kCell = Width * Count;
  // Columns tend to begin a page. Lines written to them in turn would then collide, so each gets several.
  static constexpr size_t kBurst = Count > 1 ? 16 * kLine : kLine;

  // Reads a square of values along one axis, and writes it along the other.
  template <typename From, typename To>
  [[gnu::always_inline]] static void transpose(From from, To to) {
    if constexpr (Count == 1) {
      std::memcpy(to(0), from(0), Width);
    } else if constexpr (Count == 2) {
      Longs a, b;
      std::memcpy(&a, from(0), kVector);
      std::memcpy(&b, from(1), kVector);
      const Longs out[] = {{a[0], b[0]}, {a[1], b[1]}};
      for (size_t i = 0; i < 2; ++i) std::memcpy(to(i), &out[i], kVector);
    } else {
      Words in[4];
      for (size_t i = 0; i < 4; ++i) std::memcpy(&in[i], from(i), kVector);
      const auto low = [](Words a, Words b) { return Longs(Words{a[0], b[0], a[1], b[1]}); };
      const auto high = [](Words a, Words b) { return Longs(Words{a[2], b[2], a[3], b[3]}); };
      const Longs a = low(in[0], in[1]), b = low(in[2], in[3]), c = high(in[0], in[1]),
                  d = high(in[2], in[3]);
      const Longs out[] = {{a[0], b[0]}, {a[1], b[1]}, {c[0], d[0]}, {c[1], d[1]}};
      for (size_t i = 0; i < 4; ++i) std::memcpy(to(i), &out[i], kVector);
    }
  }

  static void interleave(const uint8_t* const* all_columns, size_t rows, uint8_t* cells) {
    const uint8_t* columns[Count];
    std::memcpy(columns, all_columns, sizeof columns);
    size_t row = 0;
    for (; row + Count <= rows; row += Count) {
      transpose([&](size_t c) { return columns[c] + row * Width; },
                [&](size_t r) { return cells + (row + r) * kCell; });
    }
    for (; row < rows; ++row) {
      for (size_t c = 0; c < Count; ++c) {
        std::memcpy(cells + row * kCell + c * Width, columns[c] + row * Width, Width);
      }
    }
  }

  // Row i of the columns, which are aligned to a line, gets the values of the cell at `cell(i)`.
  template <typename Cell>
  static void gather(Cell cell, size_t rows, uint8_t* const* all_columns) {
    constexpr size_t kRows = kBurst / Width;
    uint8_t* columns[Count];
    std::memcpy(columns, all_columns, sizeof columns);
    size_t row = 0;
    for (; row + kRows <= rows; row += kRows) {
      alignas(kLine) uint8_t lines[Count][kBurst];
#pragma GCC unroll 16
      for (size_t first = 0; first < kRows; first += Count) {
        transpose([&](size_t r) { return cell(row + first + r); },
                  [&](size_t c) { return lines[c] + first * Width; });
      }
#pragma GCC unroll 4
      for (size_t c = 0; c < Count; ++c) write_burst(columns[c] + row * Width, lines[c]);
    }
    for (; row < rows; ++row) {
      for (size_t c = 0; c < Count; ++c) std::memcpy(columns[c] + row * Width, cell(row) + c * Width, Width);
    }
    finish_writes();
  }

  // Written past the cache, a whole line need not first be fetched, which halves the traffic to memory.
  [[gnu::always_inline]] static void write_burst(uint8_t* to, const uint8_t* from) {
#ifdef __SSE2__
    for (size_t i = 0; i < kBurst / kVector; ++i) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from) + i));
    }
#else
    std::memcpy(to, from, kBurst);
#endif
  }
};

// Calls `use` with the `Shape` of these numbers.
template <typename Use>
void with_shape(size_t width, size_t count, Use use) {
  if (count > 1) return width == 4 ? use(Shape<4, 4>{}) : use(Shape<8, 2>{});
  if (width >= 4) return width == 4 ? use(Shape<4, 1>{}) : use(Shape<8, 1>{});
  return width == 2 ? use(Shape<2, 1>{}) : use(Shape<1, 1>{});
}

}  // namespace unischema::panes
