// Gathers rows from many Arrow record batches into one, without first joining the batches.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <utility>
#include <vector>

#include "arrays.h"

namespace unischema {
namespace {

// The Arrow C data interface, whose layout is frozen by its specification.
struct ArrowArray {
  int64_t length, null_count, offset, n_buffers, n_children;
  const void** buffers;
  ArrowArray** children;
  ArrowArray* dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

// A column's layout is its cell width in bytes, or this for binary and text with 64-bit offsets.
constexpr int64_t kVariable = 0;

// Memory from a Python allocator, so that batches live in Arrow's pool and NumPy can write to them.
struct Allocation {
  nb::object owner = nb::none();
  uint8_t* data = nullptr;

  void allocate(const nb::callable& allocator, int64_t size) {
    owner = allocator(size);
    Py_buffer view;
    if (PyObject_GetBuffer(owner.ptr(), &view, PyBUF_WRITABLE) != 0) throw nb::python_error();
    data = static_cast<uint8_t*>(view.buf);
    const bool fits = view.len >= size;
    PyBuffer_Release(&view);
    if (!fits) throw std::length_error("the allocator returned too few bytes");
  }
};

struct Picks {
  const int32_t* chunks;
  const int64_t* rows;
  size_t count;
};

template <size_t Width>
void copy_cells(const uint8_t* const* sources, size_t source_count, Picks picks, uint8_t* __restrict out) {
  if (source_count == 1) {
    const uint8_t* source = sources[0];
#pragma GCC unroll 4
    for (size_t i = 0; i < picks.count; ++i)
      std::memcpy(out + i * Width, source + picks.rows[i] * Width, Width);
    return;
  }
#pragma GCC unroll 4
  for (size_t i = 0; i < picks.count; ++i) {
    std::memcpy(out + i * Width, sources[picks.chunks[i]] + picks.rows[i] * Width, Width);
  }
}

class Column {
 public:
  Column(const std::vector<const ArrowArray*>& batches, int64_t index, int64_t layout) : layout_(layout) {
    if (layout < 0) throw std::invalid_argument("bad layout");
    for (const ArrowArray* batch : batches) {
      if (index < 0 || index >= batch->n_children) throw std::out_of_range("no such column");
      const ArrowArray* chunk = batch->children[index];
      if (chunk->n_buffers != (is_fixed() ? 2 : 3) || batch->offset != 0 || chunk->length < batch->length) {
        throw std::invalid_argument("a column does not have the stated layout");
      }
      has_nulls_ |= chunk->null_count != 0 && chunk->buffers[0] != nullptr;
      chunks_.push_back(chunk);
    }
  }

  bool is_fixed() const { return layout_ != kVariable; }

  void allocate_cells(const nb::callable& allocator, int64_t count) {
    if (has_nulls_) validity_.allocate(allocator, (count + 7) / 8);
    cells_.allocate(allocator, is_fixed() ? count * layout_ : (count + 1) * sizeof(int64_t));
  }

  // Fixed cells are copied whole. Of the others only the offsets are known after this pass.
  void copy(Picks picks, const std::vector<std::pair<int64_t, int64_t>>& spans) {
    if (has_nulls_) copy_validity(picks);
    if (is_fixed()) return copy_fixed(picks, spans);
    auto* offsets = reinterpret_cast<int64_t*>(cells_.data);
    offsets[0] = 0;
    for (size_t i = 0; i < picks.count; ++i) {
      const ArrowArray* chunk = chunks_[picks.chunks[i]];
      const int64_t length = offset_at(chunk, picks.rows[i] + 1) - offset_at(chunk, picks.rows[i]);
      if (length < 0) throw std::invalid_argument("a column's offsets decrease");
      offsets[i + 1] = offsets[i] + length;
    }
  }

  void allocate_bytes(const nb::callable& allocator, int64_t count) {
    bytes_.allocate(allocator, reinterpret_cast<const int64_t*>(cells_.data)[count]);
  }

  void copy_bytes(Picks picks) {
    const auto* offsets = reinterpret_cast<const int64_t*>(cells_.data);
    for (size_t i = 0; i < picks.count; ++i) {
      const ArrowArray* chunk = chunks_[picks.chunks[i]];
      if (const int64_t length = offsets[i + 1] - offsets[i]) {
        const auto* source = static_cast<const uint8_t*>(chunk->buffers[2]);
        std::memcpy(bytes_.data + offsets[i], source + offset_at(chunk, picks.rows[i]), length);
      }
    }
  }

  nb::list buffers() const {
    nb::list list;
    list.append(validity_.owner);
    list.append(cells_.owner);
    if (!is_fixed()) list.append(bytes_.owner);
    return list;
  }

 private:
  static int64_t offset_at(const ArrowArray* chunk, int64_t row) {
    return static_cast<const int64_t*>(chunk->buffers[1])[chunk->offset + row];
  }

