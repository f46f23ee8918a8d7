// The messages of each dialect. tests/records/protos has them as .proto files.
#include "records/features.h"

namespace unischema::records {
namespace {

Type sagemaker_type(uint32_t tag) {
  switch (tag) {
    case tag_of(2):
      return Type::kFloat32;
    case tag_of(3):
      return Type::kFloat64;
    case tag_of(7):
      return Type::kInt32;
    case tag_of(9):
      return Type::kBytes;
    default:
      return Type::kNone;
  }
}

Type example_type(uint32_t tag) {
  switch (tag) {
    case tag_of(1):
      return Type::kBytes;
    case tag_of(2):
      return Type::kFloat32;
    case tag_of(3):
      return Type::kInt64;
    default:
      return Type::kNone;
  }
}

constexpr size_t kImageHeader = 24;

// A table's entries are short lists of numbers, spelled as every library does. Their lengths all follow from
// that of the key, so one comparison stands in for parsing three messages.
template <typename ListType>
bool parse_short_entry(Bytes entry, ListType type_of, Feature& feature) {
  if (entry.size() < 9 || entry.size() > 127 || entry[0] != tag_of(1)) return false;
  const size_t key_size = static_cast<uint8_t>(entry[1]);
  if (key_size + 8 >= entry.size()) return false;
  const uint64_t size = entry.size() - key_size - 8, found = load<uint64_t>(entry.data() + key_size) >> 16;
  const uint64_t expected =
      tag_of(2) | (size + 4) << 8 | (size + 2) << 24 | uint64_t{tag_of(1)} << 32 | size << 40;
  const Type type = type_of(found >> 16 & 0xff);
  const bool is_whole = is_integer(type) ? !(entry.back() & 0x80) : type == Type::kFloat32 && size % 4 == 0;
  if ((found & ~uint64_t{0xff0000}) != expected || !is_whole) return false;
  feature.type = type;
  feature.layout = is_integer(type) ? Layout::kVarints : Layout::kRaw;
  feature.key = {entry.data() + 2, key_size};
  feature.values = {entry.data() + key_size + 8, size};
  if (is_integer(type) && size <= 4) {  // Its length is as good as random, so nothing may branch on it.
    const uint32_t shift = 32 - 8 * size, word = load<uint32_t>(entry.data() + entry.size() - 4) >> shift;
    feature.is_one_small = (word & 0x80808080) == 0x00808080u >> shift;
    feature.small = short_varint(word);
  }
  return true;
}

}  // namespace

const std::vector<Feature>& RecordParser::parse(const Frame& frame) {
  const Bytes payload = frame.payload;
  if (dialect_ == Dialect::kExample &&
      masked_crc32c(payload) != load<uint32_t>(payload.data() + payload.size())) {
    throw BadRecord{"the checksum of its data is wrong"};
  }
  has_moved_ = !payload.empty() && payload.size() == pattern_.size() && move_to(payload);
  pattern_ = {};
  if (!has_moved_) frame.parts.empty() ? parse_payload(payload) : parse_split(frame.parts);
  if (is_packed_) pattern_ = payload;
  return features_;
}

// Dense records differ in their numbers alone. Comparing the rest is several times quicker than parsing it.
bool RecordParser::move_to(Bytes payload) {
  size_t at = 0;
  const auto is_same_until = [&](size_t end) {
    if (end < at) return false;
    if (end - at < 8) return same_key(payload.substr(at, end - at), pattern_.substr(at, end - at));
    const auto differences = [&](size_t i) {
      return load<uint64_t>(&payload[i]) ^ load<uint64_t>(&pattern_[i]);
    };
    uint64_t found = differences(end - 8);
    for (size_t i = at; i + 8 < end; i += 8) found |= differences(i);
    return !found;
  };
  for (Feature& feature : features_) {
    if (feature.values.empty()) continue;
    const size_t start = feature.values.data() - pattern_.data();
    if (!is_same_until(start)) return false;
    feature.values = {payload.data() + start, feature.values.size()};
    feature.is_one_small = false;
    at = start + feature.values.size();
    if (feature.layout == Layout::kVarints && feature.values.back() & 0x80) return false;
  }
  return is_same_until(payload.size());
}

// Where the frames allow both ways of joining, the message tells: the wrong way shifts its fields.
void RecordParser::parse_split(Bytes parts) {
  const auto flaws = [&](bool restores_magic) {
    join_parts(parts, restores_magic, joined_);
    try {
      parse_payload(joined_);
      return unknown_fields_;
    } catch (const BadRecord&) {
      return SIZE_MAX;
    }
  };
  bool restores_magic = may_have_dropped_magic(parts);
  if (restores_magic) {
    const size_t with_magic = flaws(true);
    if (!with_magic) return;
    restores_magic = dialect_ == Dialect::kMxnetImage || with_magic <= flaws(false);
  }
  join_parts(parts, restores_magic, joined_);
  parse_payload(joined_);
}

void RecordParser::parse_payload(Bytes payload) {
  features_.clear();
  if (!scratch_.empty()) scratch_.clear();
  schema_ = {};
  unknown_fields_ = 0;
  is_packed_ = !is_raw_ && (dialect_ == Dialect::kSageMaker || dialect_ == Dialect::kExample);
  if (is_raw_) return features_.push_back({Section::kData, Type::kBytes, Layout::kRaw, "0", payload});
  switch (dialect_) {
    case Dialect::kSageMaker:
      return parse_sagemaker(payload);
    case Dialect::kExample:
      return parse_example(payload);
    case Dialect::kMxnetImage:
      return parse_image(payload);
    case Dialect::kMxnetUnit:
      return parse_unit(payload);
  }
}

void RecordParser::parse_sagemaker(Bytes payload) {
  constexpr Bytes kTexts[] = {"uid", "metadata", "configuration"};
  for (Fields record(payload); record.next();) {
    if (record.tag == tag_of(1) || record.tag == tag_of(2)) {
      const auto section = record.tag == tag_of(1) ? Section::kFeature : Section::kLabel;
      parse_entry(section, record.value, [](uint32_t tag) { return sagemaker_type(tag); });
    } else if (record.tag == tag_of(3) || record.tag == tag_of(4) || record.tag == tag_of(5)) {
      features_.push_back(
          {Section::kHeader, Type::kText, Layout::kRaw, kTexts[record.tag / 8 - 3], record.value});
    } else {
      pass_over(record);
    }
  }
}

void RecordParser::parse_example(Bytes payload) {
  for (Fields example(payload); example.next();) {
    if (example.tag == tag_of(2) && !example.value.empty()) {
      throw BadRecord{"it is a SequenceExample, which needs format_options={\"raw\": True}"};
    }
    if (example.tag != tag_of(1)) {
      pass_over(example);
      continue;
    }
    for (Fields map(example.value); map.next();) {
      if (map.tag == tag_of(1))
        parse_entry(Section::kFeature, map.value, [](uint32_t tag) { return example_type(tag); });
    }
  }
}

template <typename ListType>
void RecordParser::parse_entry(Section section, Bytes entry, ListType type_of) {
  Feature& feature = features_.emplace_back();
  feature.section = section;
  if (parse_short_entry(entry, type_of, feature)) return;
  for (Fields pair(entry); pair.next();) {
    if (pair.tag == tag_of(1)) {
      feature.key = pair.value;
    } else if (pair.tag != tag_of(2)) {
      ++unknown_fields_;
    } else {
      for (Fields choice(pair.value); choice.next();) {
        const Type type = type_of(choice.tag);
        if (type == Type::kNone) {
          ++unknown_fields_;
          continue;
        }
        if (type != feature.type) feature.values = feature.positions = feature.shape = {};
        feature.type = type;
        parse_list(feature, choice.value);
      }
    }
  }
}

[[gnu::always_inline]] inline void RecordParser::parse_list(Feature& feature, Bytes list) {
  if (feature.type == Type::kBytes) {
    for (Fields strings(list); strings.next();)
      unknown_fields_ += strings.tag != tag_of(1) && strings.tag != tag_of(2);
    feature.layout = Layout::kListed;
    is_packed_ = false;
    return join(feature.values, list);
  }
  const Wire wire = feature.type == Type::kFloat32   ? kFixed32
                    : feature.type == Type::kFloat64 ? kFixed64
                                                     : kVarint;
  feature.layout = wire == kVarint ? Layout::kVarints : Layout::kRaw;
  for (Fields tensor(list); tensor.next();) {
    unknown_fields_ +=
        !take_numbers(tensor, 1, wire, feature.values) &&
        !(dialect_ == Dialect::kSageMaker && (take_numbers(tensor, 2, kVarint, feature.positions) ||
                                              take_numbers(tensor, 3, kVarint, feature.shape)));
  }
}

// Unpacked values, end to end, are the packed form.
[[gnu::always_inline]] inline bool RecordParser::take_numbers(const Fields& field, uint32_t number, Wire wire,
                                                              Bytes& packed) {
  if (field.tag != tag_of(number) && field.tag != tag_of(number, wire)) return false;
  const Bytes run = field.value;
  const bool is_cut =
      wire == kVarint ? !run.empty() && run.back() & 0x80 : run.size() % (wire == kFixed32 ? 4 : 8);
  if (is_cut) malformed();
  if (field.tag != tag_of(number) || !packed.empty()) is_packed_ = false;
  packed.empty() ? void(packed = run) : join(packed, run);
  return true;
}

void RecordParser::join(Bytes& into, Bytes more) {
  if (into.empty()) return void(into = more);
  // Values, keys and shape may take turns. Copying each anew would take quadratic time.
  const auto recent = scratch_.end() - std::min<size_t>(scratch_.size(), 3);
  const auto own =
      std::find_if(recent, scratch_.end(), [&](auto& each) { return each.data() == into.data(); });
  into = (own == scratch_.end() ? scratch_.emplace_back(into) : *own).append(more);
}

void RecordParser::pass_over(const Fields& field) {
  field.tag == kSchemaTag ? void(schema_ = field.value) : void(++unknown_fields_);
}

void RecordParser::add_word(Bytes key, uint64_t value) {
  const Bytes word = scratch_.emplace_back(reinterpret_cast<const char*>(&value), sizeof value);
  features_.push_back(
      {Section::kHeader, value >> 63 ? Type::kUInt64 : Type::kInt64, Layout::kRaw, key, word});
}

void RecordParser::parse_image(Bytes payload) {
  const size_t label_bytes = payload.size() < kImageHeader ? 0 : 4 * size_t{load<uint32_t>(payload.data())};
  if (payload.size() < kImageHeader + label_bytes) {
    throw BadRecord{
        "it is too short for the header of an image record. Another kind of .rec file needs "
        "format=\"mxnet-pb\", format=\"recordio-protobuf\" or format_options={\"raw\": True}"};
  }
  add_word("id", load<uint64_t>(payload.data() + 8));
  const Bytes labels = label_bytes ? payload.substr(kImageHeader, label_bytes) : payload.substr(4, 4);
  features_.push_back({Section::kHeader, Type::kFloat32, Layout::kRaw, "label", labels});
  features_.push_back(
      {Section::kData, Type::kBytes, Layout::kRaw, "0", payload.substr(kImageHeader + label_bytes)});
}

void RecordParser::parse_unit(Bytes payload) {
  uint64_t id = 0, reserve = 0;
  size_t items = 0;
  bool has_head = false, has_body = false;
  std::string labels;
  for (Fields unit(payload); unit.next();) {
    if (unit.tag == tag_of(1)) {
      has_head = true;
      for (Fields head(unit.value); head.next();) {
        if (head.tag == tag_of(1, kVarint)) id = varint_in(head.value);
        if (head.tag == tag_of(2, kVarint)) reserve = varint_in(head.value);
      }
    } else if (unit.tag == tag_of(2)) {
      has_body = true;
      for (Fields body(unit.value); body.next();) {
        if (Bytes run; take_numbers(body, 2, kFixed32, run)) {
          labels += run;
        } else if (body.tag == tag_of(1)) {
          parse_item(Section::kData, body.value, items++);
        } else if (body.tag == tag_of(3)) {
          parse_item(Section::kExtra, body.value, 0);
        } else {
          ++unknown_fields_;
        }
      }
    } else {
      pass_over(unit);
    }
  }
  if (!has_head || !has_body) throw BadRecord{"it lacks the head or the body of a RecordUnit"};
  add_word("id", id);
  add_word("reserve", reserve);
  features_.push_back(
      {Section::kHeader, Type::kFloat32, Layout::kRaw, "label", scratch_.emplace_back(std::move(labels))});
}

void RecordParser::parse_item(Section section, Bytes item, size_t position) {
  constexpr Type kTypes[] = {Type::kArray, Type::kBytes, Type::kText};
  Feature feature{section, Type::kArray, Layout::kRaw, {}, {}};
  if (section == Section::kData) feature.key = scratch_.emplace_back(std::to_string(position));
  for (Fields field(item); field.next();) {
    if (field.tag == tag_of(1) && section == Section::kExtra) feature.key = field.value;
    if (field.tag == tag_of(3)) feature.values = field.value;
    if (field.tag == tag_of(2, kVarint)) {
      const uint64_t code = varint_in(field.value);
      if (code >= std::size(kTypes)) throw BadRecord{"an item has the unknown type " + std::to_string(code)};
      feature.type = kTypes[code];
    }
  }
  features_.push_back(feature);
}

}  // namespace unischema::records
