// Gathers wide or variable cells from many Arrow record batches, without first joining the batches.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "columns/batches.h"
#include "columns/panes.h"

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

constexpr int64_t kBits = -1;  // The width of a boolean.
constexpr size_t kCachedBytes = 1 << 21, kBytesAhead = 1024;
constexpr size_t kAhead = 16;  // Picks are scattered, so memory is asked for this many picks early.

// A column of one batch. `cells` holds its values, or offsets into `items`.
struct Source {
  Validity validity, bits;
  const uint8_t *cells = nullptr, *items = nullptr;
};

const uint8_t* buffer_of(const ArrowArray& array, int index, int64_t width) {
  return static_cast<const uint8_t*>(array.buffers[index]) + array.offset * width;
}

// A list has no null items. Its width is that of an item, or of the whole cell if its size is fixed.
class Column {
 public:
  Column(const std::vector<const ArrowArray*>& batches, int64_t index, int64_t width) : width_(width) {
    for (const ArrowArray* batch : batches) {
      if (index < 0 || index >= batch->n_children) throw std::out_of_range("no such column");
      const ArrowArray& column = *batch->children[index];
      Source& source = sources_.emplace_back(Source{Validity::of(column), {}});
      has_nulls_ |= source.validity.bits != nullptr;
      if (column.n_children) {
        place_list(source, column, batch->length);
      } else if (width == kBits) {
        source.bits = {buffer_of(column_of(*batch, index, 1), 1, 0), column.offset};
      } else {
        is_variable_ = width == kVariable;
        source.cells = buffer_of(column_of(*batch, index, width), 1, is_variable_ ? sizeof(int64_t) : width);
        if (is_variable_) source.items = buffer_of(column, 2, 0);
      }
    }
    if (width == kVariable) width_ = 1;
  }

  bool is_variable() const { return is_variable_; }

  void allocate_cells(const nb::callable& allocator, size_t count) {
    const int64_t bytes = width_ == kBits ? (count + 7) / 8 : count * width_;
    out_.allocate(allocator, has_nulls_ ? count : 0, is_variable_ ? (count + 1) * sizeof(int64_t) : bytes);
  }

  // Of variable cells only the offsets are known after this.
  void copy_cells(Picks picks) {
    pack(out_.validity.data, picks, &Source::validity);
    if (width_ == kBits) return pack(out_.cells.data, picks, &Source::bits);
    if (is_variable_) return measure(picks);
    const bool is_aligned = (width_ | reinterpret_cast<uintptr_t>(out_.cells.data)) % panes::kLine == 0;
    if (is_aligned && picks.count * width_ > kCachedBytes) return stream_cells(picks);
    for (size_t i = 0; i < picks.count; ++i) {
      if (i + kAhead < picks.count) __builtin_prefetch(cell(picks, i + kAhead, width_));
      std::memcpy(out_.cells.data + i * width_, cell(picks, i, width_), width_);
    }
  }

  void allocate_items(const nb::callable& allocator, size_t count) {
    items_.allocate(allocator, out_offsets()[count] * width_);
  }

  void copy_items() {
    const int64_t* offsets = out_offsets();
    for (size_t i = 0; i < starts_.size(); ++i) {
      if (i + kAhead < starts_.size()) __builtin_prefetch(starts_[i + kAhead]);
      if (const int64_t length = offsets[i + 1] - offsets[i]) {
        std::memcpy(items_.data + offsets[i] * width_, starts_[i], length * width_);
      }
    }
  }

  nb::list buffers() const {
    nb::list list = out_.buffers();
    if (is_variable_) list.append(items_.owner);
    return list;
  }

 private:
  void place_list(Source& source, const ArrowArray& column, int64_t length) {
    const ArrowArray& items = *column.children[0];
    is_variable_ = column.n_buffers == 2;
    if (width_ <= 0 || column.length < length || items.n_buffers != 2 || items.offset) {
      throw std::invalid_argument("a list does not have the stated layout");
    }
    source.items = buffer_of(items, 1, 0);
    source.cells =
        is_variable_ ? buffer_of(column, 1, sizeof(int64_t)) : source.items + column.offset * width_;
  }

  // While a cell is copied the next is fetched, since the processor cannot foresee where that lies.
  void stream_cells(Picks picks) {
    using Line = panes::Shape<panes::kVector, 1>;
    const size_t width = width_, ahead = 1 + kBytesAhead / width;
    uint8_t* to = out_.cells.data;
    for (size_t i = 0; i < picks.count; ++i, to += width) {
      const uint8_t *from = cell(picks, i, width),
                    *next = cell(picks, std::min(i + ahead, picks.count - 1), width);
      for (size_t at = 0; at < width; at += panes::kLine) {
        __builtin_prefetch(next + at, 0, 2);
        Line::write_burst(to + at, from + at);
      }
    }
    panes::finish_writes();
  }

  void pack(uint8_t* out, Picks picks, Validity Source::* bits) const {
    for (size_t first = 0; out && first < picks.count; first += 8) {
      unsigned byte = 0;
      for (size_t i = first; i < std::min(first + 8, picks.count); ++i) {
        byte |= (sources_[picks.chunks[i]].*bits).at(picks.rows[i]) << (i - first);
      }
      out[first / 8] = byte;
    }
  }

  void measure(Picks picks) {
    int64_t* offsets = out_offsets();
    offsets[0] = 0;
    starts_.resize(picks.count);
    for (size_t i = 0; i < picks.count; ++i) {
      if (i + kAhead < picks.count) __builtin_prefetch(cell(picks, i + kAhead, sizeof(int64_t)));
      const auto* bounds = reinterpret_cast<const int64_t*>(cell(picks, i, sizeof(int64_t)));
      if (bounds[1] < bounds[0]) throw std::invalid_argument("a column's offsets decrease");
      offsets[i + 1] = offsets[i] + bounds[1] - bounds[0];
      starts_[i] = sources_[picks.chunks[i]].items + bounds[0] * width_;
    }
  }

  const uint8_t* cell(Picks picks, size_t i, int64_t width) const {
    return sources_[picks.chunks[i]].cells + picks.rows[i] * width;
  }

  int64_t* out_offsets() const { return reinterpret_cast<int64_t*>(out_.cells.data); }

  int64_t width_;
  std::vector<Source> sources_;
  std::vector<const uint8_t*> starts_;
  bool has_nulls_ = false, is_variable_ = false;
  Gathered out_;
  Allocation items_;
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
    const Unlocked unlocked;
    picks.check(lengths);
    for (Column& column : columns) column.copy_cells(picks);
  }
  if (!variable.empty()) {
    for (Column* column : variable) column->allocate_items(allocator, picks.count);
    const Unlocked unlocked;
    for (Column* column : variable) column->copy_items();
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
