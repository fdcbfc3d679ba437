#include "runtime/cuda/Agenda.h"

#include <algorithm>

namespace fusestep::runtime::cuda {
namespace {

table::Hyper describeHyper(const Group &settings, size_t slot) {
  using enum table::Hyper::Kind;
  if (const Tensor *bound = settings.getBoundHyper(slot))
    return {bound->dtype == FUSESTEP_F32 ? AtF32 : AtF64,
            toAddress(bound->data)};
  return {Value, std::bit_cast<table::i64>(settings.getHypers()[slot])};
}

table::Pooling describePooling(const Pooling &pooling) {
  using enum table::Pooling::Kind;
  constexpr std::array kinds = {Sum, Max, Min, Quantile};
  return {kinds[static_cast<size_t>(pooling.combine)], 0,
          std::ssize(pooling.shares), std::ssize(pooling.results)};
}

/// A module with the kernel that pools; null if nothing would read its results.
const void *findPoolingImage(const Work &work) {
  for (const std::vector<Job> *jobs : {&work.closings, &work.jobs})
    for (const Job &job : *jobs)
      if (!job.plan->pools.empty())
        return job.plan->image;
  return nullptr;
}

/// The paged tensors that `phases` reach.
std::vector<const Tensor *> listPaged(const Batch &batch,
                                      std::span<const Plan::Phase> phases) {
  std::vector<const Tensor *> paged;
  for (size_t i = 0; i < batch.plan->buffers.size(); ++i) {
    if (std::ranges::none_of(phases, [&](const Plan::Phase &phase) {
          return std::ranges::count(phase.loads, i) > 0 ||
                 std::ranges::count(phase.stores, i) > 0;
        }))
      continue;
    for (const Job *job : batch.members)
      if (job->tensors[i] && job->prefetches(*job->tensors[i]))
        paged.push_back(job->tensors[i]);
  }
  return paged;
}

} // namespace

Table::Place Agenda::addHypers(const Group &settings) {
  const auto [entry, fresh] = hypers.try_emplace(&settings, table.getEnd());
  for (size_t slot = 0; fresh && slot < settings.getHypers().size(); ++slot)
    table.append(describeHyper(settings, slot));
  return entry->second;
}

Table::Place Agenda::addLayouts(const Job &job) {
  const Place list = table.reserve(job.tensors.size());
  for (size_t i = 0; i < job.tensors.size(); ++i) {
    const Tensor *tensor = job.tensors[i];
    if (job.flat || !tensor || tensor->contiguous)
      continue;
    table.link(list + (i * sizeof(table::Address)),
               table.append(std::ssize(tensor->shape)));
    for (size_t axis = tensor->shape.size(); axis-- > 0;)
      table.append(std::array{tensor->shape[axis], tensor->strides[axis]});
  }
  return list;
}

void Agenda::linkBuffer(Place at, const Job &job, size_t index, Place &room) {
  const Plan::Buffer &buffer = job.plan->buffers[index];
  switch (buffer.role) {
  case Plan::Role::Step:
    return table.set(at, job.counter);
  case Plan::Role::Hypers:
    return table.link(at, addHypers(*job.settings));
  case Plan::Role::Facts:
    return table.link(at, table.append(job.facts));
  default:
    if (const Tensor *tensor = job.tensors[index])
      table.set(at, tensor->data);
    else if (const size_t bytes = countOwnBytes(job, buffer))
      table.link(at, buffer.lasting ? table.reserveScratch(bytes)
                                    : room.take(bytes));
  }
}

Table::Place Agenda::addJobs(const Batch &batch, Place room) {
  const size_t buffers = batch.plan->buffers.size();
  const Place first = table.getEnd();
  for (const Job *job : batch.members) {
    const auto [matrices, rows, columns] = job->getGrid(Plan::Kind::Sweep);
    table.append(
        table::Job{{matrices, rows, columns},
                   job->idle ? 1 : 0,
                   job->ragged ? job->outline->countSliceMatrices() : 0,
                   toAddress(job->counter),
                   0,
                   0});
    table.reserve(buffers);
  }

  // The members' copies of a buffer follow each other, as in a stack.
  std::vector<Place> free;
  for (const Plan::Buffer &buffer : batch.plan->buffers) {
    free.push_back(room);
    for (const Job *job : batch.members)
      room.take(buffer.lasting ? 0 : countOwnBytes(*job, buffer));
  }
  Place next = first;
  for (const Job *job : batch.members) {
    const Place record = next.take(sizeof(table::Job));
    for (size_t i = 0; i < buffers; ++i)
      linkBuffer(next.take(sizeof(table::Address)), *job, i, free[i]);
    table.link(record + offsetof(table::Job, parts),
               room.take(countPartBytes(*job)));
    if (batch.strides != Strides::None)
      table.link(record + offsetof(table::Job, layouts), addLayouts(*job));
  }
  return first;
}

void Agenda::addLaunch(const Kernel &kernel, int64_t blocks, Place items,
                       size_t count) {
  const Place argument = table.append(
      table::Launch{toAddress(overflow), 0, static_cast<table::i64>(count)});
  table.link(argument + offsetof(table::Launch, items), items);
  launches.push_back({kernel, blocks, argument.offset, {}});
}

void Agenda::addPass(const Batch &batch, Place jobs, const Plan::Phase &loop,
                     Pass pass) {
  int64_t blocks = 0;
  firstBlocks.clear();
  for (const Job *job : batch.members) {
    firstBlocks.push_back(blocks);
    blocks += countBlocks(*job, loop, pass);
  }
  if (blocks == 0)
    return;
  constexpr std::array suffixes = {"_tiled", "", "_fold"};
  addLaunch({batch.plan->image, loop.name, suffixes[static_cast<size_t>(pass)],
             batch.isStrided(loop) && pass != Pass::Fold},
            blocks, jobs, batch.members.size());
  for (const table::i64 first : firstBlocks)
    table.append(first);
}

void Agenda::addErrand(const Batch &batch, Place jobs, const Plan::Call &call) {
  const Plan &plan = *batch.plan;
  std::vector<Errand::Member> members;
  const Job *last = nullptr;
  for (const Job *job : batch.members) {
    jobs.take(sizeof(table::Job));
    const Place list = jobs.take(plan.buffers.size() * sizeof(table::Address));
    if (stacks && last && canStack(*last, *job, call))
      ++members.back().tensors;
    else if (job->elements > 0)
      members.push_back({job, list.offset});
    last = job;
  }
  if (members.empty())
    return;
  // Libraries cannot read the overflow flag, but what they leave in scratch
  // after an overflow is never used.
  const bool conditional =
      call.guard ||
      (overflow && plan.buffers[call.result].role != Plan::Role::Scratch);
  const bool waits =
      conditional && (!downloaded || downloaded->scalars != call.scalars);
  if (waits)
    downloaded = &call;
  errands.push_back(
      {launches.size(), &plan, &call, std::move(members), conditional, waits});
}

void Agenda::addPhases(const Batch &batch, Place jobs,
                       std::span<const Plan::Phase> phases) {
  const size_t first = launches.size();
  const size_t count = batch.members.size();
  downloaded = nullptr;
  for (const Plan::Phase &phase : phases) {
    if (downloaded && std::ranges::count(phase.stores, downloaded->scalars) > 0)
      downloaded = nullptr;
    if (phase.kind == Plan::Kind::Call)
      addErrand(batch, jobs, phase.call);
    else if (phase.loops())
      for (const Pass pass : {Pass::Tiles, Pass::Chunks, Pass::Fold})
        addPass(batch, jobs, phase, pass);
    else
      addLaunch({batch.plan->image, phase.name, "", false},
                table::divideUp(count, table::blockThreads), jobs, count);
  }
  if (first < launches.size())
    launches[first].prefetches = listPaged(batch, phases);
}

void Agenda::addPoolings(const Work &work, size_t segment) {
  const auto poolings =
      std::ranges::equal_range(work.poolings, segment, {}, &Pooling::segment);
  const void *image = poolings.empty() ? nullptr : findPoolingImage(work);
  if (!image)
    return;
  const Place first = table.getEnd();
  for (const Pooling &pooling : poolings)
    table.append(describePooling(pooling));
  Place next = first;
  for (const Pooling &pooling : poolings) {
    const Place record = next.take(sizeof(table::Pooling));
    table.link(record + offsetof(table::Pooling, slots), table.getEnd());
    for (const double *share : pooling.shares)
      table.append(toAddress(share));
    for (const double *result : pooling.results)
      table.append(toAddress(result));
  }
  addLaunch({image, "fusestep_pool", "", false}, std::ssize(poolings), first,
            poolings.size());
}

void Agenda::build(const Work &work) {
  table.clear();
  launches.clear();
  errands.clear();
  ends.clear();
  hypers.clear();
  overflow = work.overflow;
  stacks = std::ranges::none_of(
      work.jobs, [](const Job &job) { return job.outline->shard != nullptr; });

  const std::vector<Batch> batches = formBatches(work.jobs);
  size_t segments =
      work.poolings.empty() ? 0 : work.poolings.back().segment + 1;
  size_t roomBytes = 0;
  for (const Batch &batch : batches) {
    segments = std::max(segments, batch.getLeader().segments.size());
    roomBytes = std::max(roomBytes, batch.roomBytes);
  }
  const Place room = table.reserveScratch(roomBytes);
  std::vector<Place> jobs;
  jobs.reserve(batches.size());
  for (const Batch &batch : batches)
    jobs.push_back(addJobs(batch, room));

  for (size_t segment = 0; segment < segments; ++segment) {
    for (size_t i = 0; i < batches.size(); ++i)
      addPhases(batches[i], jobs[i], batches[i].getLeader().getPhases(segment));
    ends.push_back({launches.size(), errands.size()});
    addPoolings(work, segment);
  }
  for (const Batch &batch : formBatches(work.closings))
    addPhases(batch, addJobs(batch, room), {batch.plan->closing, 1});
}

} // namespace fusestep::runtime::cuda
