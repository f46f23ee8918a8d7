// CRC-32 by libdeflate, which uses carry-less multiplication and is several times faster than Arrow's.
#include <libdeflate.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <cstring>
#include <stdexcept>

#include "arrays.h"

namespace unischema {
namespace {

void crc32_ranges(Vector<const uint8_t> data, Vector<const int64_t> starts, Vector<const int64_t> lengths,
                  Vector<uint32_t> out) {
  if (starts.size() != out.size() || lengths.size() != out.size()) {
    throw std::invalid_argument("starts, lengths and out differ in length");
  }
  const Unlocked unlocked;
  const auto size = static_cast<int64_t>(data.size());
  for (size_t i = 0; i < out.size(); ++i) {
    if (starts(i) < 0 || lengths(i) < 0 || starts(i) > size || lengths(i) > size - starts(i)) {
      throw std::out_of_range("a range lies outside the data");
    }
    out(i) = libdeflate_crc32(0, data.data() + starts(i), lengths(i));
  }
}

// Copies the cells end to end, and sums each while it is in the cache.
void join_with_crc32(const std::vector<Vector<const uint8_t>>& cells, Vector<uint8_t> joined,
                     Vector<uint32_t> out) {
  if (cells.size() != out.size()) throw std::invalid_argument("cells and out differ in length");
  const Unlocked unlocked;
  size_t used = 0;
  for (size_t i = 0; i < cells.size(); ++i) {
    const size_t size = cells[i].size();
    if (size > joined.size() - used) throw std::out_of_range("the cells do not fit");
    if (size) std::memcpy(joined.data() + used, cells[i].data(), size);
    out(i) = libdeflate_crc32(0, joined.data() + used, size);
    used += size;
  }
}

}  // namespace

void bind_checksum(nb::module_& module) {
  module.def("join_with_crc32", &join_with_crc32, nb::arg("cells"), nb::arg("joined").noconvert(),
             nb::arg("out").noconvert());
  module.def("crc32_ranges", &crc32_ranges, nb::arg("data"), nb::arg("starts"), nb::arg("lengths"),
             nb::arg("out").noconvert());
}

}  // namespace unischema
