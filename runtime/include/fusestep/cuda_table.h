// What the runtime and a GPU's kernels agree on: the table through which one
// launch covers a list of tensors, and how its blocks divide the work. Like
// abi.h, this is private. It is also the first part of every kernel's source,
// so it includes nothing.
//
// A kernel has its phase's name, and takes the address of a Launch.
//
//   A scalar or group phase has a thread for each job.
//   A loop goes through its items in chunks.
//   A loop with a total for rows or columns goes through tiles instead, and is
//   named "_tiled". If it is a sweep, it leaves its stores to a second kernel
//   that goes through chunks, since tiles cut across blocks and bytes of bits.
//   Each of those has a twin, "_strided", for tensors of any layout.
//   "_fold" finishes the totals that a loop has left in parts.
//
// "fusestep_pool" has a block for each Pooling. "fusestep_widen_source" and
// "fusestep_store_basis" take the address of a Basis.

#ifndef FUSESTEP_CUDA_TABLE_H
#define FUSESTEP_CUDA_TABLE_H

#ifdef __CUDACC__
#define FUSESTEP_SHARED __device__ __forceinline__
#else
#define FUSESTEP_SHARED inline
#endif

namespace fusestep::table {

using i64 = long long;
/// In the GPU's memory.
using Address = i64;

/// Every kernel has blocks of this size.
constexpr int blockBits = 7, blockThreads = 1 << blockBits;
constexpr int warpBits = 5, warpLanes = 1 << warpBits;
constexpr int chunkItems = 8192;
/// What a loop needs of its buffers, unless it is strided.
constexpr int alignment = 16;

/// Matrices of items, in row-major order.
struct Grid {
  i64 matrices, rows, columns;
};

/// For a loop or a fold, the number of each job's first block follows.
struct Launch {
  /// Of an f32, or zero. Nothing is written unless that is zero.
  Address overflow;
  /// Of the Jobs or Poolings.
  Address items;
  i64 count;
};

/// An address for each of the plan's buffers follows.
struct Job {
  Grid shape;
  /// Unless zero, only the first phase runs.
  i64 idle;
  /// In a sliced plan, the matrices in a slice; zero if that is a row.
  i64 sliceMatrices;
  /// Of the step count, which the first phase raises.
  Address counter;
  /// For a strided kernel, of a word for each of the plan's buffers: zero if it
  /// is contiguous, or else the address of its rank followed by a length and a
  /// stride for each axis, the last axis first.
  Address layouts;
  /// Of room for the parts of any one phase's totals.
  Address parts;
};

/// The buffer of hyperparameters holds these.
struct Hyper {
  enum class Kind : i64 { Value, AtF32, AtF64 }; // NOLINT(*-enum-size)

  Kind kind;
  /// The bits of an f64, or an address.
  i64 word;
};

struct Pooling {
  enum class Kind : i64 { Sum, Max, Min, Quantile }; // NOLINT(*-enum-size)

  Kind kind;
  /// Of an address for each share, and then for each result.
  Address slots;
  i64 shares, results;
};

/// One matrix's leading singular vectors, as they are being found.
struct Basis {
  /// The matrix, in f32 and in f64.
  Address source, widened;
  i64 elements;
  /// The vectors in f64, one after another, and as the columns of the result.
  Address vectors, basis;
  i64 height, rowStride, columnStride;
  /// For cuBLAS, which reads its factors on the GPU.
  double minusOne = -1;
  /// The result is stored only if all are zero. The first is for a source that
  /// is not finite, and the rest are cuSOLVER's.
  int faults[4] = {}; // NOLINT(*-avoid-c-arrays)
};

/// A thread of a loop holds this many consecutive items: enough to fill 128
/// bits with 16-bit numbers, and to keep a format's block within a warp.
FUSESTEP_SHARED int getItemsPerThread(i64 formatBlock) {
  return static_cast<int>(formatBlock / warpLanes > 8 ? formatBlock / warpLanes
                                                      : 8);
}

FUSESTEP_SHARED i64 divideUp(i64 a, i64 b) { return (a + b - 1) / b; }
FUSESTEP_SHARED i64 shiftUp(i64 a, int bits) { return ((a - 1) >> bits) + 1; }
FUSESTEP_SHARED i64 pad(i64 bytes) {
  return divideUp(bytes, alignment) * alignment;
}

/// The bits that it takes to number `count` things, but at most `limit`.
FUSESTEP_SHARED int countBits(i64 count, int limit) {
  int bits = 0;
  while (bits < limit && (1 << bits) < count)
    ++bits;
  return bits;
}

/// What a total has a value for.
enum class Unit : char { Tensor, Row, Column };

/// A total as a loop leaves it: `count` arrays with a value for each unit. If
/// there is only one, it is the total's own buffer and needs no fold.
struct Parts {
  [[nodiscard]] FUSESTEP_SHARED i64 countBytes() const {
    return count > 1 ? pad(count * units * size) : 0;
  }
  /// In the fold, two to this power threads share a unit.
  [[nodiscard]] FUSESTEP_SHARED int getTeamBits() const {
    return countBits(divideUp(count, 16), blockBits);
  }
  [[nodiscard]] FUSESTEP_SHARED i64 countBlocks() const {
    return count > 1 ? shiftUp(units, blockBits - getTeamBits()) : 0;
  }

