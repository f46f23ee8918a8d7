// Tells what the pages of a Parquet column chunk will decode to, before pyarrow takes the memory.
#include <algorithm>
#include <cstring>

#include "arrays.h"
#include "parquet/thrift.h"

namespace unischema {
namespace {

// The ids of parquet.thrift's fields.
constexpr int kType = 1, kSize = 2, kStored = 3, kData = 5, kDictionary = 7, kDataV2 = 8;  // Of PageHeader.
// Of the headers inside it. The first kind has the encodings of both levels, and the second their sizes.
constexpr int kValues = 1, kEncoding = 2, kEncodingV2 = 4, kLevels = 3, kLevelsV2 = 5;
// Which of those headers each PageType has.
constexpr int kHeaderOfType[] = {kData, 0, kDictionary, kDataV2};

struct Header {
  int32_t numbers[kStored + 1] = {};
  int32_t inner[kDataV2 + 1][kLevelsV2 + 2] = {};
};

Header read_header(Thrift& thrift) {
  Header header;
  const auto read_into = [&](auto& numbers, int id, int type) {
    if (type != Thrift::kI32 || static_cast<size_t>(id) >= std::size(numbers)) return false;
    numbers[id] = static_cast<int32_t>(thrift.integer());
    return true;
  };
  thrift.each_field([&](int id, int type) {
    if (type != Thrift::kStruct || id < kData || id > kDataV2) return read_into(header.numbers, id, type);
    thrift.each_field([&](int part, int kind) { return read_into(header.inner[id], part, kind); });
    return true;
  });
  return header;
}

constexpr int kPlainDictionary = 2, kRle = 3, kDeltaByteArray = 7, kRleDictionary = 8;  // Of Encoding.
constexpr int64_t kBlockBytes = 1 << 12, kLongestHeader = 1 << 24;

// `Pages`, of those from `start` to `stop` in a file that `read(length, start)` gives the bytes of. It stops
// at a header that makes no sense, and leaves it to pyarrow to say so. `on_prefixed` is told of each page of
// prefixes.
nb::tuple survey_pages(nb::callable read, int64_t start, int64_t stop, nb::object on_prefixed) {
  int64_t size = 0, values = 0, coded = 0, prefixed = 0, longest_prefixed = 0;
  int64_t entries = 0, dictionary_size = 0, dictionary_start = 0, dictionary_stop = 0;
  nb::bytes block("", 0);
  int64_t block_start = start, wanted = 0;
  while (0 <= start && start < stop) {
    const size_t at = std::min<size_t>(start - block_start, block.size());
    Thrift thrift(block.c_str() + at, block.size() - at);
    std::optional<Header> header;
    try {
      if (at < block.size()) header = read_header(thrift);
    } catch (const std::invalid_argument&) {
    }
    if (!header) {
      if (start == block_start && wanted == kLongestHeader) break;
      wanted = start == block_start && wanted ? kLongestHeader : kBlockBytes;
      block = nb::cast<nb::bytes>(read(std::min(wanted, stop - start), block_start = start));
      continue;
    }
    const auto type = static_cast<uint32_t>(header->numbers[kType]);
    const int id = type < std::size(kHeaderOfType) ? kHeaderOfType[type] : 0;
    const int64_t unpacked = header->numbers[kSize], stored = header->numbers[kStored];
    const int64_t count = header->inner[id][kValues];
    const int encoding = header->inner[id][id == kDataV2 ? kEncodingV2 : kEncoding];
    const int64_t body = block_start + (thrift.position() - block.c_str());
    if (std::min({unpacked, stored, count}) < 0 || __builtin_add_overflow(body, stored, &start)) break;
    size += std::max(unpacked, stored);
    if (id != kDictionary) {
      values += count;
      if (encoding == kPlainDictionary || encoding == kRleDictionary) coded += count;
      if (encoding != kDeltaByteArray) continue;
      prefixed += count, longest_prefixed = std::max(longest_prefixed, unpacked);
      if (on_prefixed.is_none()) continue;
      const int32_t* levels = header->inner[id] + (id == kDataV2 ? kLevelsV2 : kLevels);
      const int64_t apart = id == kDataV2 ? int64_t{levels[0]} + levels[1] : 0;
      const bool has_runs = id == kData && levels[0] == kRle && levels[1] == kRle;
      on_prefixed(body, stored, unpacked, count, apart, has_runs);
    } else if (!dictionary_stop) {  // pyarrow refuses a second.
      entries = count, dictionary_size = unpacked, dictionary_start = body, dictionary_stop = start;
    }
  }
  return nb::make_tuple(size, values, coded, prefixed, longest_prefixed, entries, dictionary_size,
                        dictionary_start, dictionary_stop);
}

// Of strings that each follow their length, as in a dictionary page.
size_t longest_entry(Vector<const uint8_t> page) {
  const Unlocked unlocked(page.size());
  size_t longest = 0;
  uint32_t length;
  for (size_t at = 0; at + sizeof(length) <= page.size(); at += sizeof(length) + length) {
    std::memcpy(&length, page.data() + at, sizeof(length));
    longest = std::max<size_t>(longest, length);
  }
  return std::min(longest, page.size());
}

// Of the first `count` lengths in the encoding DELTA_BINARY_PACKED, with which a page of prefixes begins.
uint32_t longest_prefix(Vector<const uint8_t> page, uint64_t count) {
  const Unlocked unlocked(count);
  Thrift bytes(reinterpret_cast<const char*>(page.data()), page.size());
  const uint64_t block = bytes.varint(), parts = bytes.varint();
  count = std::min(count, bytes.varint());
  if (!parts || parts > block || block > UINT32_MAX) throw std::invalid_argument("its blocks are empty");
  uint32_t length = bytes.integer(), longest = length;
  for (uint64_t done = 1; done < count;) {
    const uint32_t least = bytes.integer();
    const char* widths = bytes.position();
    bytes.advance(parts);
    for (uint64_t part = 0; part < parts && done < count; ++part) {
      const uint64_t width = uint8_t(widths[part]), values = std::min(block / parts, count - done);
      const char* bits = bytes.position();
      bytes.advance((values * width + 7) / 8);
      for (uint64_t bit = 0, last = done + values; done < last; ++done) {
        uint32_t delta = 0;
        for (uint64_t own = 0; own < width; ++own, ++bit)
          delta |= (bits[bit / 8] >> bit % 8 & 1u) << own % 32;
        longest = std::max(longest, length += least + delta);
      }
    }
  }
  return longest;
}

}  // namespace

void bind_pages(nb::module_& module) {
  module.def("survey_pages", &survey_pages, nb::arg("read"), nb::arg("start"), nb::arg("stop"),
             nb::arg("on_prefixed") = nb::none());
  module.def("longest_prefix", &longest_prefix, nb::arg("page"), nb::arg("count"));
  module.def("longest_entry", &longest_entry, nb::arg("page"));
}

}  // namespace unischema
