#include "records/mapping.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

namespace unischema::records {
namespace {

thread_local std::atomic<GuardedData*> guarded = nullptr;
struct sigaction earlier;
const uintptr_t kPageSize = sysconf(_SC_PAGESIZE);

void on_bus_error(int signal, siginfo_t* info, void*) {
  if (GuardedData* own = guarded) {
    const auto at = reinterpret_cast<uintptr_t>(info->si_addr),
               first = reinterpret_cast<uintptr_t>(own->data.data());
    const uintptr_t page = at - at % kPageSize;
    if (at - first < own->data.size() &&
        mmap(reinterpret_cast<void*>(page), first + own->data.size() - page, PROT_READ,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) {
      own->has_vanished = true;
      return;
    }
  }
  // A fault repeats by itself on return, with its address. A signal that was sent does not.
  sigaction(signal, &earlier, nullptr);
  if (info->si_code <= 0) raise(signal);
}

}  // namespace

void guard_mappings() {
  [[maybe_unused]] static const int once = [] {
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    return sigaction(SIGBUS, &action, &earlier);
  }();
}

GuardedData::GuardedData(Bytes bytes) : data(bytes) { guarded = this; }
GuardedData::~GuardedData() { guarded = nullptr; }

void GuardedData::check() const {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (has_vanished) throw VanishedData("the file shrank while it was being read, or its disk failed");
}

}  // namespace unischema::records
