// Runs a step's work on the CPU's threads.

#ifndef FUSESTEP_RUNTIME_CPU_BACKEND_H
#define FUSESTEP_RUNTIME_CPU_BACKEND_H

#include "runtime/cpu/Caller.h"
#include "runtime/cpu/Memory.h"
#include "runtime/cpu/Roster.h"
#include "runtime/cpu/ThreadPool.h"
#include "runtime/cpu/algebra/Algebra.h"

namespace fusestep::runtime::cpu {

/// Jobs go through a segment in waves, each of which is one parallel region. If
/// the segment is one sweep, a wave is the whole list. If it has several, a
/// wave is only as large as the threads need: later sweeps then find the
/// tensors in the cache, and the next wave uses the same room.
///
/// Threads claim a wave's tasks turn by turn. A task waits only for earlier
/// turns of its own job, which are all under way, so any number of threads will
/// do. Library calls cut a wave into rounds; BackendCalls.cpp makes those.
class Backend {
public:
  /// See fusestep_set_threads.
  void setThreads(int32_t count, fusestep_parallel lender, void *context);

  /// Does all that can fail: runs each job's first phase, which checks
  /// requirements, and finds room to work in. The work must last until `run`.
  void prepare(const Work &work);

  /// Runs the rest, of which only a stager, an interlude or a library can fail.
  void run();

private:
  struct Progress {
    const Job *job;
    std::byte *lasting;
    // The job's chunks that have been given tasks, that have been run, and
    // whose phases are complete. Threads share the last two.
    int64_t planned = 0;
    int64_t done = 0;
    int64_t released = 0;
    /// Its sweeps that have been given tasks.
    int64_t sweeps = 0;
  };

  /// One phase with a task for each chunk, a chain with a task for each batch,
  /// or several phases of one chunk each. Those of small tensors share a task.
  struct Stint {
    Progress *progress;
    std::span<const Plan::Phase> phases;
    /// The job's chunks that come before, and its own.
    int64_t after;
    int64_t chunks;
    /// Its place among its job's stints in the wave. Odd rounds call a library.
    size_t round;
    size_t turn;
    // Offsets into the passing room.
    size_t passing;
    size_t partials;
    /// A sweep begins where the one before it ended, which is still in the
    /// cache.
    bool backward;
    int64_t firstTask = 0;
    /// One thread makes its calls, beside others that make those of other jobs.
    bool apart = false;

    [[nodiscard]] bool calls() const { return round % 2 == 1; }
    [[nodiscard]] int64_t getLastTask() const { return firstTask + chunks - 1; }
  };

  struct Wave {
    size_t segment;
    size_t begin, end;
  };

  /// Memory that only grows, and is not cleared.
  struct Arena {
    std::byte *reserve(size_t wanted);

    Memory memory;
    size_t bytes = 0;
  };

  void runFirstPhases();
  /// Returns the passing room that it needs.
  size_t planSegment(size_t segment);
  /// Returns where the job's passing room, from `offset`, ends.
  size_t addStints(Progress &job, std::span<const Plan::Phase> phases,
                   size_t offset);
  void closeWave(size_t segment);
  void prepareCalls(std::span<Stint> round);
  static void assignTasks(std::span<Stint> wave);

  void runWave(const Wave &wave);
  void runRound(std::span<const Stint> round);
  void makeCalls(std::span<const Stint> round);
  void runParallel(void (*task)(void *), void *argument, int32_t wanted);
  [[nodiscard]] Room getRoom(const Stint &stint) const;
  void claimTasks() noexcept;
  void serveTurn(std::span<const Stint> turn, size_t seat);
  static void prefetch(std::span<const Stint> coming);
  void runTask(const Stint &stint, int64_t chunk, Caller &caller) noexcept;

  int32_t threads = 0;
  fusestep_parallel lent = nullptr;
  void *lentContext = nullptr;
  ThreadPool pool;
  std::vector<Caller> callers;
  Threads team{0, [this](auto... job) { runParallel(job...); }};
  Algebra algebra{team};

  const Work *work = nullptr;
  size_t segments = 0;
  std::vector<Progress> progress;
  std::vector<Stint> stints;
  std::vector<Wave> waves;
  Arena lasting;
  Arena passing;
  std::vector<std::pair<double, double>> ranks;

  /// The parallel region under way.
  std::span<const Stint> batch;
  Roster roster;
};

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_BACKEND_H
