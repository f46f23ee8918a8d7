// A feature as the schema wants it, for reading and for writing.
#pragma once

#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "records/features.h"

namespace unischema::records {

// Calls `work` with a value of the integer type that has this width and sign.
template <typename Work>
void with_integer(size_t width, bool is_signed, Work work) {
  switch (width) {
    case 1:
      return is_signed ? work(int8_t{}) : work(uint8_t{});
    case 2:
      return is_signed ? work(int16_t{}) : work(uint16_t{});
    case 4:
      return is_signed ? work(int32_t{}) : work(uint32_t{});
    default:
      return is_signed ? work(int64_t{}) : work(uint64_t{});
  }
}

// The native side of `formats.records.slots.Slot`, which describes these.
struct Slot {
  Section section;
  std::string key;
  Type type;
  size_t width;
  int64_t count;
  std::vector<int64_t> shape;
  bool is_sparse, is_optional;

  explicit Slot(nb::handle slot)
      : section(static_cast<Section>(nb::cast<int>(slot[0]))),
        type(static_cast<Type>(nb::cast<int>(slot[2]))),
        width(nb::cast<uint32_t>(slot[3])),
        count(nb::cast<int32_t>(slot[4])),
        shape(nb::cast<std::vector<int64_t>>(slot[5])),
        is_sparse(nb::cast<bool>(slot[6])),
        is_optional(nb::cast<bool>(slot[7])) {
    const auto name = nb::cast<nb::bytes>(slot[1]);
    key.assign(name.c_str(), name.size());
    const bool has_width = is_string(type) || (is_integer(type) && (width == 1 || width == 2)) ||
                           (width == 4 && type != Type::kFloat64) || (width == 8 && type != Type::kFloat32);
    if (type == Type::kNone || type > Type::kArray || !has_width ||
        (is_sparse && (shape.size() != 1 || shape[0] < 0 || !is_ragged() || is_string(type)))) {
      throw std::invalid_argument("a slot contradicts itself");
    }
  }

  bool is_ragged() const { return count < 0; }
  bool is_signed() const { return type != Type::kUInt64; }
  size_t position_width() const { return shape[0] < int64_t{1} << 31 ? 4 : 8; }

  // Numbers that the dialect has no list for are stored as one byte string.
  bool may_be_bytes(Dialect dialect) const {
    if (dialect == Dialect::kExample) return type == Type::kFloat64;
    return dialect == Dialect::kSageMaker && is_integer(type) && (width == 8 || (width == 4 && !is_signed()));
  }
};

}  // namespace unischema::records
