#include "Queue.h"

#include <map>
#include <ranges>
#include <vector>

namespace standin {
namespace {

struct Work {
  Context *context;
  std::set<Ticket> after;
  Action action;
};

auto &getQueue() { return getGlobal<std::map<Ticket, Work>>(); }

} // namespace

Ticket defer(Context &context, std::set<Ticket> after, Action action) {
  static Ticket last = 0;
  getQueue().emplace(++last,
                     Work{&context, std::move(after), std::move(action)});
  ++counters.queued;
  return last;
}

bool isDone(Ticket ticket) { return !getQueue().contains(ticket); }

void run(Ticket ticket) {
  std::vector<Ticket> stack{ticket};
  while (!stack.empty()) {
    const auto found = getQueue().find(stack.back());
    if (found == getQueue().end()) {
      stack.pop_back();
      continue;
    }
    Work &work = found->second;
    if (!work.after.empty()) {
      // The newest ends on top, and so runs first.
      stack.insert(stack.end(), work.after.begin(), work.after.end());
      work.after.clear();
      continue;
    }
    if (work.action && !work.context->fault)
      recordFault(*work.context, work.action());
    getQueue().erase(found);
    --counters.queued;
  }
}

void runAll(Context &context) {
  std::set<Ticket> all;
  for (const auto &[ticket, work] : getQueue())
    if (work.context == &context)
      all.insert(ticket);
  run(defer(context, std::move(all), {}));
}

} // namespace standin
