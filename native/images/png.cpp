// Decodes PNG: plain 8-bit files with libdeflate, which is several times faster, and the rest with libpng.
#include <libdeflate.h>
#include <png.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "images/image.h"

namespace unischema::images {
namespace {

// The samples of one pixel. Vectors keep the compiler from branching on them, on any processor.
using Samples = int16_t __attribute__((vector_size(8)));
using Octets = uint8_t __attribute__((vector_size(4)));

// Of three channels it reads a fourth byte too, which here always exists.
template <int Channels>
UNISCHEMA_INLINE Samples load_pixel(const uint8_t* at) {
  if (Channels == 1) return Samples{at[0]};
  Octets octets;
  std::memcpy(&octets, at, sizeof octets);
  return __builtin_convertvector(octets, Samples);
}

UNISCHEMA_INLINE Samples paeth(Samples left, Samples above, Samples corner) {
  // The specification's three distances, rearranged so that little depends on `left`, the previous result.
  const Samples threshold = 3 * corner - above - left;
  const Samples low = left < above ? left : above, high = left > above ? left : above;
  return threshold > low ? (high > threshold ? corner : low) : high;
}

template <int Channels, typename Predict>
UNISCHEMA_INLINE void add_prediction(const uint8_t* in, const uint8_t* above, int64_t size, uint8_t* out,
                                     Predict predict) {
  Samples left{}, corner{};
  for (int64_t x = 0; x < size; x += Channels) {
    const Samples up = load_pixel<Channels>(above + x);
    left = (load_pixel<Channels>(in + x) + predict(left, up, corner)) & 255;
    for (int c = 0; c < Channels; ++c) out[x + c] = left[c];
    corner = up;
  }
}

// `above` starts as a row of zeros.
template <int Channels>
bool unfilter(const uint8_t* in, const uint8_t* above, int64_t height, int64_t size, uint8_t* out) {
  for (; height--; in += size, above = out, out += size) {
    switch (*in++) {
      case PNG_FILTER_VALUE_NONE:
        std::memcpy(out, in, size);
        break;
      case PNG_FILTER_VALUE_SUB:
        add_prediction<Channels>(in, above, size, out, [](auto left, auto, auto) { return left; });
        break;
      case PNG_FILTER_VALUE_UP:
        for (int64_t x = 0; x < size; ++x) out[x] = in[x] + above[x];
        break;
      case PNG_FILTER_VALUE_AVG:
        add_prediction<Channels>(in, above, size, out,
                                 [](auto left, auto up, auto) { return (left + up) >> 1; });
        break;
      case PNG_FILTER_VALUE_PAETH:
        add_prediction<Channels>(in, above, size, out, [](auto... known) { return paeth(known...); });
        break;
      default:
        return false;
    }
  }
  return true;
}

// Returns false for a file that needs converting or is in any way odd, and leaves the verdict to libpng.
bool decode_plain(Bytes file, Shape shape, uint8_t* out) {
  const uint8_t colour_type = shape.channels == 1   ? PNG_COLOR_TYPE_GRAY
                              : shape.channels == 3 ? PNG_COLOR_TYPE_RGB
                                                    : PNG_COLOR_TYPE_RGBA;
  const uint8_t plain_header[] = {8, colour_type, 0, 0, PNG_INTERLACE_NONE};
  if (file.size < 33 || std::memcmp(file.data + 24, plain_header, sizeof plain_header)) return false;

  struct Workspace {
    std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> inflater{
        libdeflate_alloc_decompressor(), libdeflate_free_decompressor};
    Scratch memory;
  };
  thread_local Workspace workspace;
  if (!workspace.inflater) throw std::bad_alloc();
  const int64_t row_size = shape.width * shape.channels, filtered_size = shape.height * (row_size + 1);
  uint8_t* zeros = workspace.memory.reserve(row_size + filtered_size + file.size);
  uint8_t *filtered = std::fill_n(zeros, row_size, 0), *stream = filtered + filtered_size,
          *stream_end = stream;

  for (size_t at = 8, length; at + 12 <= file.size; at += 12 + length) {
    length = big_endian32(file.data + at);
    const uint8_t *name = file.data + at + 4, *body = name + 4;
    if (length > file.size - at - 12) return false;
    if (!std::memcmp(name, "IEND", 4)) break;
    const bool is_optional = name[0] & 0x20, holds_pixels = !std::memcmp(name, "IDAT", 4);
    if (is_optional) continue;
    if ((at != 8 && !holds_pixels) || libdeflate_crc32(0, name, length + 4) != big_endian32(body + length)) {
      return false;
    }
    if (holds_pixels) stream_end = std::copy_n(body, length, stream_end);
  }
  if (libdeflate_zlib_decompress(workspace.inflater.get(), stream, stream_end - stream, filtered,
                                 filtered_size, nullptr) != LIBDEFLATE_SUCCESS) {
    return false;
  }
  const auto undo = shape.channels == 1 ? unfilter<1> : shape.channels == 3 ? unfilter<3> : unfilter<4>;
  return undo(filtered, zeros, shape.height, row_size, out);
}

class PngReader {
 public:
  explicit PngReader(Bytes file) : unread_(file) {
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning);
    info_ = png_create_info_struct(png_);
  }
  PngReader(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  void decode(Shape shape, int sample_bytes, uint8_t* out) {
    if (!info_) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png_))) throw BadImage(std::string("damaged PNG: ") + message_);
    read(shape, sample_bytes, out);
  }

 private:
  // libpng reports errors by a jump out of here, so nothing here may have a destructor.
  void read(Shape shape, int sample_bytes, uint8_t* out) {
    has_alpha_ = shape.channels == 4;
    png_set_read_fn(png_, this, on_read);
    png_set_user_limits(png_, kMaxPixels, kMaxPixels);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // Skips text and profiles.
    png_read_info(png_, info_);
    png_set_expand(png_);
    if (sample_bytes == 1) png_set_strip_16(png_);
    if (sample_bytes == 2 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) png_set_swap(png_);
    if (shape.channels > 1) png_set_gray_to_rgb(png_);
    shape.channels == 4 ? png_set_add_alpha(png_, 0xFFFF, PNG_FILLER_AFTER) : png_set_strip_alpha(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    const size_t row_size = shape.width * shape.channels * sample_bytes;
    if (png_get_rowbytes(png_, info_) != row_size || png_get_image_height(png_, info_) != shape.height) {
      png_error(png_, "its pixels do not fit the field");
    }
    for (int pass = 0; pass < passes; ++pass) {
      for (int64_t y = 0; y < shape.height; ++y) png_read_row(png_, out + y * row_size, nullptr);
    }
    png_read_end(png_, nullptr);
  }

  static void on_read(png_structp png, png_bytep out, size_t size) {
    Bytes& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
    if (size > unread.size) png_error(png, "it is cut off");
    std::copy_n(unread.data, size, out);
    unread = {unread.data + size, unread.size - size};
  }

  static void on_error(png_structp png, const char* message) {
    auto* self = static_cast<PngReader*>(png_get_error_ptr(png));
    std::snprintf(self->message_, sizeof self->message_, "%s", message);
    png_longjmp(png, 1);
  }

  // libpng drops an optional chunk whose checksum fails. Without this one, the image would turn opaque.
  static void on_warning(png_structp png, const char* message) {
    const bool has_alpha = static_cast<PngReader*>(png_get_error_ptr(png))->has_alpha_;
    if (has_alpha && !std::strcmp(message, "tRNS: CRC error")) png_error(png, message);
  }

  bool has_alpha_ = false;
  Bytes unread_;
  png_structp png_;
  png_infop info_;
  char message_[200];
};

}  // namespace

Pixels decode_png(Bytes file, Shape shape, int sample_bytes, uint8_t* target) {
  thread_local Scratch scratch;
  const int64_t stride = shape.width * shape.channels * sample_bytes;
  uint8_t* out = target ? target : scratch.reserve(shape.height * stride);
  if (sample_bytes != 1 || !use_own_decoders || !decode_plain(file, shape, out)) {
    PngReader(file).decode(shape, sample_bytes, out);
  }
  return {out, stride, shape.channels};
}

}  // namespace unischema::images
