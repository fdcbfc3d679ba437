#include "runtime/cuda/Courier.h"

#include <algorithm>

namespace fusestep::runtime::cuda {

void Courier::clear() {
  standIns.clear();
  lists.clear();
  visits.clear();
  turn = 0;
}

Job Courier::admit(Job job) {
  std::vector<const Tensor *> &list =
      lists.emplace_back(job.tensors.begin(), job.tensors.end());
  for (const Tensor *&tensor : list)
    if (tensor && tensor->isOnGpu())
      tensor = &standIns.emplace_back(*tensor);
  job.tensors = list;
  job.stager = this;
  return job;
}

void Courier::book(const Job &job, std::span<const Plan::Phase> phases) {
  Visit &visit = visits.emplace_back();
  for (size_t i = 0; i < job.tensors.size(); ++i) {
    if (!job.tensors[i] || !job.tensors[i]->isOnGpu())
      continue;
    bool read = false;
    bool written = false;
    for (const Plan::Phase &phase : phases) {
      read |= std::ranges::count(phase.loads, i) > 0;
      written |= std::ranges::count(phase.stores, i) > 0;
    }
    if (!read && !written)
      continue;
    visit.cargo.add(*job.tensors[i], read, written);
    // It is one of our own.
    visit.standIns.push_back(const_cast<Tensor *>(job.tensors[i]));
  }
}

void Courier::prepare(Shuttle &carrier, Stream callers) {
  shuttle = &carrier;
  stream = callers;
  size_t bytes = 0;
  for (const Visit &visit : visits)
    bytes = std::max(bytes, visit.cargo.bytes);
  shuttle->reserve(bytes);
}

/// Elements are stored only in a job's last sweep, so fetching ahead never
/// misses a store.
void Courier::fetch() {
  if (turn == 0) {
    shuttle->begin(stream);
    shuttle->fetch(0, visits[0].cargo);
  }
  if (turn + 1 < visits.size())
    shuttle->fetch(turn + 1, visits[turn + 1].cargo);
  shuttle->awaitFetch(turn);
  const auto &[cargo, tensors] = visits[turn];
  for (size_t i = 0; i < tensors.size(); ++i)
    tensors[i]->data = shuttle->getBuffer(turn) + cargo.items[i].offset;
}

void Courier::send() {
  shuttle->send(turn, visits[turn].cargo);
  if (++turn == visits.size())
    shuttle->end(stream);
}

} // namespace fusestep::runtime::cuda
