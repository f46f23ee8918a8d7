// Reads an image's size from its header, and checks that the file is whole, without decoding it.
#include <cstring>
#include <string>

#include "images/image.h"

namespace unischema::images {
namespace {

struct Header {
  Shape shape{};
  int sample_bytes = 1;
};

constexpr uint8_t kStartOfScan = 0xDA, kEndOfImage = 0xD9;

bool starts_frame(uint8_t marker) {
  return marker >> 4 == 0xC && marker != 0xC4 && marker != 0xC8 && marker != 0xCC;
}

Header read_frame(uint8_t marker, const uint8_t* frame, size_t length) {
  if (length < 6) throw BadImage("damaged JPEG: its frame header is too short");
  if (frame[0] != 8 || (marker & 7) > 2)
    throw BadImage("12-bit, lossless and hierarchical JPEG are not supported");
  return {{big_endian16(frame + 1), big_endian16(frame + 3), frame[5] == 1 ? 1 : 3}};
}

Header jpeg_header(Bytes file) {
  const uint8_t *at = file.data + 2, *end = file.data + file.size;
  Header header;
  bool has_scan = false;
  while ((at = static_cast<const uint8_t*>(std::memchr(at, 0xFF, end - at))) && ++at < end) {
    const uint8_t marker = *at;
    if (marker == kEndOfImage) {
      if (!has_scan) throw BadImage("damaged JPEG: it holds no pixels");
      return header;
    }
    const bool has_length = marker > 1 && marker != 0xFF && (marker < 0xD0 || marker > 0xD8);
    if (!has_length) continue;
    if (end - ++at < 2) break;
    const int64_t length = std::max<int64_t>(big_endian16(at), 2);
    if (end - at < length) break;
    if (starts_frame(marker) && !header.shape.channels) header = read_frame(marker, at + 2, length - 2);
    has_scan |= marker == kStartOfScan;
    // Only a file with a trailer, or without an end, is searched through.
    if (has_scan && end[-2] == 0xFF && end[-1] == kEndOfImage) return header;
    at += length;
  }
  throw BadImage("the JPEG is cut off");
}

bool is_png(Bytes file) { return file.size >= 8 && !std::memcmp(file.data, "\x89PNG\r\n\x1a\n", 8); }

Header png_header(Bytes file) {
  for (size_t at = 8;; at += size_t{12} + big_endian32(file.data + at)) {
    if (at + 12 > file.size) throw BadImage("the PNG is cut off");
    if (!std::memcmp(file.data + at + 4, "IEND", 4)) break;
  }
  if (std::memcmp(file.data + 8, "\0\0\0\rIHDR", 8)) throw BadImage("damaged PNG: it has no header");
  const uint8_t depth = file.data[24], colour_type = file.data[25];
  const int channels = colour_type & 4 ? 4 : colour_type & 2 ? 3 : 1;
  return {{big_endian32(file.data + 20), big_endian32(file.data + 16), channels}, depth == 16 ? 2 : 1};
}

std::string describe(Shape shape) {
  const auto side = [](int64_t size) { return size ? std::to_string(size) : "any"; };
  return side(shape.height) + " high and " + side(shape.width) + " wide";
}

}  // namespace

bool is_jpeg(Bytes file) { return file.size >= 2 && file.data[0] == 0xFF && file.data[1] == 0xD8; }

Shape fitted_shape(Bytes file, Shape field, int sample_bytes) {
  if (!is_jpeg(file) && !is_png(file)) throw BadImage("the bytes are neither a JPEG nor a PNG");
  const Header header = is_jpeg(file) ? jpeg_header(file) : png_header(file);
  const Shape found = header.shape;
  if (!found.height || !found.width) throw BadImage("damaged image: its header gives no size");
  if (found.height > kMaxPixels / found.width) {
    throw BadImage("the image is " + describe(found) + ", over the limit of " + std::to_string(kMaxPixels) +
                   " pixels");
  }
  if ((field.height && field.height != found.height) || (field.width && field.width != found.width)) {
    throw BadImage("the image is " + describe(found) + ", but the field is " + describe(field) +
                   "; use None in its shape for a size that varies");
  }
  if (field.channels == 1 && found.channels != 1) {
    throw BadImage("the image has colour or alpha, but the field is grey; give the field 3 or 4 channels");
  }
  const bool takes_any_photo = field.channels == 3 && sample_bytes == 1;
  if (header.sample_bytes != sample_bytes && !takes_any_photo) {
    throw BadImage(sample_bytes == 1 ? "the image has 16-bit samples, but the field is uint8"
                                     : "the image has 8-bit samples, but the field is uint16");
  }
  return {found.height, found.width, field.channels ? field.channels : found.channels};
}

}  // namespace unischema::images
