#include "records/survey.h"

#include <nanobind/stl/vector.h>

namespace unischema::records {
namespace {

constexpr size_t kMostForms = 100'000, kMostDimensions = 32;
constexpr uint32_t kArrayV2 = 0xf993fac9, kArrayV3 = 0xf993faca;

// One more than the dtype's code, after adding the shape to `sizes`. 0 for all but a dense array of today.
uint8_t array_flavour(Bytes array, std::vector<int64_t>& sizes) {
  if (array.size() < 12 || load<int32_t>(array.data() + 4)) return 0;
  const uint32_t version = load<uint32_t>(array.data()), rank = load<uint32_t>(array.data() + 8);
  const bool is_known = version == kArrayV3 || (version == kArrayV2 && rank);
  if (!is_known || rank > kMostDimensions || array.size() < 24 + 8 * rank) return 0;
  for (size_t axis = 0; axis < rank; ++axis) sizes.push_back(load<int64_t>(array.data() + 12 + 8 * axis));
  return std::min(load<uint32_t>(array.data() + 20 + 8 * rank), 254u) + 1;
}

bool is_image(Bytes file) { return file.substr(0, 3) == "\xff\xd8\xff" || file.substr(0, 4) == "\x89PNG"; }

}  // namespace

Survey::Kind Survey::measure(const Feature& feature) {
  sizes_.assign(1, feature.count());
  each_varint(feature.shape, [&](uint64_t size) {
    if (sizes_.size() <= kMostDimensions) sizes_.push_back(std::min<uint64_t>(size, INT64_MAX));
  });
  const bool is_sparse = feature.is_sparse();
  if (is_sparse) sizes_[0] = 0;
  const Kind flavour = feature.type == Type::kArray
                           ? array_flavour(feature.values, sizes_)
                           : feature.section == Section::kData && is_image(feature.values);
  return static_cast<Kind>(feature.type) | is_sparse << 8 | flavour << 16 | (sizes_.size() - 1) << 24;
}

inline Survey::Seen* Survey::recall(const Feature& feature, Kind kind, size_t place) const {
  if (is_exact_ || !by_place_[place]) return nullptr;
  const auto& [section, key, known, sizes] = by_place_[place]->first;
  return known == kind && section == feature.section && same_key(key, feature.key) ? &by_place_[place]->second
                                                                                   : nullptr;
}

Survey::Seen& Survey::find(const Feature& feature, Kind kind, size_t place) {
  if (Seen* seen = recall(feature, kind, place)) return *seen;
  if (forms_.size() > kMostForms) {
    throw BrokenFraming{"the records have more than " + std::to_string(kMostForms) + " different features"};
  }
  const auto [found, is_new] =
      forms_.try_emplace({feature.section, std::string(feature.key), kind, is_exact_ ? sizes_ : Sizes()});
  if (is_new) found->second.least = found->second.most = sizes_;
  return (by_place_[place] = &*found)->second;
}

void Survey::add(const std::vector<Feature>& features, Bytes carried) {
  if (!records++) schema = carried;
  if (by_place_.size() < features.size()) by_place_.resize(features.size());
  const auto note = [this](Seen& seen, const int64_t* sizes, size_t count) {
    seen.records += seen.last_record != records;
    seen.last_record = records;
    for (size_t i = 0; i < count; ++i) {
      if (sizes[i] < seen.least[i]) seen.least[i] = sizes[i];
      if (sizes[i] > seen.most[i]) seen.most[i] = sizes[i];
    }
  };
  size_t place = 0;
  for (const Feature& feature : features) {
    const bool is_plain =
        feature.section == Section::kFeature && feature.shape.empty() && feature.positions.empty();
    if (Seen* seen = is_plain ? recall(feature, static_cast<Kind>(feature.type), place) : nullptr) {
      const int64_t count = feature.count();
      note(*seen, &count, 1);
    } else if (feature.type != Type::kNone) {
      Seen& found = find(feature, measure(feature), place);
      note(found, sizes_.data(), sizes_.size());
    }
    ++place;
  }
}

nb::list Survey::forms() const {
  nb::list list;
  for (const auto& [form, seen] : forms_) {
    const auto& [section, key, kind, sizes] = form;
    list.append(nb::make_tuple(static_cast<int>(section), nb::bytes(key.data(), key.size()), kind & 0xff,
                               (kind >> 8 & 1) != 0, kind >> 16 & 0xff, seen.records, seen.least, seen.most));
  }
  return list;
}

}  // namespace unischema::records
