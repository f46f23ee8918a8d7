// What a record of any dialect holds: named features, each a list of numbers or of byte strings.
#pragma once

#include <deque>
#include <vector>

#include "records/framing.h"

namespace unischema::records {

// Where in its record a feature lies. A data item's key is its position.
enum class Section : uint8_t { kFeature, kLabel, kHeader, kData, kExtra };
enum class Type : uint8_t { kNone, kFloat32, kFloat64, kInt32, kInt64, kUInt64, kBytes, kText, kArray };
enum class Layout : uint8_t { kRaw, kVarints, kListed };  // kListed is a message that repeats its field 1.

// Our first record of a file may carry the schema here. Other readers pass over a field that they do not
// know.
constexpr uint32_t kSchemaTag = tag_of(1999);

inline bool is_integer(Type type) { return type >= Type::kInt32 && type <= Type::kUInt64; }
inline bool is_string(Type type) { return type >= Type::kBytes; }

// Keys are short, so a loop beats a call to memcmp.
inline bool same_key(Bytes first, Bytes second) {
  if (first.size() != second.size()) return false;
  if (first.size() > 8) return first == second;
  for (size_t i = 0; i < first.size(); ++i) {
    if (first[i] != second[i]) return false;
  }
  return true;
}

struct Feature {
  Section section;
  Type type;
  Layout layout;
  Bytes key, values;
  Bytes positions{}, shape{};  // Varints.
  bool is_one_small = false;   // Whether `values` is known to be the one integer `small`.
  uint32_t small = 0;

  size_t count() const {
    if (is_one_small) return 1;
    if (layout == Layout::kVarints) return count_varints(values);
    if (layout == Layout::kRaw) return is_string(type) ? 1 : values.size() / (type == Type::kFloat32 ? 4 : 8);
    size_t count = 0;
    each_string([&](Bytes) { ++count; });
    return count;
  }

  template <typename Visit>
  void each_string(Visit visit) const {
    if (layout == Layout::kRaw) return visit(values);
    for (Fields list(values); list.next();) {
      if (list.tag == tag_of(1)) visit(list.value);
    }
  }

  // The product of the shape, held at the largest size rather than wrapped.
  uint64_t shape_size() const {
    uint64_t size = 1;
    each_varint(shape, [&](uint64_t each) {
      if (__builtin_mul_overflow(size, each, &size)) size = UINT64_MAX;
    });
    return size;
  }

  bool is_sparse() const { return !positions.empty() || (values.empty() && !shape.empty() && shape_size()); }
};

// Takes records apart. What it gives lasts until the next record, and points into the data where it can.
class RecordParser {
 public:
  // `is_raw` gives the whole payload as the one data item.
  RecordParser(Dialect dialect, bool is_raw) : dialect_(dialect), is_raw_(is_raw) {}

  // Throws BadRecord. Of two features with one key, the later counts.
  const std::vector<Feature>& parse(const Frame& frame);
  Bytes schema() const { return schema_; }
  // Whether the last record had the features of the one before, in the same places.
  bool has_moved() const { return has_moved_; }

 private:
  bool move_to(Bytes payload);
  void parse_split(Bytes parts);
  void parse_payload(Bytes payload);
  void parse_sagemaker(Bytes payload);
  void parse_example(Bytes payload);
  void parse_image(Bytes payload);
  void parse_unit(Bytes payload);
  template <typename ListType>
  void parse_entry(Section section, Bytes entry, ListType type_of);
  void parse_list(Feature& feature, Bytes list);
  void parse_item(Section section, Bytes item, size_t position);
  void add_word(Bytes key, uint64_t value);
  bool take_numbers(const Fields& field, uint32_t number, Wire wire, Bytes& packed);
  void join(Bytes& into, Bytes more);
  void pass_over(const Fields& field);

  Dialect dialect_;
  bool is_raw_;
  std::vector<Feature> features_;
  Bytes schema_;
  size_t unknown_fields_ = 0;
  Bytes pattern_;  // The last payload, if each of its features is one packed run.
  bool is_packed_ = false, has_moved_ = false;
  std::string joined_;
  std::deque<std::string> scratch_;
};

}  // namespace unischema::records
