#include "records/encoder.h"

namespace unischema::records {
namespace {

void put_varint(Buffer& out, uint64_t value) {
  out.truncate(write_varint(out.extend(kLongestVarint), value) - out.data());
}

void put_bytes(Buffer& out, uint32_t tag, Bytes bytes) {
  put_varint(out, tag);
  put_varint(out, bytes.size());
  out.append(bytes);
}

void put_number(Buffer& out, uint32_t number, uint64_t value) {
  put_varint(out, tag_of(number, kVarint));
  put_varint(out, value);
}

// A field of whatever `fill` writes. Its length gets one byte, and the content moves if that was too few.
template <typename Fill>
void put_nested(Buffer& out, uint32_t number, Fill fill) {
  *out.extend(2) = static_cast<char>(tag_of(number));
  const size_t start = out.size();
  fill();
  const size_t length = out.size() - start;
  if (length >= 0x80) {
    const size_t more = (63 - __builtin_clzll(length)) / 7;
    out.extend(more);
    std::memmove(out.data() + start + more, out.data() + start, length);
  }
  write_varint(out.data() + start - 1, length);
}

template <typename Visit>
void each_integer(const Cell& cell, Visit visit) {
  with_integer(cell.slot.width, cell.slot.is_signed(), [&](auto zero) {
    const char* at = cell.raw().data();
    for (size_t i = 0; i < cell.count; ++i)
      visit(static_cast<int64_t>(load<decltype(zero)>(at + i * sizeof zero)));
  });
}

void put_packed(Buffer& out, uint32_t number, const int64_t* values, size_t count) {
  if (!count) return;
  put_nested(out, number, [&] {
    for (size_t i = 0; i < count; ++i) put_varint(out, values[i]);
  });
}

// The content of a list message, in either dialect.
void put_items(Buffer& out, const Cell& cell) {
  if (is_string(cell.slot.type)) {
    for (size_t i = 0; i < cell.count; ++i) put_bytes(out, tag_of(1), cell.string(i));
  } else if (cell.count && is_integer(cell.slot.type)) {
    put_nested(out, 1, [&] { each_integer(cell, [&](int64_t value) { put_varint(out, value); }); });
  } else if (cell.count) {
    put_bytes(out, tag_of(1), cell.raw());
  }
}

bool fits_int32(const Cell& cell) {
  const int64_t least = cell.slot.is_signed() ? INT32_MIN : 0;
  bool fits = true;
  each_integer(cell, [&](int64_t value) { fits &= value >= least && value <= INT32_MAX; });
  return fits;
}

void put_tensor(Buffer& out, const Cell& cell) {
  const Slot& slot = cell.slot;
  if (slot.may_be_bytes(Dialect::kSageMaker) && !fits_int32(cell)) {
    return put_nested(out, 9, [&] {
      put_bytes(out, tag_of(1), cell.raw());
      if (slot.is_sparse)
        put_bytes(out, tag_of(1),
                  {reinterpret_cast<const char*>(cell.positions + cell.first), 8 * cell.count});
    });
  }
  const uint32_t number = is_string(slot.type)          ? 9
                          : is_integer(slot.type)       ? 7
                          : slot.type == Type::kFloat32 ? 2
                                                        : 3;
  put_nested(out, number, [&] {
    put_items(out, cell);
    if (slot.is_sparse) put_packed(out, 2, cell.positions + cell.first, cell.count);
    if (slot.is_sparse || (slot.shape.size() > 1 && !slot.is_ragged()))
      put_packed(out, 3, slot.shape.data(), slot.shape.size());
  });
}

void put_example_list(Buffer& out, const Cell& cell) {
  const Slot& slot = cell.slot;
  put_nested(out,
             is_integer(slot.type)         ? 3
             : slot.type == Type::kFloat32 ? 2
                                           : 1,
             [&] {
               slot.may_be_bytes(Dialect::kExample) ? put_bytes(out, tag_of(1), cell.raw())
                                                    : put_items(out, cell);
             });
}

template <typename PutValue>
void put_entry(Buffer& out, uint32_t number, const Cell& cell, PutValue put_value) {
  put_nested(out, number, [&] {
    put_bytes(out, tag_of(1), cell.slot.key);
    put_nested(out, 2, [&] { put_value(out, cell); });
  });
}

Bytes only_string(const Cell& cell) {
  return is_string(cell.slot.type) && cell.count ? cell.string(0) : Bytes();
}

void put_sagemaker(Buffer& out, const Cell& cell) {
  const Slot& slot = cell.slot;
  if (slot.section != Section::kHeader)
    return put_entry(out, slot.section == Section::kLabel ? 2 : 1, cell, put_tensor);
  put_bytes(out, tag_of(slot.key == "uid" ? 3 : slot.key == "metadata" ? 4 : 5), only_string(cell));
}

void put_item(Buffer& out, const Cell& cell) {
  const Slot& slot = cell.slot;
  if (slot.section == Section::kHeader) return;
  put_nested(out, slot.section == Section::kData ? 1 : 3, [&] {
    slot.section == Section::kData ? put_number(out, 1, std::stoull(slot.key))
                                   : put_bytes(out, tag_of(1), slot.key);
    put_number(out, 2, slot.type == Type::kArray ? 0 : slot.type == Type::kBytes ? 1 : 2);
    put_bytes(out, tag_of(3), only_string(cell));
  });
}

template <typename Visit>
void each_cell(const std::vector<Source>& sources, size_t row, Visit visit) {
  for (const Source& source : sources) {
    if (source.has(row)) visit(source.cell(row));
  }
}

struct MxnetHeader {
  uint64_t id = 0, reserve = 0;
  Bytes labels;
  bool is_vector = false;

