// What the cells of a CSV file look like, and a short cut for rows of plain numbers.
#pragma once

#include "text/rows.h"

namespace unischema::text {

// As `formats.text.findings.Kind`.
enum Kind : unsigned {
  kInteger = 1,
  kNegative = 2,
  kBeyondFloat = 4,
  kBeyondSigned = 8,
  kFloat = 16,
  kBoolean = 32,
  kText = 64,
  kPlus = 128,
  kPunctuated = 256,
};

struct Spelling {
  std::vector<std::string> nulls, nans;
  int decimal_point, thousands;
};

unsigned kind_of(std::string_view cell, const Spelling& spelling);

// Where one field of every row goes. Its `kind` is NumPy's letter, or 0 for a field that is not wanted.
struct NumberColumn {
  char kind = 0;
  size_t width = 0;
  void* values = nullptr;
  uint8_t* present = nullptr;
};

// False unless the row has these fields, with no quotes and each wanted one empty or a plain number.
bool parse_numbers(std::string_view row, const char* data_end, size_t index, const Framing& framing,
                   const std::vector<NumberColumn>& columns);

}  // namespace unischema::text
