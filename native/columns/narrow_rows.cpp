// The narrow columns of a shuffle window. Each part is permuted a pane at a time, which fits the cache, and
// the parts' merge then reads every part in order.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "columns/batches.h"
#include "columns/null_bytes.h"
#include "columns/panes.h"

namespace unischema {
namespace {

using panes::kLine;
constexpr size_t kBytesAhead = 256;

struct Pane {
  size_t first, count, width;
  size_t offset;  // The bytes that the panes before it take of a row.
};

struct Part {
  Allocation memory;
  size_t rows = 0;
  std::vector<bool> has_nulls;              // For each column.
  std::vector<std::vector<uint8_t>> nulls;  // For each eight columns that have any, a byte a row.

  size_t stride() const { return (rows + kLine - 1) / kLine * kLine; }  // Keeps every pane aligned.
  uint8_t* cells(const Pane& pane) const { return memory.data + pane.offset * stride(); }
};

// Some rows of a part, as they arrive.
struct Arrival {
  size_t rows;
  std::vector<const uint8_t*> columns;
  std::vector<Validity> validities;
};

void check_aligned(const Allocation& memory) {
  if (reinterpret_cast<uintptr_t>(memory.data) % panes::kVector) {
    throw std::invalid_argument("the allocator returned unaligned memory");
  }
}

// Threads may put different parts at once, and then take at once.
class NarrowRows {
 public:
  NarrowRows(Layouts layouts, size_t parts) : layouts_(std::move(layouts)), parts_(parts) {
    for (size_t first = 0; first < layouts_.size(); first += panes_.back().count) {
      const size_t width = layouts_[first].second;
      if (width != 1 && width != 2 && width != 4 && width != 8)
        throw std::invalid_argument("not a narrow column");
      const size_t full = width >= 4 ? panes::kVector / width : 1;
      const auto differs = [&](const auto& layout) { return layout.second != layouts_[first].second; };
      const size_t alike =
          std::find_if(layouts_.begin() + first, layouts_.end(), differs) - layouts_.begin() - first;
      panes_.push_back({first, alike >= full ? full : 1, width, row_bytes_});
      row_bytes_ += panes_.back().count * width;
    }
  }

  // Row i of the batches, laid end to end, becomes row `places[i]` of the part. Its memory is taken only now,
  // so that it can be that of a window which has just ended.
  void put(size_t index, const std::vector<nb::capsule>& batches, Vector<const int64_t> places,
           const nb::callable& allocator) {
    if (parts_.at(index).memory.data) throw std::invalid_argument("the part was put before");
    Part part;
    std::vector<Arrival> arrivals;
    for (const nb::capsule& batch : batches)
      part.rows += arrivals.emplace_back(arrival(batch_in(batch))).rows;
    if (part.rows != places.size() || part.rows > INT32_MAX)
      throw std::invalid_argument("a row has no place");
    Allocation scratch;
    scratch.allocate(allocator, part.rows * (panes::kVector + sizeof(uint32_t)));
    part.memory.allocate(allocator, part.stride() * row_bytes_);
    check_aligned(scratch);
    check_aligned(part.memory);
    {
      const Unlocked unlocked(part.rows * (layouts_.size() + 1));
      auto* sources = reinterpret_cast<uint32_t*>(scratch.data + part.rows * panes::kVector);
      invert(places.data(), part.rows, sources);
      for (const Pane& pane : panes_) permute(pane, arrivals, sources, scratch.data, part);
      permute_nulls(arrivals, sources, scratch.data, part);
    }
    parts_[index] = std::move(part);
  }

  // For each column, the validity and the cells of row `rows[i]` of part `parts[i]`.
  nb::list take(Vector<const int32_t> given_parts, Vector<const int32_t> given_rows,
                const nb::callable& allocator) const {
    const size_t count = given_rows.size();
    if (given_parts.size() != count) throw std::invalid_argument("parts and rows differ in length");
    const int32_t *parts = given_parts.data(), *rows = given_rows.data();
    std::vector<Gathered> outs(layouts_.size());
    std::vector<uint8_t*> columns;
    for (size_t c = 0; c < outs.size(); ++c) {
      const auto has_nulls = [c](const Part& part) { return part.rows && part.has_nulls[c]; };
      const size_t bits = std::any_of(parts_.begin(), parts_.end(), has_nulls) ? count : 0;
      outs[c].allocate(allocator, bits, count * layouts_[c].second);
      check_aligned(outs[c].cells);
      columns.push_back(outs[c].cells.data);
    }
    {
      const Unlocked unlocked(count * (layouts_.size() + 1));
      for (size_t i = 0; i < count; ++i) {
        if (size_t(parts[i]) >= parts_.size() || size_t(rows[i]) >= parts_[parts[i]].rows) {
          throw std::out_of_range("a picked row lies outside the window");
        }
      }
      for (const Pane& pane : panes_) merge(pane, parts, rows, count, &columns[pane.first]);
      merge_nulls(parts, rows, count, outs);
    }
    nb::list buffers;
    for (const Gathered& out : outs) buffers.append(out.buffers());
    return buffers;
  }

