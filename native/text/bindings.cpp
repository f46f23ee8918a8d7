// Text files for Python.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "text/cells.h"
#include "text/numbers.h"

namespace unischema {
namespace {

using namespace text;
using Data = Vector<const uint8_t>;
using Table = nb::ndarray<const int64_t, nb::shape<-1, 5>, nb::c_contig, nb::device::cpu>;

std::string_view text_of(const Data& data) {
  return {reinterpret_cast<const char*>(data.data()), data.size()};
}

// Checks the bounds, since the table comes from Python.
std::string_view row_of(const Data& data, const Table& rows, size_t index) {
  return text_of(data).substr(rows(index, 0), rows(index, 1) - rows(index, 0));
}

int character_of(nb::handle given) {
  return given.is_none() ? kNoCharacter : uint8_t(nb::cast<std::string>(given).at(0));
}

Framing framing_of(nb::handle given) {
  return {character_of(given[0]),          character_of(given[1]),   character_of(given[2]),
          nb::cast<bool>(given[3]),        nb::cast<bool>(given[4]), nb::cast<size_t>(given[5]),
          nb::cast<std::string>(given[6]), nb::cast<bool>(given[7])};
}

nb::tuple find_text_rows(Data data, nb::handle given, bool is_last, size_t stop, size_t most_rows) {
  const Framing framing = framing_of(given);
  FoundRows found;
  {
    const Unlocked unlocked;
    found = find_rows(text_of(data), framing, is_last, stop, most_rows);
  }
  return nb::make_tuple(nb::bytes(found.rows.data(), found.rows.size() * sizeof(Row)), found.end,
                        found.lines);
}

nb::list split_fields(Data row, nb::handle given) {
  nb::list fields;
  each_field(text_of(row), framing_of(given),
             [&](std::string_view field) { fields.append(nb::bytes(field.data(), field.size())); });
  return fields;
}

void count_fields(Data data, Table rows, nb::handle given, Vector<int64_t> counts) {
  const Framing framing = framing_of(given);
  const Unlocked unlocked;
  for (size_t index = 0; index < std::min(rows.shape(0), counts.size()); ++index) {
    counts(index) = 0;
    each_field(row_of(data, rows, index), framing, [&](std::string_view) { ++counts(index); });
  }
}

// Adds to each column's kinds. A row with another number of fields adds nothing.
void survey_fields(Data data, Table rows, nb::handle given, nb::handle spelled, Vector<uint32_t> kinds) {
  using Words = std::vector<std::string>;
  const Framing framing = framing_of(given);
  const Spelling spelling{nb::cast<Words>(spelled[0]), nb::cast<Words>(spelled[1]), character_of(spelled[2]),
                          character_of(spelled[3])};
  const Unlocked unlocked;
  std::vector<uint32_t> own(kinds.size());
  for (size_t index = 0; index < rows.shape(0); ++index) {
    size_t count = 0;
    each_field(row_of(data, rows, index), framing, [&](std::string_view field) {
      if (count < own.size() && !(kinds(count) & kText)) own[count] = kind_of(field, spelling);
      ++count;
    });
    if (count != own.size()) continue;
    for (size_t column = 0; column < count; ++column) kinds(column) |= own[column];
  }
}

// Each of `described` is None, or a kind, the bytes of the values, and a byte a row that a null clears.
bool parse_number_rows(Data data, Table rows, nb::handle given, nb::list described) {
  const Framing framing = framing_of(given);
  const size_t count = rows.shape(0);
  std::vector<NumberColumn> columns;
  for (nb::handle each : described) {
    NumberColumn& column = columns.emplace_back();
    if (each.is_none() || !count) continue;
    const auto values = nb::cast<Vector<uint8_t>>(each[1], false);
    const auto present = nb::cast<Vector<uint8_t>>(each[2], false);
    column = {char(character_of(each[0])), values.size() / count, values.data(), present.data()};
    const size_t width = column.width;
    if (present.size() != count ||
        !(width == 8 || width == 4 || (width && width < 3 && column.kind != 'f'))) {
      throw std::invalid_argument("a column does not fit the rows");
    }
  }
  const Unlocked unlocked;
  std::vector<std::string_view> texts(count);
  for (size_t index = 0; index < count; ++index) texts[index] = row_of(data, rows, index);
  return parse_numbers(texts, framing, columns);
}

}  // namespace

void bind_text(nb::module_& module) {
  module.def("find_text_rows", &find_text_rows);
  module.def("count_json_keys", [](Data data) {
    const Unlocked unlocked;
    return count_keys(text_of(data));
  });
  module.def("split_fields", &split_fields);
  module.def("count_fields", &count_fields);
  module.def("survey_fields", &survey_fields);
  module.def("parse_number_rows", &parse_number_rows);
}

}  // namespace unischema
