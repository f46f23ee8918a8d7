#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>

namespace unischema {

namespace nb = nanobind;

template <typename T>
using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Lets go of the GIL, unless the work is over sooner than another thread could take it and give it back.
// nanobind's call_guard would also take the GIL once more for each array that it frees.
class Unlocked {
 public:
  explicit Unlocked(size_t items) {
    if (items > 4096) released_.emplace();
  }

 private:
  std::optional<nb::gil_scoped_release> released_;
};

}  // namespace unischema
