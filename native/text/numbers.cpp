// The fields of some rows are found first, and then parsed a column at a time. So no number waits for the end
// of the one before it, and no branch depends on its length.
#include "text/numbers.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <charconv>
#include <cstring>
#include <limits>
#include <type_traits>

namespace unischema::text {
namespace {

constexpr size_t kTileRows = 32, kMargin = 64, kExactDigits = 15;
constexpr bool kIsLittleEndian = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
constexpr int64_t kTens[] = {1,           10,           100,           1000,           10000,
                             100000,      1000000,      10000000,      100000000,      1000000000,
                             10000000000, 100000000000, 1000000000000, 10000000000000, 100000000000000};

// A bit for each of the next 16 bytes that is `wanted`.
uint64_t places_of(char wanted, const char* at) {
#ifdef __SSE2__
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(at));
  return _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(wanted)));
#else
  uint64_t places = 0;
  for (int place = 0; place < 16; ++place) places |= uint64_t{at[place] == wanted} << place;
  return places;
#endif
}

// The value of the `count` digits before `end`, which are 8 at most. Any other byte sets a bit in `others`.
[[gnu::always_inline]] inline int64_t short_value(const char* end, size_t count, uint64_t& others) {
  static constexpr uint64_t kAll = ~uint64_t{0};
  static constexpr uint64_t kLast[] = {0,          kAll << 56, kAll << 48, kAll << 40, kAll << 32,
                                       kAll << 24, kAll << 16, kAll << 8,  kAll};
  uint64_t word;
  std::memcpy(&word, end - 8, 8);
  word = (word ^ 0x3030303030303030) & kLast[count];
  others |= (word | (word + 0x7676767676767676)) & 0x8080808080808080;
  word = (word * (1 + (10 << 8)) >> 8) & 0x00FF00FF00FF00FF;
  word = (word * (1 + (100 << 16)) >> 16) & 0x0000FFFF0000FFFF;
  return word * (1 + (uint64_t{10000} << 32)) >> 32;
}

// The same for 16 at most.
[[gnu::always_inline]] inline int64_t long_value(const char* end, size_t count, uint64_t& others) {
  const size_t low = std::min<size_t>(count, 8);
  return short_value(end - 8, count - low, others) * kTens[8] + short_value(end, low, others);
}

template <typename T>
[[gnu::noinline]] bool read_any(const char* start, const char* end, T& out) {
#ifndef __cpp_lib_to_chars
  if constexpr (std::is_floating_point_v<T>)
    return false;
  else
#endif
  {
    const auto parsed = std::from_chars(start, end, out);
    return parsed.ec == std::errc() && parsed.ptr == end;
  }
}

template <typename T>
[[gnu::always_inline]] inline bool read(const char* start, const char* end, T& out) {
  const bool is_negative = std::is_signed_v<T> && *start == '-';
  const char* digits = start + is_negative;
  const size_t size = end - digits;
  uint64_t others = !kIsLittleEndian;
  if constexpr (std::is_floating_point_v<T>) {
    const size_t whole = std::min<size_t>(size, __builtin_ctzll(places_of('.', digits) | 1 << 16));
    const size_t places = size - whole - (whole < size);
    if (!whole || whole > 8 || whole + places > kExactDigits) return read_any(start, end, out);
    const uint64_t high = short_value(digits + whole, whole, others);
    // Both numbers are exact, so the quotient is rounded once. Rounding it again is safe off a tie.
    const double quotient =
        int64_t(high * kTens[places] + long_value(end, places, others)) / double(kTens[places]);
    uint64_t bits;
    std::memcpy(&bits, &quotient, 8);
    out = T(is_negative ? -quotient : quotient);
    others |= sizeof(T) == 4 && (bits & 0x1FFFFFFF) == 0x10000000;
  } else {
    if (!size || size > 16) return read_any(start, end, out);
    const int64_t value = size > 8 ? long_value(end, size, others) : short_value(end, size, others);
    out = T(is_negative ? -value : value);
    others |= uint64_t(value) > uint64_t(std::numeric_limits<T>::max());
  }
  return !others || read_any(start, end, out);
}

