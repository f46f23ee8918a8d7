#include "text/cells.h"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <type_traits>

namespace unischema::text {
namespace {

bool is_digit(char each) { return uint8_t(each - '0') < 10; }

size_t digits_at(std::string_view text, size_t at) {
  return std::find_if_not(text.begin() + at, text.end(), is_digit) - text.begin() - at;
}

bool is_word(std::string_view text, std::string_view word) {
  return text.size() == word.size() && !strncasecmp(text.data(), word.data(), word.size());
}

bool is_among(std::string_view text, const std::vector<std::string>& words) {
  return std::find(words.begin(), words.end(), text) != words.end();
}

unsigned kind_of_integer(std::string_view digits, bool is_negative) {
  const unsigned kind = kInteger | (is_negative ? unsigned{kNegative} : 0);
  if (digits.size() < 16) return kind;
  uint64_t value = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc()) return kText;
  return kind | (value > uint64_t{1} << 53 ? unsigned{kBeyondFloat} : 0) |
         (value - is_negative >= uint64_t{1} << 63 ? unsigned{kBeyondSigned} : 0);
}

// Only what reads back as the same value is a number, so a leading zero makes text.
unsigned kind_of_number(std::string_view text) {
  const char sign = text.empty() ? 0 : text[0];
  text.remove_prefix(sign == '-' || sign == '+');
  const size_t whole = digits_at(text, 0);
  if (whole > 1 && text[0] == '0') return kText;
  if (whole && whole == text.size()) {
    return kind_of_integer(text, sign == '-') | (sign == '+' ? unsigned{kPlus} : 0);
  }
  size_t at = whole, fraction = 0;
  if (at < text.size() && text[at] == '.') at += 1 + (fraction = digits_at(text, at + 1));
  if (!whole && !fraction) {
    return is_word(text, "nan") || is_word(text, "inf") || is_word(text, "infinity") ? kFloat : kText;
  }
  if (at + 1 < text.size() && (text[at] | 32) == 'e') {
    at += 1 + (text[at + 1] == '-' || text[at + 1] == '+');
    const size_t exponent = digits_at(text, at);
    if (!exponent || (exponent > 2 && std::isinf(std::strtod(std::string(text).c_str(), nullptr))))
      return kText;
    at += exponent;
  }
  return at == text.size() ? kFloat : kText;
}

// Such as 1,5 or 1,234.5 or 1.234,5.
bool is_punctuated(std::string_view text) {
  text.remove_prefix(text[0] == '-');
  const size_t last = text.find_last_of(",.");
  if (last == text.npos || !digits_at(text, 0) || last + 1 == text.size() ||
      last + 1 + digits_at(text, last + 1) != text.size()) {
    return false;
  }
  size_t at = digits_at(text, 0);
  while (at < last && std::strchr(",. '", text[at]) && digits_at(text, at + 1) == 3) at += 4;
  return at == last && text.find(',') != text.npos;
}

// The cell with a point and without groups. Empty if it is no number in this spelling.
std::string respelled(std::string_view cell, const Spelling& spelling) {
  std::string plain;
  for (size_t at = 0; at < cell.size(); ++at) {
    const uint8_t each = cell[at];
    if (each == spelling.thousands && at && digits_at(cell, at + 1) == 3) continue;
    if (each == '.' && spelling.decimal_point != '.') return {};
    plain += each == spelling.decimal_point ? '.' : each;
  }
  return plain;
}

constexpr uint64_t kPowers[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000};

// Reads numbers up to the end of the data, not of the row: a line break stops each of them.
class Numbers {
 public:
  Numbers(const char* at, const char* end) : at(at), end_(end) {}

  bool read(const NumberColumn& column, size_t index) {
    if (column.kind == 'f') {
      return column.width == 4 ? read_float(static_cast<float*>(column.values)[index])
                               : read_float(static_cast<double*>(column.values)[index]);
    }
    if (column.width == 8) return read_either<int64_t>(column, index);
    if (column.width == 4) return read_either<int32_t>(column, index);
    return column.width == 2 ? read_either<int16_t>(column, index) : read_either<int8_t>(column, index);
  }

  const char* at;

