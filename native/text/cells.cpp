#include "text/cells.h"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <cstring>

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

}  // namespace unischema::text
