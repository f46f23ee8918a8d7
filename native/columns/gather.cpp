// Gathers wide or variable cells from many Arrow record batches, without first joining the batches.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "columns/batches.h"

namespace unischema {
namespace {

// Row rows[i] of chunk chunks[i], for each i.
struct Picks {
  const int32_t* chunks;
  const int64_t* rows;
  size_t count;

  Picks(const Vector<const int32_t>& chunk_array, const Vector<const int64_t>& row_array)
      : chunks(chunk_array.data()), rows(row_array.data()), count(row_array.size()) {
    if (chunk_array.size() != count) throw std::invalid_argument("chunks and rows differ in length");
  }

  void check(const std::vector<int64_t>& lengths) const {
    for (size_t i = 0; i < count; ++i) {
      if (static_cast<size_t>(chunks[i]) >= lengths.size() || rows[i] < 0 || rows[i] >= lengths[chunks[i]]) {
        throw std::out_of_range("a picked row lies outside the batches");
      }
    }
  }
};

class Column {
 public:
  Column(const std::vector<const ArrowArray*>& batches, int64_t index, int64_t width) : width_(width) {
    for (const ArrowArray* batch : batches) {
      chunks_.push_back(&column_of(*batch, index, width));
      validities_.push_back(Validity::of(*chunks_.back()));
      has_nulls_ |= validities_.back().bits != nullptr;
    }
  }

  bool is_variable() const { return width_ == kVariable; }

  void allocate_cells(const nb::callable& allocator, size_t count) {
    out_.allocate(allocator, has_nulls_ ? count : 0,
                  is_variable() ? (count + 1) * sizeof(int64_t) : count * width_);
  }

  // Of variable cells only the offsets are known after this.
  void copy_cells(Picks picks) {
    out_.fill_validity(picks.count, [&](size_t i) { return validities_[picks.chunks[i]].at(picks.rows[i]); });
    if (!is_variable()) {
      for (size_t i = 0; i < picks.count; ++i) {
        std::memcpy(out_.cells.data + i * width_, cell(picks, i, width_), width_);
      }
      return;
    }
    int64_t* offsets = out_offsets();
    offsets[0] = 0;
    for (size_t i = 0; i < picks.count; ++i) {
      const int64_t* bounds = source_offsets(picks, i);
      if (bounds[1] < bounds[0]) throw std::invalid_argument("a column's offsets decrease");
      offsets[i + 1] = offsets[i] + bounds[1] - bounds[0];
    }
  }

  void allocate_bytes(const nb::callable& allocator, size_t count) {
    bytes_.allocate(allocator, out_offsets()[count]);
  }

  void copy_bytes(Picks picks) {
    const int64_t* offsets = out_offsets();
    for (size_t i = 0; i < picks.count; ++i) {
      if (const int64_t length = offsets[i + 1] - offsets[i]) {
        const auto* source = static_cast<const uint8_t*>(chunks_[picks.chunks[i]]->buffers[2]);
        std::memcpy(bytes_.data + offsets[i], source + *source_offsets(picks, i), length);
      }
    }
  }

  nb::list buffers() const {
    nb::list list = out_.buffers();
    if (is_variable()) list.append(bytes_.owner);
    return list;
  }

 private:
  const uint8_t* cell(Picks picks, size_t i, int64_t width) const {
    const ArrowArray& chunk = *chunks_[picks.chunks[i]];
    return static_cast<const uint8_t*>(chunk.buffers[1]) + (chunk.offset + picks.rows[i]) * width;
  }

  const int64_t* source_offsets(Picks picks, size_t i) const {
    return reinterpret_cast<const int64_t*>(cell(picks, i, sizeof(int64_t)));
  }

  int64_t* out_offsets() const { return reinterpret_cast<int64_t*>(out_.cells.data); }

  int64_t width_;
  std::vector<const ArrowArray*> chunks_;
  std::vector<Validity> validities_;
  bool has_nulls_ = false;
  Gathered out_;
  Allocation bytes_;
};

nb::list gather(const std::vector<nb::capsule>& capsules, const Layouts& layouts,
                Vector<const int32_t> chunks, Vector<const int64_t> rows, const nb::callable& allocator) {
  const Picks picks(chunks, rows);
  std::vector<const ArrowArray*> batches;
  std::vector<int64_t> lengths;
  for (const nb::capsule& capsule : capsules) {
    batches.push_back(&batch_in(capsule));
    lengths.push_back(batches.back()->length);
  }
  std::vector<Column> columns;
  std::vector<Column*> variable;
  columns.reserve(layouts.size());
  for (const auto& [index, width] : layouts) {
    Column& column = columns.emplace_back(batches, index, width);
    column.allocate_cells(allocator, picks.count);
    if (column.is_variable()) variable.push_back(&column);
  }
  {
    nb::gil_scoped_release unlocked;
    picks.check(lengths);
    for (Column& column : columns) column.copy_cells(picks);
  }
  if (!variable.empty()) {
    for (Column* column : variable) column->allocate_bytes(allocator, picks.count);
    nb::gil_scoped_release unlocked;
    for (Column* column : variable) column->copy_bytes(picks);
  }
  nb::list buffers;
  for (const Column& column : columns) buffers.append(column.buffers());
  return buffers;
}

}  // namespace

void bind_narrow_rows(nb::module_& module);

void bind_gather(nb::module_& module) {
  using namespace nb::literals;
  module.def("gather", &gather, "batches"_a, "layouts"_a, "chunks"_a, "rows"_a, "allocator"_a);
  bind_narrow_rows(module);
}

}  // namespace unischema
