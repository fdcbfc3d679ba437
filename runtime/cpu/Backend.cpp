#include "runtime/cpu/Backend.h"

#include "runtime/core/Calls.h"
#include "runtime/core/Error.h"
#include "runtime/cpu/Combine.h"

#include "fusestep/float_modes.hpp"

#include <thread>

namespace fusestep::runtime::cpu {
namespace {

/// Small tensors are packed into tasks of about this cost, in elements, of
/// which a call costs some.
constexpr int64_t packCost = int64_t{1} << 15;
constexpr int64_t callCost = 256;

// A wave is full with so many elements that later sweeps want in the cache, or
// with so much room for products, which gain more from being batched.
constexpr int64_t waveElementsPerThread = int64_t{1} << 19;
constexpr size_t waveBytesPerThread = size_t{2} << 20;

/// The wait is for one chunk at most, which is shorter than a sleep. Yielding
/// lets that chunk run where there are more threads than CPUs.
void waitUntil(int64_t &count, int64_t wanted) {
  for (int tries = 0;
       std::atomic_ref(count).load(std::memory_order_acquire) < wanted; ++tries)
    if (tries > 2000)
      std::this_thread::yield();
}

/// Visits each run of items with one key. The keys are in order.
template <typename Item>
void forEachRun(std::span<Item> rest, auto key, auto visit) {
  while (!rest.empty()) {
    const auto end = std::ranges::upper_bound(rest, rest.front().*key, {}, key);
    visit(std::span(rest.begin(), end));
    rest = {end, rest.end()};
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

std::byte *Backend::Arena::reserve(size_t wanted) {
  if (wanted > bytes) {
    memory = allocateZeros(wanted);
    bytes = wanted;
  }
  return static_cast<std::byte *>(memory.get());
}

void Backend::prepare(const Work &next) {
  work = &next;
  waves.clear();
  stints.clear();
  size_t buffers = 0;
  size_t phases = 0;
  segments = next.poolings.empty() ? 0 : next.poolings.back().segment + 1;
  bool strided = false;
  bool matrices = false;
  for (const auto *jobs : {&next.jobs, &next.closings})
    for (const Job &job : *jobs) {
      buffers = std::max(buffers, job.plan->buffers.size());
      phases = std::max(phases, job.plan->phases.size());
      segments = std::max(segments, job.segments.size());
      strided |= !job.flat;
      matrices |= job.plan->hasMatrices;
    }
  callers.resize(threads > 0 ? threads : countAvailableCpus());
  team.count = static_cast<int32_t>(callers.size());
  for (Caller &caller : callers)
    caller.reserve(buffers, strided);
  roster.reserve(callers.size(), phases);
  for (const Pooling &pooling : next.poolings)
    ranks.reserve(pooling.shares.size());

  runFirstPhases();
  if (matrices)
    sortByShape(std::span(progress), &Progress::job);
  size_t bytes = 0;
  for (size_t segment = 0; segment < segments; ++segment)
    bytes = std::max(bytes, planSegment(segment));
  passing.reserve(bytes);
}

void Backend::runFirstPhases() {
  // The phase is a pure function, and neighbours mostly share its inputs.
  const auto repeats = [&](const Job &job) {
    const Job *last = &job == work->jobs.data() ? nullptr : &job - 1;
    return last && last->plan == job.plan && last->settings == job.settings &&
           last->step == job.step && job.plan->isLocal() && !job.plan->hasFacts;
  };
  size_t bytes = 0;
  for (const Job &job : work->jobs)
    bytes += repeats(job) ? 0 : countRoom(job, /*lasting=*/true);
  std::byte *free = lasting.reserve(bytes);

  const DefaultFloatModes modes;
  progress.clear();
  for (const Job &job : work->jobs) {
    if (repeats(job)) {
      progress.push_back({&job, progress.back().lasting});
      continue;
    }
    progress.push_back({&job, free});
    const Plan::Phase &phase = job.plan->phases.front();
    if (const int32_t broken = callers.front().runOnce(job, {free}, phase))
      refuse("group ", job.group, ": ", phase.requirements.at(broken - 1));
    free += countRoom(job, /*lasting=*/true);
  }
}

size_t Backend::planSegment(size_t segment) {
  size_t most = 0;
  size_t offset = 0;
  int64_t elements = 0;
  for (Progress &each : progress) {
    const Job &job = *each.job;
    if (job.idle || job.getPhases(segment).empty())
      continue;
    // A weight that overlaps another waits for all that come before it.
    if (job.exclusive || job.stager ||
        (job.plan->hasMatrices &&
         offset >= waveBytesPerThread * callers.size()) ||
        elements >= waveElementsPerThread * std::ssize(callers)) {
      closeWave(segment);
      offset = elements = 0;
    }
    const auto phases = job.getPhases(segment).subspan(segment == 0 ? 1 : 0);
    offset = addStints(each, phases, offset);
    most = std::max(most, offset);
    if (!job.plan->hasMatrices &&
        std::ranges::count_if(phases, &Plan::Phase::loops) > 1)
      elements += job.elements;
    if (job.stager && !phases.empty()) {
      job.stager->book(job, phases);
      closeWave(segment);
    }
  }
  closeWave(segment);
  return most;
}

size_t Backend::addStints(Progress &each, std::span<const Plan::Phase> phases,
                          size_t offset) {
  const Job &job = *each.job;
  const size_t partials =
      offset + (job.plan->isLocal() ? 0 : countRoom(job, /*lasting=*/false));
  size_t end = partials;
  size_t round = 0;
  size_t turn = 0;
  size_t used = 0;
  const bool batched = countBatch(job) > 0;
  if (batched)
    for (Caller &caller : callers)
      caller.reserveBatch(job);
  for (const Plan::Phase &phase : phases) {
    const bool backward =
        phase.kind == Plan::Kind::Sweep && each.sweeps++ % 2 == 1;
    const bool calls = phase.kind == Plan::Kind::Call;
    if (calls != (round % 2 == 1)) {
      ++round;
      turn = 0;
    }
    const Chunks chunks(job, phase);
    const bool follows = batched && phase.chained;
    used = (follows ? used : 0) + countPartialRoom(job, phase, chunks);
    end = std::max(end, partials + used);
    if (follows ||
        (turn > 0 && chunks.count == 1 && stints.back().chunks == 1)) {
      stints.back().phases = {stints.back().phases.data(), &phase + 1};
      continue;
    }
    stints.push_back({&each,
                      {&phase, 1},
                      each.planned,
                      chunks.count,
                      round,
                      turn++,
                      offset,
                      partials,
                      backward});
    each.planned += calls ? 0 : chunks.count;
  }
  return end;
}

void Backend::closeWave(size_t segment) {
  const size_t begin = waves.empty() ? 0 : waves.back().end;
  const std::span<Stint> wave = std::span(stints).subspan(begin);
  if (wave.empty())
    return;
  // While one job's phase ends, threads can go on with the next job's.
  const auto getRank = [](const Stint &s) {
    return std::tuple(s.round, s.turn, s.progress);
  };
  if (!std::ranges::is_sorted(wave, {}, getRank))
    std::ranges::sort(wave, {}, getRank);
  assignTasks(wave);
  forEachRun(wave, &Stint::round, [&](std::span<Stint> round) {
    if (round.front().calls())
      prepareCalls(round);
  });
  waves.push_back({segment, begin, stints.size()});
}

void Backend::assignTasks(std::span<Stint> wave) {
  int64_t task = -1;
  int64_t cost = packCost;
  std::pair<size_t, size_t> last;
  for (Stint &stint : wave) {
    const std::pair turn(stint.round, stint.turn);
    const int64_t own =
        stint.chunks > 1 ? packCost : stint.progress->job->elements + callCost;
    if (std::exchange(last, turn) != turn || cost >= packCost ||
        own >= packCost) {
      ++task;
      cost = 0;
    }
    stint.firstTask = task;
    task = stint.getLastTask();
    cost += own;
  }
}

void Backend::run() {
  const DefaultFloatModes modes;
  auto wave = waves.begin();
  auto pooling = work->poolings.begin();
  if (work->interlude)
    work->interlude->open();
  for (size_t segment = 0; segment < segments; ++segment) {
    for (; wave != waves.end() && wave->segment == segment; ++wave)
      runWave(*wave);
    if (work->interlude)
      work->interlude->follow(segment);
    for (; pooling != work->poolings.end() && pooling->segment == segment;
         ++pooling)
      cpu::pool(*pooling, ranks);
  }
  for (const Job &job : work->closings)
    callers.front().runOnce(job, {}, *job.plan->closing);
}

void Backend::runWave(const Wave &wave) {
  const auto own = std::span(stints).subspan(wave.begin, wave.end - wave.begin);
  // A job that has one is alone in its wave.
  Stager *stager = own.front().progress->job->stager;
  if (stager)
    stager->fetch();
  forEachRun(own, &Stint::round, [&](std::span<const Stint> round) {
    if (round.front().calls())
      makeCalls(round);
    else
      runRound(round);
  });
  if (stager)
    stager->send();
}

void Backend::runRound(std::span<const Stint> round) {
  batch = round;
  const int64_t tasks =
      batch.back().getLastTask() - batch.front().firstTask + 1;
  const auto seats = static_cast<int32_t>(std::min(tasks, std::ssize(callers)));
  roster.open(seats, batch.back().turn + 1);
  runParallel([](void *self) { static_cast<Backend *>(self)->claimTasks(); },
              this, seats);
}

void Backend::runParallel(void (*task)(void *), void *argument,
                          int32_t wanted) {
  if (wanted == 1)
    task(argument);
  else if (lent)
    lent(lentContext, task, argument, wanted);
  else
    pool.run(task, argument, wanted);
}

Room Backend::getRoom(const Stint &stint) const {
  auto *base = static_cast<std::byte *>(passing.memory.get());
  return {stint.progress->lasting, base + stint.passing, base + stint.partials};
}

void Backend::claimTasks() noexcept {
  const std::optional<size_t> seat = roster.takeSeat();
  if (!seat)
    return;
  const DefaultFloatModes modes;
  forEachRun(batch, &Stint::turn,
             [&](std::span<const Stint> turn) { serveTurn(turn, *seat); });
}

void Backend::serveTurn(std::span<const Stint> turn, size_t seat) {
  const int64_t first = turn.front().firstTask;
  const auto run = [&](int64_t number) {
    const int64_t task = first + number;
    for (auto stint =
             std::ranges::lower_bound(turn, task, {}, &Stint::getLastTask);
         stint != turn.end() && stint->firstTask <= task; ++stint) {
      prefetch({stint, turn.end()});
      runTask(*stint, task - stint->firstTask, callers[seat]);
    }
  };
  roster.serve(seat, turn.front().turn, turn.back().getLastTask() - first + 1,
               turn.front().backward, run);
}

/// Finding a small tensor's addresses would miss the cache as often as stepping
/// it.
void Backend::prefetch(std::span<const Stint> coming) {
  constexpr size_t near = 4, far = 6;
  if (coming.size() <= far)
    return;
  __builtin_prefetch(coming[far].progress->job->tensors.data());
  for (const Tensor *tensor : coming[near].progress->job->tensors)
    if (tensor)
      __builtin_prefetch(&tensor->data);
}

void Backend::runTask(const Stint &stint, int64_t chunk,
                      Caller &caller) noexcept {
  Progress &each = *stint.progress;
  const Job &job = *each.job;
  const auto forEachPhase = [&](auto action) {
    Room room = getRoom(stint);
    for (const Plan::Phase &phase : stint.phases) {
      const Chunks chunks(job, phase);
      action(room, phase, chunks);
      room.partials += countPartialRoom(job, phase, chunks);
    }
  };
  waitUntil(each.released, stint.after);
  forEachPhase(
      [&](const auto &...where) { caller.runChunk(job, where..., chunk); });
  if (job.plan->isLocal())
    return;

  const int64_t end = stint.after + stint.chunks;
  if (++std::atomic_ref(each.done) < end)
    return;
  if (stint.chunks > 1)
    forEachPhase(
        [&](const auto &...where) { caller.foldTotals(job, where...); });
  std::atomic_ref(each.released).store(end, std::memory_order_release);
}

} // namespace fusestep::runtime::cpu
