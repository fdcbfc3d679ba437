#include "runtime/cpu/algebra/Team.h"

#include "fusestep/float_modes.hpp"

#include <atomic>
#include <exception>

namespace fusestep::runtime::cpu {

void Team::distribute(int64_t tasks,
                      const std::function<void(int64_t, int32_t)> &run) const {
  const int32_t members = countMembers(tasks);
  std::atomic<int32_t> nextMember = 0;
  std::atomic<int64_t> nextTask = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;

  auto work = [&]() noexcept {
    // A host may send more threads than were wanted.
    const int32_t member = nextMember++;
    if (member >= members)
      return;
    const DefaultFloatModes modes;
    const Libraries::Solo solo(libraries);
    try {
      for (int64_t task = nextTask++; task < tasks; task = nextTask++)
        run(task, member);
    } catch (...) {
      if (!failed.test_and_set())
        failure = std::current_exception();
    }
  };
  if (members > 1)
    threads->run([](void *self) { (*static_cast<decltype(work) *>(self))(); },
                 &work, members);
  else
    work();
  if (failure)
    std::rethrow_exception(failure);
}

} // namespace fusestep::runtime::cpu
