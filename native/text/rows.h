// Where the rows of a text file begin and end.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace unischema::text {

constexpr int kNoCharacter = -1;

// `formats.text.framing` names the fields of these two.
struct Framing {
  int delimiter, quote, comment;
  bool allows_quoted_new_lines, skips_blank_lines;
  size_t limit;
  std::string header;
  bool drops_header;
};

struct Row {
  enum Fault : int64_t { kNone, kOpenQuote, kHeader };
  int64_t start, text_end, end, line, fault;
};

struct FoundRows {
  std::vector<Row> rows;
  size_t end = 0, lines = 0;
};

// The whole rows that begin before `stop`. Unless `is_last`, more data follows.
FoundRows find_rows(std::string_view data, const Framing& framing, bool is_last, size_t stop,
                    size_t most_rows);

// About how many distinct keys the JSON objects in `data` have, at any depth. Never more than 65,536.
size_t count_keys(std::string_view data);

// Calls `visit` with each field of a row, without its outer quotes. Doubled quotes stay doubled.
template <typename Visit>
void each_field(std::string_view row, const Framing& framing, Visit visit) {
  const auto is = [&](size_t at, int wanted) { return at < row.size() && uint8_t(row[at]) == wanted; };
  for (size_t start = 0, at = 0; start <= row.size(); start = ++at) {
    const bool is_quoted = is(at, framing.quote);
    if (is_quoted) {
      for (++at; at < row.size(); ++at) {
        if (is(at, framing.quote) && !is(++at, framing.quote)) break;
      }
    }
    while (at < row.size() && uint8_t(row[at]) != framing.delimiter) ++at;
    const size_t quotes = is_quoted && at - start > 1 && is(at - 1, framing.quote);
    visit(row.substr(start + quotes, at - start - 2 * quotes));
  }
}

}  // namespace unischema::text
