// What the cells of a CSV file look like.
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

}  // namespace unischema::text