 private:
  bool skip(char wanted) {
    const bool is_there = at < end_ && *at == wanted;
    at += is_there;
    return is_there;
  }

  // Eight digits at a time, since a branch on each is mispredicted once a number. Returns their count.
  size_t append_digits(uint64_t& value) {
    const char* first = at;
    while (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && end_ - at >= 8) {
      uint64_t word;
      std::memcpy(&word, at, 8);
      word ^= 0x3030303030303030;
      const uint64_t others = (word | (word + 0x7676767676767676)) & 0x8080808080808080;
      const unsigned count = others ? __builtin_ctzll(others) / 8 : 8;
      if (!count) return at - first;
      word <<= 64 - 8 * count;
      word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF;
      word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF;
      value = value * kPowers[count] + uint32_t(word * 10000 + (word >> 32));
      at += count;
      if (others) return at - first;
    }
    for (; at < end_ && is_digit(*at); ++at) value = value * 10 + (*at - '0');
    return at - first;
  }

  template <typename T>
  bool read_integer(T& out) {
    const bool is_negative = std::is_signed_v<T> && skip('-');
    uint64_t value = 0;
    const size_t digits = append_digits(value);
    out = T(is_negative ? 0 - value : value);
    return digits && digits < 20 && value <= uint64_t(std::numeric_limits<T>::max());
  }

  template <typename Signed>
  bool read_either(const NumberColumn& column, size_t index) {
    if (column.kind == 'i') return read_integer(static_cast<Signed*>(column.values)[index]);
    return read_integer(static_cast<std::make_unsigned_t<Signed>*>(column.values)[index]);
  }

  template <typename T>
  bool read_float(T& out) {
    static constexpr double kTens[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                       1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    [[maybe_unused]] const char* first = at;
    const bool is_negative = skip('-');
    uint64_t value = 0, bits;
    const size_t whole = append_digits(value), places = skip('.') ? append_digits(value) : 0;
    if (whole && whole + places < 16 && !(at < end_ && (*at | 32) == 'e')) {
      // Both numbers are exact, so the quotient is rounded once. Rounding it again is safe off a tie.
      const double quotient = int64_t(value) / kTens[places];
      std::memcpy(&bits, &quotient, 8);
      out = T(is_negative ? -quotient : quotient);
      if (sizeof(T) == 8 || (bits & 0x1FFFFFFF) != 0x10000000) return true;
    }
#ifdef __cpp_lib_to_chars
    const auto parsed = std::from_chars(first, end_, out);
    at = parsed.ptr;
    return parsed.ec == std::errc();
#else
    return false;
#endif
  }

  const char* end_;
};

}  // namespace

unsigned kind_of(std::string_view cell, const Spelling& spelling) {
  while (!cell.empty() && (cell.front() == ' ' || cell.front() == '\t')) cell.remove_prefix(1);
  while (!cell.empty() && (cell.back() == ' ' || cell.back() == '\t')) cell.remove_suffix(1);
  const bool is_plain = spelling.decimal_point == '.' && spelling.thousands == kNoCharacter;
  const unsigned kind = is_plain ? kind_of_number(cell) : kind_of_number(respelled(cell, spelling));
  if (kind != kText) return kind;
  if (is_among(cell, spelling.nans)) return kFloat;
  if (cell.empty() || is_among(cell, spelling.nulls)) return 0;
  if (is_word(cell, "true") || is_word(cell, "false")) return kBoolean;
  return is_punctuated(cell) ? kPunctuated : kText;
}

bool parse_numbers(std::string_view row, const char* data_end, size_t index, const Framing& framing,
                   const std::vector<NumberColumn>& columns) {
  Numbers numbers(row.data(), data_end);
  const char*& at = numbers.at;
  const char *end = at + row.size(), delimiter = framing.delimiter;
  for (const NumberColumn& column : columns) {
    if (&column != columns.data() && (at >= end || *at++ != delimiter)) return false;
    if (at == end || *at == delimiter) {
      if (column.kind) column.present[index] = 0;
    } else if (column.kind) {
      if (!numbers.read(column, index)) return false;
    } else {
      if (uint8_t(*at) == framing.quote) return false;
      at = std::find(at, end, delimiter);
    }
  }
  return at == end;
}

}  // namespace unischema::text
