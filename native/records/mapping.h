// A mapped file that shrinks, or whose disk fails, would end the process with SIGBUS. Here it is an error.
#pragma once

#include <stdexcept>

#include "records/wire.h"

namespace unischema::records {

struct VanishedData : std::runtime_error {
  using runtime_error::runtime_error;
};

// Installs the handler, once. Signals that are not about guarded data go to the handler before it.
void guard_mappings();

// While it lives, this thread reads zeros where `data` has vanished.
class GuardedData {
 public:
  explicit GuardedData(Bytes data);
  GuardedData(const GuardedData&) = delete;
  ~GuardedData();

  // Throws if that happened, so that nothing made from the zeros is used.
  void check() const;

  const Bytes data;
  volatile bool has_vanished = false;
};

}  // namespace unischema::records
