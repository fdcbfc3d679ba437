// Runs jobs on the CPU: a whole list of tensors in one parallel region.

#ifndef FUSESTEP_RUNTIME_CPU_BACKEND_H
#define FUSESTEP_RUNTIME_CPU_BACKEND_H

#include "runtime/core/Job.h"
#include "runtime/cpu/ThreadPool.h"

#include <atomic>

namespace fusestep::runtime::cpu {

class Backend {
public:
  /// See fusestep_set_threads.
  void setThreads(int32_t count, fusestep_parallel lender, void *context);

  /// Does all that can fail: runs the scalar phases, which check requirements,
  /// and finds room to work in. The jobs must last until `run`.
  void prepare(std::span<const Job> jobs);

  /// Runs the sweeps.
  void run() noexcept;

private:
  /// A job, and its place among the tasks that threads claim. A large tensor
  /// has a task for each chunk; small ones share a task.
  struct Entry {
    const Job *job;
    float *scalars;
    int64_t firstTask;
    int64_t lastTask;
  };

  /// What one thread needs to call a kernel.
  struct Workspace {
    std::vector<void *> addresses;
    /// Contiguous stand-ins for tiles of strided tensors.
    std::vector<std::byte> tiles;
  };

  void runScalarPhases(const Entry &entry);
  void assignTasks();
  void runTogether(std::span<const Entry> entries) noexcept;
  void work() noexcept;

  int32_t threads = 0;
  fusestep_parallel lent = nullptr;
  void *lentContext = nullptr;
  ThreadPool pool;

  std::vector<Entry> entries;
  std::vector<float> scalars;
  std::vector<Workspace> workspaces;

  /// The parallel region under way.
  std::span<const Entry> batch;
  std::atomic<int64_t> nextTask;
  std::atomic<size_t> nextWorkspace;
};

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_BACKEND_H
