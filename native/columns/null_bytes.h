// The nulls of eight columns as one byte a row, so that one random move carries them all.
#pragma once

#include <cstring>

#include "columns/batches.h"

namespace unischema::null_bytes {

constexpr size_t kColumns = 8;
constexpr uint64_t kLowBits = 0x0101010101010101;

// Sets bit `lane` of `bytes[row]` for each null row.
inline void mark(Validity validity, size_t rows, size_t lane, uint8_t* bytes) {
  size_t row = 0;
  const auto mark_one = [&] { bytes[row] |= !validity.at(row) << lane; };
  for (; row < rows && (validity.offset + row) % 8; ++row) mark_one();
  for (uint64_t word; row + 8 <= rows; row += 8) {
    const uint64_t nulls = uint8_t(~validity.bits[(validity.offset + row) / 8]);
    const uint64_t own_bits = nulls * kLowBits & 0x8040201008040201;  // Byte i keeps bit i.
    std::memcpy(&word, bytes + row, 8);
    word |= ((own_bits + 0x7F * kLowBits) >> 7 & kLowBits) << lane;
    std::memcpy(bytes + row, &word, 8);
  }
  for (; row < rows; ++row) mark_one();
}

// Bit `lane` of each byte, as Arrow's validity. `bytes` is padded to a multiple of eight.
inline void unmark(const uint8_t* bytes, size_t rows, size_t lane, uint8_t* validity) {
  for (uint64_t row = 0, word; row < rows; row += 8) {
    std::memcpy(&word, bytes + row, 8);
    validity[row / 8] = ~((word >> lane & kLowBits) * 0x0102040810204080 >> 56);
  }
}

}  // namespace unischema::null_bytes
