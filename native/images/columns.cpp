// The calls that Python makes. Each checks its arguments, then works through a column without the GIL.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <cstring>

#include "arrays.h"
#include "images/stage.h"

namespace unischema {
namespace images {
namespace {

bool has_avx2() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
#else
  return false;
#endif
}

template <typename T, nb::ssize_t... Sizes>
using Table = nb::ndarray<T, nb::shape<Sizes...>, nb::c_contig, nb::device::cpu>;

// A start and a stop for each cell.
using Ranges = Table<const int64_t, -1, 2>;
using Stages = Table<const int64_t, -1, -1, sizeof(Stage) / sizeof(int64_t)>;
// The first bad cell, and what is wrong with it.
using Fault = std::optional<std::pair<size_t, std::string>>;

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

Bytes cell_at(const Vector<const uint8_t>& data, const Ranges& ranges, size_t i) {
  const int64_t start = ranges(i, 0), stop = ranges(i, 1);
  if (start < 0 || stop < start || size_t(stop) > data.size())
    throw BadImage("the cell lies outside its column");
  return {data.data() + start, size_t(stop - start)};
}

size_t sample_count(Shape shape) {
  require(shape.height > 0 && shape.width > 0 && shape.channels > 0 && shape.channels <= 4,
          "bad image shape");
  if (shape.height > kMaxPixels / shape.width) throw BadImage("the image is over the limit on pixels");
  return shape.height * shape.width * shape.channels;
}

Stage checked_stage(const int64_t* numbers, Shape input) {
  Stage stage;
  std::memcpy(&stage, numbers, sizeof stage);
  for (const auto& [axis, size] : {std::pair{stage.y, input.height}, std::pair{stage.x, input.width}}) {
    if (axis.resized > INT32_MAX) throw BadImage("resizing makes the image too large");
    require(axis.box_start >= 0 && axis.box_size > 0 && axis.box_size <= size - axis.box_start &&
                axis.resized > 0 && axis.window_start > INT32_MIN && axis.window_start < INT32_MAX,
            "a stage does not fit its image");
  }
  require(stage.filter >= Filter::kNearest && stage.filter <= Filter::kAliasedNearest, "no such filter");
  return stage;
}

void measure_means(const uint8_t* pixels, Shape shape, double* means) {
  // A multiple of every channel count, so that each lane sums one channel.
  constexpr int64_t kLanes = 96;
  const int64_t size = shape.height * shape.width * shape.channels;
  uint32_t lanes[kLanes] = {};
  int64_t at = 0;
  for (; at + kLanes <= size; at += kLanes) {
    for (int64_t i = 0; i < kLanes; ++i) lanes[i] += pixels[at + i];
  }
  for (int64_t i = 0; at + i < size; ++i) lanes[i] += pixels[at + i];
  std::fill_n(means, shape.channels, 0);
  for (int64_t i = 0; i < kLanes; ++i) means[i % shape.channels] += lanes[i];
  for (int64_t c = 0; c < shape.channels; ++c) means[c] /= shape.height * shape.width;
}

template <typename Work>
Fault for_each_cell(size_t count, Work work) {
  nb::gil_scoped_release unlocked;
  for (size_t i = 0; i < count; ++i) {
    try {
      work(i);
    } catch (const BadImage& error) {
      return std::pair{i, error.what()};
    }
  }
  return std::nullopt;
}

Fault read_image_shapes(Vector<const uint8_t> data, Ranges ranges, std::array<int64_t, 3> field,
                        int sample_bytes, Table<int64_t, -1, 3> shapes) {
  require(shapes.shape(0) == ranges.shape(0), "ranges and shapes differ in length");
  return for_each_cell(ranges.shape(0), [&](size_t i) {
    const Shape shape = fitted_shape(cell_at(data, ranges, i), {field[0], field[1], field[2]}, sample_bytes);
    shapes(i, 0) = shape.height, shapes(i, 1) = shape.width, shapes(i, 2) = shape.channels;
  });
}

Fault render_images(Vector<const uint8_t> data, Ranges ranges, Table<const int64_t, -1, 3> shapes,
                    bool is_encoded, int sample_bytes, Stages stages, Vector<uint8_t> out,
                    Vector<const int64_t> out_starts, std::optional<Table<double, -1, -1, 4>> means) {
  const size_t count = ranges.shape(0), stage_count = stages.shape(1);
  require(shapes.shape(0) == count && stages.shape(0) == count && out_starts.size() == count &&
              (!means || (means->shape(0) == count && means->shape(1) == stage_count)),
          "the arguments differ in length");
  require(sample_bytes == 1 || (sample_bytes == 2 && !stage_count), "stages take 8-bit samples");
  return for_each_cell(count, [&](size_t i) {
    const auto target = [&](size_t size) {
      require(out_starts(i) >= 0 && out_starts(i) + size <= out.size(), "an image lies outside the output");
      return out.data() + out_starts(i);
    };
    Source source{cell_at(data, ranges, i), {shapes(i, 0), shapes(i, 1), shapes(i, 2)}, is_encoded};
    const size_t source_size = sample_count(source.shape) * sample_bytes;
    require(!is_encoded || source.shape.channels != 2, "files are read with 1, 3 or 4 channels");
    if (!is_encoded && source.bytes.size != source_size) throw BadImage("the pixels do not fill their shape");
    if (!stage_count) decode_whole(source, sample_bytes, target(source_size));
    for (size_t s = 0; s < stage_count; ++s) {
      thread_local Scratch between[2];
      const Stage stage = checked_stage(&stages(i, s, 0), source.shape);
      const Shape shape{stage.y.window_size, stage.x.window_size, source.shape.channels};
      const size_t size = sample_count(shape);
      uint8_t* pixels = s + 1 == stage_count ? target(size) : between[s % 2].reserve(size);
      render(source, stage, pixels);
      if (means) measure_means(pixels, shape, &(*means)(i, s, 0));
      source = {{pixels, size}, shape, false};
    }
  });
}

void set_image_fast_paths(bool vector_code, bool own_decoders) {
  use_avx2 = vector_code && has_avx2();
  use_own_decoders = own_decoders;
}

}  // namespace

std::atomic<bool> use_avx2 = has_avx2(), use_own_decoders = true;

}  // namespace images

void bind_images(nb::module_& module) {
  using namespace nb::literals;
  module.attr("MAX_IMAGE_PIXELS") = images::kMaxPixels;
  module.def("read_image_shapes", &images::read_image_shapes, "data"_a, "ranges"_a, "field"_a,
             "sample_bytes"_a, "shapes"_a.noconvert());
  module.def("render_images", &images::render_images, "data"_a, "ranges"_a, "shapes"_a, "is_encoded"_a,
             "sample_bytes"_a, "stages"_a, "out"_a.noconvert(), "out_starts"_a, "means"_a.noconvert().none());
  module.def("set_image_fast_paths", &images::set_image_fast_paths, "vector_code"_a, "own_decoders"_a);
}

}  // namespace unischema
