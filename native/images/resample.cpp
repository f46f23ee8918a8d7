// Separable fixed-point resampling. The AVX2 loops and the portable ones give the same bytes.
#include <algorithm>
#include <cstring>

#include "images/stage.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace unischema::images {
namespace {

constexpr int32_t kHalf = 1 << (Taps::kPrecision - 1);

uint8_t to_byte(int32_t sum) { return std::clamp(sum >> Taps::kPrecision, 0, 255); }

// The rows that make one row of the result.
struct Rows {
  const uint8_t* first;
  int64_t stride, size, count;
  const int16_t* weights;
};

// Two rows that are resampled side by side. Vector code reads and writes past their ends.
struct LinePair {
  const uint8_t* in[2];
  uint8_t* out[2];
};

void mix_rows_portable(Rows rows, uint8_t* out) {
  constexpr int64_t kChunk = 256;
  for (int64_t start = 0; start < rows.size; start += kChunk) {
    const int64_t size = std::min(kChunk, rows.size - start);
    int32_t sums[kChunk];
    std::fill_n(sums, size, kHalf);
    for (int64_t tap = 0; tap < rows.count; ++tap) {
      const uint8_t* row = rows.first + tap * rows.stride + start;
      for (int64_t x = 0; x < size; ++x) sums[x] += row[x] * rows.weights[tap];
    }
    std::transform(sums, sums + size, out + start, to_byte);
  }
}

template <int Channels>
void mix_columns_portable(LinePair lines, const Taps& taps) {
  for (int line = 0; line < 2; ++line) {
    for (int64_t x = 0; x < taps.size; ++x) {
      const uint8_t* in = lines.in[line] + (taps.firsts[x] - taps.source.start) * Channels;
      const int16_t* weights = &taps.weights[x * taps.stride];
      int32_t sums[Channels] = {};
      for (int tap = 0; tap < taps.counts[x]; ++tap) {
        for (int c = 0; c < Channels; ++c) sums[c] += in[tap * Channels + c] * weights[tap];
      }
      for (int c = 0; c < Channels; ++c) lines.out[line][x * Channels + c] = to_byte(sums[c] + kHalf);
    }
  }
}

#if defined(__x86_64__)

// Multiplies pairs of 16-bit samples by a pair of weights, and adds both products to each sum.
UNISCHEMA_AVX2 UNISCHEMA_INLINE __m256i add_pairs(__m256i sums, __m256i pairs, const int16_t* weights) {
  int32_t both;
  std::memcpy(&both, weights, sizeof both);
  return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi32(both)));
}

UNISCHEMA_AVX2 UNISCHEMA_INLINE __m256i to_bytes(const __m256i (&sums)[4]) {
  __m256i whole[4];
  for (int i = 0; i < 4; ++i) whole[i] = _mm256_srai_epi32(sums[i], Taps::kPrecision);
  return _mm256_packus_epi16(_mm256_packs_epi32(whole[0], whole[1]), _mm256_packs_epi32(whole[2], whole[3]));
}

// `Count` is that of the rows where it is small, so that their loop unrolls. Otherwise it is 0.
template <int Count>
UNISCHEMA_AVX2 UNISCHEMA_INLINE void mix_some_rows(Rows rows, uint8_t* out) {
  int16_t few[4];  // A copy that no store to `out` can change, so that it stays in registers.
  if (Count) {
    std::copy_n(rows.weights, std::size(few), few);
    rows.count = Count, rows.weights = few;
  }
  const __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(kHalf);
  for (int64_t next = 0; next < rows.size; next += 32) {
    const int64_t x = std::min(next, rows.size - 32);
    __m256i sums[4] = {half, half, half, half};
    const uint8_t* row = rows.first + x;
    for (int64_t tap = 0; tap < rows.count; tap += 2, row += 2 * rows.stride) {
      const __m256i a = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(row));
      const __m256i b = tap + 1 < rows.count
                            ? _mm256_loadu_si256(reinterpret_cast<const __m256i*>(row + rows.stride))
                            : zero;
      const __m256i low = _mm256_unpacklo_epi8(a, b), high = _mm256_unpackhi_epi8(a, b);
      sums[0] = add_pairs(sums[0], _mm256_unpacklo_epi8(low, zero), rows.weights + tap);
      sums[1] = add_pairs(sums[1], _mm256_unpackhi_epi8(low, zero), rows.weights + tap);
      sums[2] = add_pairs(sums[2], _mm256_unpacklo_epi8(high, zero), rows.weights + tap);
      sums[3] = add_pairs(sums[3], _mm256_unpackhi_epi8(high, zero), rows.weights + tap);
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + x), to_bytes(sums));
  }
}

UNISCHEMA_AVX2 void mix_rows_avx2(Rows rows, uint8_t* out) {
  if (rows.size < 32) return mix_rows_portable(rows, out);
  if (rows.count == 2) return mix_some_rows<2>(rows, out);
  if (rows.count == 3) return mix_some_rows<3>(rows, out);
  rows.count == 4 ? mix_some_rows<4>(rows, out) : mix_some_rows<0>(rows, out);
}

// The same byte shuffle in both halves of a vector. A negative index gives zero.
template <typename Index>
UNISCHEMA_AVX2 UNISCHEMA_INLINE __m256i shuffle_of(Index index) {
  alignas(32) int8_t indices[32];
#pragma GCC unroll 32
  for (int i = 0; i < 32; ++i) indices[i] = index(i % 16);
  return _mm256_load_si256(reinterpret_cast<const __m256i*>(indices));
}

