// Record files for Python. `formats.records.slots` names the numbers and tuples that pass here.
#include <libdeflate.h>
#include <nanobind/stl/string.h>

#include "records/columns.h"
#include "records/encoder.h"
#include "records/survey.h"

namespace unischema {
namespace {

using namespace records;
using Data = Vector<const uint8_t>;

Bytes bytes_of(const Data& data) { return {reinterpret_cast<const char*>(data.data()), data.size()}; }

// Runs `work` on the bytes without the GIL.
template <typename Work>
auto with_bytes(const Data& data, Work work) {
  const Unlocked unlocked;
  return work(bytes_of(data));
}

Dialect dialect_of(unsigned number) {
  if (number > static_cast<unsigned>(Dialect::kExample)) throw std::invalid_argument("no such dialect");
  return static_cast<Dialect>(number);
}

// How to take a file apart: its dialect, whether payloads stay whole, and the longest record.
struct Reading {
  Dialect dialect;
  bool is_raw;
  size_t limit;

  explicit Reading(nb::handle reading)
      : dialect(dialect_of(nb::cast<unsigned>(reading[0]))),
        is_raw(nb::cast<bool>(reading[1])),
        limit(std::min(nb::cast<size_t>(reading[2]), size_t{1} << 40)) {}
};

nb::tuple as_tuple(const Walk& done) { return nb::make_tuple(done.rows, done.end, done.needed, done.fault); }

nb::tuple scan_records(Data data, nb::handle given, size_t stop, size_t most_rows, Survey* survey) {
  const Reading reading(given);
  RecordParser parser(reading.dialect, reading.is_raw);
  const auto note = [&](const Frame& frame, size_t, size_t) {
    if (!survey) return;
    try {
      const auto& features = parser.parse(frame);
      survey->add(features, parser.schema());
    } catch (const BadRecord&) {  // It is reported when its row is read.
    }
  };
  return as_tuple(with_bytes(
      data, [&](Bytes bytes) { return walk(reading.dialect, bytes, stop, most_rows, reading.limit, note); }));
}

nb::tuple parse_records(Data data, nb::handle given, size_t most_rows, nb::list described, size_t wanted,
                        const nb::callable& allocator) {
  const Reading reading(given);
  std::vector<Slot> slots;
  for (nb::handle slot : described) slots.emplace_back(slot);
  most_rows = std::min(most_rows, data.size() / 8 + 1);
  Table table(slots, wanted, reading.dialect, reading.is_raw, most_rows, data.size(), allocator);
  const auto add = [&](const Frame& frame, size_t row, size_t offset) { table.add(frame, row, offset); };
  const Walk done = with_bytes(data, [&](Bytes bytes) {
    return walk(reading.dialect, bytes, bytes.size(), most_rows, reading.limit, add);
  });
  nb::list columns, faults;
  for (const Column& column : table.columns) columns.append(column.finish());
  for (const auto& fault : table.faults) {
    const nb::object key =
        fault.has_feature ? nb::object(nb::bytes(fault.key.data(), fault.key.size())) : nb::none();
    faults.append(
        nb::make_tuple(fault.row, fault.offset, static_cast<int>(fault.section), key, fault.reason));
  }
  return nb::make_tuple(as_tuple(done), columns, faults);
}

nb::object encode_records(unsigned number, nb::list columns, nb::bytes schema, Vector<int64_t> starts,
                          const nb::callable& allocator) {
  const Dialect dialect = dialect_of(number);
  const size_t rows = starts.size();
  std::vector<Source> sources;
  size_t guess = 64 + schema.size() + 48 * rows;
  for (nb::handle column : columns) {
    const Source& source = sources.emplace_back(column[0], column[1], rows);
    guess += source.bytes() + rows * (source.slot.key.size() + 20);
  }
  Buffer out(allocator, guess);
  const Bytes carried(schema.c_str(), schema.size());
  {
    const Unlocked unlocked;
    for (size_t row = 0; row < rows; ++row) {
      starts(row) = out.size();
      encode_record(dialect, sources, row, row ? Bytes() : carried, out);
    }
  }
  return out.finish();
}

int64_t find_record(Data data, unsigned number) {
  return with_bytes(
      data, [dialect = dialect_of(number)](Bytes bytes) { return guess_first_record(dialect, bytes); });
}

uint32_t continue_crc32(Data data, uint32_t crc) {
  return with_bytes(data, [&](Bytes bytes) {
    return bytes.empty() ? crc : libdeflate_crc32(crc, bytes.data(), bytes.size());
  });
}

}  // namespace

void bind_records(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Survey>(module, "RecordSurvey")
      .def(nb::init<bool>(), "is_exact"_a)
      .def("forms", &Survey::forms)
      .def_ro("records", &Survey::records)
      .def_prop_ro("schema", [](const Survey& survey) {
        return nb::bytes(survey.schema.data(), survey.schema.size());
      });
  module.def("scan_records", &scan_records, "data"_a, "reading"_a, "stop"_a, "most_rows"_a,
             "survey"_a.none());
  module.def("parse_records", &parse_records, "data"_a, "reading"_a, "most_rows"_a, "slots"_a, "wanted"_a,
             "allocator"_a);
  module.def("encode_records", &encode_records, "dialect"_a, "columns"_a, "schema"_a, "starts"_a.noconvert(),
             "allocator"_a);
  module.def("guess_first_record", &find_record, "data"_a, "dialect"_a);
  module.def("continue_crc32", &continue_crc32, "data"_a, "crc"_a);
  module.def(
      "masked_crc32c", [](Data data, bool by_table) { return masked_crc32c(bytes_of(data), by_table); },
      "data"_a, "by_table"_a);
}

}  // namespace unischema
