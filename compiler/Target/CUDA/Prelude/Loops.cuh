// The ways through a grid. `Loop` is generated: it has a walk, a body that
// takes a cursor, and its Totals. All of a block's threads make the same trips,
// so that all reach each shuffle and barrier.

// This costs nothing in a loop that has no use for it.
INLINE Spot findSpot(const Grid &grid, i64 item) {
  const i64 row = item / grid.columns;
  const i64 matrix = grid.matrices == 1 ? 0 : row / grid.rows;
  return {matrix, row - matrix * grid.rows, item - row * grid.columns};
}

template <typename Loop, bool ANY_LAYOUT>
INLINE void walkChunk(const Launch *launch) {
  if (isSkipped(launch))
    return;
  const Task task = findTask<Loop>(launch);
  const Grid &grid = task.walk.grid;
  const i64 begin = task.block * chunkItems;
  const int length = Min::combine<i64>(
      grid.matrices * grid.rows * grid.columns - begin, chunkItems);
  Loop loop;
  loop.start(task);
#pragma unroll 1
  for (int done = 0; done < length; done += blockThreads * N) {
    const int offset = done + threadIdx.x * N, left = length - offset;
    const i64 first = begin + offset;
    const Spot spot = findSpot(grid, first);
    if constexpr (ANY_LAYOUT)
      loop.run(Cursor<STRIDED>{task.job, grid, first, spot, left, 0});
    else if (done + blockThreads * N > length)
      loop.run(Cursor<PARTIAL>{task.job, grid, first, spot, left, 0});
    else
      loop.run(Cursor<WHOLE>{task.job, grid, first, spot, left, 0});
  }
  loop.finish(task);
}

// For a thread whose items begin at a multiple of N within a row or a slice.
template <bool ANY_LAYOUT, typename Loop>
INLINE void runInRow(Loop &loop, const Task &task, i64 first, Spot spot,
                     int left) {
  const Grid &grid = task.walk.grid;
  const i64 slice = task.walk.slice;
  if constexpr (ANY_LAYOUT)
    loop.run(Cursor<STRIDED>{task.job, grid, first, spot, left, slice});
  else if (grid.columns % N != 0)
    loop.run(Cursor<PARTIAL>{task.job, grid, first, spot, left, slice});
  else
    loop.run(Cursor<WHOLE_OR_NONE>{task.job, grid, first, spot, left, slice});
}

// A chunk of a sweep in a sliced plan.
template <typename Loop, bool ANY_LAYOUT>
INLINE void walkSlices(const Launch *launch) {
  if (isSkipped(launch))
    return;
  const Task task = findTask<Loop>(launch);
  const Walk &walk = task.walk;
  const i64 begin = task.block * chunkItems;
  const int length = Min::combine<i64>(walk.countPadded() - begin, chunkItems);
  Loop loop;
  loop.start(task);
#pragma unroll 1
  for (int done = 0; done < length; done += blockThreads * N) {
    const int offset = done + threadIdx.x * N;
    const i64 number = (begin + offset) / walk.paddedSlice;
    const i64 within = begin + offset - number * walk.paddedSlice;
    const i64 first = number * walk.slice + within;
    runInRow<ANY_LAYOUT>(
        loop, task, first, findSpot(walk.grid, first),
        offset < length ? Min::combine<i64>(walk.slice - within, N) : 0);
  }
  loop.finish(task);
}

// A thread's place in a walk through tiles.
struct Seat : Task {
  explicit INLINE Seat(const Task &task) : Task(task) {
    const int teamBits = walk.acrossBits + walk.downBits;
    const i64 tile = (block * blockThreads + threadIdx.x) >> teamBits;
    const i64 band = tile / walk.tilesAcross, matrix = band / walk.tilesDown;
    tileAcross = tile - band * walk.tilesAcross;
    tileDown = band - matrix * walk.tilesDown;
    across = threadIdx.x & ((1 << walk.acrossBits) - 1);
    down = (threadIdx.x & ((1 << teamBits) - 1)) >> walk.acrossBits;
    spot = {matrix, (tileDown * walk.trips << walk.downBits) + down,
            ((tileAcross << walk.acrossBits) + across) * N};
    width = matrix < walk.grid.matrices
                ? Min::combine<i64>(walk.grid.columns - spot.column, N)
                : 0;
  }

  // The tile within its matrix, and the thread within its team.
  i64 tileAcross, tileDown;
  int across, down;
  // Of its first item.
  Spot spot;
  // The columns that it has, or less than one.
  int width;
};

template <typename Loop, bool ANY_LAYOUT>
INLINE void walkTile(const Launch *launch) {
  if (isSkipped(launch))
    return;
  const Seat seat(findTask<Loop>(launch));
  const Grid &grid = seat.walk.grid;
  Loop loop;
  loop.start(seat);
  Spot spot = seat.spot;
#pragma unroll 1
  for (int trip = 0; trip < seat.walk.trips; ++trip) {
    const i64 first =
        (spot.matrix * grid.rows + spot.row) * grid.columns + spot.column;
    runInRow<ANY_LAYOUT>(loop, seat, first, spot,
                         spot.row < grid.rows ? seat.width : 0);
    spot.row += 1 << seat.walk.downBits;
  }
  loop.finish(seat);
}
