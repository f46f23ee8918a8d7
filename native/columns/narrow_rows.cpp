// The narrow columns of a shuffle window. Neighbouring columns are interleaved into sixteen-byte cells, so
// that one random move carries up to four values. Each part is scattered into its own stretch, which fits the
// cache, and the parts' merge then reads every stretch in order.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "columns/batches.h"

namespace unischema {
namespace {

constexpr size_t kVector = 16, kBytesAhead = 256;

// Every x86-64 and Arm processor has sixteen-byte vectors, so nothing here is chosen at run time.
using Words = uint32_t __attribute__((vector_size(kVector)));
using Longs = uint64_t __attribute__((vector_size(kVector)));

// Reads a square of values along one axis, and writes it along the other.
template <size_t Width, size_t Count, typename From, typename To>
[[gnu::always_inline]] inline void transpose(From from, To to) {
  if constexpr (Count == 1) {
    std::memcpy(to(0), from(0), Width);
  } else if constexpr (Count == 2) {
    Longs a, b;
    std::memcpy(&a, from(0), kVector);
    std::memcpy(&b, from(1), kVector);
    const Longs out[] = {{a[0], b[0]}, {a[1], b[1]}};
    for (size_t i = 0; i < 2; ++i) std::memcpy(to(i), &out[i], kVector);
  } else {
    Words in[4];
    for (size_t i = 0; i < 4; ++i) std::memcpy(&in[i], from(i), kVector);
    const auto low = [](Words a, Words b) { return Longs(Words{a[0], b[0], a[1], b[1]}); };
    const auto high = [](Words a, Words b) { return Longs(Words{a[2], b[2], a[3], b[3]}); };
    const Longs a = low(in[0], in[1]), b = low(in[2], in[3]), c = high(in[0], in[1]), d = high(in[2], in[3]);
    const Longs out[] = {{a[0], b[0]}, {a[1], b[1]}, {c[0], d[0]}, {c[1], d[1]}};
    for (size_t i = 0; i < 4; ++i) std::memcpy(to(i), &out[i], kVector);
  }
}

// Moves row i of `Count` columns to or from cell places[i]. While scattering, `next` is fetched for the next
// call.
template <size_t Width, size_t Count, bool ToCells>
void move(uint8_t* const* all_columns, uint8_t* cells, const uint32_t* places, size_t count,
          const uint8_t* next) {
  constexpr size_t kCell = Width * Count;
  uint8_t* columns[Count];
  std::copy_n(all_columns, Count, columns);
  size_t row = 0;
  for (; row + Count <= count; row += Count) {
    uint8_t* picked[Count];
    for (size_t r = 0; r < Count; ++r) picked[r] = cells + size_t{places[row + r]} * kCell;
    const auto in_columns = [&](size_t c) { return columns[c] + row * Width; };
    const auto in_cells = [&](size_t r) { return picked[r]; };
    if constexpr (ToCells) {
      __builtin_prefetch(next + row * kCell, 0, 2);
      transpose<Width, Count>(in_columns, in_cells);
    } else {
      // The processor does not foresee dozens of interleaved streams.
      for (size_t r = 0; r < Count; ++r) __builtin_prefetch(picked[r] + kBytesAhead);
      transpose<Width, Count>(in_cells, in_columns);
    }
  }
  for (; row < count; ++row) {
    for (size_t c = 0; c < Count; ++c) {
      uint8_t *value = columns[c] + row * Width, *cell = cells + size_t{places[row]} * kCell + c * Width;
      std::memcpy(ToCells ? cell : value, ToCells ? value : cell, Width);
    }
  }
}

// Columns of one width that fill a vector, or a single column.
struct Pane {
  size_t first, count, width;
  Allocation cells;

  template <bool ToCells>
  auto mover() const {
    if (count > 1) return width == 4 ? move<4, 4, ToCells> : move<8, 2, ToCells>;
    if (width >= 4) return width == 4 ? move<4, 1, ToCells> : move<8, 1, ToCells>;
    return width == 2 ? move<2, 1, ToCells> : move<1, 1, ToCells>;
  }

