#include "images/huffman.h"

#include <algorithm>
#include <cstring>

namespace unischema::images {
namespace {

constexpr unsigned kLastCoefficient = 63;
// Advances that no run of zeros reaches, so that one comparison ends a block and tells why.
constexpr uint8_t kEndOfBlock = 128, kBadCode = 64;
// The position is checked once an MCU, and a coefficient takes 31 bits at most.
constexpr size_t kSlackBytes = D_MAX_BLOCKS_IN_MCU * 64 * 4 + 32;

constexpr uint8_t kZigzag[64] = {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,
                                 12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13, 6,  7,  14, 21, 28,
                                 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,
                                 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

// A leading zero bit means negative.
UNISCHEMA_INLINE int signed_value(unsigned bits, int mask) {
  const int value = bits & mask;
  return value - (mask & ((2 * value - mask) >> 31));
}

}  // namespace

HuffmanScan::Symbol HuffmanScan::Table::symbol(int length, int index) const {
  const int zeros = built_from.huffval[index] >> 4, size = built_from.huffval[index] & 15;
  const int advance = !is_ac ? 0 : size || zeros == 15 ? zeros + 1 : kEndOfBlock;
  return {uint8_t(length + size), uint8_t(advance), uint16_t((1 << size) - 1)};
}

HuffmanScan::Symbol HuffmanScan::Table::long_symbol(uint64_t window) const {
  const uint32_t code = window >> 48;
  if (code >= code_limits[16]) return {16, kBadCode, 0};
  int length = kLookupBits + 1;
  for (int shorter = kLookupBits + 1; shorter < 16; ++shorter) length += code >= code_limits[shorter];
  return symbol(length, (code >> (16 - length)) + index_offsets[length]);
}

HuffmanScan::Symbol HuffmanScan::Table::symbol_at(unsigned lookup, int start) const {
  return symbols[(lookup << start) % std::size(symbols)];
}

HuffmanScan::Run HuffmanScan::Table::run_of(unsigned lookup) const {
  Run run{0, 0, kBadCode, 0};
  while (run.bits < kLookupBits && run.advance < kLastCoefficient) {
    const Symbol next = symbol_at(lookup, run.bits);
    if (!next.bits || run.bits + next.code_bits() > kLookupBits) break;
    run = {uint8_t(run.bits + next.bits), uint8_t(run.advance + next.advance), run.advance, 0};
  }
  return run;
}

HuffmanScan::Pair HuffmanScan::Table::pair_of(unsigned lookup) const {
  Pair pair{0, 0, kBadCode, 0, 0, 0};
  // A lone symbol leads with a zero, which goes where nothing has been written yet.
  int lead = 1, lead_value = 0;
  for (int count = 0; count < 2; ++count) {
    const Symbol next = symbol_at(lookup, pair.bits);
    const int sign_end = pair.bits + next.code_bits() + (next.value_mask != 0);
    if (!next.bits || sign_end > kLookupBits) break;
    const bool is_negative = !(lookup >> (kLookupBits - sign_end) & 1);
    pair = {uint8_t(pair.bits + next.bits),
            uint8_t(pair.advance + next.advance),
            uint8_t(lead),
            int8_t(lead_value),
            next.value_mask,
            int16_t(is_negative ? -next.value_mask : 0)};
    if (pair.bits >= kLookupBits || next.advance == kEndOfBlock || next.value_mask > INT8_MAX) break;
    lead = next.advance;
    lead_value = signed_value(lookup >> (kLookupBits - next.bits), next.value_mask);
  }
  return pair;
}

void HuffmanScan::Table::build(const JHUFF_TBL& source, bool for_ac) {
  // Files from one encoder mostly share their tables.
  if (is_built && !std::memcmp(source.bits, built_from.bits, sizeof source.bits) &&
      !std::memcmp(source.huffval, built_from.huffval, sizeof source.huffval)) {
    return;
  }
  built_from = source, is_ac = for_ac, is_built = true;
  Symbol* filled = symbols;
  for (int length = 1, code = 0, index = 0; length <= 16; ++length, code *= 2) {
    index_offsets[length] = index - code;
    for (int i = 0; i < source.bits[length]; ++i, ++code, ++index) {
      if (length <= kLookupBits)
        filled = std::fill_n(filled, 1 << (kLookupBits - length), symbol(length, index));
    }
    code_limits[length] = code << (16 - length);
  }
  std::fill(filled, std::end(symbols), Symbol{});
  if (!is_ac) return;
  for (unsigned lookup = 0; lookup < std::size(symbols); ++lookup) {
    runs[lookup] = run_of(lookup);
    pairs[lookup] = pair_of(lookup);
  }
}

// Leaves 56 bits or more, so that after one symbol there are still enough to look up the next.
UNISCHEMA_INLINE void HuffmanScan::Bits::refill() {
  uint64_t word;
  std::memcpy(&word, next, sizeof word);
  if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) word = __builtin_bswap64(word);
  window |= word >> available;
  next += (63 - available) / 8;
  available |= 56;
}

UNISCHEMA_INLINE unsigned HuffmanScan::Bits::take(unsigned count) {
  refill();
  const unsigned taken = window >> (-count & 63);
  window <<= count;
  available -= count;
  return taken;
}

UNISCHEMA_INLINE HuffmanScan::Symbol HuffmanScan::Bits::peek(const Table& table) const {
  const Symbol symbol = table.symbols[window >> (64 - kLookupBits)];
  return __builtin_expect(symbol.bits, 1) ? symbol : table.long_symbol(window);
}

// Copies the scan without its stuffed zeros and restart markers, so that reading bits needs no branch.
void HuffmanScan::remove_stuffing(Bytes scan, size_t interval_count) {
  uint8_t* out = stream_.reserve(scan.size + kSlackBytes);
  interval_starts_.assign(1, out);
  const uint8_t *at = scan.data, *end = at + scan.size;
  while (const auto* escape = static_cast<const uint8_t*>(std::memchr(at, 0xFF, end - at))) {
    out = std::copy(at, escape, out);
    at = std::find_if(escape, end, [](uint8_t byte) { return byte != 0xFF; });
    if (at == end) break;
    const uint8_t marker = *at++;
    if (marker == 0) {
      *out++ = 0xFF;
    } else if (interval_starts_.size() < interval_count &&
               marker == JPEG_RST0 + (interval_starts_.size() - 1) % 8) {
      interval_starts_.push_back(out);
    } else {
      break;
    }
  }
  if (interval_starts_.size() < interval_count) throw BadImage("damaged JPEG: a restart marker is missing");
  interval_starts_.push_back(out);
  std::memset(out, 0, kSlackBytes);
}

void HuffmanScan::start(const jpeg_decompress_struct& jpeg, Span columns) {
  blocks_.clear();
  for (int block = 0; block < jpeg.blocks_in_MCU; ++block) {
    const int component = jpeg.MCU_membership[block];
    const int dc = jpeg.cur_comp_info[component]->dc_tbl_no, ac = jpeg.cur_comp_info[component]->ac_tbl_no;
    dc_tables_[dc].build(*jpeg.dc_huff_tbl_ptrs[dc], false);
    ac_tables_[ac].build(*jpeg.ac_huff_tbl_ptrs[ac], true);
    blocks_.push_back({&dc_tables_[dc], &ac_tables_[ac], component});
  }
  mcus_per_row_ = jpeg.MCUs_per_row;
  const int64_t mcus = mcus_per_row_ * jpeg.MCU_rows_in_scan;
  mcus_per_interval_ = jpeg.restart_interval ? jpeg.restart_interval : mcus;
  remove_stuffing({jpeg.src->next_input_byte, jpeg.src->bytes_in_buffer},
                  (mcus - 1) / mcus_per_interval_ + 1);
  columns_ = columns;
  column_ = asked_ = interval_stop_ = 0;
}

void HuffmanScan::enter_interval(int64_t interval) {
  bits_ = {interval_starts_[interval], 0, 0};
  bits_.refill();
  interval_end_ = interval_starts_[interval + 1];
  position_ = interval * mcus_per_interval_;
  interval_stop_ = position_ + mcus_per_interval_;
  std::fill(std::begin(last_dc_), std::end(last_dc_), 0);
}

template <bool Keep>
UNISCHEMA_INLINE const char* HuffmanScan::read_mcu(JBLOCKROW* blocks) {
  Bits bits = bits_;
  bool is_damaged = false;
  for (const Block& block : blocks_) {
    const Symbol dc = bits.peek(*block.dc);
    last_dc_[block.component] += signed_value(bits.take(dc.bits), dc.value_mask);
    const Table& ac = *block.ac;
    size_t index = dc.advance;
    JCOEF* coefficients = Keep ? **blocks++ : nullptr;
    if (Keep) coefficients[0] = static_cast<JCOEF>(last_dc_[block.component]);
    for (;;) {
      // A full block has no end code, and what follows it belongs to the next. So near the end of a block,
      // as for long codes, symbols are read singly.
      const size_t lookup = bits.window >> (64 - kLookupBits);
      int value = 0;
      if (const Run& run = ac.runs[lookup];
          !Keep && __builtin_expect(index + run.lead < kLastCoefficient, 1)) {
        index += run.advance;
        bits.take(run.bits);
      } else if (const Pair& pair = ac.pairs[lookup];
                 Keep && __builtin_expect(index + pair.lead < kLastCoefficient, 1)) {
        coefficients[kZigzag[index + pair.lead]] = pair.lead_value;
        index += pair.advance;
        value = (bits.take(pair.bits) & pair.value_mask) + pair.value_offset;
      } else if (index < kLastCoefficient) {
        const Symbol symbol = bits.peek(ac);
        index += symbol.advance;
        value = signed_value(bits.take(symbol.bits), symbol.value_mask);
      } else {
        break;
      }
      if (index > kLastCoefficient) break;
      if (Keep) coefficients[kZigzag[index]] = value;
    }
    is_damaged |= index > kLastCoefficient && index < kEndOfBlock;
  }
  bits_ = bits;
  if ((bits.next - interval_end_) * 8 > bits.available) return "its pixel data ends early";
  return is_damaged ? "its pixel data holds an invalid code" : nullptr;
}

UNISCHEMA_INLINE const char* HuffmanScan::read_up_to(int64_t mcu, JBLOCKROW* blocks) {
  if (mcu >= interval_stop_) {
    const size_t interval = mcu / mcus_per_interval_;
    if (interval + 1 >= interval_starts_.size()) return "its pixel data ends early";
    enter_interval(interval);
  }
  for (; position_ < mcu; ++position_) {
    if (const char* fault = read_mcu<false>(nullptr)) return fault;
  }
  ++position_;
  return read_mcu<true>(blocks);
}

const char* HuffmanScan::read_portable(int64_t mcu, JBLOCKROW* blocks) { return read_up_to(mcu, blocks); }

UNISCHEMA_AVX2 const char* HuffmanScan::read_avx2(int64_t mcu, JBLOCKROW* blocks) {
  return read_up_to(mcu, blocks);
}

const char* HuffmanScan::next_mcu(JBLOCKROW* blocks) {
  const int64_t mcu = asked_++, column = column_;
  if (++column_ == mcus_per_row_) column_ = 0;
  if (!blocks || column < columns_.start || column >= columns_.stop) return nullptr;
  return use_avx2 ? read_avx2(mcu, blocks) : read_portable(mcu, blocks);
}

}  // namespace unischema::images
