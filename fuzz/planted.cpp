// Faults that the sanitizers must report. If one passes unnoticed, so would a real one.
#include <cstddef>
#include <cstdint>

extern "C" {

int read_past(const uint8_t* data, size_t size) { return data[size]; }

void write_past(uint8_t* data, size_t size) { data[size] = 1; }

int overflow(int number) { return number + INT32_MAX; }

void race() {
  static volatile int count;
  for (int i = 0; i < 1000000; ++i) count = count + 1;
}
}
