#include "records/framing.h"

namespace unischema::records {
namespace {

enum Flag : uint32_t { kWhole, kFirst, kMiddle, kLast };

constexpr size_t kHeader = 8, kExampleHeader = 12, kChecksum = 4;

struct Part {
  uint32_t flag;
  size_t length;

  explicit Part(const char* header)
      : flag(load<uint32_t>(header + 4) >> 29), length(load<uint32_t>(header + 4) & kLongestRecord) {}
  size_t size() const { return kHeader + ((length + 3) & ~size_t{3}); }
};

void check_length(uint64_t length, size_t limit) {
  if (length > limit) {
    throw BrokenFraming{"its length of " + std::to_string(length) + " bytes is above the limit of " +
                        std::to_string(limit) + " that format_options={\"max_record_bytes\": ...} sets"};
  }
}

bool has_sound_length(const char* header) { return masked_crc32c({header, 8}) == load<uint32_t>(header + 8); }

Frame example_frame(Bytes data, size_t limit) {
  if (data.size() < kExampleHeader) return {kExampleHeader};
  if (!has_sound_length(data.data())) throw BrokenFraming{"the checksum of its length is wrong"};
  const auto length = load<uint64_t>(data.data());
  check_length(length, limit);
  return {kExampleHeader + length + kChecksum, data.substr(kExampleHeader, length)};
}

Frame recordio_frame(Bytes data, size_t limit) {
  for (size_t at = 0;;) {
    if (at + kHeader > data.size()) return {at + kHeader};
    if (load<uint32_t>(data.data() + at) != kMagic) throw BrokenFraming{"RecordIO's magic word is missing"};
    const Part part(data.data() + at);
    if (at ? part.flag != kMiddle && part.flag != kLast : part.flag > kFirst) {
      throw BrokenFraming{"the flag " + std::to_string(part.flag) + " of one of its parts is out of order"};
    }
    check_length(at + part.length, limit);
    at += part.size();
    if (part.flag == kWhole) return {at, data.substr(kHeader, part.length)};
    if (part.flag == kLast) return {at, {}, data.substr(0, at)};
  }
}

template <typename Visit>
void each_part(Bytes parts, Visit visit) {
  while (parts.size() >= kHeader) {
    const Part part(parts.data());
    visit(part.flag, parts.substr(kHeader, part.length));
    parts.remove_prefix(std::min(part.size(), parts.size()));
  }
}

void append_part(Buffer& out, Flag flag, Bytes payload) {
  out.push(kMagic);
  out.push<uint32_t>(flag << 29 | payload.size());
  out.append(payload);
}

size_t find_magic(Bytes payload, size_t from) {
  for (; from + 4 <= payload.size(); from += 4) {
    if (load<uint32_t>(payload.data() + from) == kMagic) return from;
  }
  return Bytes::npos;
}

void split_at_magic(Buffer& out, size_t start, const std::string& payload) {
  out.truncate(start);
  size_t from = 0;
  for (size_t cut; (cut = find_magic(payload, from)) != Bytes::npos; from = cut + 4) {
    append_part(out, from ? kMiddle : kFirst, Bytes(payload).substr(from, cut - from));
  }
  append_part(out, kLast, Bytes(payload).substr(from));
}

}  // namespace

Frame any_frame(Dialect dialect, Bytes data, size_t limit) {
  return dialect == Dialect::kExample ? example_frame(data, limit) : recordio_frame(data, limit);
}

bool may_have_dropped_magic(Bytes parts) {
  bool may = true;
  each_part(parts, [&](uint32_t flag, Bytes payload) {
    may = may && (flag == kLast || payload.size() % 4 == 0) && find_magic(payload, 0) == Bytes::npos;
  });
  return may;
}

void join_parts(Bytes parts, bool restores_magic, std::string& out) {
  out.clear();
  each_part(parts, [&](uint32_t flag, Bytes payload) {
    if (restores_magic && flag != kFirst) out.append(reinterpret_cast<const char*>(&kMagic), sizeof kMagic);
    out += payload;
  });
}

int64_t guess_first_record(Dialect dialect, Bytes data) {
  if (dialect == Dialect::kExample) {
    for (size_t at = 0; at + kExampleHeader <= data.size(); ++at) {
      if (!load<uint32_t>(data.data() + at + 4) && has_sound_length(data.data() + at)) return at;
    }
    return -1;
  }
  for (size_t at = 0; (at = find_magic(data, at)) != Bytes::npos && at + kHeader <= data.size(); at += 4) {
    const Part part(data.data() + at);
    const size_t next = at + part.size();
    if (part.flag <= kFirst && (next + 4 > data.size() || load<uint32_t>(data.data() + next) == kMagic))
      return at;
  }
  return -1;
}

void begin_frame(Dialect dialect, Buffer& out) {
  out.extend(dialect == Dialect::kExample ? kExampleHeader : kHeader);
}

void end_frame(Dialect dialect, Buffer& out, size_t start) {
  char* header = out.data() + start;
  const Bytes payload =
      Bytes(header, out.size() - start).substr(dialect == Dialect::kExample ? kExampleHeader : kHeader);
  if (payload.size() > kLongestRecord) {
    throw std::length_error("a row takes " + std::to_string(payload.size()) + " bytes, and a record holds " +
                            std::to_string(kLongestRecord));
  }
  if (dialect == Dialect::kExample) {
    store<uint64_t>(header, payload.size());
    store(header + 8, masked_crc32c({header, 8}));
    out.push(masked_crc32c(payload));
    return;
  }
  // SageMaker's own reader cannot join parts, and MXNet's sharding needs them.
  if (dialect != Dialect::kSageMaker && find_magic(payload, 0) != Bytes::npos) {
    split_at_magic(out, start, std::string(payload));
  } else {
    store(header, kMagic);
    store<uint32_t>(header + 4, payload.size());
  }
  out.append_zeros(-(out.size() - start) & 3);
}

}  // namespace unischema::records
