// One pass over an image: cut a box, resize it, and keep a window of the result.
#pragma once

#include <functional>
#include <vector>

#include "images/image.h"

namespace unischema::images {

// These two enumerations and two structs mirror readers/images/stages.py.
enum class Filter : int64_t {
  kNearest,
  kBilinear,
  kBicubic,
  kLanczos,
  kBox,
  kArea,
  kAliasedBilinear,
  kAliasedBicubic,
  kAliasedLanczos,
  kAliasedNearest,
};
enum class Padding : int64_t { kConstant, kEdge, kReflect, kSymmetric };

// The box lies inside the image. The window may overhang the resized box, and is then padded.
struct Axis {
  int64_t box_start, box_size, mirror_box, resized, window_start, window_size, mirror_window;
  bool overhangs() const { return window_start < 0 || window_start + window_size > resized; }
};

struct Stage {
  Axis y, x;
  Filter filter;
  Padding padding;
  int64_t fill;  // One byte a channel, lowest first.
};

// For each pixel of a window, along one axis, the source pixels that it mixes.
struct Taps {
  static constexpr int kPrecision = 14;

  // Source pixels are counted in an image that was decoded at 1/`shrink` of its size.
  void build(const Axis& axis, Filter filter, int shrink);

  std::vector<int32_t> firsts, counts;
  std::vector<int16_t> weights;  // `stride` for each pixel, ending in zeros.
  int64_t size, stride, longest;
  Span source;
};

// `rows_first` mixes rows before columns, which is faster.
void resample(Pixels source, const Taps& rows, const Taps& columns, bool rows_first, uint8_t* out);

// An encoded file, or pixels in memory.
struct Source {
  Bytes bytes;
  Shape shape;
  bool is_encoded;
  // A cache's stand-in for decoding some rows of the file. It gives the whole image's place, or null.
  std::function<const uint8_t*(Span rows, int shrink)> recall = {};
};

inline Shape shrunk(Shape shape, int shrink) {
  return {(shape.height + shrink - 1) / shrink, (shape.width + shrink - 1) / shrink, shape.channels};
}

void decode_whole(const Source& source, int sample_bytes, uint8_t* out, int shrink = 1);
void render(const Source& source, const Stage& stage, uint8_t* out);

}  // namespace unischema::images