  const uint8_t* cell(size_t place) const { return cells.data + place * count * width; }
};

// Threads may put rows into different places at once, and take rows that have been put.
class NarrowRows {
 public:
  NarrowRows(Layouts layouts, uint32_t length, const nb::callable& allocator)
      : layouts_(std::move(layouts)), length_(length), nulls_(layouts_.size()) {
    for (size_t first = 0; first < layouts_.size(); first += panes_.back().count) {
      const size_t width = layouts_[first].second;
      if (width != 1 && width != 2 && width != 4 && width != 8)
        throw std::invalid_argument("not a narrow column");
      const size_t full = width >= 4 ? kVector / width : 1;
      const auto differs = [&](const auto& layout) { return layout.second != layouts_[first].second; };
      const size_t alike =
          std::find_if(layouts_.begin() + first, layouts_.end(), differs) - layouts_.begin() - first;
      panes_.push_back({first, alike >= full ? full : 1, width, {}});
      panes_.back().cells.allocate(allocator, length_ * panes_.back().count * width);
    }
  }

  // Row i of the batch goes to place `first + given[i]`.
  void put(const nb::capsule& capsule, int64_t first, Vector<const int64_t> given) {
    const ArrowArray& batch = batch_in(capsule);
    if (batch.length != static_cast<int64_t>(given.size())) throw std::invalid_argument("a row has no place");
    std::vector<uint8_t*> columns;
    std::vector<Validity> validities;
    for (const auto& [index, width] : layouts_) {
      const ArrowArray& column = column_of(batch, index, width);
      validities.push_back(Validity::of(column));
      if (validities.back().bits) nulls_[columns.size()].resize(length_);  // Once, under the GIL.
      columns.push_back(static_cast<uint8_t*>(const_cast<void*>(column.buffers[1])) + column.offset * width);
    }
    nb::gil_scoped_release unlocked;
    const auto& places = checked(first, given);
    for (size_t p = 0; p < panes_.size(); ++p) {
      const Pane &pane = panes_[p], &next = panes_[std::min(p + 1, panes_.size() - 1)];
      pane.mover<true>()(&columns[pane.first], pane.cells.data, places.data(), places.size(),
                         next.cell(first));
    }
    for (size_t c = 0; c < columns.size(); ++c) {
      for (size_t i = 0; validities[c].bits && i < places.size(); ++i)
        nulls_[c][places[i]] = !validities[c].at(i);
    }
  }

  // For each column, the validity and the cells of the rows at these places.
  nb::list take(Vector<const int64_t> given, const nb::callable& allocator) const {
    const size_t count = given.size();
    std::vector<Gathered> outs(layouts_.size());
    std::vector<uint8_t*> columns;
    for (size_t c = 0; c < outs.size(); ++c) {
      outs[c].allocate(allocator, nulls_[c].empty() ? 0 : count, count * layouts_[c].second);
      columns.push_back(outs[c].cells.data);
    }
    {
      nb::gil_scoped_release unlocked;
      const auto& places = checked(0, given);
      for (const Pane& pane : panes_) {
        pane.mover<false>()(&columns[pane.first], pane.cells.data, places.data(), count, nullptr);
      }
      for (size_t c = 0; c < outs.size(); ++c) {
        outs[c].fill_validity(count, [&](size_t i) { return !nulls_[c][places[i]]; });
      }
    }
    nb::list buffers;
    for (const Gathered& out : outs) buffers.append(out.buffers());
    return buffers;
  }

 private:
  const std::vector<uint32_t>& checked(int64_t first, const Vector<const int64_t>& given) const {
    thread_local std::vector<uint32_t> kept;  // A fresh one would fault its pages in on every call.
    std::vector<uint32_t>& places = kept;
    places.resize(given.size());
    const int64_t* values = given.data();
    uint64_t outside = 0;
    for (size_t i = 0; i < places.size(); ++i) {
      const uint64_t place = static_cast<uint64_t>(first) + values[i];
      outside |= place | (length_ - 1 - place);  // The top bit is set if either is negative.
      places[i] = place;
    }
    if (outside >> 63) throw std::out_of_range("a place lies outside the window");
    return places;
  }

  Layouts layouts_;
  uint64_t length_;
  std::vector<Pane> panes_;
  std::vector<std::vector<uint8_t>> nulls_;  // A byte for each row, in the columns that have any.
};

}  // namespace

void bind_narrow_rows(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<NarrowRows>(module, "NarrowRows")
      .def(nb::init<Layouts, uint32_t, const nb::callable&>(), "layouts"_a, "length"_a, "allocator"_a)
      .def("put", &NarrowRows::put, "batch"_a, "first"_a, "places"_a)
      .def("take", &NarrowRows::take, "places"_a, "allocator"_a);
}

}  // namespace unischema
