// CRC-32C, by the processor's instruction where it has one.
#include <array>

#include "records/framing.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#elif defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#endif

namespace unischema::records {
namespace {

constexpr auto kTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

uint32_t words_by_table(uint32_t crc, const char* at, size_t count) {
  for (; count--; at += 8) {
    const uint64_t word = load<uint64_t>(at) ^ crc;
    crc = 0;
    for (int byte = 0; byte < 8; ++byte) crc ^= kTables[7 - byte][word >> 8 * byte & 0xff];
  }
  return crc;
}

#if defined(__x86_64__)
[[gnu::target("sse4.2")]] uint32_t words_by_instruction(uint32_t crc, const char* at, size_t count) {
  uint64_t wide = crc;
  for (; count--; at += 8) wide = _mm_crc32_u64(wide, load<uint64_t>(at));
  return wide;
}
const auto words =
    (__builtin_cpu_init(), __builtin_cpu_supports("sse4.2")) ? words_by_instruction : words_by_table;
#elif defined(__ARM_FEATURE_CRC32)
uint32_t words(uint32_t crc, const char* at, size_t count) {
  for (; count--; at += 8) crc = __crc32cd(crc, load<uint64_t>(at));
  return crc;
}
#else
const auto words = words_by_table;
#endif

}  // namespace

uint32_t masked_crc32c(Bytes data, bool by_table) {
  uint32_t crc = (by_table ? words_by_table : words)(~0u, data.data(), data.size() / 8);
  for (const char byte : data.substr(data.size() / 8 * 8)) crc = crc >> 8 ^ kTables[0][(crc ^ byte) & 0xff];
  crc = ~crc;
  return (crc >> 15 | crc << 17) + 0xa282ead8;
}

}  // namespace unischema::records
