// A short cut for CSV rows of plain numbers.
#pragma once

#include "text/rows.h"

namespace unischema::text {

// Where one field of every row goes. Its `kind` is NumPy's letter, or 0 for a field that is not wanted.
struct NumberColumn {
  char kind = 0;
  size_t width = 0;
  void* values = nullptr;
  uint8_t* present = nullptr;
};

// False unless each row has these fields, with no quotes and each wanted one empty or a plain number.
bool parse_numbers(const std::vector<std::string_view>& rows, const Framing& framing,
                   const std::vector<NumberColumn>& columns);

}  // namespace unischema::text