 private:
  Arrival arrival(const ArrowArray& batch) const {
    Arrival found{static_cast<size_t>(batch.length), {}, {}};
    for (const auto& [index, width] : layouts_) {
      const ArrowArray& column = column_of(batch, index, width);
      found.columns.push_back(static_cast<const uint8_t*>(column.buffers[1]) + column.offset * width);
      found.validities.push_back(Validity::of(column));
    }
    return found;
  }

  static void invert(const int64_t* places, size_t count, uint32_t* sources) {
    std::fill_n(sources, count, UINT32_MAX);
    for (size_t i = 0; i < count; ++i) {
      if (size_t(places[i]) >= count || sources[places[i]] != UINT32_MAX) {
        throw std::out_of_range("the places are no permutation");
      }
      sources[places[i]] = i;
    }
  }

  static void permute(const Pane& pane, const std::vector<Arrival>& arrivals, const uint32_t* sources,
                      uint8_t* scratch, const Part& part) {
    panes::with_shape(pane.width, pane.count, [&](auto shape) {
      constexpr size_t kCell = decltype(shape)::kCell;
      uint8_t *next = scratch, *cells = part.cells(pane);
      for (const Arrival& each : arrivals) {
        shape.interleave(&each.columns[pane.first], each.rows, next);
        next += each.rows * kCell;
      }
      const auto cell = [scratch, sources](size_t i) { return scratch + size_t{sources[i]} * kCell; };
      panes::Shape<kCell, 1>::gather(cell, part.rows, &cells);
    });
  }

  void permute_nulls(const std::vector<Arrival>& arrivals, const uint32_t* sources, uint8_t* scratch,
                     Part& part) const {
    part.has_nulls.resize(layouts_.size());
    for (size_t first = 0; first < layouts_.size(); first += null_bytes::kColumns) {
      std::vector<uint8_t>& nulls = part.nulls.emplace_back();
      size_t row = 0;
      for (const Arrival& each : arrivals) {
        for (size_t c = first; c < std::min(first + null_bytes::kColumns, layouts_.size()); ++c) {
          if (!each.validities[c].bits) continue;
          if (nulls.empty()) std::fill_n(scratch, part.rows, 0);
          nulls.resize(part.rows);
          part.has_nulls[c] = true;
          null_bytes::mark(each.validities[c], each.rows, c - first, scratch + row);
        }
        row += each.rows;
      }
      std::transform(sources, sources + nulls.size(), nulls.data(), [&](uint32_t i) { return scratch[i]; });
    }
  }

  void merge_nulls(const int32_t* parts, const int32_t* rows, size_t count,
                   std::vector<Gathered>& outs) const {
    std::vector<uint8_t> merged;
    std::vector<const uint8_t*> starts(parts_.size());
    size_t merged_group = SIZE_MAX;
    for (size_t c = 0; c < outs.size(); ++c) {
      if (!outs[c].validity.data) continue;
      if (const size_t group = c / null_bytes::kColumns; group != merged_group) {
        merged_group = group;
        merged.resize(count + 7);
        std::transform(parts_.begin(), parts_.end(), starts.begin(), [&](const Part& part) {
          return part.rows && !part.nulls[group].empty() ? part.nulls[group].data() : nullptr;
        });
        std::transform(
            parts, parts + count, rows, merged.data(),
            [from = starts.data()](int32_t part, int32_t row) { return from[part] ? from[part][row] : 0; });
      }
      null_bytes::unmark(merged.data(), count, c % null_bytes::kColumns, outs[c].validity.data);
    }
  }

  void merge(const Pane& pane, const int32_t* parts, const int32_t* rows, size_t count,
             uint8_t* const* columns) const {
    std::vector<const uint8_t*> starts;
    for (const Part& part : parts_) starts.push_back(part.cells(pane));
    panes::with_shape(pane.width, pane.count, [&](auto shape) {
      const auto cell = [starts = starts.data(), parts, rows](size_t i) {
        const uint8_t* found = starts[parts[i]] + size_t(rows[i]) * decltype(shape)::kCell;
        __builtin_prefetch(found + kBytesAhead);  // The processor does not foresee dozens of streams.
        return found;
      };
      shape.gather(cell, count, columns);
    });
  }

  Layouts layouts_;
  std::vector<Part> parts_;
  std::vector<Pane> panes_;
  size_t row_bytes_ = 0;
};

}  // namespace

void bind_narrow_rows(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<NarrowRows>(module, "NarrowRows")
      .def(nb::init<Layouts, size_t>(), "layouts"_a, "parts"_a)
      .def("put", &NarrowRows::put, "part"_a, "batches"_a, "places"_a, "allocator"_a)
      .def("take", &NarrowRows::take, "parts"_a, "rows"_a, "allocator"_a);
}

}  // namespace unischema
