// What the image decoders and the resampler have in common.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>

#if defined(__x86_64__)
#define UNISCHEMA_AVX2 __attribute__((target("avx2,bmi2")))
#else
#define UNISCHEMA_AVX2
#endif
// For a loop that is compiled twice, inside a portable function and inside a UNISCHEMA_AVX2 one.
#define UNISCHEMA_INLINE inline __attribute__((always_inline))

namespace unischema::images {

// The size at which Pillow, too, takes a file for a decompression bomb.
constexpr int64_t kMaxPixels = 178'956'970;

// Each fast path gives the same bytes as the plain one. Tests switch them off to show that.
extern std::atomic<bool> use_avx2, use_own_decoders;

// The fault of one cell, as opposed to a fault of the caller.
struct BadImage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Bytes {
  const uint8_t* data;
  size_t size;
};

struct Shape {
  int64_t height, width, channels;
};

struct Span {
  int64_t start, stop;
  int64_t size() const { return stop - start; }
};

// Part of an image in memory, addressed by the coordinates of the whole.
struct Pixels {
  const uint8_t* data;
  int64_t stride, channels, top = 0, left = 0;
  const uint8_t* at(int64_t y, int64_t x) const { return data + (y - top) * stride + (x - left) * channels; }
};

// Uninitialised memory that a thread reuses from one image to the next.
class Scratch {
 public:
  uint8_t* reserve(size_t size) {
    // One huge image must not pin its memory for the life of the thread.
    constexpr size_t kKeptBytes = 32 << 20;
    if (size > capacity_ || !data_ || (capacity_ > kKeptBytes && size < capacity_ / 4)) {
      data_.reset();
      data_.reset(new uint8_t[size]);
      capacity_ = size;
    }
    return data_.get();
  }

 private:
  std::unique_ptr<uint8_t[]> data_;
  size_t capacity_ = 0;
};

inline uint32_t big_endian16(const uint8_t* at) { return at[0] << 8 | at[1]; }
inline uint32_t big_endian32(const uint8_t* at) { return big_endian16(at) << 16 | big_endian16(at + 2); }

bool is_jpeg(Bytes file);

// The shape in which a field reads the file; zeros in `field` are free. Refuses a file that does not fit
// the field, is too large or is cut off.
Shape fitted_shape(Bytes file, Shape field, int sample_bytes);

// Decodes at least `rows` and `columns` of the image at 1/`shrink` of its size. `target`, if given, takes
// the whole image.
Pixels decode_jpeg(Bytes file, Shape shape, Span rows, Span columns, int shrink, uint8_t* target);
Pixels decode_png(Bytes file, Shape shape, int sample_bytes, uint8_t* target);

// Whether our Huffman decoder works inside the libjpeg that is loaded. If not, libjpeg's own is used.
bool has_own_huffman();

}  // namespace unischema::images