  void copy_validity(Picks picks) {
    for (size_t first = 0; first < picks.count; first += 8) {
      unsigned byte = 0;
      for (size_t i = first; i < std::min(first + 8, picks.count); ++i) {
        const ArrowArray* chunk = chunks_[picks.chunks[i]];
        const auto* bits = static_cast<const uint8_t*>(chunk->buffers[0]);
        const uint64_t row = chunk->offset + picks.rows[i];
        byte |= (bits ? (bits[row / 8] >> row % 8) & 1 : 1) << (i - first);
      }
      validity_.data[first / 8] = byte;
    }
  }

  void copy_fixed(Picks picks, const std::vector<std::pair<int64_t, int64_t>>& spans) {
    std::vector<const uint8_t*> sources;
    for (const ArrowArray* chunk : chunks_) {
      sources.push_back(static_cast<const uint8_t*>(chunk->buffers[1]) + chunk->offset * layout_);
    }
    // The processor cannot foresee dozens of interleaved streams, nor a random walk. Where most of a
    // stretch is picked, fetch it in order first.
    for (size_t c = 0; c < spans.size() && layout_ <= 16; ++c) {
      for (int64_t at = spans[c].first * layout_; at < spans[c].second * layout_; at += 64) {
        __builtin_prefetch(sources[c] + at, 0, 2);
      }
    }
    uint8_t* out = cells_.data;
    switch (layout_) {
      case 1:
        return copy_cells<1>(sources.data(), sources.size(), picks, out);
      case 2:
        return copy_cells<2>(sources.data(), sources.size(), picks, out);
      case 4:
        return copy_cells<4>(sources.data(), sources.size(), picks, out);
      case 8:
        return copy_cells<8>(sources.data(), sources.size(), picks, out);
      case 16:
        return copy_cells<16>(sources.data(), sources.size(), picks, out);
      default:
        for (size_t i = 0; i < picks.count; ++i) {
          std::memcpy(out + i * layout_, sources[picks.chunks[i]] + picks.rows[i] * layout_, layout_);
        }
    }
  }

  int64_t layout_;
  bool has_nulls_ = false;
  std::vector<const ArrowArray*> chunks_;
  Allocation validity_, cells_, bytes_;
};

// Checks every pick, and returns for each batch the stretch of rows worth prefetching.
std::vector<std::pair<int64_t, int64_t>> dense_spans(const std::vector<const ArrowArray*>& batches,
                                                     Picks picks) {
  std::vector<std::pair<int64_t, int64_t>> spans(batches.size(), {INT64_MAX, 0});
  std::vector<int64_t> picked(batches.size());
  for (size_t i = 0; i < picks.count; ++i) {
    const size_t chunk = picks.chunks[i];
    const int64_t row = picks.rows[i];
    if (chunk >= batches.size() || row < 0 || row >= batches[chunk]->length) {
      throw std::out_of_range("a picked row lies outside the batches");
    }
    spans[chunk] = {std::min(spans[chunk].first, row), std::max(spans[chunk].second, row + 1)};
    ++picked[chunk];
  }
  for (size_t c = 0; c < spans.size(); ++c) {
    if (picked[c] == 0 || spans[c].second - spans[c].first > 4 * picked[c]) spans[c] = {0, 0};
  }
  return spans;
}

nb::list gather(const std::vector<nb::capsule>& capsules,
                const std::vector<std::pair<int64_t, int64_t>>& layouts, Vector<const int32_t> chunks,
                Vector<const int64_t> rows, const nb::callable& allocator) {
  if (chunks.size() != rows.size()) throw std::invalid_argument("chunks and rows differ in length");
  const Picks picks{chunks.data(), rows.data(), rows.size()};
  std::vector<const ArrowArray*> batches;
  for (const nb::capsule& capsule : capsules) {
    const auto* batch = static_cast<const ArrowArray*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array"));
    if (!batch) throw nb::python_error();
    if (!batch->release) throw std::invalid_argument("a batch was already released");
    batches.push_back(batch);
  }
  std::vector<Column> columns;
  std::vector<Column*> variable;
  columns.reserve(layouts.size());
  for (const auto& [index, layout] : layouts) {
    Column& column = columns.emplace_back(batches, index, layout);
    column.allocate_cells(allocator, picks.count);
    if (!column.is_fixed()) variable.push_back(&column);
  }
  {
    nb::gil_scoped_release unlocked;
    const auto spans = dense_spans(batches, picks);
    for (Column& column : columns) column.copy(picks, spans);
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

void bind_gather(nb::module_& module) {
  using namespace nb::literals;
  module.def("gather", &gather, "batches"_a, "layouts"_a, "chunks"_a, "rows"_a, "allocator"_a);
}

}  // namespace unischema
