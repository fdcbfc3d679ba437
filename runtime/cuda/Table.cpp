#include "runtime/cuda/Table.h"

#include <algorithm>

namespace fusestep::runtime::cuda {

void Table::clear() {
  words.clear();
  links.clear();
  scratchLinks.clear();
  scratchBytes = 0;
}

Table::Place Table::reserve(size_t addresses) {
  const Place place = getEnd();
  words.resize(words.size() + addresses);
  return place;
}

Table::Place Table::reserveScratch(size_t bytes) {
  const Place place = {scratchBytes, true};
  scratchBytes += table::pad(bytes);
  return place;
}

void Table::set(Place at, const void *pointer) {
  words[at.offset / wordBytes] = toAddress(pointer);
}

void Table::link(Place at, Place to) {
  const size_t word = at.offset / wordBytes;
  words[word] = static_cast<table::i64>(to.offset);
  (to.inScratch ? scratchLinks : links).push_back(word);
}

void Table::write(void *to, const void *base, const void *scratch) const {
  auto *copy = static_cast<table::i64 *>(to);
  std::ranges::copy(words, copy);
  for (const size_t word : links)
    copy[word] += toAddress(base);
  for (const size_t word : scratchLinks)
    copy[word] += toAddress(scratch);
}

} // namespace fusestep::runtime::cuda
