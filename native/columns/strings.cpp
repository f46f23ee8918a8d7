// Makes the Python objects of a column of text or bytes.
#include <cstring>
#include <string_view>

#include "columns/batches.h"

namespace unischema {
namespace {

// Categories repeat, and finding an object again is several times as quick as making and freeing another.
class Recent {
 public:
  struct Slot {
    std::string_view cell;
    PyObject* object = nullptr;  // The column that is being filled owns it.
  };

  explicit Recent(size_t cells) : slots_(cells >= kFewestCells ? kSlots : 0) {}

  // Where the cell's object is or should be noted. Null if looking does not pay.
  Slot* slot_for(std::string_view cell) {
    if (cell.size() > kLongest || slots_.empty()) return nullptr;
    if (looks_ == kSlots && hits_ < kSlots / 8) return nullptr;
    Slot& slot = slots_[std::hash<std::string_view>()(cell) % kSlots];
    if (slot.cell != cell) slot = {cell, nullptr};
    if (looks_ < kSlots) ++looks_, hits_ += slot.object != nullptr;
    return &slot;
  }

 private:
  static constexpr size_t kSlots = 4096, kLongest = 64, kFewestCells = 256;
  std::vector<Slot> slots_;
  size_t looks_ = 0, hits_ = 0;
};

PyObject** places_in(nb::handle objects, int64_t count) {
  Py_buffer view;
  if (PyObject_GetBuffer(objects.ptr(), &view, PyBUF_CONTIG | PyBUF_FORMAT) != 0) throw nb::python_error();
  const bool fits = std::strcmp(view.format, "O") == 0 && view.len == count * view.itemsize;
  auto* places = static_cast<PyObject**>(view.buf);
  PyBuffer_Release(&view);
  if (!fits) throw std::invalid_argument("not an array with an object for each cell");
  return places;
}

// The column has 64-bit offsets. The place of a null is left as it is.
void make_strings(const nb::capsule& capsule, bool is_text, nb::handle out) {
  const auto* column = static_cast<const ArrowArray*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array"));
  if (!column) throw nb::python_error();
  if (!column->release || column->n_buffers != 3) throw std::invalid_argument("not a column of text");
  PyObject** places = places_in(out, column->length);
  const Validity validity = Validity::of(*column);
  const int64_t* offsets = static_cast<const int64_t*>(column->buffers[1]) + column->offset;
  Recent recent(column->length);
  for (int64_t row = 0; row < column->length; ++row) {
    if (!validity.at(row)) continue;
    if (offsets[row + 1] < offsets[row]) throw std::invalid_argument("a column's offsets decrease");
    const std::string_view cell(static_cast<const char*>(column->buffers[2]) + offsets[row],
                                offsets[row + 1] - offsets[row]);
    Recent::Slot* slot = recent.slot_for(cell);
    PyObject* object = slot ? Py_XNewRef(slot->object) : nullptr;
    if (!object) {
      object = is_text ? PyUnicode_DecodeUTF8(cell.data(), cell.size(), nullptr)
                       : PyBytes_FromStringAndSize(cell.data(), cell.size());
      if (!object) throw nb::python_error();
      if (slot) slot->object = object;
    }
    Py_XSETREF(places[row], object);
  }
}

}  // namespace

void bind_strings(nb::module_& module) {
  using namespace nb::literals;
  module.def("make_strings", &make_strings, "column"_a, "is_text"_a, "out"_a);
}

}  // namespace unischema
