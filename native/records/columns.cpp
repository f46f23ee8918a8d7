#include "records/columns.h"

namespace unischema::records {
namespace {

using std::to_string;

constexpr size_t kNoSlot = SIZE_MAX;

[[noreturn, gnu::noinline]] void differs(const std::string& found, const std::string& expected) {
  throw BadRecord{"has " + found + ", but the schema has " + expected};
}

std::string name_of(Type type) {
  constexpr const char* kNames[] = {"nothing",  "float32", "float64", "integers",  "integers",
                                    "integers", "bytes",   "text",    "an NDArray"};
  return kNames[static_cast<int>(type)];
}

std::string shape_text(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + (size < 0 ? "None" : to_string(size));
  return "the shape (" + text + ")";
}

std::vector<int64_t> shape_of(const Feature& feature) {
  std::vector<int64_t> shape;
  each_varint(feature.shape, [&](uint64_t size) { shape.push_back(std::min<uint64_t>(size, INT64_MAX)); });
  return shape;
}

bool has_fixed_size(const Slot& slot) { return slot.width && !slot.is_ragged(); }

size_t product(size_t first, size_t second) {
  if (__builtin_mul_overflow(first, second, &first) || first >> 62) throw std::bad_alloc();
  return first;
}

}  // namespace

Column::Column(const Slot& slot, Dialect dialect, size_t rows, size_t spare_bytes,
               const nb::callable& allocator)
    : slot_(slot),
      may_be_bytes_(slot.may_be_bytes(dialect)),
      is_one_int64_(is_integer(slot.type) && slot.width == 8 && slot.count == 1),
      validity_(allocator, slot.is_optional ? rows / 8 + 1 : 0),
      offsets_(allocator, slot.is_ragged() ? 8 * (rows + 1) : 0),
      values_(allocator, 8 + (has_fixed_size(slot) ? product(rows, slot.count * slot.width) : spare_bytes)),
      starts_(allocator, slot.width ? 0 : 8 * (rows + 1)),
      positions_(allocator, slot.is_sparse ? 8 + spare_bytes : 0) {
  if (slot.is_optional) std::memset(validity_.extend(rows / 8 + 1), 0xff, rows / 8 + 1);
  if (slot.is_ragged()) offsets_.push(items_);
  if (!slot.width) starts_.push(items_);
}

inline void Column::add(const Feature* feature, size_t row) {
  if (!feature || feature->type == Type::kNone) {
    if (!slot_.is_optional) throw BadRecord{"is missing"};
    blank(row);
    set_null(row);
  } else if (feature->type == slot_.type && feature->type <= Type::kFloat64 && feature->shape.empty() &&
             feature->positions.empty() && !slot_.is_ragged() &&
             feature->values.size() == slot_.count * slot_.width) {
    feature->values.size() == 4 ? values_.push(load<uint32_t>(feature->values.data()))
                                : values_.append(feature->values);
    items_ += slot_.count;
  } else if (is_one_int64_ && feature->is_one_small) {
    values_.push<uint64_t>(feature->small);
    ++items_;
  } else {
    add_checked(*feature);
  }
}

void Column::add_checked(const Feature& feature) {
  const size_t count = add_items(feature);
  if (slot_.is_sparse) {
    add_positions(feature, count);
  } else if (!feature.shape.empty() || !feature.positions.empty()) {
    check_shape(feature, count);
  }
  items_ += count;
  if (slot_.is_ragged()) {
    offsets_.push(items_);
  } else if (count != static_cast<size_t>(slot_.count)) {
    differs(to_string(count) + " values", to_string(slot_.count));
  }
}

void Column::blank(size_t row) {
  const size_t count = slot_.is_ragged() ? 0 : slot_.count;
  const size_t first = slot_.is_ragged() ? load<int64_t>(offsets_.data() + 8 * row) : row * count;
  items_ = first + count;
  if (slot_.is_ragged()) {
    offsets_.truncate(8 * (row + 1));
    offsets_.push(items_);
  }
  if (slot_.is_sparse) positions_.truncate(first * slot_.position_width());
  values_.truncate(slot_.width ? first * slot_.width : load<int64_t>(starts_.data() + 8 * first));
  values_.append_zeros(count * slot_.width);
  if (!slot_.width) {
    starts_.truncate(8 * (first + 1));
    for (size_t i = 0; i < count; ++i) starts_.push<int64_t>(values_.size());
  }
}

void Column::set_null(size_t row) {
  validity_.data()[row / 8] &= ~(1 << row % 8);
  has_nulls_ = true;
}

nb::tuple Column::finish() const {
  return nb::make_tuple(has_nulls_ ? validity_.finish() : nb::none(), offsets_.finish(), values_.finish(),
                        starts_.finish(), positions_.finish());
}

inline size_t Column::add_items(const Feature& feature) {
  if (is_integer(slot_.type) && is_integer(feature.type)) return add_integers(feature);
  if (may_be_bytes_ && feature.type == Type::kBytes) return add_number_bytes(feature);
  if (slot_.type != feature.type && !feature.count()) return 0;  // Writers often guess an empty list's type.
  if (slot_.type != feature.type) differs(name_of(feature.type), name_of(slot_.type));
  if (is_string(slot_.type)) return add_strings(feature);
  values_.append(feature.values);
  return feature.values.size() / slot_.width;
}

inline size_t Column::add_integers(const Feature& feature) {
  size_t count = 0;
  with_integer(slot_.width, slot_.is_signed(), [&](auto zero) {
    using Item = decltype(zero);
    const auto add = [&](uint64_t word) {
      const int64_t value =
          feature.type == Type::kInt32 ? static_cast<int32_t>(word) : static_cast<int64_t>(word);
      if (static_cast<int64_t>(static_cast<Item>(value)) != value ||
          (feature.type == Type::kUInt64 && slot_.is_signed())) {
        differs("the value " + (feature.type == Type::kUInt64 ? to_string(word) : to_string(value)),
                (slot_.is_signed() ? "int" : "uint") + to_string(8 * slot_.width));
      }
      values_.push(static_cast<Item>(value));
      ++count;
    };
    feature.layout == Layout::kRaw ? add(load<uint64_t>(feature.values.data()))
                                   : each_varint(feature.values, add);
  });
  return count;
}

size_t Column::add_strings(const Feature& feature) {
  size_t count = 0;
  feature.each_string([&](Bytes string) {
    if (slot_.width && string.size() != slot_.width)
      differs(to_string(string.size()) + " bytes", to_string(slot_.width));
    values_.append(string);
    if (!slot_.width) starts_.push<int64_t>(values_.size());
    ++count;
  });
  return count;
}

// One string holds the values. A sparse tensor has its positions in a second.
size_t Column::add_number_bytes(const Feature& feature) {
  Bytes strings[2];
  size_t found = 0;
  feature.each_string([&](Bytes string) { strings[found++ % 2] = string; });
  const size_t count = strings[0].size() / slot_.width;
  if (found != 1u + slot_.is_sparse || strings[0].size() % slot_.width ||
      (slot_.is_sparse && strings[1].size() != 8 * count)) {
    differs("bytes", name_of(slot_.type));
  }
  values_.append(strings[0]);
  for (size_t at = 0; at < strings[1].size(); at += 8) {
    const auto position = load<uint64_t>(strings[1].data() + at);
    if (position >= static_cast<uint64_t>(slot_.shape[0])) refuse_position(position);
    positions_.append({reinterpret_cast<const char*>(&position), slot_.position_width()});
  }
  return count;
}

void Column::add_positions(const Feature& feature, size_t count) {
  if (feature.type == Type::kBytes) return;
  if (feature.shape.empty()) differs("no shape", "a sparse tensor");
  if (feature.shape_size() != static_cast<uint64_t>(slot_.shape[0])) {
    differs(shape_text(shape_of(feature)), shape_text(slot_.shape));
  }
  size_t added = 0;
  with_integer(slot_.position_width(), false, [&](auto zero) {
    // In locals, which no store through a char pointer can change.
    char* const out = positions_.extend(count * sizeof zero);
    const uint64_t size = slot_.shape[0];
    size_t index = 0;
    each_varint(feature.positions, [&, out, size, count](uint64_t position) {
      if (position >= size) refuse_position(position);
      if (index < count) store(out + index * sizeof zero, static_cast<decltype(zero)>(position));
      ++index;
    });
    added = index;
  });
  if (added != count) {
    differs(to_string(count) + " values and " + to_string(added) + " keys", "a sparse tensor");
  }
}

void Column::refuse_position(uint64_t position) const {
  differs("the key " + to_string(position), shape_text(slot_.shape));
}

void Column::check_shape(const Feature& feature, size_t count) const {
  if (feature.is_sparse()) differs("a sparse tensor", "a dense one");
  if (feature.shape_size() != count) {
    throw BadRecord{"has " + to_string(count) + " values for " + shape_text(shape_of(feature))};
  }
  if (slot_.shape.size() < 2) return;
  const auto shape = shape_of(feature);
  const auto fits = [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; };
  if (!std::equal(shape.begin(), shape.end(), slot_.shape.begin(), slot_.shape.end(), fits)) {
    differs(shape_text(shape), shape_text(slot_.shape));
  }
}

Table::Table(const std::vector<Slot>& slots, size_t wanted, Dialect dialect, bool is_raw, size_t rows,
             size_t bytes, const nb::callable& allocator)
    : slots_(slots), parser_(dialect, is_raw), found_(slots.size()) {
  if (wanted > slots.size()) throw std::invalid_argument("more columns are wanted than there are slots");
  for (size_t i = 0; i < slots.size(); ++i)
    by_key_[static_cast<size_t>(slots[i].section) % 5].emplace(slots[i].key, i);
  const size_t varying = slots.size() - std::count_if(slots.begin(), slots.end(), has_fixed_size);
  columns.reserve(wanted);
  for (size_t i = 0; i < wanted; ++i) {
    columns.emplace_back(slots[i], dialect, rows, bytes / std::max<size_t>(varying, 1), allocator);
  }
}

inline size_t Table::slot_of(const Feature& feature, size_t place) {
  if (place == by_place_.size()) by_place_.push_back(kNoSlot);
  size_t& index = by_place_[place];
  if (index != kNoSlot && slots_[index].section == feature.section &&
      same_key(slots_[index].key, feature.key))
    return index;
  const auto& keys = by_key_[static_cast<size_t>(feature.section)];
  const auto found = keys.find(feature.key);
  return index = found == keys.end() ? kNoSlot : found->second;
}

void Table::match(const std::vector<Feature>& features) {
  std::fill(found_.begin(), found_.end(), nullptr);
  stray_ = nullptr;
  size_t place = 0;
  for (const Feature& feature : features) {
    if (const size_t index = slot_of(feature, place++); index != kNoSlot) {
      found_[index] = &feature;
    } else if (feature.section != Section::kHeader && feature.type != Type::kNone) {
      stray_ = &feature;
    }
  }
}

void Table::add(const Frame& frame, size_t row, size_t offset) {
  size_t column = kNoSlot;
  try {
    const auto& features = parser_.parse(frame);
    if (!parser_.has_moved()) match(features);
    for (column = 0; column < columns.size(); ++column) columns[column].add(found_[column], row);
    if (stray_) throw BadRecord{"is not in the schema"};
  } catch (const BadRecord& error) {
    Fault& fault = faults.emplace_back(Fault{row, offset, {}, {}, column != kNoSlot, error.reason});
    if (fault.has_feature) {
      fault.section = column < columns.size() ? slots_[column].section : stray_->section;
      fault.key = column < columns.size() ? slots_[column].key : stray_->key;
    }
    for (Column& each : columns) each.blank(row);
  }
}

}  // namespace unischema::records
