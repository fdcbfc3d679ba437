#include "runtime/cpu/Backend.h"

#include "runtime/core/Error.h"
#include "runtime/cpu/Strided.h"

#include "fusestep/float_modes.hpp"

namespace fusestep::runtime::cpu {
namespace {

// Both are multiples of any block.
constexpr int64_t chunkElements = int64_t{1} << 17;
constexpr int64_t tileElements = int64_t{1} << 12;

constexpr int64_t tileBytes = tileElements * sizeof(float);
/// Small tensors are packed into tasks of about this cost, in elements, of
/// which a call costs some.
constexpr int64_t packCost = int64_t{1} << 15;
constexpr int64_t callCost = 256;

/// The address of a buffer that belongs to no tensor.
void *locateShared(const Job &job, const Plan::Buffer &buffer, float *scalars) {
  if (buffer.role == Plan::Role::Hypers)
    return const_cast<double *>(job.settings->getHypers().data());
  if (buffer.role == Plan::Role::Step)
    return const_cast<int64_t *>(&job.step);
  return scalars;
}

/// Sweeps `count` elements from `first`, which fit a tile unless the job is
/// flat.
void sweep(const Job &job, float *scalars, int64_t first, int64_t count,
           void **addresses, std::byte *tiles) {
  const Plan &plan = *job.plan;
  const auto isStaged = [&](size_t i) {
    return !job.flat && job.tensors[i] && !job.tensors[i]->contiguous;
  };
  for (size_t i = 0; i < plan.buffers.size(); ++i) {
    const Plan::Buffer &buffer = plan.buffers[i];
    const Tensor *tensor = job.tensors[i];
    const auto [start, length] = plan.getUnits(buffer, first, count);
    if (!tensor) {
      addresses[i] = locateShared(job, buffer, scalars);
    } else if (!isStaged(i)) {
      addresses[i] = tensor->data + (start * getSize(buffer.dtype));
    } else {
      addresses[i] = tiles + (i * tileBytes);
      if (buffer.read)
        gather(*tensor, start, length, tiles + (i * tileBytes));
    }
  }
  for (const Plan::Phase &phase : plan.phases)
    if (phase.kind == Plan::Kind::Sweep)
      phase.kernel(addresses, count);
  for (size_t i = 0; !job.flat && i < plan.buffers.size(); ++i)
    if (plan.buffers[i].written && isStaged(i)) {
      const auto [start, length] = plan.getUnits(plan.buffers[i], first, count);
      scatter(*job.tensors[i], start, length, tiles + (i * tileBytes));
    }
}

} // namespace

void Backend::setThreads(int32_t count, fusestep_parallel lender,
                         void *context) {
  constexpr int32_t maxThreads = 4096;
  if (count < 0 || count > maxThreads)
    refuse("the number of threads must be from 0 to ", maxThreads, ", found ",
           count);
  threads = count;
  lent = lender;
  lentContext = context;
}

void Backend::runScalarPhases(const Entry &entry) {
  const Job &job = *entry.job;
  std::vector<void *> &addresses = workspaces.front().addresses;
  for (size_t i = 0; i < job.plan->buffers.size(); ++i)
    addresses[i] = locateShared(job, job.plan->buffers[i], entry.scalars);
  for (const Plan::Phase &phase : job.plan->phases)
    if (phase.kind == Plan::Kind::Scalar)
      if (const int32_t broken = phase.kernel(addresses.data(), 1))
        refuse("group ", job.group, ": ", phase.requirements.at(broken - 1));
}

void Backend::prepare(std::span<const Job> jobs) {
  size_t slots = 0;
  size_t buffers = 0;
  bool staged = false;
  for (const Job &job : jobs) {
    slots += job.plan->scalarSlots;
    buffers = std::max(buffers, job.plan->buffers.size());
    staged |= !job.flat;
  }
  scalars.resize(slots);
  workspaces.resize(threads > 0 ? threads : countAvailableCpus());
  for (Workspace &workspace : workspaces) {
    // The slack keeps two threads' tables off one cache line.
    workspace.addresses.resize(buffers + 16);
    workspace.tiles.resize(staged ? buffers * tileBytes : 0);
  }

  const DefaultFloatModes modes;
  entries.clear();
  float *free = scalars.data();
  for (const Job &job : jobs) {
    // A scalar phase is a pure function, and neighbours mostly share its
    // inputs.
    if (!entries.empty()) {
      const Job &last = *entries.back().job;
      if (last.plan == job.plan && last.settings == job.settings &&
          last.step == job.step) {
        entries.push_back({&job, entries.back().scalars, 0, 0});
        continue;
      }
    }
    entries.push_back({&job, free, 0, 0});
    free += job.plan->scalarSlots;
    runScalarPhases(entries.back());
  }
  assignTasks();
}

void Backend::assignTasks() {
  int64_t task = -1;
  int64_t cost = packCost;
  for (Entry &entry : entries) {
    const int64_t elements = entry.job->elements;
    if (cost >= packCost || elements >= packCost) {
      ++task;
      cost = 0;
    }
    entry.firstTask = task;
    task += std::max<int64_t>(elements - 1, 0) / chunkElements;
    entry.lastTask = task;
    cost += elements + callCost;
  }
}

void Backend::run() noexcept {
  // A weight that overlaps another waits for all that come before it.
  auto begin = entries.begin();
  while (begin != entries.end()) {
    const auto end = std::find_if(begin + 1, entries.end(), [](const Entry &e) {
      return e.job->exclusive;
    });
    runTogether({begin, end});
    begin = end;
  }
}

void Backend::runTogether(std::span<const Entry> together) noexcept {
  batch = together;
  nextTask = batch.front().firstTask;
  nextWorkspace = 0;
  const int64_t tasks = batch.back().lastTask - batch.front().firstTask + 1;
  const auto wanted =
      static_cast<int32_t>(std::min(tasks, std::ssize(workspaces)));
  const auto task = [](void *self) { static_cast<Backend *>(self)->work(); };
  if (wanted == 1)
    work();
  else if (lent)
    lent(lentContext, task, this, wanted);
  else
    pool.run(task, this, wanted);
}

void Backend::work() noexcept {
  const size_t seat = nextWorkspace++;
  if (seat >= workspaces.size())
    return;
  Workspace &workspace = workspaces[seat];
  const DefaultFloatModes modes;
  auto cursor = batch.begin();
  for (int64_t task = 0; (task = nextTask++) <= batch.back().lastTask;) {
    cursor = std::ranges::lower_bound(cursor, batch.end(), task, {},
                                      &Entry::lastTask);
    for (auto entry = cursor; entry != batch.end() && entry->firstTask <= task;
         ++entry) {
      const Job &job = *entry->job;
      const int64_t begin = (task - entry->firstTask) * chunkElements;
      const int64_t end = std::min(begin + chunkElements, job.elements);
      const int64_t stride = job.flat ? chunkElements : tileElements;
      for (int64_t first = begin; first < end; first += stride)
        sweep(job, entry->scalars, first, std::min(stride, end - first),
              workspace.addresses.data(), workspace.tiles.data());
    }
  }
}

} // namespace fusestep::runtime::cpu
