// Protobuf's wire format. Every length is checked against the bytes that hold it.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace unischema::records {

using Bytes = std::string_view;

// One record cannot be read. Those after it can.
struct BadRecord {
  std::string reason;
};

[[noreturn]] void malformed();

template <typename T>
T load(const char* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

template <typename T>
void store(char* at, T value) {
  std::memcpy(at, &value, sizeof value);
}

enum Wire : uint32_t { kVarint, kFixed64, kDelimited, kGroupStart, kGroupEnd, kFixed32 };

constexpr uint32_t tag_of(uint32_t number, Wire wire = kDelimited) { return number << 3 | wire; }
constexpr size_t kLongestVarint = 10;

// The value of a varint of up to four bytes, which are followed by zeros.
inline uint32_t short_varint(uint32_t word) {
  return (word & 0x7f) | (word >> 1 & 0x3f80) | (word >> 2 & 0x1fc000) | (word >> 3 & 0xfe00000);
}

[[gnu::always_inline]] inline uint64_t read_varint(const char*& at, const char* end) {
  if (at != end && static_cast<int8_t>(*at) >= 0) return static_cast<uint8_t>(*at++);
  if (end - at >= 4) {  // Without a branch on the length, which is as good as random.
    const auto word = load<uint32_t>(at), stops = ~word & 0x80808080;
    if (stops) {
      at += __builtin_ctz(stops) / 8 + 1;
      return short_varint(word & (stops ^ (stops - 1)));
    }
  }
  uint64_t value = 0;
  for (unsigned shift = 0; shift < 64 && at != end; shift += 7) {
    const auto byte = static_cast<uint8_t>(*at++);
    value |= static_cast<uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  malformed();
}

inline uint64_t varint_in(Bytes bytes) {
  const char* at = bytes.data();
  return read_varint(at, at + bytes.size());
}

template <typename Visit>
void each_varint(Bytes packed, Visit visit) {
  for (const char *at = packed.data(), *end = at + packed.size(); at != end;) visit(read_varint(at, end));
}

inline size_t count_varints(Bytes packed) {
  size_t count = 0;
  for (const char byte : packed) count += static_cast<int8_t>(byte) >= 0;
  return count;
}

inline char* write_varint(char* at, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *at++ = static_cast<char>(value | 0x80);
  *at++ = static_cast<char>(value);
  return at;
}

// Steps through the fields of a message. `value` is what follows a field's tag and length.
class Fields {
 public:
  explicit Fields(Bytes message) : at_(message.data()), end_(at_ + message.size()) {}

  [[gnu::always_inline]] bool next() {
    if (at_ == end_) return false;
    const uint64_t found = read_varint(at_, end_);
    if (found < 8 || found > UINT32_MAX) malformed();
    tag = found;
    if ((tag & 7) == kDelimited) {
      take(read_varint(at_, end_));
    } else {
      at_ = skip_value(tag, at_, end_, value);
    }
    return true;
  }

  uint32_t tag = 0;
  Bytes value;

 private:
  void take(uint64_t size) {
    if (size > static_cast<size_t>(end_ - at_)) malformed();
    value = {at_, size};
    at_ += size;
  }

  // Out of line and without `this`, so that the common path stays in registers.
  static const char* skip_value(uint32_t tag, const char* at, const char* end, Bytes& value) {
    const char* after = end_of_value(tag, at, end);
    value = {at, static_cast<size_t>(after - at)};
    return after;
  }
  static const char* end_of_value(uint32_t tag, const char* at, const char* end);

  const char* at_;
  const char* end_;
};

}  // namespace unischema::records