// A copy of some rows, with a margin for the reads above, and the byte before each of their fields.
class Tile {
 public:
  Tile(const Framing& framing, size_t fields)
      : framing_(framing), stride_(fields + 1), edges_(kTileRows * stride_) {}

  // False unless each row has the right number of fields.
  bool load(const std::vector<std::string_view>& rows, size_t first) {
    first_ = first, count_ = std::min(kTileRows, rows.size() - first);
    text_.assign(kMargin, 0);
    for (size_t row = 0; row < count_; ++row) text_ += rows[first + row];
    text_.append(kMargin, 0);
    const char* start = text_.data() + kMargin;
    for (size_t row = 0; row < count_; start += rows[first + row++].size()) {
      if (!split(start, start + rows[first + row].size(), &edges_[row * stride_])) return false;
    }
    return true;
  }

  bool parse(size_t field, const NumberColumn& column) const {
    if (!column.kind) {
      return each_cell(field, [&](size_t, const char* start, const char* end) {
        return start == end || uint8_t(*start) != framing_.quote;
      });
    }
    if (column.kind == 'f')
      return column.width == 4 ? fill<float>(field, column) : fill<double>(field, column);
    if (column.width == 8) return fill_either<int64_t>(field, column);
    if (column.width == 4) return fill_either<int32_t>(field, column);
    return column.width == 2 ? fill_either<int16_t>(field, column) : fill_either<int8_t>(field, column);
  }

 private:
  bool split(const char* at, const char* end, const char** edge) const {
    const char** last = edge + stride_ - 1;
    *edge++ = at - 1, *last = end;
    for (const char delimiter = framing_.delimiter; at < end; at += 64) {
      uint64_t places = 0;
      for (int shift = 0; shift < 64; shift += 16) places |= places_of(delimiter, at + shift) << shift;
      if (end - at < 64) places &= (uint64_t{1} << (end - at)) - 1;
      for (; places; places &= places - 1) {
        if (edge == last) return false;
        *edge++ = at + __builtin_ctzll(places);
      }
    }
    return edge == last;
  }

  template <typename Visit>
  bool each_cell(size_t field, Visit visit) const {
    const char* const* edges = edges_.data();
    for (size_t row = first_, stop = first_ + count_, stride = stride_; row < stop; ++row, edges += stride) {
      if (!visit(row, edges[field] + 1, edges[field + 1])) return false;
    }
    return true;
  }

  template <typename T>
  bool fill(size_t field, NumberColumn column) const {
    return each_cell(field, [&](size_t row, const char* start, const char* end) {
      if (start == end) column.present[row] = 0;
      return start == end || read(start, end, static_cast<T*>(column.values)[row]);
    });
  }

  template <typename Signed>
  bool fill_either(size_t field, const NumberColumn& column) const {
    return column.kind == 'i' ? fill<Signed>(field, column)
                              : fill<std::make_unsigned_t<Signed>>(field, column);
  }

  const Framing& framing_;
  size_t stride_, first_ = 0, count_ = 0;
  std::vector<const char*> edges_;
  std::string text_;
};

}  // namespace

bool parse_numbers(const std::vector<std::string_view>& rows, const Framing& framing,
                   const std::vector<NumberColumn>& columns) {
  if (columns.empty()) return rows.empty();
  Tile tile(framing, columns.size());
  for (size_t first = 0; first < rows.size(); first += kTileRows) {
    if (!tile.load(rows, first)) return false;
    for (size_t field = 0; field < columns.size(); ++field) {
      if (!tile.parse(field, columns[field])) return false;
    }
  }
  return true;
}

}  // namespace unischema::text
