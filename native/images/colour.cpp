// Applies one affine colour matrix to each image, and writes the wanted type and layout in the same pass.
#include <algorithm>
#include <cstring>

#include "arrays.h"
#include "images/image.h"

namespace unischema {
namespace {

struct Half {
  uint16_t bits;
};

template <typename To, typename From>
UNISCHEMA_INLINE To bit_cast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

UNISCHEMA_INLINE void store(float value, float& out) { out = value; }

UNISCHEMA_INLINE void store(float value, uint8_t& out) {
  out = int(std::min(255.0f, std::max(0.0f, value + 0.5f)));
}

// Rounds to the nearest even, without branches, so that the loop around it is vectorised.
UNISCHEMA_INLINE void store(float value, Half& out) {
  const int32_t bits = bit_cast<int32_t>(value), over = (bits & INT32_MAX) - (143 << 23);
  const int32_t size = (143 << 23) + (over & over >> 31);  // At most infinity.
  const int32_t subnormal = bit_cast<int32_t>(bit_cast<float>(size) + 0.5f) - (126 << 23);
  const int32_t normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
  const int32_t is_subnormal = (size - (113 << 23)) >> 31;
  out.bits = (bits >> 16 & 0x8000) | (subnormal & is_subnormal) | (normal & ~is_subnormal);
}

template <int Channels, bool Planar, typename Out>
UNISCHEMA_INLINE void transform(const uint8_t* __restrict in, const float* matrix, int64_t count,
                                Out* __restrict out) {
  float m[Channels][Channels + 1];
  std::memcpy(m, matrix, sizeof m);
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) {
#pragma GCC unroll 4
    for (int row = 0; row < Channels; ++row) {
      float value = m[row][Channels];
#pragma GCC unroll 4
      for (int c = 0; c < Channels; ++c) value += m[row][c] * in[i * Channels + c];
      store(value, out[Planar ? row * count + i : i * Channels + row]);
    }
  }
}

template <int Channels, bool Planar, typename Out>
void transform_portable(const uint8_t* in, const float* matrix, int64_t count, void* out) {
  transform<Channels, Planar>(in, matrix, count, static_cast<Out*>(out));
}

template <int Channels, bool Planar, typename Out>
UNISCHEMA_AVX2 void transform_avx2(const uint8_t* in, const float* matrix, int64_t count, void* out) {
  transform<Channels, Planar>(in, matrix, count, static_cast<Out*>(out));
}

using Loop = void (*)(const uint8_t*, const float*, int64_t, void*);

template <int Channels, typename Out>
Loop loop_for(bool planar) {
  if (images::use_avx2)
    return planar ? transform_avx2<Channels, true, Out> : transform_avx2<Channels, false, Out>;
  return planar ? transform_portable<Channels, true, Out> : transform_portable<Channels, false, Out>;
}

template <typename Out>
Loop loop_for(size_t channels, bool planar) {
  constexpr Loop (*kByChannels[])(bool) = {loop_for<1, Out>, loop_for<2, Out>, loop_for<3, Out>,
                                           loop_for<4, Out>};
  return kByChannels[channels - 1](planar);
}

void apply_colour(nb::ndarray<const uint8_t, nb::ndim<4>, nb::c_contig, nb::device::cpu> pixels,
                  nb::ndarray<const float, nb::ndim<3>, nb::c_contig, nb::device::cpu> matrices,
                  bool channels_first, nb::ndarray<nb::c_contig, nb::device::cpu> out) {
  const size_t images = pixels.shape(0), count = pixels.shape(1) * pixels.shape(2),
               channels = pixels.shape(3);
  if (channels < 1 || channels > 4 || matrices.shape(0) != images || matrices.shape(1) != channels ||
      matrices.shape(2) != channels + 1 || out.size() != pixels.size()) {
    throw std::invalid_argument("pixels, matrices and out do not fit each other");
  }
  const bool is_half = out.dtype().code == uint8_t(nb::dlpack::dtype_code::Float) && out.itemsize() == 2;
  const Loop loop = out.dtype() == nb::dtype<float>()     ? loop_for<float>(channels, channels_first)
                    : out.dtype() == nb::dtype<uint8_t>() ? loop_for<uint8_t>(channels, channels_first)
                    : is_half                             ? loop_for<Half>(channels, channels_first)
                                                          : nullptr;
  if (!loop) throw std::invalid_argument("out must be float32, float16 or uint8");
  const Unlocked unlocked;
  for (size_t i = 0; i < images; ++i) {
    loop(pixels.data() + i * count * channels, matrices.data() + i * channels * (channels + 1), count,
         static_cast<uint8_t*>(out.data()) + i * count * channels * out.itemsize());
  }
}

}  // namespace

void bind_colour(nb::module_& module) {
  using namespace nb::literals;
  module.def("apply_colour", &apply_colour, "pixels"_a, "matrices"_a, "channels_first"_a,
             "out"_a.noconvert());
}

}  // namespace unischema