  i64 count, units;
  int size;
};

/// How blocks cover a grid that is not empty. This fixes the order of every
/// sum, so it depends on nothing else.
struct Walk {
  static FUSESTEP_SHARED Walk inChunks(Grid grid) {
    Walk walk{};
    walk.grid = grid;
    walk.blocks =
        divideUp(grid.matrices * grid.rows * grid.columns, chunkItems);
    return walk;
  }

  /// A tile is part of one matrix, and has a team of threads. The team is as
  /// wide as a row, up to a warp, and as tall as gives each thread some rows,
  /// up to a block. So a small matrix has one thread, and a large one has a
  /// block for every 128 rows of 256.
  static FUSESTEP_SHARED Walk inTiles(Grid grid, int itemsPerThread) {
    constexpr i64 fewTrips = 8, mostTrips = 32;
    Walk walk{};
    walk.grid = grid;
    const i64 threadsInRow = divideUp(grid.columns, itemsPerThread);
    walk.acrossBits = countBits(threadsInRow, warpBits);
    walk.downBits =
        countBits(divideUp(grid.rows, fewTrips), blockBits - walk.acrossBits);
    const i64 tripsInMatrix = shiftUp(grid.rows, walk.downBits);
    walk.tilesAcross = shiftUp(threadsInRow, walk.acrossBits);
    walk.tilesDown = divideUp(tripsInMatrix, mostTrips);
    walk.trips = static_cast<int>(divideUp(tripsInMatrix, walk.tilesDown));
    walk.blocks = shiftUp(grid.matrices * walk.tilesDown * walk.tilesAcross,
                          blockBits - walk.acrossBits - walk.downBits);
    return walk;
  }

  /// For a sweep of a sliced plan. Its chunks count each slice as if it were
  /// padded to whole blocks.
  [[nodiscard]] FUSESTEP_SHARED Walk inSlices(i64 matrices, i64 block) const {
    Walk walk = *this;
    walk.slice =
        matrices > 0 ? matrices * grid.rows * grid.columns : grid.columns;
    walk.paddedSlice = divideUp(walk.slice, block) * block;
    if (trips == 0)
      walk.blocks = divideUp(walk.countPadded(), chunkItems);
    return walk;
  }
  [[nodiscard]] FUSESTEP_SHARED i64 countPadded() const {
    return grid.matrices * grid.rows * grid.columns / slice * paddedSlice;
  }

  [[nodiscard]] FUSESTEP_SHARED Parts getParts(Unit unit) const {
    if (unit == Unit::Row)
      return {tilesAcross, grid.matrices * grid.rows, sizeof(float)};
    if (unit == Unit::Column)
      return {tilesDown, grid.matrices * grid.columns, sizeof(float)};
    return {blocks, 1, sizeof(double)};
  }

  Grid grid;
  i64 blocks;
  /// The logarithms of a team's width and height.
  int acrossBits, downBits;
  /// The rows that each thread visits.
  int trips;
  /// In each matrix.
  i64 tilesAcross, tilesDown;
  /// The items in a slice; zero in a walk without slices.
  i64 slice, paddedSlice;
};

} // namespace fusestep::table

#endif // FUSESTEP_CUDA_TABLE_H
