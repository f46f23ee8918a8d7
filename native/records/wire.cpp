#include "records/wire.h"

namespace unischema::records {

void malformed() { throw BadRecord{"it is not a valid protobuf message"}; }

const char* Fields::end_of_value(uint32_t tag, const char* at, const char* end) {
  for (size_t groups = 0;; tag = read_varint(at, end)) {
    uint64_t size = 0;
    switch (tag & 7) {
      case kVarint:
        read_varint(at, end);
        break;
      case kFixed64:
        size = 8;
        break;
      case kFixed32:
        size = 4;
        break;
      case kDelimited:
        size = read_varint(at, end);
        break;
      case kGroupStart:
        ++groups;
        break;
      case kGroupEnd:
        if (groups--) break;
        [[fallthrough]];
      default:
        malformed();
    }
    if (size > static_cast<size_t>(end - at)) malformed();
    at += size;
    if (!groups) return at;
  }
}

}  // namespace unischema::records
