// Where records begin and end: the frames of RecordIO and of TFRecord.
#pragma once

#include "records/buffer.h"
#include "records/wire.h"

namespace unischema::records {

enum class Dialect { kSageMaker, kMxnetImage, kMxnetUnit, kExample };

constexpr uint32_t kMagic = 0xced7230a;
constexpr size_t kLongestRecord = (1 << 29) - 1;  // That RecordIO can frame.

uint32_t masked_crc32c(Bytes data, bool by_table = false);

// Nothing after this point of the file can be found.
struct BrokenFraming {
  std::string reason;
};

struct Frame {
  size_t size;  // With headers and padding. If that is more than there is, nothing else is known yet.
  Bytes payload{};
  Bytes parts{};  // Instead, all the frames of a record that was split.
};

Frame any_frame(Dialect dialect, Bytes data, size_t limit);

// The record that `data` starts with.
inline Frame first_frame(Dialect dialect, Bytes data, size_t limit) {
  if (dialect != Dialect::kExample && data.size() >= 8 && load<uint32_t>(data.data()) == kMagic) {
    const size_t length = load<uint32_t>(data.data() + 4), size = 8 + ((length + 3) & ~size_t{3});
    if (length <= std::min(limit, kLongestRecord) && size <= data.size()) {
      return {size, {data.data() + 8, length}};
    }
  }
  return any_frame(dialect, data, limit);
}

// MXNet cuts a record at each aligned magic word and drops that word. Others cut anywhere and drop nothing.
bool may_have_dropped_magic(Bytes parts);
void join_parts(Bytes parts, bool restores_magic, std::string& out);

// Where the first thing that looks like a record begins, or -1. For RecordIO, `data` is aligned in its file.
int64_t guess_first_record(Dialect dialect, Bytes data);

// Frames the payload that is written to `out` between these two calls.
void begin_frame(Dialect dialect, Buffer& out);
void end_frame(Dialect dialect, Buffer& out, size_t start);

struct Walk {
  size_t rows = 0, end = 0;  // The whole records passed.
  size_t needed = 0;         // The bytes from `end` on that the next record takes, if it was cut.
  std::string fault;         // Why no record begins at `end`.
};

constexpr size_t kRecordsAhead = 16;

// Visits each whole record that begins before `stop`, with its number and offset.
template <typename Visit>
Walk walk(Dialect dialect, Bytes data, size_t stop, size_t most_rows, size_t limit, Visit visit) {
  Walk done;
  try {
    for (stop = std::min(stop, data.size()); done.end < stop && done.rows < most_rows; ++done.rows) {
      const Frame frame = first_frame(dialect, data.substr(done.end), limit);
      if (frame.size > data.size() - done.end) {
        done.needed = frame.size;
        break;
      }
      // The next headers are fetched while this record is worked on, if records are alike.
      __builtin_prefetch(data.data() + std::min(done.end + kRecordsAhead * frame.size, data.size() - 1));
      visit(frame, done.rows, done.end);
      done.end += frame.size;
    }
  } catch (const BrokenFraming& error) {
    done.fault = error.reason;
  }
  return done;
}

}  // namespace unischema::records
