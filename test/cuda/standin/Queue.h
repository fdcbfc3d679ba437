// Work that has been queued and has not run. It runs as late, and in as
// unlikely an order, as its dependencies allow, so that a missing one shows.

#ifndef FUSESTEP_TEST_CUDA_STANDIN_QUEUE_H
#define FUSESTEP_TEST_CUDA_STANDIN_QUEUE_H

#include "Driver.h"

#include <functional>
#include <set>

namespace standin {

/// Returns a fault, which kills the context.
using Action = std::function<CUresult()>;
/// Rises with time; 0 is work that is always done.
using Ticket = uint64_t;

/// `action` may be empty.
Ticket defer(Context &context, std::set<Ticket> after, Action action);
bool isDone(Ticket ticket);
/// Runs this work and what it depends on, and nothing else.
void run(Ticket ticket);
void runAll(Context &context);

} // namespace standin

#endif // FUSESTEP_TEST_CUDA_STANDIN_QUEUE_H
