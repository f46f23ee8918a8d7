// The calls that Python makes. Each checks its arguments, then works through a column without the GIL.
#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <cstring>

#include "arrays.h"
#include "images/pixel_file.h"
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
  const Unlocked unlocked;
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

// The stages of one image, and where the mean colour after each is wanted.
struct Chain {
  std::vector<Stage> stages;
  double* means;

  Shape shape_after(size_t count, Shape input) const {
    return count ? Shape{stages[count - 1].y.window_size, stages[count - 1].x.window_size, input.channels}
                 : input;
  }

  void run(Source source, size_t first, size_t stop, int sample_bytes, uint8_t* out) const {
    if (first == stop) decode_whole(source, sample_bytes, out);
    for (size_t s = first; s < stop; ++s) {
      thread_local Scratch between[2];
      const Shape shape = shape_after(s + 1, source.shape);
      const size_t size = sample_count(shape);
      uint8_t* pixels = s + 1 == stop ? out : between[s % 2].reserve(size);
      render(source, stages[s], pixels);
      if (means) measure_means(pixels, shape, means + 4 * s);
      source = {{pixels, size}, shape, false};
    }
  }
};

// The cache holds what the first `fixed` stages make. If there are none it stands in for the decoder alone,
// at whichever size the first stage asks for, so that the pixels are those of a read without it.
void run_cached(const Source& source, const Chain& chain, size_t fixed, int sample_bytes, PixelFile& file,
                int64_t row, uint8_t* out) {
  const Shape kept = chain.shape_after(fixed, source.shape);
  bool is_hit = true;
  const auto recall = [&](Span rows, int shrink) -> const uint8_t* {
    thread_local Scratch scratch;
    const Shape shape = shrunk(kept, shrink);
    const int64_t size = sample_count(shape) * sample_bytes, stride = size / shape.height;
    uint8_t* image = scratch.reserve(size);
    if (file.load(row, shrink, {rows.start * stride, rows.stop * stride}, size, image)) return image;
    is_hit = false;
    if (!fixed && !file.has_room()) return nullptr;  // Decoding the crop alone is faster.
    fixed ? chain.run(source, 0, fixed, 1, image) : decode_whole(source, sample_bytes, image, shrink);
    file.save(row, shrink, {image, size_t(size)});
    return image;
  };
  const Source start = fixed ? Source{{recall({0, kept.height}, 1), sample_count(kept)}, kept, false}
                             : Source{source.bytes, kept, true, recall};
  chain.run(start, fixed, chain.stages.size(), sample_bytes, out);
  ++(is_hit ? file.hits : file.misses);
}

Fault render_images(Vector<const uint8_t> data, Ranges ranges, Table<const int64_t, -1, 3> shapes,
                    bool is_encoded, int sample_bytes, Stages stages, Vector<uint8_t> out,
                    Vector<const int64_t> out_starts, std::optional<Table<double, -1, -1, 4>> means,
                    PixelFile* cache, std::optional<Vector<const int64_t>> rows, size_t fixed_stages) {
  const size_t count = ranges.shape(0), stage_count = stages.shape(1);
  require(shapes.shape(0) == count && stages.shape(0) == count && out_starts.size() == count &&
              (!means || (means->shape(0) == count && means->shape(1) == stage_count)) &&
              (!cache || (rows && rows->size() == count && fixed_stages <= stage_count)),
          "the arguments differ in length");
  require(sample_bytes == 1 || (sample_bytes == 2 && !stage_count), "stages take 8-bit samples");
  require(is_encoded || !cache, "only files are cached");
  Chain chain;
  return for_each_cell(count, [&](size_t i) {
    const Source source{cell_at(data, ranges, i), {shapes(i, 0), shapes(i, 1), shapes(i, 2)}, is_encoded};
    size_t size = sample_count(source.shape) * sample_bytes;
    require(!is_encoded || source.shape.channels != 2, "files are read with 1, 3 or 4 channels");
    if (!is_encoded && source.bytes.size != size) throw BadImage("the pixels do not fill their shape");
    chain.stages.clear();
    chain.means = means ? means->data() + i * stage_count * 4 : nullptr;
    for (size_t s = 0; s < stage_count; ++s) {
      chain.stages.push_back(checked_stage(&stages(i, s, 0), chain.shape_after(s, source.shape)));
      size = sample_count(chain.shape_after(s + 1, source.shape));
    }
    require(out_starts(i) >= 0 && out_starts(i) + size <= out.size(), "an image lies outside the output");
    uint8_t* target = out.data() + out_starts(i);
    if (cache) return run_cached(source, chain, fixed_stages, sample_bytes, *cache, (*rows)(i), target);
    chain.run(source, 0, stage_count, sample_bytes, target);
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
             "sample_bytes"_a, "stages"_a, "out"_a.noconvert(), "out_starts"_a, "means"_a.noconvert().none(),
             "cache"_a.none() = nb::none(), "rows"_a = nb::none(), "fixed_stages"_a = 0);
  using images::PixelFile;
  nb::class_<PixelFile>(module, "PixelFile")
      .def(nb::init<int, Vector<uint8_t>, PixelFile::Reserve>(), "descriptor"_a, "checked"_a.noconvert(),
           "reserve"_a.none())
      .def_ro_static("SLOTS_PER_ROW", &PixelFile::kSlotsPerRow)
      .def_ro_static("SLOT_BYTES", &PixelFile::kSlotBytes)
      .def_prop_ro("hits", [](const PixelFile& file) { return file.hits.load(); })
      .def_prop_ro("misses", [](const PixelFile& file) { return file.misses.load(); })
      .def_prop_ro("has_trusted", [](const PixelFile& file) { return file.has_trusted.load(); });
  module.def("has_own_huffman", &images::has_own_huffman);
  module.def("set_image_fast_paths", &images::set_image_fast_paths, "vector_code"_a, "own_decoders"_a);
}

}  // namespace unischema