  MxnetHeader(const std::vector<Source>& sources, size_t row) {
    each_cell(sources, row, [&](const Cell& cell) {
      if (cell.slot.section != Section::kHeader) return;
      if (is_integer(cell.slot.type)) {
        each_integer(cell, [&](int64_t value) { (cell.slot.key == "id" ? id : reserve) = value; });
      } else if (cell.slot.type == Type::kFloat32) {
        labels = cell.raw();
        is_vector = !cell.slot.shape.empty();
      }
    });
  }
};

void put_image(Buffer& out, const std::vector<Source>& sources, size_t row) {
  const MxnetHeader header(sources, row);
  out.push<uint32_t>(header.is_vector ? header.labels.size() / 4 : 0);
  out.push<uint32_t>(header.is_vector || header.labels.empty() ? 0 : load<uint32_t>(header.labels.data()));
  out.push(header.id);
  out.push(header.reserve);
  if (header.is_vector) out.append(header.labels);
  each_cell(sources, row, [&](const Cell& cell) { out.append(only_string(cell)); });
}

void put_unit(Buffer& out, const std::vector<Source>& sources, size_t row) {
  const MxnetHeader header(sources, row);
  put_nested(out, 1, [&] {
    put_number(out, 1, header.id);
    put_number(out, 2, header.reserve);
    put_varint(out, tag_of(3, kFixed32));
    out.push(1.0f);  // The version.
  });
  put_nested(out, 2, [&] {
    each_cell(sources, row, [&](const Cell& cell) { put_item(out, cell); });
    for (size_t at = 0; at < header.labels.size(); at += 4) {
      put_varint(out, tag_of(2, kFixed32));
      out.append(header.labels.substr(at, 4));
    }
  });
}

template <typename T>
Vector<const T> unless_none(nb::handle array) {
  return array.is_none() ? Vector<const T>() : nb::cast<Vector<const T>>(array);
}

// How many runs these offsets bound, if they all lie within `size`.
size_t checked_runs(const Vector<const int64_t>& offsets, size_t size) {
  if (!offsets.is_valid() || !offsets.size() || offsets(0) < 0 ||
      !std::is_sorted(offsets.data(), offsets.data() + offsets.size()) ||
      static_cast<size_t>(offsets(offsets.size() - 1)) > size) {
    throw std::out_of_range("a column's offsets lie outside its values");
  }
  return offsets.size() - 1;
}

}  // namespace

Source::Source(nb::handle described, nb::handle cells, size_t rows)
    : slot(described),
      present_(unless_none<bool>(cells[0])),
      offsets_(unless_none<int64_t>(cells[1])),
      starts_(unless_none<int64_t>(cells[3])),
      positions_(unless_none<int64_t>(cells[4])),
      values_(nb::cast<Vector<const uint8_t>>(cells[2])) {
  const size_t items = slot.width ? values_.size() / slot.width : checked_runs(starts_, values_.size());
  const bool has_rows =
      slot.is_ragged() ? checked_runs(offsets_, items) == rows : !slot.count || items / slot.count >= rows;
  if (!has_rows || (present_.is_valid() && present_.size() != rows) ||
      (slot.is_sparse && (!positions_.is_valid() || positions_.size() != items))) {
    throw std::invalid_argument("a column does not have a cell for each row");
  }
}

Cell Source::cell(size_t row) const {
  const size_t first = slot.is_ragged() ? offsets_(row) : row * slot.count;
  const size_t count = slot.is_ragged() ? offsets_(row + 1) - first : slot.count;
  return {slot, reinterpret_cast<const char*>(values_.data()), starts_.data(), positions_.data(), first,
          count};
}

void encode_record(Dialect dialect, const std::vector<Source>& sources, size_t row, Bytes schema,
                   Buffer& out) {
  const size_t start = out.size();
  begin_frame(dialect, out);
  if (dialect == Dialect::kSageMaker) {
    each_cell(sources, row, [&](const Cell& cell) { put_sagemaker(out, cell); });
  } else if (dialect == Dialect::kExample) {
    put_nested(out, 1, [&] {
      each_cell(sources, row, [&](const Cell& cell) { put_entry(out, 1, cell, put_example_list); });
    });
  } else {
    (dialect == Dialect::kMxnetImage ? put_image : put_unit)(out, sources, row);
  }
  if (!schema.empty()) put_bytes(out, kSchemaTag, schema);
  end_frame(dialect, out, start);
}

}  // namespace unischema::records