// Each half of a vector works on one line, and makes four pixels from four taps at a time. `Longest`
// bounds the taps where they are few, so that their loop goes. Otherwise it is 0.
template <int Channels, int Longest>
UNISCHEMA_AVX2 void mix_columns_avx2(LinePair lines, const Taps& taps) {
  const auto pair_up = [](int i, int tap) {
    return i % 2 || i / 4 >= Channels ? -1 : (tap + i / 2 % 2) * Channels + i / 4;
  };
  const __m256i first_pair = shuffle_of([&](int i) { return pair_up(i, 0); });
  const __m256i second_pair = shuffle_of([&](int i) { return pair_up(i, 2); });
  const __m256i close_gaps = shuffle_of([](int i) { return (i / Channels * 4 + i % Channels) % 16; });
  const __m256i half = _mm256_set1_epi32(kHalf);
  const int64_t size = taps.size, stride = taps.stride, longest = Longest ? Longest : taps.longest;
  const int64_t origin = taps.source.start;
  const int32_t* firsts = taps.firsts.data();
  const int16_t* weights = taps.weights.data();
  for (int64_t x = 0; x < size; x += 4, weights += 4 * stride) {
    __m256i sums[4] = {half, half, half, half};
    for (int64_t tap = 0; tap < longest; tap += 4) {
      for (int i = 0; i < 4; ++i) {
        const int64_t at = (firsts[x + i] - origin + tap) * Channels;
        const __m256i samples = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(lines.in[1] + at),
                                                    reinterpret_cast<const __m128i*>(lines.in[0] + at));
        sums[i] = add_pairs(sums[i], _mm256_shuffle_epi8(samples, first_pair), weights + i * stride + tap);
        if (Longest == 2) continue;
        sums[i] =
            add_pairs(sums[i], _mm256_shuffle_epi8(samples, second_pair), weights + i * stride + tap + 2);
      }
    }
    _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(lines.out[1] + x * Channels),
                         reinterpret_cast<__m128i*>(lines.out[0] + x * Channels),
                         _mm256_shuffle_epi8(to_bytes(sums), close_gaps));
  }
}

#endif

struct Loops {
  void (*mix_rows)(Rows, uint8_t*);
  void (*mix_columns)(LinePair, const Taps&);
};

template <int Channels>
Loops loops_for([[maybe_unused]] int64_t longest) {
#if defined(__x86_64__)
  if (use_avx2) {
    return {mix_rows_avx2, longest <= 2   ? mix_columns_avx2<Channels, 2>
                           : longest <= 4 ? mix_columns_avx2<Channels, 4>
                                          : mix_columns_avx2<Channels, 0>};
  }
#endif
  return {mix_rows_portable, mix_columns_portable<Channels>};
}

}  // namespace

void resample(Pixels source, const Taps& rows, const Taps& columns, bool rows_first, uint8_t* out) {
  const int64_t channels = source.channels;
  constexpr Loops (*kByChannels[])(int64_t) = {loops_for<1>, loops_for<2>, loops_for<3>, loops_for<4>};
  const Loops loops = kByChannels[channels - 1](columns.longest);
  const int64_t in_size = columns.source.size() * channels, out_size = columns.size * channels;
  const int64_t line_size = (std::max(in_size, out_size) + columns.stride * channels + 16 + 63) / 64 * 64;
  thread_local Scratch scratch;
  uint8_t* memory = scratch.reserve(4 * line_size + (rows_first ? 0 : rows.source.size() * out_size));
  std::fill_n(memory, 2 * line_size, 0);
  const LinePair lines{{memory, memory + line_size}, {memory + 2 * line_size, memory + 3 * line_size}};

  const auto mix_rows = [&](Pixels from, int64_t y, int64_t size, uint8_t* to) {
    const uint8_t* first = from.at(rows.firsts[y], columns.source.start);
    loops.mix_rows({first, from.stride, size, rows.counts[y], &rows.weights[y * rows.stride]}, to);
  };
  const auto mix_columns = [&](int64_t height, auto load_line, uint8_t* to) {
    for (int64_t y = 0; y < height; y += 2) {
      const int64_t count = std::min<int64_t>(2, height - y);
      for (int i = 0; i < count; ++i) load_line(y + i, memory + i * line_size);
      loops.mix_columns(lines, columns);
      for (int i = 0; i < count; ++i) std::memcpy(to + (y + i) * out_size, lines.out[i], out_size);
    }
  };

  if (rows_first) {
    return mix_columns(rows.size, [&](int64_t y, uint8_t* line) { mix_rows(source, y, in_size, line); }, out);
  }
  uint8_t* narrowed = memory + 4 * line_size;
  const auto copy_line = [&](int64_t y, uint8_t* line) {
    std::memcpy(line, source.at(rows.source.start + y, columns.source.start), in_size);
  };
  mix_columns(rows.source.size(), copy_line, narrowed);
  const Pixels halfway{narrowed, out_size, channels, rows.source.start, columns.source.start};
  for (int64_t y = 0; y < rows.size; ++y) mix_rows(halfway, y, out_size, out + y * out_size);
}

}  // namespace unischema::images
