// Output that grows, in memory that Python hands out.
#pragma once

#include <algorithm>

#include "columns/batches.h"
#include "records/wire.h"

namespace unischema::records {

// Made and destroyed with the GIL. It may grow without.
class Buffer {
 public:
  Buffer(const nb::callable& allocator, size_t capacity) : allocator_(&allocator) {
    if (capacity) reallocate(capacity);
  }

  char* data() const { return reinterpret_cast<char*>(memory_.data); }
  size_t size() const { return size_; }
  void truncate(size_t size) { size_ = size; }

  // Adds `count` bytes for the caller to fill.
  char* extend(size_t count) {
    if (count > capacity_ - size_) reallocate(std::max(size_ + count, 2 * capacity_));
    return data() + (size_ += count) - count;
  }

  void append(Bytes bytes) {
    if (!bytes.empty()) std::memcpy(extend(bytes.size()), bytes.data(), bytes.size());
  }

  void append_zeros(size_t count) {
    if (count) std::memset(extend(count), 0, count);
  }

  template <typename T>
  void push(T value) {
    store(extend(sizeof value), value);
  }

  // An Arrow buffer of what was written.
  nb::object finish() const { return capacity_ ? memory_.owner.attr("slice")(0, size_) : nb::none(); }

 private:
  [[gnu::noinline]] void reallocate(size_t capacity) {
    const Locked locked;
    Allocation larger;
    larger.allocate(*allocator_, capacity);
    if (size_) std::memcpy(larger.data, memory_.data, size_);
    memory_ = larger;
    capacity_ = capacity;
  }

  const nb::callable* allocator_;
  Allocation memory_;
  size_t size_ = 0, capacity_ = 0;
};

}  // namespace unischema::records
