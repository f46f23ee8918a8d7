// Checks plain fixed-width Parquet chunks, and presents them as one Arrow record batch.
#include <libdeflate.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cstring>
#include <memory>

#include "columns/batches.h"

namespace unischema {
namespace {

constexpr int64_t kLargestHeader = 4096;

// An entry of the locator.
struct Chunk {
  int64_t start;
  uint32_t width, crc;
};

using Span = std::pair<int64_t, int64_t>;  // Start and length.

// What an exported batch and its columns point to. A consumer may release them in any order, on any thread.
struct Exported {
  nb::object owners;
  std::vector<std::vector<uint8_t>> copies;
  std::vector<std::array<const void*, 2>> buffers;
  std::vector<ArrowArray> columns;
  std::vector<ArrowArray*> children;
  const void* no_validity = nullptr;

  ~Exported() {
    if (!nb::is_alive()) {
      owners.release();
      return;
    }
    const Locked locked;
    owners.reset();
  }

  static ArrowArray array(const std::shared_ptr<Exported>& self, int64_t rows, int64_t count,
                          const void** buffers) {
    return {rows, 0, 0, count, 0, buffers, nullptr, nullptr, release, new std::shared_ptr<Exported>(self)};
  }

  static void release(ArrowArray* array) {
    const std::unique_ptr<std::shared_ptr<Exported>> self(
        static_cast<std::shared_ptr<Exported>*>(array->private_data));
    for (int64_t i = 0; i < array->n_children; ++i) {
      if (array->children[i]->release) release(array->children[i]);
    }
    array->release = nullptr;
  }
};

template <typename Width>
void copy_cells(const uint8_t* from, size_t stride, const int64_t* picks, size_t count, Width width,
                uint8_t* to) {
  for (size_t i = 0; i < count; ++i)
    std::memcpy(to + i * width, from + (picks ? picks[i] : i) * stride, width);
}

class PlainChunks {
 public:
  // `entries` are those of the locator. A column's `widths` entry may be less than its stored width.
  PlainChunks(Vector<const uint8_t> entries, std::vector<size_t> widths, uint32_t rows)
      : chunks_(widths.size()), widths_(std::move(widths)), span_of_(chunks_.size()), rows_(rows) {
    if (chunks_.empty() || entries.size() != chunks_.size() * sizeof(Chunk)) {
      throw std::invalid_argument("entries and widths differ in length");
    }
    std::memcpy(chunks_.data(), entries.data(), entries.size());
    std::vector<std::pair<int64_t, size_t>> order;
    for (size_t c = 0; c < chunks_.size(); ++c) {
      const Chunk& chunk = chunks_[c];
      const bool is_narrowed = chunk.width == 4 && widths_[c] < 4;
      if (chunk.start < 0 || chunk.start >> 60 || length(chunk) >> 32 || !widths_[c]) return;
      if (chunk.width != widths_[c] && !is_narrowed) return;
      order.emplace_back(chunk.start, c);
    }
    std::sort(order.begin(), order.end());
    for (const auto& [start, c] : order) {
      if (spans_.empty() || start - spans_.back().first - spans_.back().second > kLargestHeader) {
        spans_.emplace_back(start, 0);
      }
      Span& span = spans_.back();
      span.second = std::max<int64_t>(span.second, start - span.first + length(chunks_[c]));
      span_of_[c] = spans_.size() - 1;
    }
  }

  // What to fetch; neighbours share a span. There are none if the entries make no sense.
  const std::vector<Span>& spans() const { return spans_; }

  // A capsule with these rows, or all. None if a checksum differs.
  nb::object batch(const std::vector<Vector<const uint8_t>>& fetched,
                   const std::optional<Vector<const int64_t>>& picks, nb::object owners) const {
    if (spans_.empty()) return nb::none();
    for (size_t s = 0; s < spans_.size(); ++s) {
      if (fetched.at(s).size() != size_t(spans_[s].second)) throw std::invalid_argument("a span is cut");
    }
    const size_t count = picks ? picks->size() : rows_;
    for (size_t i = 0; picks && i < count; ++i) {
      if (uint64_t((*picks)(i)) >= rows_) throw std::out_of_range("a picked row lies outside the piece");
    }
    const auto out = std::make_shared<Exported>();
    if (!picks) out->owners = std::move(owners);
    bool is_whole = true;
    {
      const Unlocked unlocked;
      for (size_t c = 0; is_whole && c < chunks_.size(); ++c) {
        const uint8_t* values = fetched[span_of_[c]].data() + (chunks_[c].start - spans_[span_of_[c]].first);
        is_whole = libdeflate_crc32(0, values, length(chunks_[c])) == chunks_[c].crc;
        if (picks || widths_[c] != chunks_[c].width) {
          values = out->copies.emplace_back(copied(c, values, picks ? picks->data() : nullptr, count)).data();
        }
        out->buffers.push_back({nullptr, values});
      }
    }
    return is_whole ? as_capsule(out, count) : nb::none();
  }

 private:
  uint64_t length(const Chunk& chunk) const { return uint64_t{chunk.width} * rows_; }

  // Parquet is little-endian, so a narrow integer is the first bytes of its stored value.
  std::vector<uint8_t> copied(size_t c, const uint8_t* values, const int64_t* picks, size_t count) const {
    const size_t width = widths_[c], stride = chunks_[c].width;
    std::vector<uint8_t> cells(std::max<size_t>(count * width, 1));
    const auto copy = [&](auto known) { copy_cells(values, stride, picks, count, known, cells.data()); };
    if (width == 1) {
      copy(std::integral_constant<size_t, 1>{});
    } else if (width == 2) {
      copy(std::integral_constant<size_t, 2>{});
    } else if (width == 4) {
      copy(std::integral_constant<size_t, 4>{});
    } else {
      copy(width);
    }
    return cells;
  }

  static nb::object as_capsule(const std::shared_ptr<Exported>& out, int64_t rows) {
    for (auto& buffers : out->buffers) out->columns.push_back(Exported::array(out, rows, 2, buffers.data()));
    for (ArrowArray& column : out->columns) out->children.push_back(&column);
    auto* batch = new ArrowArray(Exported::array(out, rows, 1, &out->no_validity));
    batch->n_children = out->children.size();
    batch->children = out->children.data();
    return nb::capsule(batch, "arrow_array", [](void* pointer) noexcept {
      const std::unique_ptr<ArrowArray> unused(static_cast<ArrowArray*>(pointer));
      if (unused->release) unused->release(unused.get());
    });
  }

  std::vector<Chunk> chunks_;
  std::vector<size_t> widths_, span_of_;
  std::vector<Span> spans_;
  uint32_t rows_;
};

}  // namespace

void bind_plain(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<PlainChunks>(module, "PlainChunks")
      .def(nb::init<Vector<const uint8_t>, std::vector<size_t>, uint32_t>(), "entries"_a, "widths"_a,
           "rows"_a)
      .def("spans", &PlainChunks::spans)
      .def("batch", &PlainChunks::batch, "fetched"_a, "picks"_a.none(), "owners"_a);
}

}  // namespace unischema
