// The threads that the runtime uses where its host lends none.

#ifndef FUSESTEP_RUNTIME_CPU_THREADPOOL_H
#define FUSESTEP_RUNTIME_CPU_THREADPOOL_H

#include <cstdint>
#include <memory>

namespace fusestep::runtime::cpu {

/// The CPUs that this process may run on.
int32_t countAvailableCpus();

/// Workers sleep between calls, so they take nothing from the host's threads.
/// The pool survives a fork.
class ThreadPool {
public:
  ThreadPool();
  ThreadPool(const ThreadPool &) = delete;
  ThreadPool &operator=(const ThreadPool &) = delete;
  ~ThreadPool();

  /// A fusestep_parallel. The caller is one of the threads, and the only one if
  /// the system will start no more.
  void run(void (*task)(void *), void *argument, int32_t threads) noexcept;

private:
  struct Crew;

  void forgetIfForked();

  std::unique_ptr<Crew> crew;
};

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_THREADPOOL_H
