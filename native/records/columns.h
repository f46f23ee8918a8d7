// Builds Arrow buffers from the features of records.
#pragma once

#include <unordered_map>

#include "records/slots.h"

namespace unischema::records {

class Column {
 public:
  // `spare_bytes` is a first guess at what cells of varying size take.
  Column(const Slot& slot, Dialect dialect, size_t rows, size_t spare_bytes, const nb::callable& allocator);

  // Adds the cell of `row`, which is null without a feature. Throws BadRecord, perhaps half-way.
  void add(const Feature* feature, size_t row);
  // Makes `row` the last row, and its cell empty or zero.
  void blank(size_t row);
  // The validity, each row's first item, the items, each string's first byte, and sparse positions.
  nb::tuple finish() const;

 private:
  void add_checked(const Feature& feature);
  size_t add_items(const Feature& feature);
  size_t add_integers(const Feature& feature);
  size_t add_strings(const Feature& feature);
  size_t add_number_bytes(const Feature& feature);
  void add_positions(const Feature& feature, size_t count);
  [[noreturn]] void refuse_position(uint64_t position) const;
  void check_shape(const Feature& feature, size_t count) const;
  void set_null(size_t row);

  const Slot& slot_;
  bool may_be_bytes_, is_one_int64_, has_nulls_ = false;
  int64_t items_ = 0;
  Buffer validity_, offsets_, values_, starts_, positions_;
};

class Table {
 public:
  struct Fault {
    size_t row, offset;
    Section section;  // With `key`, if `has_feature`.
    std::string key;
    bool has_feature;
    std::string reason;
  };

  // Only the first `wanted` slots get a column. A feature that has no slot makes its record bad.
  Table(const std::vector<Slot>& slots, size_t wanted, Dialect dialect, bool is_raw, size_t rows,
        size_t bytes, const nb::callable& allocator);

  void add(const Frame& frame, size_t row, size_t offset);

  std::vector<Column> columns;
  std::vector<Fault> faults;

 private:
  void match(const std::vector<Feature>& features);
  size_t slot_of(const Feature& feature, size_t place);

  const std::vector<Slot>& slots_;
  RecordParser parser_;
  std::unordered_map<Bytes, size_t> by_key_[5];  // For each section.
  std::vector<size_t> by_place_;                 // Records mostly list their features in one order.
  std::vector<const Feature*> found_;
  const Feature* stray_ = nullptr;
};

}  // namespace unischema::records
