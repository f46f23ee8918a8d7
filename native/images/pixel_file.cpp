#include "images/pixel_file.h"

#include <libdeflate.h>
#include <unistd.h>

namespace unischema::images {
namespace {

struct Slot {
  int64_t start;
  uint64_t check;
};
static_assert(sizeof(Slot) == PixelFile::kSlotBytes);

// With the slot's number in it, so that another row's pixels do not pass.
uint64_t check_of(int64_t slot, Bytes image) {
  return uint64_t(slot) << 32 | libdeflate_crc32(0, image.data, image.size);
}

bool read_at(int descriptor, void* out, int64_t size, int64_t start) {
  return pread(descriptor, out, size, start) == size;
}

bool write_at(int descriptor, const void* content, int64_t size, int64_t start) {
  return pwrite(descriptor, content, size, start) == size;
}

}  // namespace

int64_t PixelFile::slot_of(int64_t row, int shrink) const {
  if (row < 0 || row >= int64_t(checked_.size()) / kSlotsPerRow) throw std::out_of_range("no such row");
  return row * kSlotsPerRow + shrink - 1;
}

bool PixelFile::load(int64_t row, int shrink, Span wanted, int64_t size, uint8_t* image) {
  const int64_t number = slot_of(row, shrink);
  Slot slot;
  if (!read_at(descriptor_, &slot, sizeof slot, number * kSlotBytes) || slot.start <= 0 ||
      slot.start > INT64_MAX - size) {
    return false;
  }
  if (__atomic_load_n(&checked_(number), __ATOMIC_RELAXED)) {
    has_trusted = true;
    return read_at(descriptor_, image + wanted.start, wanted.size(), slot.start + wanted.start);
  }
  const bool is_sound =
      read_at(descriptor_, image, size, slot.start) && slot.check == check_of(number, {image, size_t(size)});
  if (is_sound) __atomic_store_n(&checked_(number), 1, __ATOMIC_RELAXED);
  return is_sound;
}

void PixelFile::save(int64_t row, int shrink, Bytes image) {
  const int64_t number = slot_of(row, shrink), start = has_room() ? reserve_(image.size) : -1;
  if (start < 0 || !write_at(descriptor_, image.data, image.size, start)) return;
  const Slot slot{start, check_of(number, image)};
  write_at(descriptor_, &slot, sizeof slot, number * kSlotBytes);
}

}  // namespace unischema::images
