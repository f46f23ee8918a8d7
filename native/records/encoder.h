// Writes Arrow buffers as records.
#pragma once

#include "records/slots.h"

namespace unischema::records {

// One row's value of a feature.
struct Cell {
  const Slot& slot;
  const char* values;  // The column's.
  const int64_t* starts;
  const int64_t* positions;
  size_t first, count;  // Of its items.

  Bytes raw() const { return {values + first * slot.width, count * slot.width}; }
  Bytes string(size_t index) const {
    index += first;
    return slot.width ? Bytes(values + index * slot.width, slot.width)
                      : Bytes(values + starts[index], starts[index + 1] - starts[index]);
  }
};

// A column to write: the native side of `formats.records.slots.Cells`.
class Source {
 public:
  // Checks that every row's items lie within the buffers.
  Source(nb::handle slot, nb::handle cells, size_t rows);

  bool has(size_t row) const { return !present_.is_valid() || present_(row); }
  Cell cell(size_t row) const;
  size_t bytes() const { return values_.size() + (positions_.is_valid() ? 4 * positions_.size() : 0); }

  const Slot slot;

 private:
  Vector<const bool> present_;
  Vector<const int64_t> offsets_, starts_, positions_;
  Vector<const uint8_t> values_;
};

// `sources` are in the order of their sections. `schema`, unless empty, is added as a field of its own.
void encode_record(Dialect dialect, const std::vector<Source>& sources, size_t row, Bytes schema,
                   Buffer& out);

}  // namespace unischema::records
