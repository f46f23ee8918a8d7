// Every random order of a read. Checkpoints rely on these sequences, so they never change within a
// checkpoint format, and they use integer arithmetic alone so that every machine agrees.
#include <algorithm>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "arrays.h"

namespace unischema {
namespace {

constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;
// A merge is dealt in rounds of about this many rows, so that any stretch of it is cheap to compute.
constexpr int64_t kRoundRows = 8192;

// The finaliser of SplitMix64.
inline uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

inline uint64_t draw(uint64_t key, uint64_t counter) { return mix(key + kGolden * (counter + 1)); }

inline uint64_t below(uint64_t random, uint64_t bound) {
  return static_cast<uint64_t>((static_cast<unsigned __int128>(random) * bound) >> 64);
}

template <typename T>
void shuffle(T* values, size_t count, uint64_t key) {
  for (size_t i = count; i > 1; --i) std::swap(values[i - 1], values[below(draw(key, i), i)]);
}

void permutation(uint64_t key, Vector<int64_t> out) {
  const Unlocked unlocked(out.size());
  std::iota(out.data(), out.data() + out.size(), 0);
  shuffle(out.data(), out.size(), key);
}

void hash_each(uint64_t key, Vector<const int64_t> values, Vector<uint64_t> out) {
  if (values.size() != out.size()) throw std::invalid_argument("values and out differ in length");
  const Unlocked unlocked(out.size());
  for (size_t i = 0; i < out.size(); ++i) out(i) = mix(draw(key, values(i)) ^ key);
}

// A random merge of sequences that keeps the order within each. Every round takes a proportional
// share of every sequence, and shuffles whose turn it is.
class Merge {
 public:
  Merge(uint64_t key, Vector<const int64_t> sizes) : key_(key), sizes_(sizes.data()), count_(sizes.size()) {
    for (size_t s = 0; s < count_; ++s) {
      if (sizes_[s] < 0 || sizes_[s] > INT32_MAX) throw std::invalid_argument("a size is out of range");
      total_ += sizes_[s];
    }
    rounds_ = std::max<int64_t>(1, total_ / kRoundRows);
  }

  // Calls visit(sequence, ordinal) for positions [start, stop), and returns each sequence's count by then.
  template <typename Visit>
  std::vector<int64_t> walk(int64_t start, int64_t stop, Visit visit) const {
    if (start < 0 || start > stop || stop > total_)
      throw std::out_of_range("positions lie outside the merge");
    int64_t round = round_of(start), position = first_position(round);
    std::vector<int64_t> taken(count_);
    for (size_t s = 0; s < count_; ++s) taken[s] = taken_before(s, round);
    std::vector<int32_t> turns;
    for (; position < stop; ++round) {
      turns.clear();
      for (size_t s = 0; s < count_; ++s) turns.insert(turns.end(), taken_before(s, round + 1) - taken[s], s);
      shuffle(turns.data(), turns.size(), draw(key_, count_ + round));
      for (size_t i = 0; i < turns.size() && position < stop; ++i, ++position) {
        const int64_t ordinal = taken[turns[i]]++;
        if (position >= start) visit(turns[i], ordinal);
      }
    }
    return taken;
  }

 private:
  // The random offset spreads sequences that are shorter than the number of rounds.
  int64_t taken_before(size_t s, int64_t round) const {
    return (sizes_[s] * round + static_cast<int64_t>(below(draw(key_, s), rounds_))) / rounds_;
  }

  int64_t first_position(int64_t round) const {
    int64_t position = 0;
    for (size_t s = 0; s < count_; ++s) position += taken_before(s, round);
    return position;
  }

  int64_t round_of(int64_t position) const {
    int64_t low = 0, high = rounds_;
    while (high - low > 1) {
      const int64_t middle = (low + high) / 2;
      (first_position(middle) <= position ? low : high) = middle;
    }
    return low;
  }

  uint64_t key_;
  const int64_t* sizes_;
  size_t count_;
  int64_t total_ = 0, rounds_;
};

// For each position from `start`, its sequence and the index of its item there.
void merge_picks(uint64_t key, Vector<const int64_t> sizes, int64_t start, Vector<int32_t> sequences,
                 Vector<int32_t> ordinals) {
  if (sequences.size() != ordinals.size()) throw std::invalid_argument("the outputs differ in length");
  const Unlocked unlocked(start + ordinals.size());
  int32_t *next_sequence = sequences.data(), *next_ordinal = ordinals.data();
  Merge(key, sizes).walk(start, start + ordinals.size(), [&](int32_t sequence, int64_t ordinal) {
    *next_sequence++ = sequence;
    *next_ordinal++ = ordinal;
  });
}

void merge_counts(uint64_t key, Vector<const int64_t> sizes, int64_t position, Vector<int64_t> out) {
  if (sizes.size() != out.size()) throw std::invalid_argument("sizes and out differ in length");
  const Unlocked unlocked(position);
  const auto taken = Merge(key, sizes).walk(position, position, [](int32_t, int64_t) {});
  std::copy(taken.begin(), taken.end(), out.data());
}

// Replaces each position by its row in a permutation of `count` rows that is never held whole:
// a Feistel network over the next power of four, walked until it lands below `count`.
void permute(uint64_t key, int64_t count, Vector<int64_t> out) {
  const Unlocked unlocked(8 * out.size());
  int half = 3;  // Narrower halves are visibly biased.
  while (half < 32 && (uint64_t{1} << 2 * half) < static_cast<uint64_t>(count)) ++half;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  uint64_t round_keys[8];
  for (int round = 0; round < 8; ++round) round_keys[round] = draw(key, round);
  for (size_t i = 0; i < out.size(); ++i) {
    if (out(i) < 0 || out(i) >= count) throw std::out_of_range("a position lies outside the permutation");
    uint64_t value = out(i);
    do {
      uint64_t left = value >> half, right = value & mask;
      for (const uint64_t round_key : round_keys) {
        left = (left + draw(round_key, right)) & mask;
        std::swap(left, right);
      }
      value = left << half | right;
    } while (value >= static_cast<uint64_t>(count));
    out(i) = static_cast<int64_t>(value);
  }
}

}  // namespace

void bind_order(nb::module_& module) {
  using namespace nb::literals;
  module.def("permutation", &permutation, "key"_a, "out"_a.noconvert());
  module.def("permute", &permute, "key"_a, "count"_a, "out"_a.noconvert());
  module.def("hash_each", &hash_each, "key"_a, "values"_a, "out"_a.noconvert());
  module.def("merge_picks", &merge_picks, "key"_a, "sizes"_a, "start"_a, "sequences"_a.noconvert(),
             "ordinals"_a.noconvert());
  module.def("merge_counts", &merge_counts, "key"_a, "sizes"_a, "position"_a, "out"_a.noconvert());
}

}  // namespace unischema
