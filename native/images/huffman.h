// Huffman decoding of sequential JPEG, where most of a photo's decoding time goes.
#pragma once

// jpeglib.h needs FILE declared first.
#include <cstdio>
// clang-format off
#include <jpeglib.h>
// clang-format on

#include <vector>

#include "images/image.h"

namespace unischema::images {

// Stands in for libjpeg's entropy decoder. One table look-up decodes up to two coefficients, or passes over
// several in a block outside the crop. Restart intervals outside the crop are not read at all.
class HuffmanScan {
 public:
  // Call after jpeg_start_decompress, which validates the tables. `columns` counts MCUs.
  void start(const jpeg_decompress_struct& jpeg, Span columns);

  // Fills the next MCU's zeroed blocks, unless they are null or outside the columns. Returns null, or what
  // is wrong with the data.
  const char* next_mcu(JBLOCKROW* blocks);

 private:
  static constexpr int kLookupBits = 11;

  // A code with the value bits that follow it. `bits` is 0 where the code is longer than a look-up.
  struct Symbol {
    uint8_t bits, advance;
    uint16_t value_mask;
    int code_bits() const { return bits - __builtin_ctz(value_mask + 1); }
  };

  // All the symbols whose codes lie in one look-up. `lead` is the advance of all but the last.
  struct Run {
    uint8_t bits, advance, lead, unused;
  };

  // One or two symbols: the first lies whole in one look-up, and the last up to its sign.
  struct Pair {
    uint8_t bits, advance, lead;
    int8_t lead_value;
    uint16_t value_mask;
    int16_t value_offset;
  };

  struct Table {
    void build(const JHUFF_TBL& source, bool is_ac);
    Symbol symbol(int length, int index) const;
    Symbol long_symbol(uint64_t window) const;
    Symbol symbol_at(unsigned lookup, int start) const;
    Run run_of(unsigned lookup) const;
    Pair pair_of(unsigned lookup) const;

    Symbol symbols[1 << kLookupBits];
    Run runs[1 << kLookupBits];
    Pair pairs[1 << kLookupBits];
    uint32_t code_limits[17];
    int32_t index_offsets[17];
    JHUFF_TBL built_from{};
    bool is_ac = false, is_built = false;
  };

  struct Bits {
    void refill();
    Symbol peek(const Table& table) const;
    unsigned take(unsigned count);

    const uint8_t* next;
    uint64_t window;
    unsigned available;
  };

  struct Block {
    const Table *dc, *ac;
    int component;
  };

  void remove_stuffing(Bytes scan, size_t interval_count);
  void enter_interval(int64_t interval);
  template <bool Keep>
  const char* read_mcu(JBLOCKROW* blocks);
  const char* read_up_to(int64_t mcu, JBLOCKROW* blocks);
  const char* read_portable(int64_t mcu, JBLOCKROW* blocks);
  UNISCHEMA_AVX2 const char* read_avx2(int64_t mcu, JBLOCKROW* blocks);

  Table dc_tables_[NUM_HUFF_TBLS], ac_tables_[NUM_HUFF_TBLS];
  std::vector<Block> blocks_;
  Scratch stream_;
  std::vector<const uint8_t*> interval_starts_;
  const uint8_t* interval_end_;
  Bits bits_;
  unsigned last_dc_[MAX_COMPS_IN_SCAN];
  Span columns_;
  int64_t mcus_per_row_, mcus_per_interval_, column_, asked_, position_, interval_stop_;
};

}  // namespace unischema::images
