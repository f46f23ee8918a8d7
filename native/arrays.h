#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <unistd.h>

#include <cstdint>
#include <optional>

namespace unischema {

namespace nb = nanobind;

template <typename T>
using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Makes a call of Python's C API that may ask for the GIL. At exit Python ends a daemon thread there by
// unwinding its stack, which would abort the process. The thread waits for the end, as from Python 3.14.
template <typename Call>
auto unless_exiting(Call call) noexcept {
  try {
    return call();
  } catch (...) {
    while (true) pause();
  }
}

// Lets go of the GIL, unless the work is over sooner than another thread could take it and give it back.
class Unlocked {
 public:
  explicit Unlocked(size_t items = SIZE_MAX) : state_(items > 4096 ? PyEval_SaveThread() : nullptr) {}
  Unlocked(const Unlocked&) = delete;
  ~Unlocked() {
    if (state_) unless_exiting([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

class Locked {
 public:
  Locked() : state_(unless_exiting(PyGILState_Ensure)) {}
  Locked(const Locked&) = delete;
  ~Locked() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

}  // namespace unischema
