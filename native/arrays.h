#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace unischema {

namespace nb = nanobind;

template <typename T>
using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

}  // namespace unischema
