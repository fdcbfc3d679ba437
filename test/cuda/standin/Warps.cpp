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
#include <utility>

using namespace standin;
namespace fibers = boost::context::detail;

Range standin::runningStack;
const Function *standin::runningFunction;

namespace {

constexpr unsigned warpSize = 32, maxWarps = 32;
constexpr size_t stackSize = size_t{256} << 10;

struct Lane {
  boost::context::stack_context stack;
  fibers::fcontext_t fiber;
  /// Of the shuffle that it waits in.
  unsigned mask, source;
  uint64_t offered, received;
  bool isXor;
};

struct Warp {
  std::array<Lane, warpSize> lanes;
  /// A bit for each lane. One that is in none has returned.
  unsigned ready, waiting, atBarrier;
};

// The driver's lock guards all of these.
std::array<Warp, maxWarps> warps;
Launch launch;
unsigned block, thread;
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
void exchange(Warp &warp) {
  auto &[lanes, ready, waiting, atBarrier] = warp;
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
    forEachLane(first.mask, [&](int index) {
      lanes[index].received = lanes[lanes[index].source].offered;
    });
    ready |= first.mask;
    waiting &= ~first.mask;
    left &= ~first.mask;
  }
}

void startWarp(unsigned firstThread) {
  Warp &warp = warps[firstThread / warpSize];
  warp.ready =
      ~0U >> (warpSize - std::min(warpSize, launch.threads - firstThread));
  warp.waiting = warp.atBarrier = 0;
  forEachLane(warp.ready, [&](int index) {
    Lane &lane = warp.lanes[index];
    if (!lane.stack.sp)
      lane.stack =
          boost::context::protected_fixedsize_stack(stackSize).allocate();
    lane.fiber = fibers::make_fcontext(lane.stack.sp, stackSize, runThread);
  });
}

/// Runs it as far ahead of the other warps as it can get.
void runWarp(unsigned firstThread) {
  Warp &warp = warps[firstThread / warpSize];
  while (warp.ready && !fault) {
    const int index = std::countr_zero(warp.ready);
    Lane &lane = warp.lanes[index];
    warp.ready &= warp.ready - 1;
    thread = firstThread + index;
    runningStack = {reinterpret_cast<uintptr_t>(lane.stack.sp) - stackSize,
                    stackSize};
    lane.fiber = fibers::jump_fcontext(lane.fiber, nullptr).fctx;
    if (!warp.ready)
      exchange(warp);
  }
  if (warp.waiting && !fault) {
    thread = firstThread + std::countr_zero(warp.waiting);
    report(CUDA_ERROR_ILLEGAL_INSTRUCTION,
           "a shuffle names lanes that do not reach it");
  }
}

void runBlock() {
  // CUDA does not clear shared memory. This is a NaN in every type.
  const Range &shared = launch.function->shared;
  std::fill_n(std::bit_cast<char *>(shared.begin), shared.size, '\xFF');
  for (unsigned first = 0; first < launch.threads; first += warpSize)
    startWarp(first);
  while (true) {
    unsigned arrived = 0;
    for (unsigned first = 0; first < launch.threads; first += warpSize) {
      runWarp(first);
      Warp &warp = warps[first / warpSize];
      warp.ready = std::exchange(warp.atBarrier, 0);
      arrived += std::popcount(warp.ready);
    }
    if (fault || arrived == 0)
      return;
    if (arrived < launch.threads)
      return report(CUDA_ERROR_ILLEGAL_INSTRUCTION,
                    "some threads do not reach a barrier");
  }
}

/// Abandoned frames leave their red zones behind.
void cleanStacks() {
  for (const Warp &warp : warps)
    for (const Lane &lane : warp.lanes)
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
    runBlock();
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

STANDIN_HOOK void standin_hook_barrier() {
  warps[thread / warpSize].atBarrier |= 1U << thread % warpSize;
  suspend();
}

STANDIN_HOOK uint64_t standin_hook_shuffle(unsigned mask, uint64_t value,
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
  Warp &warp = warps[thread / warpSize];
  Lane &lane = warp.lanes[self];
  lane.mask = mask;
  lane.source = source;
  lane.offered = value;
  lane.isXor = isXor;
  warp.waiting |= 1U << self;
  suspend();
  return lane.received;
}
