#include "runtime/cuda/Batches.h"

#include "runtime/core/Calls.h"
#include "runtime/cuda/Table.h"

#include <algorithm>

namespace fusestep::runtime::cuda {
namespace {

/// Paged state comes in and is used a part at a time, as it may not all fit.
constexpr int64_t maxPagedBytes = int64_t{256} << 20;
/// Keeps scratch from growing with the model. Beside the work that it takes to
/// fill this, another round of launches costs little.
constexpr size_t maxRoomBytes = size_t{128} << 20;

table::Unit getUnit(const Plan::Buffer &total) {
  if (total.extent == Plan::Extent::Tensor)
    return table::Unit::Tensor;
  // A matrix is a row of the grid that its rows or columns make.
  return total.extent == Plan::Extent::Column ? table::Unit::Column
                                              : table::Unit::Row;
}

bool isTiled(const Plan &plan, const Plan::Phase &loop) {
  return std::ranges::any_of(loop.totals, [&](size_t total) {
    return getUnit(plan.buffers[total]) != table::Unit::Tensor;
  });
}

/// Whether the phase is a loop with anything to visit.
bool hasItems(const Job &job, const Plan::Phase &phase) {
  return !job.idle && phase.loops() &&
         job.getGrid(phase.kind, phase.space).countItems() > 0;
}

table::Walk getWalk(const Job &job, const Plan::Phase &loop, bool tiled) {
  const auto [matrices, rows, columns] = job.getGrid(loop.kind, loop.space);
  const table::Grid grid = {matrices, rows, columns};
  const int items = table::getItemsPerThread(job.plan->block);
  const table::Walk walk =
      tiled ? table::Walk::inTiles(grid, items) : table::Walk::inChunks(grid);
  if (job.countSlice(loop) == 0)
    return walk;
  return walk.inSlices(job.outline->countSliceMatrices(),
                       job.plan->block > 0 ? job.plan->block : items);
}

table::Parts getParts(const Job &job, const Plan::Phase &loop, size_t total) {
  return getWalk(job, loop, isTiled(*job.plan, loop))
      .getParts(getUnit(job.plan->buffers[total]));
}

size_t countRoomBytes(const Job &job) {
  size_t bytes = countPartBytes(job);
  for (const Plan::Buffer &buffer : job.plan->buffers)
    bytes += buffer.lasting ? 0 : countOwnBytes(job, buffer);
  return bytes;
}

/// The room at which a batch with calls is full: that of two of the largest
/// tensors in f32. Only matrices that are much smaller gain from being stacked.
size_t limitRoomForCalls(std::span<const Job> jobs) {
  size_t bytes = size_t{1} << 20;
  for (const Job &job : jobs)
    if (job.plan->hasMatrices)
      bytes = std::max(bytes, 2 * sizeof(float) * job.elements);
  return std::min(bytes, maxRoomBytes);
}

int64_t countPagedBytes(const Job &job) {
  int64_t bytes = 0;
  for (const Tensor *tensor : job.tensors)
    bytes += tensor && job.prefetches(*tensor) ? tensor->countBytes() : 0;
  return bytes;
}

Strides findStrides(const Job &job) {
  for (size_t i = 0; i < job.tensors.size(); ++i)
    if (job.tensors[i] && job.plan->buffers[i].extent > Plan::Extent::Tensor &&
        toAddress(job.tensors[i]->data) % table::alignment != 0)
      return Strides::All;
  if (job.flat)
    return Strides::None;
  return job.dense ? Strides::WithTotals : Strides::All;
}

} // namespace

size_t countOwnBytes(const Job &job, const Plan::Buffer &buffer) {
  if (!buffer.needsRoom() || (job.idle && !buffer.lasting))
    return 0;
  // A tensor without elements may have any number of rows, but visits none.
  const int64_t values = job.idle ? buffer.slots : job.count(buffer);
  return table::pad(values * getSize(buffer.dtype));
}

size_t countPartBytes(const Job &job) {
  size_t most = 0;
  for (const Plan::Phase &phase : job.plan->phases) {
    if (!hasItems(job, phase))
      continue;
    size_t bytes = 0;
    for (const size_t total : phase.totals)
      bytes += getParts(job, phase, total).countBytes();
    most = std::max(most, bytes);
  }
  return most;
}

bool canStack(const Job &job, const Job &next, const Plan::Call &call) {
  if (!call.common || call.guard || job.settings != next.settings ||
      job.shape != next.shape || job.elements == 0)
    return false;
  const auto isStacked = [&](std::optional<size_t> index) {
    if (!index)
      return true;
    const Plan::Buffer &buffer = job.plan->buffers[*index];
    return buffer.role == Plan::Role::Scratch && !buffer.lasting &&
           job.count(buffer) * getSize(buffer.dtype) % table::alignment == 0;
  };
  return isStacked(call.left) && isStacked(call.right) &&
         isStacked(call.addend) && isStacked(call.result);
}

/// Batches within a wave may run in any order; waves keep theirs.
std::vector<Batch> formBatches(std::span<const Job> jobs) {
  std::vector<Batch> batches;
  size_t wave = 0;
  int64_t pagedBytes = 0;
  const size_t roomForCalls = limitRoomForCalls(jobs);
  std::vector<const Job *> sorted;
  sorted.reserve(jobs.size());
  for (const Job &job : jobs)
    sorted.push_back(&job);
  sortByShape(std::span(sorted), std::identity());
  for (const Job *each : sorted) {
    const Job &job = *each;
    if (job.exclusive || pagedBytes >= maxPagedBytes) {
      wave = batches.size();
      pagedBytes = 0;
    }
    pagedBytes += countPagedBytes(job);

    const Strides strides = findStrides(job);
    const size_t full = job.plan->hasMatrices ? roomForCalls : maxRoomBytes;
    const auto found = std::find_if(
        batches.begin() + wave, batches.end(), [&](const Batch &batch) {
          return batch.plan == job.plan && batch.strides == strides &&
                 batch.getLeader().turn == job.turn && batch.roomBytes < full;
        });
    Batch &batch = found == batches.end()
                       ? batches.emplace_back(Batch{job.plan, strides, {}, 0})
                       : *found;
    batch.members.push_back(&job);
    batch.roomBytes += countRoomBytes(job);
  }
  return batches;
}

int64_t countBlocks(const Job &job, const Plan::Phase &loop, Pass pass) {
  if (!hasItems(job, loop))
    return 0;
  if (pass == Pass::Fold) {
    table::i64 blocks = 0;
    for (const size_t total : loop.totals)
      blocks = std::max(blocks, getParts(job, loop, total).countBlocks());
    return blocks;
  }
  const bool tiled = isTiled(*job.plan, loop);
  const bool storesApart =
      loop.kind == Plan::Kind::Sweep && !loop.stores.empty();
  const bool exists = pass == Pass::Tiles ? tiled : !tiled || storesApart;
  return exists ? getWalk(job, loop, pass == Pass::Tiles).blocks : 0;
}

} // namespace fusestep::runtime::cuda
