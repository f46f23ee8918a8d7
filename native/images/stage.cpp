// Runs one stage, decoding no more of the image than the stage needs.
#include "images/stage.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>

namespace unischema::images {
namespace {

constexpr int64_t kFilled = -1;

Pixels fetch(const Source& source, Span rows, Span columns, int shrink = 1) {
  const Shape shape = source.shape;
  if (!source.is_encoded) return {source.bytes.data, shape.width * shape.channels, shape.channels};
  if (const uint8_t* kept = source.recall ? source.recall(rows, shrink) : nullptr) {
    return {kept, shrunk(shape, shrink).width * shape.channels, shape.channels};
  }
  if (is_jpeg(source.bytes)) return decode_jpeg(source.bytes, shape, rows, columns, shrink, nullptr);
  return decode_png(source.bytes, shape, 1, nullptr);
}

int64_t padded_index(int64_t at, int64_t size, Padding padding) {
  if (at >= 0 && at < size) return at;
  if (padding == Padding::kConstant) return kFilled;
  if (padding == Padding::kEdge || size == 1) return std::clamp<int64_t>(at, 0, size - 1);
  const int64_t repeats_edge = padding == Padding::kSymmetric, period = 2 * (size - 1 + repeats_edge);
  at = (at % period + period) % period;
  return at < size ? at : period - repeats_edge - at;
}

// For each pixel of a window that is not resized, along one axis, the source pixel that it copies.
struct Picks {
  Picks(const Axis& axis, Padding padding) : indices(axis.window_size) {
    for (int64_t i = 0; i < axis.window_size; ++i) {
      int64_t at = padded_index(axis.window_start + i, axis.box_size, padding);
      if (at != kFilled) {
        at = axis.box_start + (axis.mirror_box ? axis.box_size - 1 - at : at);
        source = {std::min(source.start, at), std::max(source.stop, at + 1)};
      }
      indices[axis.mirror_window ? axis.window_size - 1 - i : i] = at;
    }
    if (source.stop == 0) source = {0, 1};
  }

  std::vector<int64_t> indices;
  Span source{INT64_MAX, 0};
};

template <int Channels>
void copy_window(const Source& source, const Stage& stage, uint8_t* out) {
  const Picks rows(stage.y, stage.padding), columns(stage.x, stage.padding);
  const Pixels pixels = fetch(source, rows.source, columns.source);
  const bool is_contiguous = !stage.x.overhangs() && stage.x.mirror_box == stage.x.mirror_window;
  uint8_t fill[Channels];
  for (int c = 0; c < Channels; ++c) fill[c] = stage.fill >> 8 * c;
  for (const int64_t y : rows.indices) {
    if (y != kFilled && is_contiguous) {
      out = std::copy_n(pixels.at(y, columns.source.start), stage.x.window_size * Channels, out);
      continue;
    }
    const uint8_t* row = y == kFilled ? nullptr : pixels.at(y, pixels.left);
    for (const int64_t x : columns.indices) {
      std::memcpy(out, row && x != kFilled ? row + (x - pixels.left) * Channels : fill, Channels);
      out += Channels;
    }
  }
}

void copy_window(const Source& source, const Stage& stage, uint8_t* out) {
  constexpr void (*kByChannels[])(const Source&, const Stage&, uint8_t*) = {copy_window<1>, copy_window<2>,
                                                                            copy_window<3>, copy_window<4>};
  kByChannels[source.shape.channels - 1](source, stage, out);
}

bool overshoots(Filter filter) { return filter == Filter::kBicubic || filter == Filter::kLanczos; }

// A JPEG decodes faster at half its size. That is tried where it should change the result by well under a
// level, and kept only if the decoded pixels bear this out.
class Halving {
 public:
  Halving(const Source& source, const Stage& stage) : source_(source), stage_(stage) {
    const double left =
        std::min(double(stage.y.box_size) / stage.y.resized, double(stage.x.box_size) / stage.x.resized) / 2;
    // The error grows with the image's roughness, and falls with the square of the reduction that is left.
    roughness_allowed_ = left * left * (overshoots(stage.filter) ? 1.1 : 2.2);
    const double bits_per_pixel = 8.0 * source.bytes.size / (source.shape.height * source.shape.width);
    is_promising_ = source.is_encoded && is_jpeg(source.bytes) && left >= 1.75 &&
                    (stage.filter == Filter::kBilinear || overshoots(stage.filter)) &&
                    bits_per_pixel < kMostBitsPerPixel &&
                    bits_per_pixel * kRoughnessPerBit < roughness_allowed_;
  }

