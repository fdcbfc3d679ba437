#include "runtime/core/Liaison.h"

#include "runtime/core/Error.h"

namespace fusestep::runtime {

void Liaison::arrange(Work &work, fusestep_device device,
                      const fusestep_collectives &lent,
                      const Allocator &allocate) {
  loans.assign(work.jobs);
  size_t epochs = work.poolings.empty() ? 1 : work.poolings.back().segment + 1;
  rounds = 1;
  for (const Job &job : work.jobs)
    for (const Plan::Segment &segment : job.segments) {
      epochs = std::max(epochs, segment.epoch + 1);
      rounds = std::max(rounds, segment.round + 1);
    }
  if (rounds == 1 && loans.empty())
    return;
  if (!lent.all_reduce)
    refuse("sharded parameters need collectives, and none have been lent");
  host = lent;

  packs.clear();
  timetables.clear();
  lists.clear();
  for (Job &job : work.jobs)
    lineUp(job, getSegment(epochs, 0, 0));
  for (Pooling &pooling : work.poolings)
    pooling.segment = getSegment(pooling.segment + 1, 0, 0) - 1;

  const size_t bytes = loans.countBytes() + packs.countBytes();
  if (bytes > roomBytes) {
    Tensor layout(FUSESTEP_U8, {static_cast<int64_t>(bytes)});
    layout.device = device;
    room = allocate(layout, /*paged=*/false);
    roomBytes = bytes;
  }
  auto *memory = static_cast<std::byte *>(room.get());
  loans.place(memory);
  packs.place(memory + loans.countBytes(), device);
  work.interlude = this;
}

void Liaison::lineUp(Job &job, size_t segments) {
  std::vector<Plan::Segment> &timetable = timetables.emplace_back(segments);
  std::vector<const Tensor *> &tensors =
      lists.emplace_back(job.tensors.begin(), job.tensors.end());
  for (const Plan::Segment &segment : job.segments) {
    const size_t at = getSegment(segment.epoch, job.turn, segment.round);
    timetable[at] = segment;
    if (!job.idle)
      for (const size_t total : segment.exchanged)
        tensors[total] = packs.add(job, total, at);
  }
  // The phase that counts the step stays first.
  if (const size_t at = getSegment(0, job.turn, 0); at > 0) {
    timetable[0].phases = timetable[at].phases.first(1);
    timetable[at].phases = timetable[at].phases.subspan(1);
  }
  job.segments = timetable;
  job.tensors = tensors;
}

void Liaison::open() { loans.fetch(0, host); }

void Liaison::follow(size_t segment) {
  loans.send(segment, host);
  packs.combine(segment, host);
  loans.fetch(segment + 1, host);
}

} // namespace fusestep::runtime
