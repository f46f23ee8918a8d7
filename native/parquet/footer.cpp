// Skims a Parquet footer for the sizes of its row groups. pyarrow builds objects for all that a footer holds,
// which is most of the time that a folder of thousands of files takes to open.
#include <nanobind/nanobind.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "parquet/thrift.h"

namespace unischema {
namespace {

namespace nb = nanobind;

// The ids of parquet.thrift's fields.
constexpr int kSchema = 2, kRowGroups = 4, kKeyValues = 5;                     // Of FileMetaData.
constexpr int kChunks = 1, kTotalBytes = 2, kRows = 3;                         // Of RowGroup.
constexpr int kMetaData = 3;                                                   // Of ColumnChunk.
constexpr int kUnencodedBytes = 1;                                             // Of SizeStatistics.
constexpr int kEncodings = 2, kCodec = 4, kSizes = 16;                         // Of ColumnMetaData.
constexpr int kChunkNumbers[] = {kEncodings, kCodec, 5, 6, 7, 9, 11, kSizes};  // As `Chunk` names them.

void read_chunk(Thrift& thrift, std::vector<int64_t>& numbers) {
  const size_t first = numbers.size();
  numbers.resize(first + std::size(kChunkNumbers));
  const auto read_number = [&](int id, int type) {
    const size_t place = std::find(kChunkNumbers, std::end(kChunkNumbers), id) - kChunkNumbers;
    if (place == std::size(kChunkNumbers)) return false;
    int64_t& number = numbers[first + place];
    if (id == kEncodings && type == Thrift::kList) {
      thrift.each_element([&](int) { number |= int64_t{1} << (thrift.integer() & 31); });
    } else if (id == kSizes && type == Thrift::kStruct) {
      thrift.each_field([&](int part, int kind) {
        return part == kUnencodedBytes && kind == Thrift::kI64 && (number = thrift.integer(), true);
      });
    } else if (type == (id == kCodec ? Thrift::kI32 : Thrift::kI64)) {
      number = thrift.integer();
    } else {
      return false;
    }
    return true;
  };
  thrift.each_field([&](int id, int type) {
    if (id != kMetaData || type != Thrift::kStruct) return false;
    thrift.each_field(read_number);
    return true;
  });
}

nb::bytes read_row_group(Thrift& thrift) {
  std::vector<int64_t> numbers = {-1, -1};
  thrift.each_field([&](int id, int type) {
    if (id == kChunks && type == Thrift::kList) {
      thrift.each_element([&](int) { read_chunk(thrift, numbers); });
    } else if ((id == kRows || id == kTotalBytes) && type == Thrift::kI64) {
      numbers[id == kTotalBytes] = thrift.integer();
    } else {
      return false;
    }
    return true;
  });
  if (numbers[0] < 0) throw std::invalid_argument("a row group has no count of rows");
  return nb::bytes(numbers.data(), numbers.size() * sizeof(int64_t));
}

// The bytes that decide the file's Arrow schema, and for each row group these int64: its rows, its bytes, and
// `kChunkNumbers` of each chunk.
nb::tuple skim_footer(nb::bytes footer) {
  Thrift thrift(footer.c_str(), footer.size());
  std::string schema;
  nb::object groups;
  thrift.each_field([&](int id, int type) {
    if (type != Thrift::kList) return false;
    if (id == kRowGroups) {
      nb::list found;
      thrift.each_element([&](int) { found.append(read_row_group(thrift)); });
      groups = found;
    } else if (id == kSchema || id == kKeyValues) {
      const char* start = thrift.position();
      thrift.skip(type);
      schema.append(1, static_cast<char>(id)).append(start, thrift.position());
    } else {
      return false;
    }
    return true;
  });
  if (!groups.is_valid()) throw std::invalid_argument("it has no list of row groups");
  return nb::make_tuple(nb::bytes(schema.data(), schema.size()), groups);
}

}  // namespace

void bind_footer(nb::module_& module) { module.def("skim_footer", &skim_footer, nb::arg("footer")); }

}  // namespace unischema
