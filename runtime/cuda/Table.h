// Builds the records of fusestep/cuda_table.h before their address is known.

#ifndef FUSESTEP_RUNTIME_CUDA_TABLE_H
#define FUSESTEP_RUNTIME_CUDA_TABLE_H

#include "fusestep/cuda_table.h"

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace fusestep::runtime::cuda {

inline table::Address toAddress(const void *pointer) {
  return reinterpret_cast<table::Address>(pointer);
}

/// It also hands out scratch: memory of the GPU's that is not uploaded.
class Table {
public:
  /// An offset in bytes into the table or its scratch.
  struct Place {
    Place operator+(size_t bytes) const { return {offset + bytes, inScratch}; }
    /// Returns this place, and moves past it.
    Place take(size_t bytes) { return std::exchange(*this, *this + bytes); }

    size_t offset;
    bool inScratch;
  };

  void clear();

  [[nodiscard]] Place getEnd() const { return {countBytes(), false}; }
  [[nodiscard]] size_t countBytes() const { return words.size() * wordBytes; }
  [[nodiscard]] size_t countScratchBytes() const { return scratchBytes; }

  template <typename Record> Place append(const Record &record) {
    using Words = std::array<table::i64, sizeof(Record) / wordBytes>;
    const Place place = getEnd();
    for (const table::i64 word : std::bit_cast<Words>(record))
      words.push_back(word);
    return place;
  }
  /// Appends addresses that are zero until they are set or linked.
  Place reserve(size_t addresses);
  Place reserveScratch(size_t bytes);

  void set(Place at, const void *pointer);
  void link(Place at, Place to);

  /// Writes the table to `to`, for use from the GPU's memory at `base`.
  void write(void *to, const void *base, const void *scratch) const;

private:
  static constexpr size_t wordBytes = sizeof(table::i64);

  std::vector<table::i64> words;
  /// The words that hold an offset into the table, and into the scratch.
  std::vector<size_t> links, scratchLinks;
  size_t scratchBytes = 0;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_TABLE_H
