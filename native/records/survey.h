// Notes the forms that features take in many records, from which a schema is inferred.
#pragma once

#include <map>
#include <tuple>

#include "records/features.h"

namespace unischema::records {

class Survey {
 public:
  // `is_exact` counts each size as a form of its own. Otherwise a form has the range of its sizes.
  explicit Survey(bool is_exact) : is_exact_(is_exact) {}

  void add(const std::vector<Feature>& features, Bytes schema);
  // Rows of `formats.records.survey.Form`.
  nb::list forms() const;

  size_t records = 0;
  std::string schema;

 private:
  // Type, sparseness, flavour and rank in one number.
  using Kind = uint64_t;
  using Sizes = std::vector<int64_t>;  // The count of values, then the shape.
  struct Seen {
    size_t records = 0, last_record = 0;
    Sizes least, most;
  };
  using Forms = std::map<std::tuple<Section, std::string, Kind, Sizes>, Seen>;

  Kind measure(const Feature& feature);
  Seen* recall(const Feature& feature, Kind kind, size_t place) const;
  Seen& find(const Feature& feature, Kind kind, size_t place);

  bool is_exact_;
  Forms forms_;
  std::vector<Forms::value_type*> by_place_;  // Records mostly list their features in one order.
  Sizes sizes_;
};

}  // namespace unischema::records
