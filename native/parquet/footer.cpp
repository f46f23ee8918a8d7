// Skims a Parquet footer for the sizes of its row groups. pyarrow builds objects for all that a footer holds,
// which is most of the time that a folder of thousands of files takes to open.
#include <nanobind/nanobind.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace unischema {
namespace {

namespace nb = nanobind;

// Thrift's compact protocol.
class Thrift {
 public:
  enum Type { kTrue = 1, kFalse, kByte, kI16, kI32, kI64, kDouble, kBinary, kList, kSet, kMap, kStruct };

  Thrift(const char* at, size_t size) : at_(at), end_(at + size) {}

  const char* position() const { return at_; }

  int64_t integer() {
    const uint64_t zigzag = varint();
    return static_cast<int64_t>(zigzag >> 1 ^ -(zigzag & 1));
  }

  // `read(id, type)` takes a field's value and returns true, or has it skipped.
  template <typename Read>
  void each_field(Read read) {
    int16_t id = 0;
    while (const uint8_t head = byte()) {
      const int type = head & 15;
      id = static_cast<int16_t>(head >> 4 ? id + (head >> 4) : integer());
      if (!read(id, type) && type != kTrue && type != kFalse) skip(type);  // A field's type is its boolean.
    }
  }

  // `read(type)` takes an element, which has a byte at least.
  template <typename Read>
  void each_element(Read read) {
    const uint8_t head = byte();
    for (uint64_t left = head >> 4 == 15 ? varint() : head >> 4; left; --left) read(head & 15);
  }

  void skip(int type) {
    if (++depth_ > 64) throw std::invalid_argument("it is nested too deeply");
    if (type == kTrue || type == kFalse || type == kByte) {
      advance(1);
    } else if (type == kI16 || type == kI32 || type == kI64) {
      varint();
    } else if (type == kDouble || type == kBinary) {
      advance(type == kDouble ? 8 : varint());
    } else if (type == kList || type == kSet) {
      each_element([this](int element) { skip(element); });
    } else if (type == kStruct) {
      each_field([](int, int) { return false; });
    } else if (type == kMap) {
      uint64_t left = varint();
      for (const uint8_t types = left ? byte() : 0; left; --left) skip(types >> 4), skip(types & 15);
    } else {
      throw std::invalid_argument("a value has an unknown type");
    }
    --depth_;
  }

 private:
  void advance(uint64_t size) {
    if (size > static_cast<uint64_t>(end_ - at_)) throw std::invalid_argument("it ends within a value");
    at_ += size;
  }

  uint8_t byte() { return advance(1), at_[-1]; }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint8_t next = byte();
      value |= static_cast<uint64_t>(next & 0x7f) << shift;
      if (next < 0x80) return value;
    }
    throw std::invalid_argument("a number is too long");
  }

  const char *at_, *end_;
  int depth_ = 0;
};

// The ids of parquet.thrift's fields.
constexpr int kSchema = 2, kRowGroups = 4, kKeyValues = 5;  // Of FileMetaData.
constexpr int kChunks = 1, kTotalBytes = 2, kRows = 3;      // Of RowGroup.
constexpr int kMetaData = 3;                                // Of ColumnChunk.
constexpr int kChunkNumbers[] = {5, 6, 7, 9, 11};           // Of ColumnMetaData, as `ChunkSizes` names them.

void read_chunk(Thrift& thrift, std::vector<int64_t>& numbers) {
  const size_t first = numbers.size();
  numbers.resize(first + std::size(kChunkNumbers));
  const auto read_number = [&](int id, int type) {
    const size_t place = std::find(kChunkNumbers, std::end(kChunkNumbers), id) - kChunkNumbers;
    if (place == std::size(kChunkNumbers) || type != Thrift::kI64) return false;
    numbers[first + place] = thrift.integer();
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
