#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace unischema {

// Thrift's compact protocol.
class Thrift {
 public:
  enum Type { kTrue = 1, kFalse, kByte, kI16, kI32, kI64, kDouble, kBinary, kList, kSet, kMap, kStruct };

  Thrift(const char* at, size_t size) : at_(at), end_(at + size) {}

  const char* position() const { return at_; }

  int64_t integer() {
    const uint64_t zigzag = varint();
    return static_cast<int64_t>(zigzag >> 1 ^ -(zigzag & 1));
  }

  // `read(id, type)` takes a field's value and returns true, or has it skipped.
  template <typename Read>
  void each_field(Read read) {
    int16_t id = 0;
    while (const uint8_t head = byte()) {
      const int type = head & 15;
      id = static_cast<int16_t>(head >> 4 ? id + (head >> 4) : integer());
      if (!read(id, type) && type != kTrue && type != kFalse) skip(type);  // A field's type is its boolean.
    }
  }

  // `read(type)` takes an element, which has a byte at least.
  template <typename Read>
  void each_element(Read read) {
    const uint8_t head = byte();
    for (uint64_t left = head >> 4 == 15 ? varint() : head >> 4; left; --left) read(head & 15);
  }

  void skip(int type) {
    if (++depth_ > 64) throw std::invalid_argument("it is nested too deeply");
    if (type == kTrue || type == kFalse || type == kByte) {
      advance(1);
    } else if (type == kI16 || type == kI32 || type == kI64) {
      varint();
    } else if (type == kDouble || type == kBinary) {
      advance(type == kDouble ? 8 : varint());
    } else if (type == kList || type == kSet) {
      each_element([this](int element) { skip(element); });
    } else if (type == kStruct) {
      each_field([](int, int) { return false; });
    } else if (type == kMap) {
      uint64_t left = varint();
      for (const uint8_t types = left ? byte() : 0; left; --left) skip(types >> 4), skip(types & 15);
    } else {
      throw std::invalid_argument("a value has an unknown type");
    }
    --depth_;
  }

  void advance(uint64_t size) {
    if (size > static_cast<uint64_t>(end_ - at_)) throw std::invalid_argument("it ends within a value");
    at_ += size;
  }

  uint8_t byte() { return advance(1), at_[-1]; }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint8_t next = byte();
      value |= static_cast<uint64_t>(next & 0x7f) << shift;
      if (next < 0x80) return value;
    }
    throw std::invalid_argument("a number is too long");
  }

 private:
  const char *at_, *end_;
  int depth_ = 0;
};

}  // namespace unischema
