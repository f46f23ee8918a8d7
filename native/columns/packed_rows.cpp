// Narrow columns, turned into rows while they wait to be shuffled. Picking a row then misses the cache once
// instead of once for each column, and turning them back moves sixteen bytes at a time.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "columns/batches.h"

namespace unischema {
namespace {

constexpr size_t kLine = 64, kTileBytes = 20 << 10, kMostTileRows = 256;

// Every x86-64 and Arm processor has sixteen-byte vectors, so nothing here is chosen at run time.
using Words = uint32_t __attribute__((vector_size(16)));
using Longs = uint64_t __attribute__((vector_size(16)));

// Reads a square of cells along one axis, and writes it along the other.
template <size_t Width, typename From, typename To>
[[gnu::always_inline]] inline void transpose(From from, To to) {
  if constexpr (Width == 8) {
    Longs a, b;
    std::memcpy(&a, from(0), 16);
    std::memcpy(&b, from(1), 16);
    const Longs out[] = {{a[0], b[0]}, {a[1], b[1]}};
    for (size_t i = 0; i < 2; ++i) std::memcpy(to(i), &out[i], 16);
  } else {
    Words in[4];
    for (size_t i = 0; i < 4; ++i) std::memcpy(&in[i], from(i), 16);
    const auto low = [](Words a, Words b) { return Longs(Words{a[0], b[0], a[1], b[1]}); };
    const auto high = [](Words a, Words b) { return Longs(Words{a[2], b[2], a[3], b[3]}); };
    const Longs a = low(in[0], in[1]), b = low(in[2], in[3]), c = high(in[0], in[1]), d = high(in[2], in[3]);
    const Longs out[] = {{a[0], b[0]}, {a[1], b[1]}, {c[0], d[0]}, {c[1], d[1]}};
    for (size_t i = 0; i < 4; ++i) std::memcpy(to(i), &out[i], 16);
  }
}

// Neighbouring columns of one width: as many as fill a vector, or a single one.
struct Group {
  size_t first, count, width, offset;
};

struct RowShape {
  std::vector<Group> groups;
  size_t stride = 0;

  explicit RowShape(const Layouts& layouts) {
    for (size_t first = 0; first < layouts.size(); first += groups.back().count) {
      const int64_t width = layouts[first].second;
      if (width != 1 && width != 2 && width != 4 && width != 8)
        throw std::invalid_argument("not a narrow column");
      size_t alike = 1;
      while (first + alike < layouts.size() && alike * width < 16 && layouts[first + alike].second == width)
        ++alike;
      groups.push_back(
          {first, width >= 4 && alike * width == 16 ? alike : 1, static_cast<size_t>(width), stride});
      stride += groups.back().count * width;
    }
    // Rows a large power of two apart would all compete for the same few cache sets.
    if (stride % 512 == 0) stride += kLine;
  }

