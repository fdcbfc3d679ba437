#include "Warps.h"

#include "Asan.h"

// The layer below `fiber`, which can only abandon a thread by throwing.
#include <boost/context/detail/fcontext.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>

#include <array>
#include <bit>
#include <cfenv>
#include <cinttypes>
#include <cstdio>

using namespace standin;
namespace fibers = boost::context::detail;

Range standin::runningStack;
const Function *standin::runningFunction;

namespace {

constexpr unsigned warpSize = 32;
constexpr size_t stackSize = size_t{256} << 10;

struct Lane {
  boost::context::stack_context stack;
  fibers::fcontext_t fiber;
  /// Of the shuffle that it waits in.
  unsigned mask, source, offered, received;
  bool isXor;
};

// The driver's lock guards all of these.
std::array<Lane, warpSize> lanes;
Launch launch;
unsigned block, thread;
/// A bit for each lane. One that is in neither has returned.
unsigned ready, waiting;
CUresult fault;
fibers::fcontext_t scheduler;

void suspend() { scheduler = fibers::jump_fcontext(scheduler, nullptr).fctx; }

void runThread(fibers::transfer_t from) {
  scheduler = from.fctx;
  launch.function->entry(launch.argument);
  suspend();
}

void report(CUresult error, const char *cause, uintptr_t address = 0) {
  fault = error;
  std::fprintf(stderr, "CUDA stand-in: %s, block %u, thread %u: %s",
               launch.function->name.c_str(), block, thread, cause);
  if (address)
    std::fprintf(stderr, " at %#" PRIxPTR, address);
  std::fputc('\n', stderr);
}

template <typename Visit> void forEachLane(unsigned mask, Visit visit) {
  for (; mask; mask &= mask - 1)
    visit(std::countr_zero(mask));
}

/// Completes each shuffle that all of its lanes have reached.
void exchange() {
  for (unsigned left = waiting; left;) {
    const Lane &first = lanes[std::countr_zero(left)];
    left &= left - 1;
    bool met = (first.mask & ~waiting) == 0;
    forEachLane(first.mask, [&](int index) {
      met &=
          lanes[index].mask == first.mask && lanes[index].isXor == first.isXor;
    });
    if (!met)
      continue;
    forEachLane(first.mask, [](int index) {
      lanes[index].received = lanes[lanes[index].source].offered;
    });
    ready |= first.mask;
    waiting &= ~first.mask;
    left &= ~first.mask;
  }
}

void runWarp(unsigned firstThread) {
  ready = ~0U >> (warpSize - std::min(warpSize, launch.threads - firstThread));
  waiting = 0;
  forEachLane(ready, [](int index) {
    Lane &lane = lanes[index];
    if (!lane.stack.sp)
      lane.stack =
          boost::context::protected_fixedsize_stack(stackSize).allocate();
    lane.fiber = fibers::make_fcontext(lane.stack.sp, stackSize, runThread);
  });
  while (ready && !fault) {
    const int index = std::countr_zero(ready);
    Lane &lane = lanes[index];
    ready &= ready - 1;
    thread = firstThread + index;
    runningStack = {reinterpret_cast<uintptr_t>(lane.stack.sp) - stackSize,
                    stackSize};
    lane.fiber = fibers::jump_fcontext(lane.fiber, nullptr).fctx;
    if (!ready)
      exchange();
  }
  if (waiting && !fault) {
    thread = firstThread + std::countr_zero(waiting);
    report(CUDA_ERROR_ILLEGAL_INSTRUCTION,
           "a shuffle names lanes that do not reach it");
  }
}

/// Abandoned frames leave their red zones behind.
void cleanStacks() {
  for (const Lane &lane : lanes)
    if (lane.stack.sp && hasAsan())
      __asan_unpoison_memory_region(
          static_cast<char *>(lane.stack.sp) - stackSize, stackSize);
}

} // namespace

CUresult standin::runGrid(const Launch &next) {
  launch = next;
  runningFunction = launch.function;
  fault = CUDA_SUCCESS;
  forgetAccesses();
  // A GPU knows nothing of the host's rounding or flushing.
  std::fenv_t environment;
  std::fegetenv(&environment);
  std::fesetenv(FE_DFL_ENV);
  // Backwards, since CUDA promises no order.
  for (block = launch.blocks; block-- > 0 && !fault;)
    for (unsigned first = 0; first < launch.threads && !fault;
         first += warpSize)
      runWarp(first);
  std::fesetenv(&environment);
  if (fault)
    cleanStacks();
  return fault;
}

void standin::raiseFault(CUresult error, const char *cause, uintptr_t address) {
  report(error, cause, address);
  suspend();
  std::abort();
}

STANDIN_HOOK unsigned standin_hook_thread() { return thread; }
STANDIN_HOOK unsigned standin_hook_block() { return block; }
STANDIN_HOOK unsigned standin_hook_block_size() { return launch.threads; }
STANDIN_HOOK unsigned standin_hook_grid_size() { return launch.blocks; }

STANDIN_HOOK unsigned standin_hook_shuffle(unsigned mask, unsigned value,
                                           unsigned operand, unsigned width,
                                           bool isXor) {
  if (!std::has_single_bit(width) || width > warpSize)
    raiseFault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a shuffle has a bad width");
  const unsigned self = thread % warpSize, segment = self & ~(width - 1);
  unsigned source =
      isXor ? self ^ (operand % warpSize) : segment + operand % width;
  if (source >= segment + width)
    source = self;
  if (!(mask >> self & 1) || !(mask >> source & 1))
    raiseFault(CUDA_ERROR_ILLEGAL_INSTRUCTION,
               "a shuffle's mask lacks its own lane or its source");
  Lane &lane = lanes[self];
  lane.mask = mask;
  lane.source = source;
  lane.offered = value;
  lane.isXor = isXor;
  waiting |= 1U << self;
  suspend();
  return lane.received;
}
