// Arrow record batches as native code sees them, and the memory into which it gathers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <utility>
#include <vector>

#include "arrays.h"

namespace unischema {

// The Arrow C data interface, whose layout is frozen by its specification.
struct ArrowArray {
  int64_t length, null_count, offset, n_buffers, n_children;
  const void** buffers;
  ArrowArray** children;
  ArrowArray* dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

// A column's position in its batch, and its cell width in bytes or kVariable.
using Layouts = std::vector<std::pair<int64_t, int64_t>>;
constexpr int64_t kVariable = 0;  // Binary or text, with 64-bit offsets.

inline const ArrowArray& batch_in(const nb::capsule& capsule) {
  const auto* batch = static_cast<const ArrowArray*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array"));
  if (!batch) throw nb::python_error();
  if (!batch->release || batch->offset) throw std::invalid_argument("not a live record batch");
  return *batch;
}

inline const ArrowArray& column_of(const ArrowArray& batch, int64_t index, int64_t width) {
  if (index < 0 || index >= batch.n_children) throw std::out_of_range("no such column");
  const ArrowArray& column = *batch.children[index];
  if (width < 0 || column.n_buffers != (width == kVariable ? 3 : 2) || column.length < batch.length) {
    throw std::invalid_argument("a column does not have the stated layout");
  }
  return column;
}

// Which cells of a column are not null. Without bits, all are.
struct Validity {
  const uint8_t* bits = nullptr;
  int64_t offset = 0;

  static Validity of(const ArrowArray& column) {
    return {column.null_count ? static_cast<const uint8_t*>(column.buffers[0]) : nullptr, column.offset};
  }
  unsigned at(uint64_t row) const { return bits ? bits[(offset + row) / 8] >> (offset + row) % 8 & 1 : 1; }
};

// Memory from a Python allocator, so that batches live in Arrow's pool and NumPy can write to them.
struct Allocation {
  nb::object owner = nb::none();
  uint8_t* data = nullptr;

  void allocate(const nb::callable& allocator, int64_t size) {
    const auto call = [&] { return PyObject_CallFunction(allocator.ptr(), "n", Py_ssize_t(size)); };
    PyObject* const buffer = unless_exiting(call);
    if (!buffer) throw nb::python_error();
    owner = nb::steal(buffer);
    Py_buffer view;
    if (PyObject_GetBuffer(owner.ptr(), &view, PyBUF_WRITABLE) != 0) throw nb::python_error();
    data = static_cast<uint8_t*>(view.buf);
    const bool fits = view.len >= size;
    PyBuffer_Release(&view);
    if (!fits) throw std::length_error("the allocator returned too few bytes");
  }
};

// The validity and cell buffers of a gathered column.
struct Gathered {
  Allocation validity, cells;

  // A column without nulls needs no validity bits.
  void allocate(const nb::callable& allocator, size_t validity_bits, int64_t cell_bytes) {
    if (validity_bits) validity.allocate(allocator, (validity_bits + 7) / 8);
    cells.allocate(allocator, cell_bytes);
  }

  nb::list buffers() const {
    nb::list list;
    list.append(validity.owner);
    list.append(cells.owner);
    return list;
  }
};

}  // namespace unischema
