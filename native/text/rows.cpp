#include "text/rows.h"

#include <algorithm>
#include <bitset>

namespace unischema::text {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Remembers its last answer, so that a character which is rare is searched for only once.
class Finder {
 public:
  Finder(std::string_view data, int wanted) : data_(data), wanted_(wanted) {}

  size_t next(size_t from) {
    if (wanted_ == kNoCharacter) return data_.size();
    if (from < from_ || from > found_) {
      from_ = from;
      found_ = std::min(data_.find(char(wanted_), from), data_.size());
    }
    return found_;
  }

 private:
  std::string_view data_;
  int wanted_;
  size_t from_ = 1, found_ = 0;
};

class Framer {
 public:
  Framer(std::string_view data, const Framing& framing, bool is_last)
      : data_(data),
        framing_(framing),
        is_last_(is_last),
        feeds_(data, '\n'),
        returns_(data, '\r'),
        quotes_(data, framing.quote) {}

  // Completes a row that has its start. Returns the lines that it takes, or 0 if it needs more data.
  size_t frame(Row& row) {
    const size_t start = row.start, size = data_.size(), first_break = line_break(start);
    size_t end = first_break, lines = 1;
    for (size_t quote = is_comment(start) ? size : quotes_.next(start); quote < end;
         quote = quotes_.next(quote + 1)) {
      if (quote > start && !is(quote - 1, framing_.delimiter)) continue;
      quote = closing_quote(quote);
      if (quote < end) continue;
      const bool may_go_on = framing_.allows_quoted_new_lines && quote - start <= framing_.limit;
      if (may_go_on && quote + 1 >= size && !is_last_) return 0;
      // A stray quote must not swallow the rows after it, so a field of many lines has to end properly.
      if (!may_go_on || quote == size || !ends_field(quote + 1)) {
        row.fault = Row::kOpenQuote, end = first_break, lines = 1;
        break;
      }
      for (; end < quote; end = line_break(after_break(end))) ++lines;
    }
    if (!is_last_ && (end == size || (end + 1 == size && is(end, '\r')))) return 0;
    row.text_end = end, row.end = after_break(end);
    return lines;
  }

  bool is_comment(size_t start) const { return is(start, framing_.comment); }

  // A spreadsheet saves an empty row as its delimiters.
  bool is_blank(std::string_view text) const {
    return std::all_of(text.begin(), text.end(), [&](uint8_t each) {
      return each == ' ' || each == '\t' || each == framing_.delimiter;
    });
  }

 private:
  bool is(size_t at, int wanted) const { return at < data_.size() && uint8_t(data_[at]) == wanted; }

  bool ends_field(size_t at) const {
    return at == data_.size() || is(at, framing_.delimiter) || is(at, '\n') || is(at, '\r');
  }

  size_t line_break(size_t from) { return std::min(feeds_.next(from), returns_.next(from)); }

  size_t after_break(size_t at) const {
    return std::min(at + 1 + (is(at, '\r') && is(at + 1, '\n')), data_.size());
  }

  size_t closing_quote(size_t opening) {
    size_t quote = quotes_.next(opening + 1);
    while (is(quote + 1, framing_.quote)) quote = quotes_.next(quote + 2);
    return quote;
  }

  std::string_view data_;
  const Framing& framing_;
  bool is_last_;
  Finder feeds_, returns_, quotes_;
};

}  // namespace

FoundRows find_rows(std::string_view data, const Framing& framing, bool is_last, size_t stop,
                    size_t most_rows) {
  FoundRows found;
  Framer framer(data, framing, is_last);
  while (found.end < std::min(stop, data.size()) && found.rows.size() < most_rows) {
    // Files that were joined have a mark each.
    const bool is_marked = data.substr(found.end, kByteOrderMark.size()) == kByteOrderMark;
    Row row{int64_t(found.end + is_marked * kByteOrderMark.size()), 0, 0, int64_t(found.lines), Row::kNone};
    const size_t lines = framer.frame(row);
    if (!lines) break;
    found.end = row.end, found.lines += lines;
    const std::string_view text = data.substr(row.start, row.text_end - row.start);
    if (!framing.header.empty() && text == framing.header) row.fault = Row::kHeader;
    const bool is_dropped = row.start == row.end || framer.is_comment(row.start) ||
                            (framing.skips_blank_lines && framer.is_blank(text)) ||
                            (framing.drops_header && row.fault == Row::kHeader);
    if (!is_dropped) found.rows.push_back(row);
  }
  return found;
}

size_t count_keys(std::string_view data) {
  std::bitset<1 << 16> seen;
  for (size_t colon = 0; (colon = data.find(':', colon + 1)) != data.npos;) {
    size_t at = colon - 1;
    while (at && (data[at] == ' ' || data[at] == '\t')) --at;
    if (data[at] != '"') continue;
    uint32_t hash = 0;
    while (at && data[--at] != '"') hash = hash * 257 + uint8_t(data[at]);
    seen.set(hash * 2654435761u >> 16);
  }
  return seen.count();
}

}  // namespace unischema::text