  // The whole box is judged, so that a window has the same pixels as if it were cut out afterwards.
  std::optional<Pixels> pixels() const {
    if (!is_promising_) return std::nullopt;
    const Span rows = halved_box(stage_.y), columns = halved_box(stage_.x);
    const Pixels halved = fetch(source_, rows, columns, 2);
    return is_faithful(halved, rows, columns) ? std::optional(halved) : std::nullopt;
  }

 private:
  static constexpr double kMostBitsPerPixel = 5, kRoughnessPerBit = 3.5, kClippingAllowed = 6;

  static Span halved_box(const Axis& axis) {
    return {axis.box_start / 2, (axis.box_start + axis.box_size + 1) / 2};
  }

  // Samples a few dozen rows. Roughness is the mean difference between neighbours.
  bool is_faithful(Pixels halved, Span rows, Span columns) const {
    const int64_t size = (columns.size() - 1) * halved.channels;
    int64_t roughness = 0, clipping = 0, count = 0;
    for (int64_t y = rows.start; y + 1 < rows.stop; y += rows.size() / 32 | 1, count += size) {
      const uint8_t *row = halved.at(y, columns.start), *right = row + halved.channels,
                    *below = row + halved.stride;
      int row_roughness = 0, row_clipping = 0;
      for (int64_t x = 0; x < size; ++x) {
        const int differences = std::abs(row[x] - right[x]) + std::abs(row[x] - below[x]);
        row_roughness += differences;
        // Detail that would be clipped at black or white is averaged away first, which shifts the level.
        row_clipping += std::max(differences - std::min<int>(row[x], 255 - row[x]), 0);
      }
      roughness += row_roughness, clipping += row_clipping;
    }
    return roughness <= 2 * roughness_allowed_ * count && clipping <= kClippingAllowed * count;
  }

  const Source& source_;
  const Stage& stage_;
  double roughness_allowed_;
  bool is_promising_;
};

void resize_window(const Source& source, const Stage& stage, uint8_t* out) {
  thread_local Taps rows, columns;
  const std::optional<Pixels> halved = Halving(source, stage).pixels();
  rows.build(stage.y, stage.filter, halved ? 2 : 1);
  columns.build(stage.x, stage.filter, halved ? 2 : 1);
  const Pixels pixels = halved ? *halved : fetch(source, rows.source, columns.source);
  // Overshoot is clipped between the passes, so there their order shows, and is chosen as Pillow does.
  const int64_t rows_lost = stage.y.box_size - stage.y.resized,
                columns_lost = stage.x.box_size - stage.x.resized;
  const bool rows_first = !overshoots(stage.filter) || rows_lost > std::max<int64_t>(2 * columns_lost, 0);
  resample(pixels, rows, columns, rows_first, out);
}

}  // namespace

void decode_whole(const Source& source, int sample_bytes, uint8_t* out, int shrink) {
  const Shape shape = source.shape;
  const uint8_t* pixels = !source.is_encoded ? source.bytes.data
                          : source.recall    ? source.recall({0, shape.height}, 1)
                                             : nullptr;
  if (pixels) {
    std::copy_n(pixels, shape.height * shape.width * shape.channels * sample_bytes, out);
  } else if (is_jpeg(source.bytes)) {
    const Shape decoded = shrunk(shape, shrink);
    decode_jpeg(source.bytes, shape, {0, decoded.height}, {0, decoded.width}, shrink, out);
  } else {
    decode_png(source.bytes, shape, sample_bytes, out);
  }
}

void render(const Source& source, const Stage& stage, uint8_t* out) {
  if (stage.y.box_size == stage.y.resized && stage.x.box_size == stage.x.resized) {
    return copy_window(source, stage, out);
  }
  if (!stage.y.overhangs() && !stage.x.overhangs()) return resize_window(source, stage, out);

  Stage resizing = stage, padding = stage;
  for (Axis* axis : {&resizing.y, &resizing.x}) {
    axis->window_start = axis->mirror_window = 0, axis->window_size = axis->resized;
  }
  for (Axis* axis : {&padding.y, &padding.x})
    axis->box_start = axis->mirror_box = 0, axis->box_size = axis->resized;
  const Shape shape{stage.y.resized, stage.x.resized, source.shape.channels};
  if (shape.height > kMaxPixels / shape.width) throw BadImage("resizing makes the image too large");
  thread_local Scratch scratch;
  const size_t size = shape.height * shape.width * shape.channels;
  uint8_t* resized = scratch.reserve(size);
  resize_window(source, resizing, resized);
  copy_window({{resized, size}, shape, false}, padding, out);
}

}  // namespace unischema::images
