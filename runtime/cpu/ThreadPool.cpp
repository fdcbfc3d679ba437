#include "runtime/cpu/ThreadPool.h"

#include <sched.h>
#include <unistd.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace fusestep::runtime::cpu {

int32_t countAvailableCpus() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
    return CPU_COUNT(&allowed);
  return std::max(1, static_cast<int32_t>(std::thread::hardware_concurrency()));
}

struct ThreadPool::Crew {
  void work(const std::stop_token &stop) {
    std::unique_lock lock(mutex);
    while (offered.wait(lock, stop, [&] { return openings > 0; })) {
      --openings;
      ++busy;
      lock.unlock();
      task(argument);
      lock.lock();
      if (--busy == 0)
        finished.notify_one();
    }
  }

  const pid_t process = getpid();
  std::mutex mutex;
  std::condition_variable_any offered;
  std::condition_variable finished;
  void (*task)(void *) = nullptr;
  void *argument = nullptr;
  int32_t openings = 0;
  int32_t busy = 0;
  /// Last, so that they stop before the rest is destroyed.
  std::vector<std::jthread> workers;
};

ThreadPool::ThreadPool() = default;

ThreadPool::~ThreadPool() { forgetIfForked(); }

/// A child has none of the threads, so it can neither wake nor join them.
void ThreadPool::forgetIfForked() {
  if (crew && crew->process != getpid())
    std::ignore = crew.release();
}

void ThreadPool::run(void (*task)(void *), void *argument,
                     int32_t threads) noexcept {
  forgetIfForked();
  try {
    if (!crew)
      crew = std::make_unique<Crew>();
    while (std::ssize(crew->workers) < threads - 1)
      crew->workers.emplace_back(std::bind_front(&Crew::work, crew.get()));
  } catch (const std::exception &) {
    if (!crew) {
      task(argument);
      return;
    }
  }

  std::unique_lock lock(crew->mutex);
  crew->task = task;
  crew->argument = argument;
  crew->openings = threads - 1;
  lock.unlock();
  crew->offered.notify_all();
  task(argument);

  // The work is all taken, so a worker that has not woken need not.
  lock.lock();
  crew->openings = 0;
  crew->finished.wait(lock, [&] { return crew->busy == 0; });
}

} // namespace fusestep::runtime::cpu
