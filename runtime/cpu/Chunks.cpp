#include "runtime/cpu/Chunks.h"

#include <numeric>

namespace fusestep::runtime::cpu {
namespace {

// Both are multiples of any granule. Threads wait for the last chunk before a
// reduction's result, so a plan with several phases has the shorter.
constexpr int64_t localChunk = int64_t{1} << 17;
constexpr int64_t phasedChunk = int64_t{1} << 16;

// With too few rows in a chunk, the columns' partial totals would take much
// room. With too many, their f32 sums would lose accuracy.
constexpr int64_t minRows = 32;
constexpr int64_t maxRows = 1024;

// A batch may have a dozen buffers of this length in the second-level cache.
constexpr int64_t batchItems = int64_t{1} << 15;

/// The least number of units, from `wanted`, that fills whole granules.
int64_t roundUp(int64_t wanted, int64_t unit, int64_t granule) {
  const int64_t step = granule / std::gcd(granule, unit);
  return (std::max<int64_t>(wanted, 1) + step - 1) / step * step;
}

} // namespace

int64_t countBatch(const Job &job) {
  if (!job.plan->hasChains || job.ragged || job.elements <= batchItems)
    return 0;
  const int64_t matrix = job.shape.rows * job.shape.columns;
  const int64_t batch = roundUp(batchItems / matrix, matrix, job.plan->granule);
  // A matrix that is not small may have too many rows for one sum in f32.
  return matrix <= maxRows && batch < job.shape.matrices ? batch : 0;
}

Chunks::Chunks(const Job &job, const Plan::Phase &phase)
    : grid(phase.loops() ? job.getGrid(phase.kind, phase.space)
                         : Grid{1, 1, 1}),
      span(grid.countItems()),
      length(job.plan->isLocal() ? localChunk : phasedChunk) {
  if (const int64_t batch = phase.loops() ? countBatch(job) : 0) {
    length = span / job.shape.matrices * batch;
    count = perSpan = (span + length - 1) / length;
    return;
  }
  if (span == 0 || (phase.totals.empty() && span <= length))
    return;
  const int64_t slice = job.countSlice(phase);
  int64_t granule = phase.kind == Plan::Kind::Sweep ? job.plan->granule : 1;
  if (slice > 0)
    granule = slice;
  const auto fitWhole = [&](int64_t unit, int64_t wanted) {
    return roundUp(wanted, unit, granule) * unit;
  };
  bool byRow = false;
  bool byColumn = false;
  for (const size_t total : phase.totals) {
    const Plan::Extent extent = job.plan->buffers[total].extent;
    byColumn |= extent == Plan::Extent::Column;
    byRow |= extent == Plan::Extent::Row || extent == Plan::Extent::Matrix;
  }

  if (byColumn) {
    const int64_t matrix = grid.rows * grid.columns;
    const int64_t part = fitWhole(
        grid.columns, std::clamp(length / grid.columns, minRows, maxRows));
    splitsMatrices =
        part < matrix && (grid.matrices == 1 || matrix % granule == 0);
    length = splitsMatrices ? part : fitWhole(matrix, length / matrix);
    if (splitsMatrices)
      span = matrix;
  } else if (byRow) {
    length = fitWhole(grid.columns, length / grid.columns);
  } else if (slice > 0) {
    length = fitWhole(slice, length / slice);
  }
  perSpan = (span + length - 1) / length;
  count = perSpan * (grid.countItems() / span);
}

int64_t Chunks::countPartials(const Plan::Buffer &total) const {
  if (total.extent == Plan::Extent::Tensor)
    return count > 1 ? 1 : 0;
  return total.extent == Plan::Extent::Column && splitsMatrices ? grid.columns
                                                                : 0;
}

} // namespace fusestep::runtime::cpu
