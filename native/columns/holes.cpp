// Places without a value: nulls, and the ends of padded rows.
#include <libdeflate.h>

#include <algorithm>
#include <cstring>

#include "columns/batches.h"

namespace unischema {
namespace {

using Bytes = Vector<const uint8_t>;

// Calls `work` with a zero of the unsigned type that has this width.
template <typename Work>
void with_width(size_t width, Work work) {
  if (width == 1) return work(uint8_t());
  if (width == 2) return work(uint16_t());
  if (width == 4) return work(uint32_t());
  if (width == 8) return work(uint64_t());
  throw std::invalid_argument("the width is not 1, 2, 4 or 8");
}

template <typename T>
T load(const void* bytes, size_t index) {
  T value;
  std::memcpy(&value, static_cast<const uint8_t*>(bytes) + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void store(uint8_t* bytes, size_t index, T value) {
  std::memcpy(bytes + index * sizeof(T), &value, sizeof(T));
}

// The cells of a column, from its present values and a table of validity bits and two checksums.
// None if these do not agree.
nb::object spread_present(Bytes table, Bytes present, size_t rows, size_t width,
                          const nb::callable& allocator) {
  const size_t validity_bytes = rows / 8 + (rows % 8 != 0);
  if (table.size() != validity_bytes + 2 * sizeof(uint32_t)) return nb::none();
  Allocation out;
  out.allocate(allocator, rows * width);
  bool agrees = false;
  with_width(width, [&](auto zero) {
    using T = decltype(zero);
    const Unlocked unlocked(rows);
    const uint8_t *bits = table.data(), *values = present.data(), *sums = bits + validity_bytes;
    if (libdeflate_crc32(0, bits, validity_bytes) != load<uint32_t>(sums, 0)) return;
    if (libdeflate_crc32(0, values, present.size()) != load<uint32_t>(sums, 1)) return;
    uint8_t* cells = out.data;
    const size_t count = present.size() / sizeof(T);
    size_t row = 0, used = 0;
    for (; row + 8 <= rows && used + 8 <= count; row += 8) {
      const unsigned byte = bits[row / 8];
      for (unsigned bit = 0; bit < 8; ++bit) {  // A null gets the next value, which needs no branch.
        store(cells, row + bit, load<T>(values, used));
        used += byte >> bit & 1;
      }
    }
    for (; row < rows; ++row) {
      store(cells, row, used < count ? load<T>(values, used) : zero);
      used += bits[row / 8] >> row % 8 & 1;
    }
    agrees = used * sizeof(T) == present.size();
  });
  return agrees ? out.owner : nb::none();
}

// `out` gets `values`, but `filler` wherever there is a hole.
void fill_holes(Bytes values, Vector<const bool> holes, Bytes filler, Vector<uint8_t> out) {
  const size_t count = holes.size();
  if (values.size() != count * filler.size() || out.size() != values.size()) {
    throw std::invalid_argument("values, holes and out differ in length");
  }
  with_width(filler.size(), [&](auto zero) {
    using T = decltype(zero);
    const Unlocked unlocked(count);
    const T fill = load<T>(filler.data(), 0);
    const uint8_t *from = values.data(), *is_hole = reinterpret_cast<const uint8_t*>(holes.data());
    uint8_t* to = out.data();
    for (size_t i = 0, end = count; i < end; ++i) {
      const T mask = -T(is_hole[i] != 0);
      store<T>(to, i, (load<T>(from, i) & ~mask) | (fill & mask));
    }
  });
}

struct Cell : Py_buffer {
  Cell() : Py_buffer() {}
  Cell(const Cell&) = delete;
  ~Cell() { PyBuffer_Release(this); }
};

// Each row of `out` gets a cell and then `filler`. False if a cell is no contiguous vector that fits.
bool pad_rows(const nb::list& cells, Bytes filler, Vector<uint8_t> out) {
  std::vector<Cell> views(cells.size());
  const size_t row_bytes = out.size() / std::max<size_t>(views.size(), 1);
  for (size_t row = 0; row < views.size(); ++row) {
    if (PyObject_GetBuffer(nb::object(cells[row]).ptr(), &views[row], PyBUF_ND) != 0) {
      PyErr_Clear();
      return false;
    }
    if (views[row].ndim != 1 || size_t(views[row].len) > row_bytes) return false;
  }
  with_width(filler.size(), [&](auto zero) {
    using T = decltype(zero);
    const Unlocked unlocked(out.size() / 64);
    const T fill = load<T>(filler.data(), 0);
    uint8_t* row = out.data();
    for (const Cell& cell : views) {
      if (cell.len) std::memcpy(row, cell.buf, cell.len);
      for (size_t i = cell.len / sizeof(T), end = row_bytes / sizeof(T); i < end; ++i) store(row, i, fill);
      row += row_bytes;
    }
  });
  return true;
}

}  // namespace

void bind_holes(nb::module_& module) {
  using namespace nb::literals;
  module.def("spread_present", &spread_present, "table"_a, "present"_a, "rows"_a, "width"_a, "allocator"_a);
  module.def("fill_holes", &fill_holes, "values"_a, "holes"_a, "filler"_a, "out"_a.noconvert());
  module.def("pad_rows", &pad_rows, "cells"_a, "filler"_a, "out"_a.noconvert());
}

}  // namespace unischema
