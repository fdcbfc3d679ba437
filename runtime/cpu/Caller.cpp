#include "runtime/cpu/Caller.h"

#include "runtime/core/Calls.h"
#include "runtime/cpu/Combine.h"
#include "runtime/cpu/Strided.h"

#include "fusestep/clones.hpp"

#include <algorithm>
#include <cstring>

namespace fusestep::runtime::cpu {
namespace {

using Extent = Plan::Extent;
using Role = Plan::Role;

/// The items of one call, where tensors are strided. Where there are totals it
/// is the same, so that strides do not change the order of a sum.
constexpr int64_t pieceItems = int64_t{1} << 13;
constexpr int64_t tileBytes = pieceItems * sizeof(float);
constexpr int64_t cacheLine = 64;

size_t countBytes(const Plan::Buffer &buffer, int64_t values) {
  // Each begins on a cache line.
  return (values * getSize(buffer.dtype) + cacheLine - 1) / cacheLine *
         cacheLine;
}

/// In the room that threads share.
size_t countBytes(const Job &job, const Plan::Buffer &buffer) {
  if (buffer.fleeting && countBatch(job) > 0)
    return 0;
  return countBytes(buffer, job.count(buffer));
}

int64_t countInBatch(const Job &job, const Plan::Buffer &buffer,
                     int64_t batch) {
  return buffer.fleeting ? job.count(buffer) / job.shape.matrices * batch : 0;
}

/// Whether a buffer has a value for each of a phase's items, or their blocks.
bool followsItems(const Plan::Buffer &buffer, Plan::Kind kind) {
  switch (kind) {
  case Plan::Kind::Matrices:
    return buffer.extent == Extent::Matrix;
  case Plan::Kind::Rows:
    return buffer.extent == Extent::Row;
  case Plan::Kind::Columns:
    return buffer.extent == Extent::Column;
  default:
    return buffer.extent >= Extent::Block;
  }
}

bool walksMemory(const Job &job, const Plan::Phase &phase) {
  return phase.totals.empty() ? job.dense : job.flat;
}

FUSESTEP_CLONE_FOR_CPUS
void fillWithIdentity(const Plan::Buffer &total, void *base, int64_t begin,
                      int64_t end) {
  const double identity = getIdentity(total.combine);
  if (total.dtype == FUSESTEP_F64)
    std::fill(static_cast<double *>(base) + begin,
              static_cast<double *>(base) + end, identity);
  else
    std::fill(static_cast<float *>(base) + begin,
              static_cast<float *>(base) + end, static_cast<float>(identity));
}

} // namespace

size_t countRoom(const Job &job, bool lasting) {
  size_t bytes = 0;
  for (const Plan::Buffer &buffer : job.plan->buffers)
    if (buffer.needsRoom() && buffer.lasting == lasting)
      bytes += countBytes(job, buffer);
  return bytes;
}

size_t countPartialRoom(const Job &job, const Plan::Phase &phase,
                        const Chunks &chunks) {
  size_t bytes = 0;
  for (const size_t index : phase.totals) {
    const Plan::Buffer &total = job.plan->buffers[index];
    bytes += countBytes(total, chunks.count * chunks.countPartials(total));
  }
  return bytes;
}

void Caller::reserve(size_t buffers, bool strided) {
  // The slack keeps two threads' tables off one cache line.
  bases.resize(buffers + 16);
  addresses.resize(buffers + 16);
  tiles.resize(strided ? buffers * tileBytes : 0);
}

void Caller::reserveBatch(const Job &job) {
  const int64_t batch = countBatch(job);
  size_t bytes = cacheLine;
  for (const Plan::Buffer &buffer : job.plan->buffers)
    bytes += countBytes(buffer, countInBatch(job, buffer, batch));
  fleeting.resize(std::max(fleeting.size(), bytes));
}

/// Every batch's part of a fleeting buffer lies at the same place.
void Caller::locateBatch(const Job &job, int64_t chunk) {
  const int64_t batch = countBatch(job);
  if (batch == 0)
    return;
  std::byte *free = fleeting.data();
  free += -reinterpret_cast<uintptr_t>(free) % cacheLine;
  for (size_t i = 0; i < job.plan->buffers.size(); ++i) {
    const Plan::Buffer &buffer = job.plan->buffers[i];
    if (const int64_t own = countInBatch(job, buffer, batch)) {
      addresses[i] = bases[i] = free - (chunk * own * getSize(buffer.dtype));
      free += countBytes(buffer, own);
    }
  }
}

void Caller::locate(const Job &job, const Room &room) {
  Room free = room;
  const auto share = [](const void *address) {
    return static_cast<std::byte *>(const_cast<void *>(address));
  };
  size_t index = 0;
  for (const Plan::Buffer &buffer : job.plan->buffers) {
    std::byte *&base = bases[index];
    if (const Tensor *tensor =
            job.tensors.empty() ? nullptr : job.tensors[index]) {
      base = tensor->data;
    } else if (buffer.needsRoom()) {
      std::byte *&next = buffer.lasting ? free.lasting : free.passing;
      base = next;
      if (next)
        next += countBytes(job, buffer);
    } else if (buffer.role == Role::Hypers) {
      base = share(job.settings->getHypers().data());
    } else {
      base = buffer.role == Role::Step ? share(&job.step)
                                       : share(job.facts.data());
    }
    addresses[index++] = base;
  }
  addresses[index] = &place;
}

int32_t Caller::runOnce(const Job &job, const Room &room,
                        const Plan::Phase &phase) {
  locate(job, room);
  return phase.kernel(addresses.data(), 1);
}

std::optional<Routine> Caller::beginCall(const Job &job, const Room &room,
                                         const Plan::Phase &phase) {
  if (job.elements == 0)
    return std::nullopt;
  locate(job, room);
  const LibraryCall call(job, phase.call, bases);
  if (call.fallback.bytes > 0)
    std::memcpy(call.fallback.to, call.fallback.from, call.fallback.bytes);
  if (call.guard && *call.guard == 0)
    return std::nullopt;
  return call.routine;
}

/// Points each total at what this chunk may write, and clears that.
void Caller::startTotals(const Job &job, const Room &room,
                         const Plan::Phase &phase, const Chunks &chunks,
                         int64_t chunk) {
  const auto [begin, end] = chunks[chunk];
  const auto [matrices, rows, columns] = chunks.grid;
  std::byte *partials = room.partials;
  for (const size_t index : phase.totals) {
    const Plan::Buffer &total = job.plan->buffers[index];
    std::pair<int64_t, int64_t> units = {begin / columns, end / columns};
    if (total.extent == Extent::Tensor)
      units = {0, 1};
    else if (total.extent == Extent::Column)
      units = {units.first / rows * columns,
               (units.second + rows - 1) / rows * columns};
    if (const int64_t own = chunks.countPartials(total)) {
      addresses[index] =
          partials + (((chunk * own) - units.first) * getSize(total.dtype));
      partials += countBytes(total, chunks.count * own);
    }
    fillWithIdentity(total, addresses[index], units.first, units.second);
  }
}

void Caller::foldTotals(const Job &job, const Room &room,
                        const Plan::Phase &phase, const Chunks &chunks) {
  if (chunks.count == 1 || phase.totals.empty())
    return;
  locate(job, room);
  const std::byte *partials = room.partials;
  for (const size_t index : phase.totals) {
    const Plan::Buffer &total = job.plan->buffers[index];
    const int64_t own = chunks.countPartials(total);
    if (total.extent == Extent::Tensor)
      fold(total.combine, reinterpret_cast<const double *>(partials),
           chunks.count, 1, reinterpret_cast<double *>(bases[index]));
    else if (own > 0)
      for (int64_t matrix = 0; matrix < chunks.grid.matrices; ++matrix)
        fold(total.combine,
             reinterpret_cast<const float *>(partials) +
                 (matrix * chunks.perSpan * own),
             chunks.perSpan, own,
             reinterpret_cast<float *>(bases[index]) + (matrix * own));
    partials += countBytes(total, chunks.count * own);
  }
}

void Caller::runItems(const Job &job, const Plan::Phase &phase, int64_t first,
                      int64_t count) {
  const Plan &plan = *job.plan;
  const int64_t slice = job.countSlice(phase);
  const auto getUnits = [&](const Plan::Buffer &buffer) {
    if (slice == 0)
      return plan.getUnits(buffer, first, count);
    auto units = plan.getUnits(buffer, first % slice, count);
    units.first += first / slice * plan.getUnits(buffer, 0, slice).second;
    return units;
  };
  const auto isStaged = [&](size_t i) {
    return !walksMemory(job, phase) && job.tensors[i] &&
           !job.tensors[i]->contiguous;
  };
  for (const auto *touched : {&phase.loads, &phase.stores})
    for (const size_t i : *touched) {
      const Plan::Buffer &buffer = plan.buffers[i];
      if (!followsItems(buffer, phase.kind))
        continue;
      const auto [start, length] = getUnits(buffer);
      std::byte *tile = isStaged(i) ? &tiles[i * tileBytes] : nullptr;
      addresses[i] = tile ? tile : bases[i] + (start * getSize(buffer.dtype));
      if (tile && touched == &phase.loads)
        gather(*job.tensors[i], start, length, tile);
    }
  place.first = job.origin + first;
  phase.kernel(addresses.data(), count);
  for (const size_t i : phase.stores)
    if (isStaged(i)) {
      const auto [start, length] = getUnits(plan.buffers[i]);
      scatter(*job.tensors[i], start, length, &tiles[i * tileBytes]);
    }
}

void Caller::runChunk(const Job &job, const Room &room,
                      const Plan::Phase &phase, const Chunks &chunks,
                      int64_t chunk) {
  if (!phase.loops()) {
    runOnce(job, room, phase);
    return;
  }
  if (chunks.grid.countItems() == 0)
    return;
  locate(job, room);
  locateBatch(job, chunk);
  place.rows = chunks.grid.rows;
  place.columns = chunks.grid.columns;
  const auto [begin, end] = chunks[chunk];
  if (!phase.totals.empty())
    startTotals(job, room, phase, chunks, chunk);
  const int64_t piece =
      job.dense && phase.totals.empty() ? end - begin : pieceItems;
  const int64_t slice = job.countSlice(phase);
  for (int64_t first = begin, count = 0; first < end; first += count) {
    count = std::min(piece, slice > 0 ? slice - (first % slice) : piece);
    count = std::min(count, end - first);
    runItems(job, phase, first, count);
  }
}

} // namespace fusestep::runtime::cpu
