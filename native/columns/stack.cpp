// Columns side by side, as the rows of a matrix.
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>

#include "arrays.h"
#include "columns/panes.h"

namespace unischema {
namespace {

using Matrix = nb::ndarray<uint8_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

constexpr size_t kTileRows = 128;  // Their part of the matrix stays in the cache until it is complete.

// It moves squares of values. The last along each axis overlaps the one before, so that none is partial.
template <size_t Width, size_t Count>
void stack(panes::Shape<Width, Count> shape, const std::vector<const uint8_t*>& columns, size_t rows,
           uint8_t* out) {
  const size_t stride = columns.size() * Width;
  for (size_t tile = 0; tile < rows; tile += kTileRows) {
    for (size_t next = 0; next < columns.size(); next += Count) {
      const size_t first = std::min(next, columns.size() - Count);
      const uint8_t* from[Count];
      std::copy_n(&columns[first], Count, from);
      for (size_t step = tile; step < std::min(rows, tile + kTileRows); step += Count) {
        const size_t row = std::min(step, rows - Count);
        shape.transpose([&](size_t c) { return from[c] + row * Width; },
                        [&](size_t r) { return out + (row + r) * stride + first * Width; });
      }
    }
  }
}

void stack_columns(const std::vector<Vector<const uint8_t>>& given, size_t width, Matrix out) {
  const size_t rows = out.shape(0);
  bool fits = (width == 1 || width == 2 || width == 4 || width == 8) && out.shape(1) == given.size() * width;
  std::vector<const uint8_t*> columns;
  for (const auto& column : given) {
    fits = fits && column.size() == rows * width;
    columns.push_back(column.data());
  }
  if (!fits) throw std::invalid_argument("the columns do not fit the matrix");
  const size_t side = panes::kVector / width;
  const size_t count = width >= 4 && std::min(rows, columns.size()) >= side ? side : 1;
  const Unlocked unlocked;
  panes::with_shape(width, count, [&](auto shape) { stack(shape, columns, rows, out.data()); });
}

}  // namespace

void bind_stack(nb::module_& module) {
  module.def("stack_columns", &stack_columns, nb::arg("columns"), nb::arg("width"),
             nb::arg("out").noconvert());
}

}  // namespace unischema