  size_t tile_rows() const { return std::clamp<size_t>(kTileBytes / stride / 16 * 16, 16, kMostTileRows); }
};

// Moves one tile of one group between its columns, from their row `first`, and the rows. `ahead` is called
// once for every sixteen rows, to fetch what the next tile needs while this one computes.
template <size_t Width, size_t Count, bool ToRows, typename Ahead>
void move_group(uint8_t* const* all_columns, size_t first, uint8_t* const* rows, size_t count, size_t offset,
                Ahead& ahead) {
  uint8_t* columns[Count];
  for (size_t c = 0; c < Count; ++c) columns[c] = all_columns[c] + first * Width;
  const auto move_cell = [&](size_t c, size_t row) {
    uint8_t *in_column = columns[c] + row * Width, *in_row = rows[row] + offset + c * Width;
    std::memcpy(ToRows ? in_row : in_column, ToRows ? in_column : in_row, Width);
  };
  size_t start = 0;
  for (; start + 16 <= count; start += 16) {
    ahead(Width * Count * 16);
    for (size_t c = 0; c < Count; ++c) {
      for (size_t at = 0; at < 16 * Width; at += kLine)
        __builtin_prefetch(columns[c] + (start + count) * Width + at);
    }
#pragma GCC unroll 16
    for (size_t row = start; row < start + 16; row += Count) {
      const auto in_columns = [&](size_t c) { return columns[c] + row * Width; };
      const auto in_rows = [&](size_t r) { return rows[row + r] + offset; };
      if constexpr (Count == 1) {
        move_cell(0, row);
      } else if constexpr (ToRows) {
        transpose<Width>(in_columns, in_rows);
      } else {
        transpose<Width>(in_rows, in_columns);
      }
    }
  }
  for (; start < count; ++start) {
    for (size_t c = 0; c < Count; ++c) move_cell(c, start);
  }
}

// `row_at(i)` is where the i-th row lies.
template <bool ToRows, typename RowAt>
void move_all(const RowShape& shape, const std::vector<uint8_t*>& columns, size_t count, RowAt row_at) {
  const size_t tile_rows = shape.tile_rows(), stride = shape.stride;
  uint8_t* tiles[2][kMostTileRows];
  const auto locate = [&](size_t first, uint8_t** rows) {
    const size_t size = first < count ? std::min(tile_rows, count - first) : 0;
    for (size_t i = 0; i < size; ++i) rows[i] = row_at(first + i);
    return size;
  };
  size_t size = locate(0, tiles[0]);
  for (size_t first = 0, turn = 0; size; first += tile_rows, turn ^= 1) {
    uint8_t **rows = tiles[turn], **next_rows = tiles[turn ^ 1];
    const size_t next_size = locate(first + tile_rows, next_rows);
    size_t fetched = 0, owed = 0;
    auto ahead = [&](size_t bytes) {
      for (owed += bytes; owed >= stride && fetched < next_size; owed -= stride, ++fetched) {
        for (size_t at = 0; at < stride; at += kLine) __builtin_prefetch(next_rows[fetched] + at, 0, 2);
        if (!ToRows) __builtin_prefetch(next_rows[fetched] + stride - 1, 0, 2);
      }
    };
    for (const Group& group : shape.groups) {
      using Ahead = decltype(ahead);
      const auto move = group.count == 4   ? move_group<4, 4, ToRows, Ahead>
                        : group.count == 2 ? move_group<8, 2, ToRows, Ahead>
                        : group.width == 8 ? move_group<8, 1, ToRows, Ahead>
                        : group.width == 4 ? move_group<4, 1, ToRows, Ahead>
                        : group.width == 2 ? move_group<2, 1, ToRows, Ahead>
                                           : move_group<1, 1, ToRows, Ahead>;
      move(&columns[group.first], first, rows, size, group.offset, ahead);
    }
    size = next_size;
  }
}

// Holds copies, so that the batch it was made from can be freed.
struct PackedRows {
  PackedRows(const nb::capsule& capsule, Layouts given, const nb::callable& allocator)
      : layouts(std::move(given)), shape(layouts), bitmaps(layouts.size()), validities(layouts.size()) {
    const ArrowArray& batch = batch_in(capsule);
    length = batch.length;
    rows.allocate(allocator, length * shape.stride);
    nb::gil_scoped_release unlocked;
    std::vector<uint8_t*> columns;
    for (const auto& [index, width] : layouts) {
      const ArrowArray& column = column_of(batch, index, width);
      if (const auto [bits, offset] = Validity::of(column); bits && length) {
        bitmaps[columns.size()].assign(bits + offset / 8, bits + (offset + length + 7) / 8);
        validities[columns.size()] = {bitmaps[columns.size()].data(), offset % 8};
      }
      columns.push_back(static_cast<uint8_t*>(const_cast<void*>(column.buffers[1])) + column.offset * width);
    }
    move_all<true>(shape, columns, length,
                   [data = rows.data, stride = shape.stride](size_t i) { return data + i * stride; });
  }

  Layouts layouts;
  RowShape shape;
  int64_t length;
  Allocation rows;
  std::vector<std::vector<uint8_t>> bitmaps;
  std::vector<Validity> validities;
};

nb::list unpack_rows(const std::vector<const PackedRows*>& packs, Vector<const int32_t> chunks,
                     Vector<const int64_t> rows, const nb::callable& allocator) {
  const Picks picks(chunks, rows);
  if (packs.empty()) throw std::invalid_argument("there is nothing to pick from");
  std::vector<uint8_t*> starts, cells;
  std::vector<int64_t> lengths;
  for (const PackedRows* pack : packs) {
    if (!pack || pack->layouts != packs[0]->layouts) throw std::invalid_argument("the rows differ in layout");
    starts.push_back(pack->rows.data);
    lengths.push_back(pack->length);
  }
  std::vector<Gathered> columns(packs[0]->layouts.size());
  for (size_t c = 0; c < columns.size(); ++c) {
    for (const PackedRows* pack : packs) columns[c].sources.push_back(pack->validities[c]);
    columns[c].allocate(allocator, picks.count, picks.count * packs[0]->layouts[c].second);
    cells.push_back(columns[c].cells.data);
  }
  {
    nb::gil_scoped_release unlocked;
    picks.check(lengths);
    const RowShape& shape = packs[0]->shape;
    move_all<false>(shape, cells, picks.count, [&, stride = shape.stride](size_t i) {
      return starts[picks.chunks[i]] + picks.rows[i] * stride;
    });
    for (Gathered& column : columns) column.copy_validity(picks);
  }
  nb::list buffers;
  for (const Gathered& column : columns) buffers.append(column.buffers());
  return buffers;
}

}  // namespace

void bind_packed_rows(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<PackedRows>(module, "PackedRows")
      .def(nb::init<const nb::capsule&, Layouts, const nb::callable&>(), "batch"_a, "layouts"_a,
           "allocator"_a);
  module.def("unpack_rows", &unpack_rows, "packs"_a, "chunks"_a, "rows"_a, "allocator"_a);
}

}  // namespace unischema
