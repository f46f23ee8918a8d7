// The decoded images of one field, in a file that processes share.
//
// It starts with slots, which say where each row's pixels were appended. A slot is written after its pixels
// and is used only if their checksum agrees, so a torn or damaged one is just a miss. The file is read and
// never mapped, since touching a mapping whose file was cut short kills the process.
#pragma once

#include <functional>

#include "arrays.h"
#include "images/image.h"

namespace unischema::images {

class PixelFile {
 public:
  // A row has a slot for its full size and one for half of it, because a JPEG is decoded at either.
  static constexpr int64_t kSlotsPerRow = 2, kSlotBytes = 16;

  // Gives the start of so many new bytes of the file, or -1.
  using Reserve = std::function<int64_t(int64_t)>;

  // `checked` has a flag for each slot, whose pixels are then trusted. Without `reserve`, nothing is added.
  PixelFile(int descriptor, Vector<uint8_t> checked, Reserve reserve)
      : descriptor_(descriptor), checked_(std::move(checked)), reserve_(std::move(reserve)) {}

  bool has_room() const { return bool(reserve_); }

  // Fills at least the `wanted` bytes of an image of `size` bytes, or returns false.
  bool load(int64_t row, int shrink, Span wanted, int64_t size, uint8_t* image);
  void save(int64_t row, int shrink, Bytes image);

  std::atomic<int64_t> hits = 0, misses = 0;  // Of rows. The caller counts them.
  std::atomic<bool> has_trusted = false;

 private:
  int64_t slot_of(int64_t row, int shrink) const;

  int descriptor_;
  Vector<uint8_t> checked_;
  Reserve reserve_;
};

}  // namespace unischema::images
